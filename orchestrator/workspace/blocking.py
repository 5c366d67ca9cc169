"""A sandbox's stream for code in a worker thread, where hashing and disk writes belong."""

import asyncio
import io
from collections.abc import Coroutine
from typing import Any, TypeVar

from orchestrator.sandbox.connection import Stream

T = TypeVar("T")
BATCH_BYTES = 1 << 20


class BlockingStream:
    """Closing the stream releases a thread that waits here."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._loop = asyncio.get_running_loop()
        self._received = io.BytesIO()
        self._unsent = bytearray()

    def read(self, count: int) -> bytes:
        """Shorter than `count` only at the end."""
        data = self._received.read(count)
        while len(data) < count and (more := self._wait(self._gather())):
            self._received = io.BytesIO(more)
            data += self._received.read(count - len(data))
        return data

    def write(self, data: bytes) -> None:
        self._unsent += data
        if len(self._unsent) >= BATCH_BYTES:
            self.flush()

    def flush(self) -> None:
        data, self._unsent = bytes(self._unsent), bytearray()
        self._wait(self._stream.write(data))

    async def _gather(self) -> bytes:
        """Crossing threads costs more than copying."""
        parts, size = [], 0
        while size < BATCH_BYTES and (data := await self._stream.read()):
            parts.append(data)
            size += len(data)
        return b"".join(parts)

    def _wait(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()
