"""A response's events. Readers see only what is stored, and each keeps its own place, so a slow one holds up nobody."""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Any

TAIL_BYTES, TAIL_BATCHES = 512 * 1024, 64


class EventLog:
    """The newest events of a running turn, which spare its readers the database."""

    def __init__(self) -> None:
        self.count = 0
        self.closed = False  # No more will come from this server.
        self.final: dict[str, Any] | None = None
        self.watcher: Callable[[list[str]], None] | None = None  # Hears of events as they are stored.
        self._changed = asyncio.Event()
        self._tail: deque[tuple[int, list[str], int]] = deque()  # First number, lines, bytes.
        self._tail_bytes = 0

    def publish(self, lines: list[str]) -> None:
        if not lines:
            return
        size = sum(map(len, lines))
        self._tail.append((self.count, lines, size))
        self._tail_bytes += size
        self.count += len(lines)
        while len(self._tail) > (1 if self._tail_bytes > TAIL_BYTES else TAIL_BATCHES):
            self._tail_bytes -= self._tail.popleft()[2]
        self._wake()
        if self.watcher:
            self.watcher(lines)

    def close(self) -> None:
        self.closed = True
        self._wake()

    def recent(self, start: int) -> list[str] | None:
        """The events from number `start` on, or None if they have to be read from the store."""
        if start >= self.count:
            return []
        batches = []
        for first, lines, _ in reversed(self._tail):
            batches.append(lines[max(0, start - first) :])
            if first <= start:
                return [line for batch in reversed(batches) for line in batch]
        return None

    async def changed(self) -> None:
        await self._changed.wait()

    def _wake(self) -> None:
        self._changed.set()
        self._changed.clear()
