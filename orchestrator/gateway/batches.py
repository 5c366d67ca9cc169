"""Providers send each event as its own HTTP chunk. Passing on all that have arrived in one write is far cheaper."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable

MAX_BATCH = 256 * 1024


async def batches(chunks: AsyncIterable[bytes]) -> AsyncGenerator[bytes, None]:
    """Never waits for more before it yields. An error comes after the bytes that preceded it. Must be closed."""
    waiting = bytearray()
    changed, taken = asyncio.Event(), asyncio.Event()

    async def read_ahead() -> None:
        async for chunk in chunks:
            waiting.extend(chunk)
            changed.set()
            if len(waiting) >= MAX_BATCH:
                taken.clear()
                await taken.wait()

    def ended(task: asyncio.Task[None]) -> None:
        changed.set()
        if not task.cancelled():
            task.exception()  # It matters only if the caller reads that far.

    reader = asyncio.create_task(read_ahead())
    reader.add_done_callback(ended)
    try:
        while waiting or not reader.done():
            if waiting:
                batch = bytes(waiting)
                waiting.clear()
                taken.set()
                yield batch
            else:
                changed.clear()
                await changed.wait()
        reader.result()
    finally:
        if reader.cancel():
            await asyncio.wait([reader])
