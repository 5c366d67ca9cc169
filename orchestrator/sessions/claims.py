"""The right to change a session: one holder in this server, and a lease against the other replicas.

A session with a turn stays with its replica. An idle one goes, with its sandbox, to whoever needs it next.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from orchestrator.pool.pool import Pool
from orchestrator.store import leases, turns
from orchestrator.store.database import StoreUnavailable, Transaction
from orchestrator.store.leases import Taken
from orchestrator.store.site import Store

ATTENTION = "attention"  # The signal that a hand-over or a cancel is waiting.
LEASES_AT_ONCE = 1000


@dataclass(eq=False)
class Claim:
    session_id: str
    is_brief: bool  # Held to move or tidy an idle session, which is no reason to refuse a task.
    epoch: int = 0
    response_id: str | None = None  # Of the turn that holds it.
    cancelled: asyncio.Event = field(default_factory=asyncio.Event)
    deleting: asyncio.Event = field(default_factory=asyncio.Event)
    wanted: asyncio.Event = field(default_factory=asyncio.Event)  # By another replica.
    released: asyncio.Event = field(default_factory=asyncio.Event)


class Claims:
    def __init__(self, store: Store, pool: Pool, lease_seconds: float) -> None:
        self._db = store.db
        self._signals = store.signals
        self._boot = store.boot
        self._pool = pool
        self._lease_seconds = lease_seconds
        self._changed = asyncio.Event()
        self._held: dict[str, Claim] = {}
        self._epochs: dict[str, int] = {}  # Of the leases that this replica holds.

    @property
    def held(self) -> set[str]:
        return set(self._held)

    def new(self, session_id: str) -> Claim:
        """For a session that is not stored yet. The write that stores it calls `leases.create`."""
        self._epochs[session_id] = self._boot
        return self._held.setdefault(session_id, Claim(session_id, is_brief=False, epoch=self._boot))

    async def take(self, session_id: str, *, brief: bool, waits: bool = True, reserve: float = 1) -> Claim | None:
        """None if it is busy. With `waits`, only a turn counts as that, or a replica that does not let go."""
        while waits and (other := self._held.get(session_id)):
            if other.is_brief:
                await self._changed.wait()
            elif other.response_id and not await self._is_running(other.response_id):
                await other.released.wait()  # A client may see its end a moment before it lets go.
            else:
                return None
        if session_id in self._held:
            return None
        claim = self._held[session_id] = Claim(session_id, brief)
        try:
            # Without its sandbox, another replica may have left one.
            if not (session_id in self._epochs and self._pool.of(session_id)):
                await self._lease(session_id, waits, reserve)
            claim.epoch = self._epochs.get(session_id, 0)
        finally:
            if not claim.epoch:
                self.release(claim)
        return claim if claim.epoch else None

    def give_to_turn(self, claim: Claim, response_id: str) -> None:
        claim.is_brief, claim.response_id = False, response_id
        self._changed.set()
        self._changed.clear()

    def release(self, claim: Claim) -> None:
        del self._held[claim.session_id]
        claim.released.set()
        self._changed.set()
        self._changed.clear()

    @asynccontextmanager
    async def holding(self, session_id: str, *, waits: bool = True) -> AsyncIterator[bool]:
        """Holds the session unless it is busy. A task that comes meanwhile waits."""
        claim = await self.take(session_id, brief=True, waits=waits)
        try:
            yield claim is not None
        finally:
            if claim:
                self.release(claim)

    async def cancel(self, session_id: str, response_id: str | None = None, *, to_delete: bool = False) -> None:
        """Returns when the session's turn has ended, wherever it runs. With an id, only that turn is meant."""

        def ask(tx: Transaction) -> str | None:
            if not (running := turns.running_in(tx, session_id)) or response_id not in (None, running):
                return None
            turns.ask_to_cancel(tx, running)
            self._signals.send(tx, ATTENTION)
            return running

        if (claim := self._held.get(session_id)) and response_id in (None, claim.response_id):
            claim.cancelled.set()
            if to_delete:
                claim.deleting.set()
            await claim.released.wait()
            if claim.response_id and not await self._is_running(claim.response_id):  # Else it went back to the queue.
                return
        with self._signals.alarm(session_id) as stored:
            asking = asyncio.create_task(self._db.erase(ask))  # It is made even if the caller stops waiting.
            asking.add_done_callback(lambda _: asking.cancelled() or asking.exception())
            running = await asyncio.shield(asking)
            while running and await self._is_running(running):
                await stored.wait()

    async def answer_peers(self) -> None:
        def asked_for(tx: Transaction, own: list[str]) -> tuple[list[str], list[turns.Running]]:
            return leases.wanted_from(tx, self._boot), turns.cancelled(tx, own)

        async with asyncio.TaskGroup() as handovers:
            with self._signals.alarm(ATTENTION) as asked:
                while True:
                    with suppress(StoreUnavailable):
                        own = [claim.response_id for claim in self._held.values() if claim.response_id]
                        wanted, cancelled = await self._db.read(partial(asked_for, own=own))
                        for turn in cancelled:
                            if (claim := self._held.get(turn.session_id)) and claim.response_id == turn.response_id:
                                claim.cancelled.set()
                        for session_id in wanted:
                            if session_id in self._held:
                                self._held[session_id].wanted.set()
                            else:
                                self._held[session_id] = Claim(session_id, is_brief=True)
                                handovers.create_task(self._hand_over(self._held[session_id]))
                    await asked.wait()

    async def drop_unused_leases(self) -> None:
        while unused := dict(islice(filter(self._is_unused, self._epochs.items()), LEASES_AT_ONCE)):
            await self._db.write(lambda tx: leases.give_up(tx, unused))
            for session_id, epoch in unused.items():
                if self._epochs.get(session_id) == epoch:
                    del self._epochs[session_id]

    async def _is_running(self, response_id: str) -> bool:
        return await self._db.read(lambda tx: turns.is_running(tx, response_id))

    def _is_unused(self, lease: tuple[str, int]) -> bool:
        return lease[0] not in self._held and not self._pool.of(lease[0])

    async def _lease(self, session_id: str, asks: bool, reserve: float) -> None:
        def attempt(tx: Transaction) -> tuple[Taken | None, bool]:
            if (taken := leases.take(tx, session_id, self._boot)) or not (asks and leases.ask_for(tx, session_id)):
                return taken, False
            self._signals.send(tx, ATTENTION)
            return None, True

        self._epochs.pop(session_id, None)
        deadline = time.monotonic() + 2 * self._lease_seconds
        with self._signals.alarm(session_id) as handed_over:
            while True:
                taken, has_asked = await self._db.write(attempt, reserve=reserve)
                if not has_asked or time.monotonic() > deadline:
                    break
                await handed_over.wait()
        if taken:
            self._epochs[session_id] = taken.epoch
            if taken.idle and not self._pool.of(session_id):
                self._pool.adopt(*taken.idle, taken.epoch, busy=False)

    async def _hand_over(self, claim: Claim) -> None:
        def give_up(tx: Transaction) -> None:
            leases.hand_over(tx, claim.session_id, self._boot, cli.model_dump() if cli else None)
            self._signals.send(tx, claim.session_id)

        try:
            self._epochs.pop(claim.session_id, None)
            cli = await self._pool.hand_over(claim.session_id)
            with suppress(StoreUnavailable):  # It is still wanted, so this is tried again.
                await self._db.write(give_up)
        finally:
            self.release(claim)
