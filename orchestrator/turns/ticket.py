"""What a turn does while it is `QUEUED` and loaded: it is judged again, gets a sandbox, and leaves the queue."""

import asyncio
import time
from contextlib import ExitStack
from dataclasses import dataclass, field

import structlog

from orchestrator.harnesses.mounting import find_environment
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.response import CANCELLED, Ending, failed, incomplete
from orchestrator.sandbox.client import SandboxLost
from orchestrator.sandbox.engine import EngineError
from orchestrator.sessions.claims import Claim
from orchestrator.settings.server import Settings
from orchestrator.store import queue, sessions
from orchestrator.store.database import Evicted, StoreUnavailable, Transaction
from orchestrator.store.site import Store
from orchestrator.tenants.actors import Right
from orchestrator.tenants.contest import NoRoom
from orchestrator.tenants.keyring import Keyring
from orchestrator.turns import funds
from orchestrator.turns.journal import Journal
from orchestrator.turns.plan import Plan
from orchestrator.turns.policy import TurnPolicy
from orchestrator.turns.seat import Seat
from orchestrator.turns.states import Event

log = structlog.get_logger()

SECONDS_QUEUED = "fumehood_queued_seconds"


@dataclass(eq=False)
class Ticket:
    settings: Settings
    store: Store
    keyring: Keyring
    claim: Claim
    promise: ExitStack | None  # Of a place on this host, until it is taken. Without one, the turn may only end.
    outcome: asyncio.Future[Event] = field(default_factory=asyncio.Future)

    async def present(self, journal: Journal, seat: Seat, policy: TurnPolicy) -> Event:
        try:
            await self._judge(journal, seat, policy)
            if self.promise and not policy.stopped.is_set() and await self._find_room(journal, seat, policy):
                await self._judge(journal, seat, policy)  # Room may have been long in coming.
                if not policy.stopped.is_set():
                    await self._leave(journal)
                    return self._end(Event.CALLED)
        except Evicted:
            raise
        except (UhpError, StoreUnavailable, EngineError, SandboxLost, ConnectionError) as error:
            # Failing here would fail the whole queue, one task after another.
            log.warning("a task stays in the queue", reason=str(error))
        if not policy.stopped.is_set():
            return self._end(Event.NO_ROOM)
        _note_wait(journal.plan)
        journal.reserve = 1  # It is a small write, which a deletion on a full disk may be waiting for.
        await seat.take_own()
        return self._end(Event.STOPPED)

    def _end(self, event: Event) -> Event:
        self.outcome.set_result(event)
        return event

    async def _judge(self, journal: Journal, seat: Seat, policy: TurnPolicy) -> None:
        plan, account = journal.plan, journal.account
        try:
            if await self.store.db.read(lambda tx: self._is_withdrawn(tx, journal)):
                return policy.stop(CANCELLED)
            if self._seconds_left(plan) < 0:
                return policy.stop(_waited_too_long(self.settings.queue.wait_seconds))
            if not policy.offers:
                raise UhpError("harness_unavailable", "Its harness or its model is no longer available.")
            funds.require_enforceable_rules(self.settings, plan.approval_rules, seat.blueprint, plan.check)
            await funds.require(self.settings, account, plan.user, seat.blueprint, policy.offers, plan.max_cost_usd)
            await account.require_storage(0)
        except UhpError as error:
            policy.stop(_refused(error))
        return None

    def _is_withdrawn(self, tx: Transaction, journal: Journal) -> bool:
        """Raises what the request would be refused with now."""
        plan = journal.plan
        if not (row := queue.get(tx, plan.id)) or row.cancelled:
            return True
        if plan.key_id:
            heir = self.keyring.heir(tx, plan.key_id)
            if not (sender := heir and self.keyring.holder_of(tx, heir.id)):
                journal.progress.metadata["fumehood_key_revoked"] = True
                return True
            sessions.find_session(tx, sender.require(Right.WORK), plan.session_id, "continue")
        if plan.environment:
            find_environment(tx, plan.tenant, plan.environment.id)
        return False

    def _seconds_left(self, plan: Plan) -> float:
        return (plan.queued_at or 0) + self.settings.queue.wait_seconds - time.time()

    async def _find_room(self, journal: Journal, seat: Seat, policy: TurnPolicy) -> bool:
        """It waits among the foreground tasks, in their order, but gives way to a replica that has room."""

        async def take_place() -> None:
            assert self.promise
            with self.promise:
                await self.store.check(just_read=True)
                live = await seat.take(journal.account)
            await live.started()

        taking = asyncio.create_task(take_place())
        waits = [taking, asyncio.create_task(policy.stopped.wait()), asyncio.create_task(self.claim.wanted.wait())]
        try:
            await asyncio.wait(waits, timeout=self._seconds_left(journal.plan), return_when=asyncio.FIRST_COMPLETED)
            if seat.live and not policy.stopped.is_set():  # It only has to start.
                await asyncio.wait(waits[:2], return_when=asyncio.FIRST_COMPLETED)
        finally:
            for each in waits:
                each.cancel()
            await asyncio.wait([taking])
        if not taking.cancelled():
            taking.result()
        return not taking.cancelled()

    async def _leave(self, journal: Journal) -> None:
        plan = journal.plan.model_copy()
        _note_wait(plan)

        def leave(tx: Transaction) -> None:
            if not (row := queue.get(tx, plan.id)) or row.cancelled:
                raise UhpError("session_busy", "It is being cancelled.")
            journal.account.require_place_in(tx)
            queue.leave(tx, plan.model_dump())

        journal.assembler.announce("in_progress", plan.response)
        try:
            await journal.commit(leave)
        except UhpError as error:
            journal.assembler.count -= 1  # The event was not stored, and the turn may yet be concluded.
            if isinstance(error, NoRoom):  # Another replica took the place.
                error.contest.forget_refusal()
            raise
        for name in ("response", "seconds_queued", "deadline"):
            setattr(journal.plan, name, getattr(plan, name))


def _note_wait(plan: Plan) -> None:
    plan.seconds_queued = max(0.0, time.time() - (plan.queued_at or 0))
    plan.deadline += plan.seconds_queued
    metadata = plan.response["metadata"] | {SECONDS_QUEUED: round(plan.seconds_queued, 3)}
    plan.response = plan.response | {"metadata": metadata}


def _waited_too_long(seconds: float) -> Ending:
    message = f"The task found no room within {seconds:g} seconds (queue.wait_seconds), and did not run."
    return failed(message, "fumehood_queue_timeout", {"limit": "queue.wait_seconds"})


def _refused(error: UhpError) -> Ending:
    if error.code == "quota_exhausted" and error.detail:
        return incomplete(error.code, error.detail["limit"])
    message = f"The task could not start when its turn came. {error.message}"
    return failed(message, "fumehood_queue_refused", {"reason": error.code})
