"""Tuning of the allocator and the collector."""

import asyncio
import ctypes
import gc
import os
import platform
from pathlib import Path

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8
LOOK_SECONDS = 0.25
STEP_BYTES = 16 << 20
AGAIN_AFTER_LOOKS = (0, 1, 4, 16, 64)  # What was still in use becomes garbage with no change in size.
_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def tune() -> None:
    if _glibc:
        _glibc.mallopt(M_ARENA_MAX, 1)  # It would give each worker thread a heap of its own, and never shrink them.
        # After one large body it would put the next ones on the heap, which their pages seldom leave.
        _glibc.mallopt(M_MMAP_THRESHOLD, 4 << 20)
        _glibc.mallopt(M_TRIM_THRESHOLD, 8 << 20)


def settle() -> None:
    # Python collects old cycles only once they reach a quarter of the heap, so what start-up made must not count.
    gc.freeze()
    gc.collect()
    gc.set_threshold(5000, 2)  # At the usual 700 objects, most tasks would wait for a collection while admitted.
    if _glibc:
        _glibc.malloc_trim(0)


async def give_back() -> None:
    """Cycles and holes in the heap outlast a large request, and would add to the peak of the next."""
    if not _glibc:
        return
    settled, looks = _resident_bytes(), max(AGAIN_AFTER_LOOKS)
    while True:
        await asyncio.sleep(LOOK_SECONDS)
        looks = 0 if abs(_resident_bytes() - settled) > STEP_BYTES else looks + 1
        if looks in AGAIN_AFTER_LOOKS:
            gc.collect()
        if looks <= max(AGAIN_AFTER_LOOKS):
            await asyncio.to_thread(_glibc.malloc_trim, 0)
            settled = _resident_bytes()


def _resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_bytes().split()[1]) * os.sysconf("SC_PAGE_SIZE")
