"""Accepts a task or refuses it. A refused task leaves nothing behind; an accepted one is stored first."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field
from functools import partial
from weakref import WeakValueDictionary

from orchestrator.pool.pool import Pool
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.ids import new_id
from orchestrator.protocol.task import Task
from orchestrator.sessions.claims import Claims
from orchestrator.sessions.eraser import Eraser
from orchestrator.store import responses, sessions
from orchestrator.store.database import Transaction
from orchestrator.store.queue import POSITION, Line
from orchestrator.store.site import Store
from orchestrator.tenants.actors import Action
from orchestrator.tenants.budgets import Account
from orchestrator.tenants.contest import NoRoom
from orchestrator.turns import funds
from orchestrator.turns.journal import Journal
from orchestrator.turns.plan import Plan
from orchestrator.turns.planner import Planner
from orchestrator.turns.queue import Queue
from orchestrator.turns.runner import Runner
from orchestrator.turns.seat import Seat
from orchestrator.workers.threads import compute

Also = Callable[[Transaction, Plan], None]


@dataclass(frozen=True)
class Admission:
    store: Store
    accounts: Mapping[str, Account]
    planner: Planner
    pool: Pool
    claims: Claims
    eraser: Eraser
    runner: Runner
    queue: Queue
    _key_locks: WeakValueDictionary[tuple[str, str], asyncio.Lock] = field(default_factory=WeakValueDictionary)

    async def admit(self, action: Action, task: Task, key: str | None, also: Also | None = None) -> tuple[str, str]:
        """Returns the ids of the response and its session: those of the first request, if `key` is a repeat.

        `also` is stored with a new task.
        """
        if key is None:
            return await self._admit(action, task, None, also)
        key = responses.own_key(action.user, key)
        async with self._key_locks.setdefault((action.tenant, key), asyncio.Lock()):
            if first := await self.store.db.read(lambda tx: _first(tx, action.reach, key)):
                return first
            try:
                return await self._admit(action, task, key, also)
            except UhpError:
                # The refusal may only mean that another replica has just admitted the same request.
                if first := await self.store.db.read(lambda tx: _first(tx, action.reach, key)):
                    return first
                raise

    async def _admit(self, action: Action, task: Task, key: str | None, also: Also | None) -> tuple[str, str]:
        may_wait = bool(task.request.background) and self.queue.is_open
        try:
            return await self._try(action, task, key, also, may_wait=may_wait)
        except NoRoom as refusal:  # The room that it counted on went to another.
            if not may_wait:
                raise
            refusal.contest.forget_refusal()
        return await self._try(action, task, key, also, may_wait=True, must_wait=True)

    async def _try(
        self, action: Action, task: Task, key: str | None, also: Also | None, *, may_wait: bool, must_wait: bool = False
    ) -> tuple[str, str]:
        store, account = self.store, self.accounts[action.tenant]
        previous_id = None if task.request.branch else task.request.previous_response_id
        continued = previous_id and await store.db.read(lambda tx: responses.session_of(tx, action.reach, previous_id))
        session_id = continued or ""  # A new session's comes with its sandbox, if it gets one now.
        with ExitStack() as undo, ExitStack() as counted:
            # Claimed before it is read, so that what is read cannot change.
            claim = await self.claims.take(continued, brief=False, reserve=0) if continued else None
            if claim:
                undo.callback(self.claims.release, claim)
            found = await self.planner.look_up(action.reach, task)
            session = found.session if claim else None
            if session and session.erasure and session.status != "in_progress":
                await self.eraser.finish(session_id)
                found = await self.planner.look_up(action.reach, task)
            pending = await self.planner.plan(task, found, action.user, is_claimed=claim is not None)
            max_usd = task.request.fumehood_max_cost_usd
            await funds.require(self.planner.settings, account, action.user, pending.blueprint, pending.offers, max_usd)
            await store.check(just_read=True)
            await account.require_storage(sum(len(attachment.data or b"") for attachment in task.attachments))
            line, live = Line(action.tenant, action.user or ""), None
            if not (may_wait and await self.queue.has_to_wait(line, session_id, must_wait=must_wait)):
                account.start_task(self.pool.fair_share)
                counted.callback(account.end_task)  # The runner counts it from then on.
                with self.queue.promise() if may_wait else nullcontext():
                    await self.pool.keep_within_share(account, session_id)
                    live = await self.pool.acquire(pending.session if continued else None, pending.blueprint)
                undo.callback(self.pool.release, live)
            if not claim:
                session_id = pending.session.id = live.sandbox.handle.session if live else new_id("hsess")
                undo.callback(self.claims.release, claim := self.claims.new(session_id))
                # A cancelled write may still commit, so then the content is left for reconciling to judge.
                undo.push(lambda _, error, __: self._drop_content(session_id) if isinstance(error, Exception) else None)
            await self.planner.store_content(pending, found, account)
            if live:
                await live.started()
            journal = Journal(store, account, plan := pending.plan(action, is_queued=not live), claim.epoch)
            response = await compute(len(plan.text), partial(pending.response_row, store, plan, key))

            def record(tx: Transaction) -> None:
                if plan.is_queued:
                    plan.response["metadata"].pop(POSITION, None)
                    self.queue.add(tx, plan)
                else:
                    account.require_room_in(tx)
                pending.record(tx, store, plan, response, is_new=not continued)
                if also:
                    also(tx, plan)
                account.require_storage_in(tx)
                action.session_id = session_id
                action.append(tx, plan.id)
                action.audit.of_turn(plan).append(tx, "task_start", model=plan.model, key=action.key)

            async with nullcontext(None) if live else self.queue.joining(line) as position:
                if position:  # For its first event alone, since it is soon out of date.
                    plan.response["metadata"][POSITION] = position
                await journal.begin(record)
            undo.pop_all()
        for file_id in pending.copies:
            self._drop_content(file_id)
        if not live:
            self.claims.release(claim)
            return plan.id, session_id
        if not may_wait:
            for contest in (account.contest, self.pool.contest):
                contest.went_to_foreground()
        self.runner.start(claim, journal, Seat(self.pool, pending.session, pending.blueprint, live), pending.offers)
        return plan.id, session_id

    def _drop_content(self, owner: str) -> None:
        asyncio.get_running_loop().run_in_executor(None, self.store.blobs.remove_owner, owner)


def _first(tx: Transaction, reach: sessions.Reach, key: str) -> tuple[str, str] | None:
    """A repeat is no way back into a session that is no longer shared with its sender."""
    if (first := responses.with_key(tx, reach.tenant, key)) and not sessions.is_within(tx, reach, first[1]):
        raise UhpError("response_not_found", "There is no such response.")
    return first
