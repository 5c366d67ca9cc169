"""Whether the host has room for another sandbox, going by what the present ones really use."""

import asyncio
import sys
from collections.abc import Iterable
from contextlib import suppress
from weakref import WeakKeyDictionary

from orchestrator.pool.lifecycle import Lifecycle
from orchestrator.pool.live import LiveSandbox
from orchestrator.pool.states import State
from orchestrator.sandbox.engine import Engine, EngineError
from orchestrator.settings.sandbox import CapacitySettings

HOST_SHARE = 0.8
MEASURE_AFTER_SECONDS = 1


class Capacity:
    def __init__(
        self, settings: CapacitySettings, engine: Engine, lifecycle: Lifecycle, host_memory: int, tenants: int
    ) -> None:
        self._settings = settings
        self._engine = engine
        self._lifecycle = lifecycle
        self._budget = settings.memory_bytes or int(host_memory * HOST_SHARE)
        # On Kubernetes the scheduler shares out memory.
        self._measures = settings.memory_bytes is not None or host_memory < sys.maxsize
        self._used: WeakKeyDictionary[LiveSandbox, int] = WeakKeyDictionary()
        self._stale: dict[LiveSandbox, None] = {}
        self._has_stale = asyncio.Event()
        self.wait_seconds = settings.wait_seconds
        self.slots = max(1, min(settings.sandboxes, self._budget // settings.reserve_bytes))  # Turns at once.
        self.share_among(tenants)

    def share_among(self, tenants: int) -> None:
        self.fair_share = max(1, self.slots // tenants) if tenants > 1 else None  # For a tenant with no limit.

    def has_room(self) -> bool:
        return self.room_beside(self._lifecycle.among()) > 0

    def room_beside(self, present: list[LiveSandbox]) -> int:
        """A sandbox that is at work, or not yet measured, may be about to take a reserve more."""
        reserve = self._settings.reserve_bytes
        growing = sum(live not in self._used or self._lifecycle.state(live) is State.BUSY for live in present)
        taken = sum(self._used.get(live, 0) for live in present) + reserve * growing
        return max(int(not present), min(self._settings.sandboxes - len(present), (self._budget - taken) // reserve))

    def measure_soon(self, sandboxes: Iterable[LiveSandbox]) -> None:
        if self._measures:
            self._stale.update(dict.fromkeys(sandboxes))
            self._has_stale.set()

    async def run(self) -> None:
        while True:
            await self._has_stale.wait()
            await asyncio.sleep(MEASURE_AFTER_SECONDS)
            self._has_stale.clear()
            while self._stale:
                await self._measure(self._stale.popitem()[0])
            self._lifecycle.notify()

    async def _measure(self, live: LiveSandbox) -> None:
        with suppress(EngineError):
            if not live.sandbox.lost and (used := await self._engine.memory_used(live.sandbox.handle.name)):
                self._used[live] = used
