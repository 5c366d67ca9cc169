"""How much of the server one tenant's requests may hold, and callers without a key."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import TypeVar

from cachetools import LRUCache

from orchestrator.api.visits import Visit
from orchestrator.protocol.errors import UhpError, rate_limited
from orchestrator.settings.limits import Limits
from orchestrator.tenants.budgets import take_one

T = TypeVar("T")

SMALL_BYTES = 64 * 1024  # The number of open requests bounds what is no larger.
STALL_SECONDS = 5
REFUSAL_SECONDS = 1
KNOWN_ADDRESSES = 10_000


class Buffer:
    """Memory that requests hold for their clients. One that finds it full waits, and ends those that have stalled."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._held: dict[Visit, int] = {}
        self._turn = asyncio.Lock()
        self._freed = asyncio.Event()

    @asynccontextmanager
    async def turn(self, visit: Visit, size: int = 1) -> AsyncIterator[None]:
        """One at a time, so that what is made within can be charged once its size is known."""
        self.release(visit)
        await visit.wait(self._turn.acquire)
        try:
            await visit.wait(self._room, size)
            yield
        finally:
            self._turn.release()

    async def take(self, visit: Visit, size: int) -> None:
        if size > SMALL_BYTES and visit not in self._held:
            async with self.turn(visit, size):
                self.hold(visit, size)

    def hold(self, visit: Visit, size: int) -> None:
        if size > SMALL_BYTES:
            self._held[visit] = size

    def release(self, visit: Visit) -> None:
        if self._held.pop(visit, None):
            self._freed.set()

    async def _room(self, size: int) -> None:
        while self._held and sum(self._held.values()) + size > self._max_bytes:
            for other in self._held:
                if (since := other.waits_for_client_since) and time.monotonic() - since > STALL_SECONDS:
                    message = "This request stalled while others waited for its memory"
                    other.end(rate_limited(message, "limits.buffered_bytes", 1))
            self._freed.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(STALL_SECONDS / 10):
                    await self._freed.wait()


class Allowance:
    def __init__(self, who: str, limits: Limits, setting: str, reads: int) -> None:
        self.limits = limits
        self.reading = asyncio.Semaphore(reads)  # The store's threads serve in order, so a crowd has to queue here.
        # Apart, so that slow transfers of files and rendering keep no task or read waiting.
        self._buffers = [Buffer(limits.buffered_bytes) for _ in range(5)]
        self.bodies, self.answers, self.uploads, self.downloads, self.trees = self._buffers
        self._who = who
        self._setting = setting
        self._max_open: int = getattr(limits, setting)
        self._open = 0
        self._renders: tuple[float, float] = limits.renders_per_minute, time.monotonic()

    def count_render(self) -> None:
        (left, then), now, rate = self._renders, time.monotonic(), self.limits.renders_per_minute
        self._renders = take_one(left, now - then, rate, self._who, "limits.renders_per_minute"), now

    @contextmanager
    def opened(self, visit: Visit) -> Iterator[None]:
        if self._open >= self._max_open:
            raise rate_limited(f"{self._who} may have {self._max_open} requests open", f"limits.{self._setting}", 1)
        self._open += 1
        try:
            yield
        finally:
            self._open -= 1
            for buffer in self._buffers:
                buffer.release(visit)


class Strangers:
    """Callers whose key or link has still to be looked up. They share one of the store's threads."""

    def __init__(self, limits: Limits) -> None:
        self._rate = limits.keyless_requests_per_minute
        self._left: LRUCache[tuple[str, str], tuple[float, float]] = LRUCache(KNOWN_ADDRESSES)
        self._looking = asyncio.Lock()

    async def count(self, who: str, name: str) -> None:
        now = time.monotonic()
        left, then = self._left.get((who, name), (self._rate, now))
        try:
            left = take_one(left, now - then, self._rate, who, "limits.keyless_requests_per_minute")
        except UhpError:
            await asyncio.sleep(REFUSAL_SECONDS)  # Or a flood would come straight back.
            raise
        self._left[who, name] = left, now

    async def look_up(self, credential: str, address: str, find: Callable[[], Awaitable[T | None]]) -> T | None:
        """Only a miss counts against the address."""
        await self.count(who := f"An address that sends unknown {credential}", address)
        async with self._looking:
            found = await find()
        if found and (state := self._left.get((who, address))):
            self._left[who, address] = state[0] + 1, state[1]
        return found
