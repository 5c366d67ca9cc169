"""Which background task has to wait, and which waiting one is loaded next.

A waiting turn is only in the store. Any replica that has room for it, or finds that it has to end, loads it as recovery
would, and it enters its table at `QUEUED`.
"""

import asyncio
import itertools
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from functools import partial
from weakref import WeakValueDictionary

from orchestrator.pool.pool import Pool
from orchestrator.protocol.errors import rate_limited
from orchestrator.sessions.claims import ATTENTION, Claims
from orchestrator.settings.server import Settings
from orchestrator.store import budgets, queue
from orchestrator.store.database import StoreUnavailable, Transaction
from orchestrator.store.queue import Line, Waiting
from orchestrator.store.signals import Alarm
from orchestrator.store.site import Store
from orchestrator.tenants.budgets import Account
from orchestrator.tenants.keyring import Keyring
from orchestrator.turns.plan import Plan
from orchestrator.turns.recovery import Recovery
from orchestrator.turns.states import Event
from orchestrator.turns.ticket import Ticket

ARRIVAL = "queued"  # The signal that a task has joined the queue.
CALLS_PER_LINE, ENDS_AT_ONCE = 4, 8
PAUSE_SECONDS = 2  # Before a turn that was loaded in vain is loaded again.
FULL_RETRY_SECONDS = 5


