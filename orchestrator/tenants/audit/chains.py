"""Making entries.

Each chain's head is kept outside the database, so that someone who can edit the database cannot cut entries off the end
unnoticed.
"""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Collection, Mapping
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

import structlog

from orchestrator.settings.audit import AuditSettings
from orchestrator.settings.server import Settings
from orchestrator.store import audit as stored
from orchestrator.store.database import StoreUnavailable, Transaction
from orchestrator.store.heads import NO_HEAD
from orchestrator.store.site import Store
from orchestrator.tenants.audit.batch import Batch, Draft
from orchestrator.tenants.audit.content import LEAST_BYTES, Content
from orchestrator.tenants.audit.kinds import Kind
from orchestrator.tenants.audit.proof import Proof
from orchestrator.tenants.audit.who import SERVER, Who

log = structlog.get_logger()

GATHER_SECONDS = 0.1
HEAD_THREADS = 8
QUEUED_CHARACTERS = 8 << 20  # A refusal does not wait for its entry, so they pile up while the store is away.
# A head costs a flush to disk or four requests to a bucket, so a busy server moves each less often.
SECONDS_PER_HEAD, MOST_HEAD_SECONDS = 0.1, 10
Observer = Callable[[str, str, dict[str, Any]], None]  # Is told the tenant, kind and facts.


def tenant_chain(tenant: str) -> str:
    return f"tenant_{tenant}"


class TurnPlan(Protocol):
    tenant: str
    session_id: str
    user: str | None
    key: str | None

    @property
    def id(self) -> str: ...


@dataclass(frozen=True)
class Recorder:
    """The only way to make an entry, so that none lacks its actor.

    Facts are names and counts, and stay for good. `content` belongs to the response, and goes with it.
    """

    audit: "Audit"
    tenant: str
    who: Who | None
    session_id: str | None
    response: str | None

    def record(self, kind: Kind, *, content: Mapping[str, str] | None = None, **facts: Any) -> None:
        self.audit.queue(self._draft(kind, content, facts))

    def append(self, tx: Transaction, kind: Kind, *, content: Mapping[str, str] | None = None, **facts: Any) -> None:
        self.audit.write(tx, [self._draft(kind, content, facts)])

    def _draft(self, kind: str, parts: Mapping[str, str] | None, facts: dict[str, Any]) -> Draft:
        facts = {"response": self.response} | facts if self.response else facts
        content = Content(parts).within(self.audit.settings.content_bytes) if parts else None
        chain = self.session_id or tenant_chain(self.tenant)
        return Draft(self.tenant, chain, round(time.time(), 3), kind, self.who, facts, content)


