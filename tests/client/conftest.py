import os
import pty
import select
import signal
import subprocess
from contextlib import ExitStack, suppress

import pytest

from tests.support.client import eventually
from tests.support.server import FUMEHOOD


class Terminal:
    """The command on a pseudo-terminal of its own, as a person runs it."""

    def __init__(self, server, arguments):
        self.screen = b""
        self._master, slave = pty.openpty()
        self.process = subprocess.Popen(
            ["setsid", "--ctty", FUMEHOOD, *map(str, arguments)],
            cwd=server.folder,
            env=server.environment | {"TERM": "xterm"},
            stdin=slave,
            stdout=slave,
            stderr=slave,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job inherits SIG_IGN.
        )
        os.close(slave)

    def _read(self):
        with suppress(OSError):  # The command has ended.
            while select.select([self._master], [], [], 0)[0] and (chunk := os.read(self._master, 65536)):
                self.screen += chunk
        return self.screen

    def wait_for(self, text):
        eventually(lambda: text.encode() in self._read(), 120)

    def type(self, text):
        os.write(self._master, text.encode())

    def finish(self):
        eventually(lambda: self._read() and self.process.poll() is not None, 120)
        self._read()
        return self.process.returncode

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._master)
        print(self.screen[-5000:])


@pytest.fixture
def terminal():
    with ExitStack() as stack:

        def start(server, *arguments):
            stack.callback((started := Terminal(server, arguments)).close)
            return started

        yield start
