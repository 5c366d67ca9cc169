"""The turns that this server is running, and following any turn's events."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import structlog

from orchestrator.gateway.interface import Offer
from orchestrator.memories.service import Memories
from orchestrator.protocol.response import CANCELLED
from orchestrator.sessions.claims import Claim, Claims
from orchestrator.settings.server import Settings
from orchestrator.store import events, sessions, turns
from orchestrator.store.database import StoreUnavailable, Transaction
from orchestrator.store.site import Store
from orchestrator.tenants.audit import Audit
from orchestrator.tenants.keyring import Keyring
from orchestrator.turns.journal import Journal
from orchestrator.turns.memory import TurnMemory
from orchestrator.turns.seat import Seat
from orchestrator.turns.ticket import Ticket
from orchestrator.turns.turn import Turn

# Runs a query for events. A client's reader may have to wait until there is room for them.
Read = Callable[[Callable[[Transaction], list[str] | None]], Awaitable[list[str] | None]]


class Runner:
    def __init__(
        self, settings: Settings, store: Store, audit: Audit, keyring: Keyring, claims: Claims, memories: Memories
    ) -> None:
        self.journals: dict[str, Journal] = {}  # By response.
        self.queued: set[str] = set()  # The site's responses that wait for room, as of the last second.
        self.closed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._settings = settings
        self._store = store
        self._audit = audit
        self._keyring = keyring
        self._claims = claims
        self._memories = memories
        self._tasks: dict[asyncio.Task[None], Seat] = {}

    def start(
        self, claim: Claim, journal: Journal, seat: Seat, offers: Mapping[str, Offer], ticket: Ticket | None = None
    ) -> None:
        """Takes over the claim and the seat. A turn that is in the queue comes with its ticket."""
        is_counted = not ticket or ticket.promise is not None  # One that is only to be ended takes no place.
        journal.account.running_tasks += is_counted
        self.queued.discard(journal.plan.id)
        self.journals[journal.plan.id] = journal
        self._claims.give_to_turn(claim, journal.plan.id)
        if self.closed.done():
            journal.events.close()
            return
        queueing = partial(ticket.present, journal, seat) if ticket else None
        settings, store, audit, memory = self._settings, self._store, self._audit, None
        if seat.has_memories:
            memory = TurnMemory(settings, store, self._memories, audit.of_turn(journal.plan), journal, seat.session)
        turn = Turn(settings, store, audit, self._keyring, journal, seat, offers, memory, queueing)
        task = asyncio.create_task(self._run(claim, journal, turn, is_counted, seat.session.user))
        self._tasks[task] = seat
        task.add_done_callback(self._tasks.pop)

    async def follow(self, response_id: str, start: int, read: Read) -> AsyncIterator[list[str]]:
        """Batches of events from number `start`, to the terminal one or the server's shutdown."""
        log = None
        while True:
            if not log and (journal := self.journals.get(response_id)) and not journal.events.closed:
                log = journal.events
            lines = log.recent(start) if log else None
            if lines is None and not (lines := await self._stored(response_id, start, read)):
                return
            if lines:
                start += len(lines)
                yield lines
            elif log and not log.closed:
                await log.changed()
            elif log and not (log.final or self.closed.done()):
                log = None  # It was left for recovery.
            else:
                return

    async def wait_for_end(self, response_id: str) -> None:
        async for _ in self.follow(response_id, 2**31 - 1, self._store.db.read):
            pass

    async def suspend(self) -> None:
        """Lets go of every turn without ending it."""
        if not self.closed.done():
            self.closed.set_result(None)
        for task in self._tasks:
            task.cancel()
        # At once, so that a sandbox holds its model calls for the next server, which can record them.
        detaching = [live.sandbox.detach() for seat in self._tasks.values() if (live := seat.furnished)]
        await asyncio.gather(*self._tasks, *detaching, return_exceptions=True)

    async def _stored(self, response_id: str, start: int, read: Read) -> list[str]:
        """Waits on a turn that another replica runs, or that awaits room or recovery."""
        with self._store.signals.alarm(response_id) as stored:
            while True:
                with suppress(StoreUnavailable):
                    if (lines := await read(lambda tx: new_events(tx, response_id, start))) is not None:
                        return lines
                if self.closed.done():
                    return []
                await stored.wait()
                while response_id in self.queued and not self.closed.done():  # A crowd of these costs no reads.
                    await stored.wait()

    async def _run(self, claim: Claim, journal: Journal, turn: Turn, is_counted: bool, owner: str | None) -> None:
        async def obey_claim() -> None:
            await claim.cancelled.wait()
            turn.stop(CANCELLED)
            await claim.deleting.wait()
            journal.reserve = 1  # On a full disk, it could otherwise never end.

        async def time_first_output() -> None:
            for _ in range(2 if journal.plan.is_queued else 1):  # Leaving the queue is an event too.
                await journal.events.changed()
            if journal.assembler.output():
                report("first_output")

        def report(kind: str) -> None:
            facts: dict[str, Any] = {"seconds": time.monotonic() - started_at}
            if is_counted and not (journal.recovered or journal.plan.is_queued):
                self._audit.announce(journal.plan.tenant, kind, facts)

        def is_shared_with_sender(tx: Transaction) -> bool:
            reach = sessions.Reach(plan.tenant, plan.user)
            # One that is leaving the queue is judged by its ticket.
            return journal.plan.is_queued or sessions.is_within(tx, reach, plan.session_id, "continue")

        plan, started_at = journal.plan, time.monotonic()
        structlog.contextvars.bind_contextvars(response=journal.plan.id)
        watchers = [asyncio.create_task(watch()) for watch in (obey_claim, time_first_output)]
        try:
            with ExitStack() as rights:
                rights.enter_context(self._keyring.ending_with(plan.key_id, turn.revoke))
                if not plan.reaches_all and plan.user != owner:
                    cancel = partial(turn.stop, CANCELLED)
                    rights.enter_context(self._keyring.ending_with(None, cancel, is_shared_with_sender))
                await turn.run()
        finally:
            journal.events.close()
            watchers[0].cancel()
        report("turn_time")
        journal.account.running_tasks -= is_counted
        del self.journals[journal.plan.id]
        self._claims.release(claim)


def new_events(tx: Transaction, response_id: str, start: int) -> list[str] | None:
    """Some from number `start` on. None if there are none yet, and an empty list if none will come."""
    lines = events.read(tx, response_id, start)
    return None if not lines and turns.is_running(tx, response_id) else lines