class Queue:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        accounts: Mapping[str, Account],
        keyring: Keyring,
        pool: Pool,
        claims: Claims,
        recovery: Recovery,
    ) -> None:
        self._settings = settings
        self._store = store
        self._accounts = accounts
        self._pool = pool
        self._claims = claims
        self._recovery = recovery
        self._keyring = keyring
        self._promised = 0  # Places on this host that tasks are about to take.
        self._called: dict[str, Line] = {}  # By response, until it has left the queue or its pause is over.
        self._paused: dict[str, None] = {}
        self._ending: dict[str, None] = {}
        self._last_call: dict[Line | str, int] = {}  # Of each line and each tenant.
        self._calls = itertools.count(1)
        self._may_call = asyncio.Event()
        self._joining: WeakValueDictionary[Line, asyncio.Lock] = WeakValueDictionary()

    @property
    def is_open(self) -> bool:
        return bool(self._settings.queue.tasks_per_tenant and self._settings.queue.tasks_per_user)

    async def has_to_wait(self, line: Line, session_id: str, *, must_wait: bool) -> bool:
        """For a new background task. If it does not, take its place before the next await."""
        own, of_tenant = await self._store.db.read(lambda tx: queue.lengths(tx, line))
        if not (must_wait or of_tenant) and self._has_room(line.tenant, session_id, self._pool.waiting):
            return False
        self._require_length(own, of_tenant)
        return True

    @asynccontextmanager
    async def joining(self, line: Line) -> AsyncIterator[int]:
        """Gives the position of a task that is added within. One at a time, or a crowd would all be told the same."""
        async with self._joining.setdefault(line, asyncio.Lock()):
            yield 1 + (await self._store.db.read(lambda tx: queue.lengths(tx, line)))[0]

    def add(self, tx: Transaction, plan: Plan) -> None:
        line = Line(plan.tenant, plan.user or "")
        self._require_length(*queue.lengths(tx, line))
        queue.add(tx, Waiting(plan.id, plan.session_id, line), plan.key_id, plan.queued_at or 0)
        self._store.signals.send(tx, ARRIVAL)

    @contextmanager
    def promise(self) -> Iterator[None]:
        self._promised += 1
        try:
            yield
        finally:
            self._promised -= 1

    async def run(self) -> None:
        with self._store.signals.listening(ARRIVAL, lambda _: self._may_call.set()):
            async with asyncio.TaskGroup() as self._group:
                self._group.create_task(self._watch_pool())
                self._group.create_task(self._keep_ending())
                while True:
                    await self._may_call.wait()
                    self._may_call.clear()
                    with suppress(StoreUnavailable):
                        await self._call_some()

    def _require_length(self, own: int, of_tenant: int) -> None:
        limits = self._settings.queue
        for length, most, who in ((own, limits.tasks_per_user, "user"), (of_tenant, limits.tasks_per_tenant, "tenant")):
            if length >= most:
                message = f"A {who} may have {most} tasks waiting for room"
                raise rate_limited(message, f"queue.tasks_per_{who}", FULL_RETRY_SECONDS)

    def _has_room(self, tenant: str, session_id: str, ahead: int = 0) -> bool:
        pool, seconds = self._pool, self._settings.queue.foreground_seconds
        taken = self._promised + ahead + pool.contest.kept_for_foreground(seconds)
        on_host = bool(pool.of(session_id)) or pool.openings > taken
        return on_host and self._accounts[tenant].has_place_for_queue(pool.fair_share, seconds)

    async def _watch_pool(self) -> None:
        while True:
            await self._pool.changed()
            if self._pool.contest.queue_waits:
                self._may_call.set()

    async def _call_some(self) -> None:
        """The next is of the tenant that runs the fewest tasks, and of its user who does. Equals take turns."""

        def look(tx: Transaction) -> tuple[list[Waiting], Counter[Line], dict[str, int]]:
            heads = [each for each in queue.heads(tx, loaded) if each.line.tenant in self._accounts]
            tenants = dict.fromkeys(each.line.tenant for each in heads)
            started = queue.started_by_line(tx) if heads else Counter()
            return heads, started, {tenant: budgets.running_tasks(tx, tenant) for tenant in tenants}

        def may_start(head: Waiting) -> bool:
            account = self._accounts[tenant := head.line.tenant]
            kept = account.contest.kept_for_foreground(self._settings.queue.foreground_seconds)
            if (most := account.settings.concurrent_tasks) and by_tenant[tenant] + kept >= most:
                return False
            is_free = head.response_id not in self._ending and called[head.line] < CALLS_PER_LINE
            return is_free and self._has_room(tenant, head.session_id)

        def rank(head: Waiting) -> tuple[int, ...]:
            line, last = head.line, self._last_call
            return by_tenant[line.tenant], last.get(line.tenant, 0), by_line[line], last.get(line, 0)

        loaded, called = [*self._called, *self._ending], Counter(self._called.values())
        starting = [line for response_id, line in self._called.items() if response_id not in self._paused]
        heads, by_line, running = await self._store.db.read(look)
        by_tenant = Counter(running) + Counter(line.tenant for line in starting)
        by_line.update(starting)
        waiting = {line.tenant for line in (*called, *(head.line for head in heads))}
        self._pool.contest.note_queue(waits=bool(waiting))
        for name, account in self._accounts.items():
            account.contest.note_queue(waits=name in waiting)
        if not waiting:
            self._last_call.clear()
        while not self._recovery.runner.closed.done() and (ready := list(filter(may_start, heads))):
            heads.remove(head := min(ready, key=rank))
            by_tenant[head.line.tenant] += 1
            self._call(head)

    def _call(self, head: Waiting) -> None:
        account, counted, promise = self._accounts[head.line.tenant], ExitStack(), ExitStack()
        account.running_tasks += 1
        counted.callback(account.end_task)
        promise.enter_context(self.promise())
        for contest in (account.contest, self._pool.contest):
            contest.went_to_queue()
        self._called[head.response_id] = head.line
        self._last_call[head.line] = self._last_call[head.line.tenant] = next(self._calls)

        async def call() -> None:
            with promise:
                has_left = await self._load(head, promise, counted)
            if not has_left:
                self._paused[head.response_id] = None
                self._may_call.set()
                await asyncio.sleep(PAUSE_SECONDS)
                del self._paused[head.response_id]
            del self._called[head.response_id]
            self._may_call.set()

        self._group.create_task(call())
        self._may_call.set()  # For the next of its line.

    async def _keep_ending(self) -> None:
        """Each second, which also covers a signal that is lost."""

        def look(tx: Transaction, but: list[str]) -> tuple[set[str], list[Waiting]]:
            if not (ids := queue.ids(tx)):
                return ids, []
            ended_keys = [key_id for key_id in queue.keys(tx) if not self._keyring.is_in_force(tx, key_id)]
            before = time.time() - self._settings.queue.wait_seconds
            return ids, queue.to_end(tx, ended_keys, before, but, ENDS_AT_ONCE - len(self._ending))

        def loaded() -> list[str]:
            return [*self._ending, *(each for each in self._called if each not in self._paused)]

        runner = self._recovery.runner
        with self._store.signals.alarm(ATTENTION) as asked:
            while not runner.closed.done():
                with suppress(StoreUnavailable):
                    ids, due = await self._store.db.read(partial(look, but=loaded()))
                    runner.queued = ids - runner.journals.keys()
                    for each in due:
                        if each.line.tenant in self._accounts and each.response_id not in loaded():
                            self._ending[each.response_id] = None
                            self._group.create_task(self._end(each, asked))
                    if ids or self._pool.contest.queue_waits:
                        self._may_call.set()
                await asked.wait()

    async def _end(self, waiting: Waiting, asked: Alarm) -> None:
        if not await self._load(waiting, None, ExitStack()):
            await asyncio.sleep(PAUSE_SECONDS)
        del self._ending[waiting.response_id]
        asked.rung.set()

    async def _load(self, waiting: Waiting, promise: ExitStack | None, counted: ExitStack) -> bool:
        """Returns once the turn runs or has ended, and then true, or else once it has been left in the queue."""
        claim = None
        with counted, suppress(StoreUnavailable):  # The runner counts it from then on.
            if claim := await self._claims.take(waiting.session_id, brief=True, reserve=0 if promise else 1):
                ticket = Ticket(self._settings, self._store, self._keyring, claim, promise)
                await self._recovery.take_up(claim, waiting.response_id, ticket)
        if not (claim and claim.response_id):
            return False
        released = asyncio.create_task(claim.released.wait())
        try:
            await asyncio.wait((released, ticket.outcome), return_when=asyncio.FIRST_COMPLETED)
            if not (outcome := ticket.outcome.done() and ticket.outcome.result()) or outcome is not Event.CALLED:
                await released
        finally:
            released.cancel()
        return outcome in (Event.CALLED, Event.STOPPED)
