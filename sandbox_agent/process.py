"""The harness CLI as a child process, with its output spooled until the server has stored it."""

import os
import select
import signal
import sys
import time
from contextlib import suppress

from sandbox_agent import jobs
from sandbox_agent.channels import Channel
from sandbox_agent.durable import DurableStream
from sandbox_agent.jobs import Job

STDERR_TAIL_BYTES = 2000
READ_BYTES = 256 * 1024
# A frame for each line of a torrent would wake three processes for each.
QUICK_SECONDS, QUICK_READS, QUICK_BYTES, PAUSE_SECONDS = 0.02, 50, 32 * 1024, 0.006
# Out of memory, the kernel should pick the workload over the agent, which cannot lower its own score.
_PREFER_AS_VICTIM = ["/bin/sh", "-c", '{ echo 1000 >/proc/self/oom_score_adj; } 2>/dev/null; exec "$@"', "sh"]


def spawn(argv: list[str], env: dict[str, str], stdio: tuple[int, int, int]) -> int:
    """Starts a process in a session of its own, and closes our copies of its three streams."""
    try:
        return os.posix_spawn(
            _PREFER_AS_VICTIM[0],
            _PREFER_AS_VICTIM + argv,
            os.environ | env,
            file_actions=[(os.POSIX_SPAWN_DUP2, end, number) for number, end in enumerate(stdio)],
            setsid=True,
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
        )
    finally:
        for end in set(stdio):
            os.close(end)


class Process:
    def __init__(self, name: str, argv: list[str], env: dict[str, str], spool_limit: int) -> None:
        self.name = name
        self.exit_code: int | None = None
        self.stderr_tail = b""
        self._spool_limit = spool_limit
        self._stream = DurableStream()
        self._channel: Channel | None = None
        self._input = bytearray()
        self._quick_reads, self._read_at = 0, 0.0
        child_in, self._stdin = os.pipe()
        self._stdout, child_out = os.pipe()
        self._stderr, child_err = os.pipe()
        self._readable = {self._stdout, self._stderr}
        self.pid = spawn(argv, env, (child_in, child_out, child_err))
        for end in (self._stdin, self._stdout, self._stderr):
            os.set_blocking(end, False)

    def attach(self, channel: Channel) -> None:
        if self._channel:
            self._channel.close("replaced")
        self._channel = channel
        self._stream.attach(channel)

    def close(self) -> None:
        for end in (self._stdin, self._stdout, self._stderr):
            os.close(end)
        if self._channel:
            self._channel.close("the process was killed")

    def pump(self) -> dict[int, int]:
        """Moves what can be moved, with or without a server, and returns what to wait for."""
        stream, channel = self._stream, self._channel
        if channel and channel.received:
            data = channel.take()
            self._input += data
            stream.mark_stored(stream.stored + len(data))
        try:
            while self._input:
                del self._input[: os.write(self._stdin, self._input[:READ_BYTES])]
        except BlockingIOError:
            pass
        except BrokenPipeError:
            self._input.clear()
        self.stderr_tail = (self.stderr_tail + self._read(self._stderr))[-STDERR_TAIL_BYTES:]
        drained = False
        if len(stream.spool) < self._spool_limit:
            output = self._read_output()
            stream.spool += output
            drained = not output
        stream.flush(stream.spool_end)
        # Children may hold the pipe open, so the exit ends the output, not the end of the pipe.
        if channel and self.exit_code is not None and drained and stream.all_sent:
            channel.end()
        waits = dict.fromkeys(self._readable, select.POLLIN)
        if len(stream.spool) >= self._spool_limit:
            waits.pop(self._stdout, None)
        # A dead process's input polls as ready at once, which brings the loop back to finish draining.
        if self._input or (self.exit_code is not None and not drained and self._stdout in waits):
            waits[self._stdin] = select.POLLOUT
        return waits

    def _read_output(self) -> bytes:
        if not (output := self._read(self._stdout)):
            return b""
        self._quick_reads = self._quick_reads + 1 if time.monotonic() - self._read_at < QUICK_SECONDS else 0
        if self._quick_reads > QUICK_READS and len(output) < QUICK_BYTES:
            time.sleep(PAUSE_SECONDS)
            output += self._read(self._stdout)
        self._read_at = time.monotonic()
        return output

    def _read(self, descriptor: int) -> bytes:
        with suppress(BlockingIOError):
            if data := os.read(descriptor, READ_BYTES):
                return data
            self._readable.discard(descriptor)
        return b""


def kill_all() -> Job[None]:
    """Ends every process but the agent, however it detached itself, and waits until they are gone."""
    while True:
        with suppress(ProcessLookupError):
            os.kill(-1, signal.SIGKILL)
        try:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            return
        select.select([sys.stdin], [], [], 0.001)  # A checkpoint may be under way meanwhile.
        yield jobs.STILL_BUSY
