"""Work whose length goes with the size of its input."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
THREAD_BYTES = 256 * 1024  # Less takes less time than the switch to a thread.


async def compute(size: int, work: Callable[[], T]) -> T:
    return await asyncio.to_thread(work) if size > THREAD_BYTES else work()
