"""PID 1 of the link container: joins the agent to the attach with the newest epoch, and hangs up on the others."""

import os
import select
import signal
import socket
import struct
import sys
from contextlib import suppress

from sandbox_agent.link import MARKER_BYTES
from sandbox_agent.pod import AGENT_SOCKET, CLOSED_SOCKET

READ_BYTES = 256 * 1024
# How every frame begins.
_EPOCH = struct.Struct(f">{MARKER_BYTES}xQ")


class Attach:
    def __init__(self, relay: socket.socket, source: int, sink: int) -> None:
        self.relay, self.source, self.sink = relay, source, sink
        self.received = self.unwritten = b""
        os.set_blocking(sink, False)

    def hang_up(self) -> None:
        os.close(self.source)
        os.close(self.sink)
        self.relay.close()


class Switch:
    def __init__(self, agent: socket.socket, listener: socket.socket) -> None:
        self._agent = agent
        self._listener = listener
        self._waiting: list[Attach] = []  # Their epochs have not arrived.
        self._current: Attach | None = None
        self._epoch = -1
        agent.setblocking(False)

    def run(self) -> None:
        """Returns when the agent has ended. Each direction waits for its reader, and neither holds up a new attach."""
        while True:
            current = self._current
            reads = [self._listener.fileno(), *(attach.source for attach in self._waiting)]
            writes = []
            if current and current.unwritten:
                writes.append(current.sink)
            else:
                reads.append(self._agent.fileno())
            if current and current.received:
                writes.append(self._agent.fileno())
            elif current:
                reads.append(current.source)
            ready = select.select(reads, writes, [])[0]
            if self._agent.fileno() in ready:
                if not (data := self._agent.recv(READ_BYTES)):
                    return
                if current:
                    current.unwritten = data
            if current and not self._carry(current, current.source in ready):
                current.hang_up()
                self._current = None
            for attach in [attach for attach in self._waiting if attach.source in ready]:
                self._consider(attach)
            if self._listener.fileno() in ready:
                relay = self._listener.accept()[0]
                if streams := socket.recv_fds(relay, 1, 2)[1]:
                    self._waiting.append(Attach(relay, *streams))

    def _carry(self, attach: Attach, has_input: bool) -> bool:
        if has_input:
            attach.received = os.read(attach.source, READ_BYTES)
            if not attach.received:
                return False
        if attach.received:
            with suppress(BlockingIOError):
                attach.received = attach.received[self._agent.send(attach.received) :]
        if attach.unwritten:
            try:
                attach.unwritten = attach.unwritten[os.write(attach.sink, attach.unwritten) :]
            except OSError as error:
                return isinstance(error, BlockingIOError)
        return True

    def _consider(self, attach: Attach) -> None:
        data = os.read(attach.source, READ_BYTES)
        attach.received += data
        if data and len(attach.received) < _EPOCH.size:
            return
        self._waiting.remove(attach)
        if not data or (epoch := _EPOCH.unpack_from(attach.received)[0]) <= self._epoch:
            attach.hang_up()
            return
        if self._current:
            self._current.hang_up()
        self._current, self._epoch = attach, epoch


def main() -> None:
    # PID 1 receives only the signals that it handles. The agent ends when its input does.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    listener = socket.create_server(CLOSED_SOCKET, family=socket.AF_UNIX)
    with socket.create_server(AGENT_SOCKET, family=socket.AF_UNIX) as once:
        agent = once.accept()[0]
    with suppress(ConnectionError):
        Switch(agent, listener).run()


if __name__ == "__main__":
    main()
