"""Run by `exec` for each attach: hands its streams to the switch, and lasts until the switch lets go of them."""

import os
import socket
from contextlib import suppress

from sandbox_agent.pod import OPEN_SOCKET, READY


def main() -> None:
    os.write(1, READY)
    with socket.socket(socket.AF_UNIX) as switch, suppress(FileNotFoundError):  # The pod was never admitted.
        switch.connect(OPEN_SOCKET)
        socket.send_fds(switch, [READY], [0, 1])
        switch.recv(1)


if __name__ == "__main__":
    main()