class Audit:
    """An entry is stored no later than its action: by `append` in the same transaction, or by `stored` before it."""

    def __init__(self, store: Store, observe: Observer | None = None, settings: Settings | None = None) -> None:
        """A command has no `settings`. Those of the server may differ, so it marks each entry for a collector."""
        self.proof = Proof(store)
        self._store = store
        self._db = store.db
        self._heads = store.heads
        self._observe = observe
        self._settings = settings
        self._pending: list[Draft] = []
        self._queued = Counter[str]()  # Content by chain, since the last flush that worked.
        self._unanchored: deque[str] = deque()  # Chains. The write thread adds to it.
        self._has_work: Future[None] = Future()  # Unlike an `asyncio.Event`, any thread may set it.
        self._flushing = asyncio.Lock()
        self._anchoring = asyncio.Lock()

    @property
    def settings(self) -> AuditSettings:
        return self._settings.audit if self._settings else AuditSettings()

    def by(self, tenant: str, who: Who, session_id: str | None = None, response: str | None = None) -> Recorder:
        return Recorder(self, tenant, who, session_id, response)

    def of_turn(self, plan: TurnPlan) -> Recorder:
        who = Who(plan.user, plan.key) if plan.user or plan.key else None
        return Recorder(self, plan.tenant, who, plan.session_id, plan.id)

    def of_last_turn(self, tenant: str, session_id: str | None) -> Recorder:
        """For what a sandbox does outside a turn. One that has no session yet acts for the server."""
        return Recorder(self, tenant, None if session_id else SERVER, session_id, None)

    def queue(self, draft: Draft) -> None:
        if content := draft.content:
            if self._queued[draft.chain] > QUEUED_CHARACTERS:
                draft = draft._replace(content=content.within(LEAST_BYTES))
            self._queued[draft.chain] += sum(map(len, content.parts.values()))
        self._pending.append(draft)
        self._wake()
        self.announce(draft.tenant, draft.kind, draft.facts)

    def write(self, tx: Transaction, drafts: list[Draft]) -> None:
        settings = self.settings
        batch = Batch(tx, self._store, self.proof, settings)
        for draft in drafts:
            batch.add(draft)
        batch.store(to_send=not self._settings or settings.stream is not None)
        self._unanchored.extend(batch.ends)  # Harmless after a rollback: a head is read from what was committed.
        self._wake()

    def announce(self, tenant: str, kind: str, facts: dict[str, Any]) -> None:
        if self._observe:
            self._observe(tenant, kind, facts)

    async def run(self) -> None:
        flushed = asyncio.Event()

        async def keep_anchoring() -> None:
            while await flushed.wait():
                flushed.clear()
                chains = len(set(self._unanchored))
                await _despite_failures(self.anchor)
                await asyncio.sleep(min(chains * SECONDS_PER_HEAD, MOST_HEAD_SECONDS))

        async with asyncio.TaskGroup() as group:
            group.create_task(keep_anchoring())
            while True:
                await asyncio.sleep(GATHER_SECONDS)
                self._has_work = Future()
                await _despite_failures(self.flush)
                flushed.set()
                await asyncio.wrap_future(self._has_work)

    async def flush(self, *, reserve: float = 0) -> None:
        """Everything recorded so far is in the database on return."""
        if self._pending:
            flushing = asyncio.create_task(self._flush(reserve))
            flushing.add_done_callback(lambda _: flushing.cancelled() or flushing.exception())
            await asyncio.shield(flushing)

    async def stored(self) -> None:
        """As `flush`, but it waits for a store that is away or full."""
        await self._store.retry_during_outage(self.flush, full_disk=True)

    async def anchor(self) -> None:
        async with self._anchoring:
            chains = sorted({self._unanchored.popleft() for _ in range(len(self._unanchored))})
            try:
                await self._db.earlier_writes()
                await _each(self._anchor, chains)
            except BaseException:
                self._unanchored.extend(chains)
                raise

    async def _flush(self, reserve: float) -> None:
        async with self._flushing:
            if batch := list(self._pending):
                await self._db.write(lambda tx: self.write(tx, batch), reserve=reserve)
                del self._pending[: len(batch)]
                self._queued.clear()

    def _wake(self) -> None:
        with suppress(InvalidStateError):
            self._has_work.set_result(None)

    def _anchor(self, chain: str) -> None:
        """A head stays behind if its own entry has changed, so that new entries cannot paper over a cut."""
        number, mac = NO_HEAD
        with suppress(ValueError):
            number, mac = self._heads.read(chain)
        with self._db.transaction(writes=False) as tx:
            is_held, last = stored.holds(tx, chain, (number, mac)), stored.last(tx, chain)
        if number and not is_held:
            log.error("an audit chain is broken", chain=chain, advice="run `fumehood audit verify`")
        elif last[0] > number:
            self._heads.advance(chain, last)


async def _despite_failures(work: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            return await work()
        except (StoreUnavailable, OSError) as error:
            log.error("audit entries are waiting for the store", reason=str(error))
            await asyncio.sleep(1)


async def _each(work: Callable[[str], None], chains: Collection[str]) -> None:
    """In a few threads, since each call may cross the network."""
    names = iter(list(chains))

    def worker() -> None:
        for chain in names:
            work(chain)

    workers = (asyncio.to_thread(worker) for _ in range(min(len(chains), HEAD_THREADS)))
    for outcome in await asyncio.gather(*workers, return_exceptions=True):
        if outcome:
            raise outcome
