"""A person's command, on pipes or in a terminal. Its input, output and exit code share one channel, as packets."""

import json
import os
import select
import signal
import termios
from contextlib import suppress

from sandbox_agent import jobs, process, records
from sandbox_agent.channels import Channel
from sandbox_agent.jobs import Job

READ_BYTES = 32 * 1024
LAST_READS = 256  # What it left running may go on writing.
# The first terminal that a session's leader opens becomes its own, which is what makes Ctrl-C a signal.
_TAKE_TERMINAL = ["/bin/sh", "-c", 'exec "$@" <>"$0" >&0 2>&0']


def _read_packet(channel: Channel) -> Job[tuple[bytes, bytes]]:
    kind, length = records.PACKET.unpack((yield from jobs.read_exactly(channel, records.PACKET.size)))
    return kind, (yield from jobs.read_exactly(channel, length))


class GuestCommand:
    def __init__(self, channel: Channel, launch: bytes) -> None:
        asked = json.loads(launch)
        self._channel = channel
        self._exit_code: int | None = None
        self._is_terminal = asked["size"] is not None
        if self._is_terminal:
            self._input, child = os.openpty()
            termios.tcsetwinsize(child, asked["size"])
            argv, stdio = [*_TAKE_TERMINAL, os.ttyname(child), *asked["argv"]], (child, child, child)
            self._outputs = {self._input: records.OUTPUT}
        else:
            (child, self._input), (output, child_output), (errors, child_errors) = os.pipe(), os.pipe(), os.pipe()
            argv, stdio = asked["argv"], (child, child_output, child_errors)
            self._outputs = {output: records.OUTPUT, errors: records.ERRORS}
        self._open = {self._input, *self._outputs}
        try:
            self.pid = process.spawn(argv, asked["env"], stdio)
        except Exception:
            self._close()
            raise
        for end in self._open:
            os.set_blocking(end, False)

    def exited(self, code: int) -> None:
        self._exit_code = code
        self._channel.on_change()

    def relay(self) -> Job[None]:
        """What it leaves behind at its exit runs on. If the channel ends first, its whole session is killed."""
        feeding = self._feed()
        try:
            while self._exit_code is None:
                for_input = next(feeding)
                waits = dict(for_input or {})
                for end in list(self._outputs):
                    if self._has_credit():
                        self._channel.send(self._read(end, self._channel.credit - records.PACKET.size))
                for end in self._outputs if self._has_credit() else ():
                    waits[end] = waits.get(end, 0) | select.POLLIN
                if self._channel.closed is not None:
                    return
                yield waits
            for end in list(self._outputs):
                for _ in range(LAST_READS):
                    if not (packet := self._read(end, READ_BYTES)):
                        break
                    yield from jobs.write(self._channel, packet)
            yield from jobs.write(self._channel, records.packet(records.EXITED, records.EXIT.pack(self._exit_code)))
        finally:
            if self._exit_code is None:
                _kill_session(self.pid)
            self._close()

    def _has_credit(self) -> bool:
        return self._channel.credit > records.PACKET.size

    def _feed(self) -> Job[None]:
        """Apart from the output, so that Ctrl-C gets through to a command that floods."""
        while True:
            kind, data = yield from _read_packet(self._channel)
            if kind == records.RESIZE and self._is_terminal:
                termios.tcsetwinsize(self._input, records.SIZE.unpack(data))
            elif kind == records.END_OF_INPUT and not self._is_terminal and self._input in self._open:
                self._open.remove(self._input)
                os.close(self._input)
            while kind == records.INPUT and data and self._input in self._open and self._takes_input():
                try:
                    data = data[os.write(self._input, data) :]
                except BlockingIOError:
                    yield {self._input: select.POLLOUT}
                except OSError:  # Nothing reads it any more.
                    break

    def _takes_input(self) -> bool:
        """A terminal that nothing holds open polls as ready for ever."""
        return not self._is_terminal or bool(self._outputs)

    def _read(self, end: int, limit: int) -> bytes:
        """A packet, if there is anything to read."""
        try:
            if data := os.read(end, min(limit, READ_BYTES)):
                return records.packet(self._outputs[end], data)
        except BlockingIOError:
            return b""
        except OSError:  # How a terminal ends.
            pass
        del self._outputs[end]
        return b""

    def _close(self) -> None:
        while self._open:
            os.close(self._open.pop())


def _kill_session(leader: int) -> None:
    """A shell gives each job a process group of its own."""
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError):
            if os.getsid(pid) == leader:
                os.killpg(os.getpgid(pid), signal.SIGKILL)
