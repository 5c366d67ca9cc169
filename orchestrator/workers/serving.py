"""A worker's own side: it takes jobs from standard input, and is killed by one that passes its limits."""

import resource
import signal
import sys
from collections.abc import Callable

MEMORY_BYTES = 512 << 20
# The limit is on CPU time, so that a busy machine refuses nothing that an idle one takes. This is only a backstop.
WALL_SECONDS_PER_CPU_SECOND = 30


def serve(work: Callable[[bytes], bytes]) -> None:
    """A job is a line with its CPU seconds and its size, then its bytes. A result is a line with its size, then its."""
    for kind, most in ((resource.RLIMIT_AS, MEMORY_BYTES), (resource.RLIMIT_CORE, 0)):
        resource.setrlimit(kind, (most, most))
    jobs, results = sys.stdin.buffer, sys.stdout.buffer
    for line in jobs:
        seconds, size = map(int, line.split())
        _end_after(seconds)
        result = work(jobs.read(size))
        _end_after(0)
        results.writelines((b"%d\n" % len(result), result))
        results.flush()


def _end_after(seconds: int) -> None:
    """Neither signal has a handler, so they end even code that never returns to Python."""
    signal.setitimer(signal.ITIMER_PROF, seconds)
    signal.setitimer(signal.ITIMER_REAL, seconds * WALL_SECONDS_PER_CPU_SECOND)
