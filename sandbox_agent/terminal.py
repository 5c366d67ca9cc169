"""Runs the agent on a terminal. Podman closes a piped input at the first detach, but keeps a terminal open."""

import fcntl
import os
import runpy
import termios
import tty

# The first byte out. Until then the terminal would echo, and take some bytes for signals.
READY = b"+"

if __name__ == "__main__":
    tty.setraw(0)
    # The workload has the uid that owns the terminal, and could otherwise open the link by its name.
    fcntl.ioctl(0, termios.TIOCEXCL)
    os.write(1, READY)
    runpy.run_module("sandbox_agent", run_name="__main__")
