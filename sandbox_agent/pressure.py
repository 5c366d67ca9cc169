"""Which of the sandbox's limits the workload has run into, so that a failure can name it."""

import os
from collections import deque
from contextlib import suppress

from sandbox_agent import layout

# cgroup v2, then v1.
_COUNTERS = {
    "memory": ("oom_kill", ("memory.events", "memory/memory.oom_control")),
    "processes": ("max", ("pids.events", "pids/pids.events")),
}
_DISKS = {"workspace": layout.WORKSPACE, "home": layout.HOME, "tmp": "/tmp"}


class Pressure:
    def __init__(self) -> None:
        self._seen = dict.fromkeys(_COUNTERS, 0)
        self._reported: deque[tuple[str, list[str]]] = deque(maxlen=8)

    def exhausted(self, call: str) -> list[str]:
        """Limits that were hit since the last call, and disks that are full now. A repeated call loses none."""
        counts = {limit: _count(key, files) for limit, (key, files) in _COUNTERS.items()}
        hit = [limit for limit, count in counts.items() if count > self._seen[limit]]
        hit += [limit for earlier, limits in self._reported if earlier == call for limit in limits if limit not in hit]
        self._seen = counts
        self._reported.append((call, list(hit)))
        for limit, path in _DISKS.items():
            disk = os.statvfs(path)
            # ext4, which unlike tmpfs keeps blocks back, refuses a write while up to 2 MiB are free.
            slack = 2 << 20 if disk.f_bfree > disk.f_bavail else 0
            if disk.f_blocks and disk.f_bavail * disk.f_frsize <= slack:
                hit.append(limit)
            elif disk.f_files and not disk.f_favail:
                hit.append(f"{limit}_files")
        return hit


def _count(key: str, files: tuple[str, ...]) -> int:
    for name in files:
        with suppress(OSError), open(f"/sys/fs/cgroup/{name}") as file:
            return sum(int(line.split()[1]) for line in file if line.split()[0] == key)
    return 0
