"""The server's side of its workers. A lane has at most one process, so its jobs wait for each other and no others."""

import asyncio
import sys
from collections.abc import Hashable
from contextlib import suppress
from subprocess import PIPE, CalledProcessError, Popen
from weakref import WeakValueDictionary


class TooCostly(Exception):
    """A job took more CPU time or memory than it may."""


class Worker:
    """`module` calls `serving.serve`. A lane's process waits `idle_seconds` for its next job."""

    def __init__(self, module: str, idle_seconds: float = 0) -> None:
        self._command = (sys.executable, "-P", "-m", module)
        self._idle_seconds = idle_seconds
        self._lanes: WeakValueDictionary[Hashable, _Lane] = WeakValueDictionary()

    async def run(self, lane_name: Hashable, seconds: int, job: bytes) -> bytes:
        """Raises `TooCostly`."""
        loop = asyncio.get_running_loop()
        lane = self._lanes.setdefault((loop, lane_name), _Lane(self._command))
        await lane.lock.acquire()
        if lane.closing:
            lane.closing.cancel()

        def release(_: object) -> None:
            if self._idle_seconds:
                lane.closing = loop.call_later(self._idle_seconds, lane.close)
            lane.lock.release()

        running = loop.run_in_executor(None, lane.run, seconds, job, bool(self._idle_seconds))
        running.add_done_callback(release)  # Not sooner: a cancel does not end the job.
        if (result := await asyncio.shield(running)) is None:
            raise TooCostly
        return result


class _Lane:
    def __init__(self, command: tuple[str, ...]) -> None:
        self.lock = asyncio.Lock()
        self.closing: asyncio.TimerHandle | None = None
        self._command = command
        self._process: Popen[bytes] | None = None

    def run(self, seconds: int, job: bytes, stays: bool) -> bytes | None:
        """Blocks. None if the job was too costly."""
        if self._process and self._process.poll() is not None:
            self.close()
        # In a session of its own, or Ctrl+C at the server's terminal would fail the job.
        self._process = process = self._process or Popen(
            self._command, stdin=PIPE, stdout=PIPE, stderr=PIPE, start_new_session=True
        )
        assert process.stdin and process.stdout
        with suppress(BrokenPipeError):
            process.stdin.writelines((b"%d %d\n" % (seconds, len(job)), job))
            process.stdin.flush()
            if (size := process.stdout.readline()) and len(result := process.stdout.read(int(size))) == int(size):
                if not stays:
                    self.close()
                return result
        self._process, complaint = None, process.communicate()[1]
        if process.returncode < 0 or b"MemoryError" in complaint:
            return None
        raise CalledProcessError(process.returncode, self._command, stderr=complaint)

    def close(self) -> None:
        if process := self._process:
            self._process = None
            with process:
                process.kill()
