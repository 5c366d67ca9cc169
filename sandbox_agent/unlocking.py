"""Reading what the workload has locked against itself. The agent is the same user, so it has to change modes.

The workload is stopped meanwhile. Otherwise it could see those modes, or have a change of its own undone.
"""

import os
import signal
import stat
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import TypeVar

from sandbox_agent.jobs import Job

T = TypeVar("T")

STOP_SECONDS = 5
_STOPPED = (b"T", b"t", b"Z", b"X")
_IN_THE_KERNEL = b"D"  # As the parent of a vfork is. Once signalled, it stops before it runs again.


class Unlocker:
    def __init__(self) -> None:
        self._paused: list[int] | None = None  # Parents first.

    def run(self, job: Job[None]) -> Job[None]:
        """Lets the workload go on after each step of the job."""
        try:
            for wait in job:
                self._resume()
                yield wait
        finally:
            self._resume()

    def attempt(self, action: Callable[[bytes], T], path: bytes) -> T:
        try:
            return action(path)
        except PermissionError:
            self._pause()
        parts = path.split(b"/")
        with ExitStack() as undo:
            for depth in range(2, len(parts) + 1):
                step = b"/".join(parts[:depth])
                mode = os.lstat(step).st_mode
                needed = 0o500 if stat.S_ISDIR(mode) else 0o400
                if mode & needed != needed:
                    os.chmod(step, stat.S_IMODE(mode) | needed)
                    undo.callback(os.chmod, step, stat.S_IMODE(mode))
            return action(path)

    def _pause(self) -> None:
        """A parent stops before its children and goes on after them, so no shell finds a job stopped."""
        if self._paused is not None:
            return
        self._paused, deadline = [], time.monotonic() + STOP_SECONDS
        while running := _running(self._paused):
            for pid in (pid for pid, parent in running.items() if parent not in running):
                self._paused += [] if pid in self._paused else [pid]
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGSTOP)
            if time.monotonic() > deadline:
                raise TimeoutError("a locked file cannot be read, since the sandbox's processes do not stop")
            time.sleep(0.0002)

    def _resume(self) -> None:
        for pid in reversed(self._paused or ()):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)
        self._paused = None


def _running(signalled: list[int]) -> dict[int, int]:
    """Each process of the workload that could still run, with its parent."""
    found = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError, ValueError):
            for thread in os.listdir(f"/proc/{pid}/task") if pid != os.getpid() else ():
                with open(f"/proc/{pid}/task/{thread}/stat", "rb") as file:
                    state, parent = file.read().rpartition(b")")[2].split()[:2]
                if state not in _STOPPED and not (state == _IN_THE_KERNEL and pid in signalled):
                    found[pid] = int(parent)
                    break
    return found
