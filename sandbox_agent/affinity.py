"""Keeps a CLI on one core from a prompt or an interrupt to its next use of the gateway.

Codex hands each from thread to thread many times, and every hand-over to another core has to wake that core.
"""

import ctypes
import os
from contextlib import suppress

_current_core = ctypes.CDLL(None).sched_getcpu


class Affinity:
    def __init__(self) -> None:
        self._core: set[int] = set()
        self._untouched: set[str] = set()

    def narrow(self, pid: int) -> None:
        """To the core that the kernel has just found free for the agent."""
        self.restore()
        self._core, self._untouched = {_current_core()}, _processes() - {str(pid)}
        _move(str(pid), os.sched_getaffinity(0), self._core)

    def restore(self) -> None:
        """What the CLI started meanwhile has inherited the core."""
        if self._core:
            for _ in range(2):  # A thread may have started another before its own turn came.
                for pid in _processes() - self._untouched:
                    _move(pid, self._core, os.sched_getaffinity(0))
            self._core = set()


def _processes() -> set[str]:
    return set(filter(str.isdigit, os.listdir("/proc")))


def _move(pid: str, old: set[int], new: set[int]) -> None:
    with suppress(OSError):
        for thread in map(int, os.listdir(f"/proc/{pid}/task")):
            with suppress(OSError):
                if os.sched_getaffinity(thread) == old:
                    os.sched_setaffinity(thread, new)
