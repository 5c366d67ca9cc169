"""The audit record: a keyed hash chain for each session, and one for each tenant's other actions.

Entries hold names and counts, never content. Each chain's head is kept outside the database, so that someone who can
edit the database cannot cut entries off the end unnoticed.
"""

import asyncio
import hmac
import json
import time
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Mapping
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

import structlog

from orchestrator.store import audit as stored
from orchestrator.store.database import StoreUnavailable, Transaction
from orchestrator.store.heads import NO_HEAD, Head
from orchestrator.store.site import Store
from orchestrator.store.tables import AuditRow

log = structlog.get_logger()

GATHER_SECONDS = 0.1
HEAD_THREADS = 8
# A head costs a flush to disk or four requests to a bucket, so a busy server moves each less often.
SECONDS_PER_HEAD, MOST_HEAD_SECONDS = 0.1, 10
Pending = list[tuple[str, str, str]]  # chain, tenant, entry
Observer = Callable[[str, str, dict[str, Any]], None]  # Is told the tenant, kind and facts.


def tenant_chain(tenant: str) -> str:
    return f"tenant_{tenant}"


@dataclass(frozen=True)
class Who:
    """The actor of an entry. With neither name, it is someone who gave no credential, as when opening a link."""

    user: str | None
    key: str | None
    type: str | None = None

    def to_json(self) -> dict[str, str | None]:
        kind = self.type or ("user" if self.user else "key" if self.key else "anonymous")
        return {"type": kind, "user": self.user, "key": self.key}


OPERATOR = Who(None, None, "operator")  # At the command line, on the server's own machine.
SERVER = Who(None, None, "server")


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
    who: Who | None  # None stands for whoever began the session's last turn.
    session_id: str | None
    response: str | None

    def record(self, kind: str, *, content: Mapping[str, str] | None = None, **facts: Any) -> None:
        self.audit.record(self.tenant, self.session_id, kind, **self._facts(facts))

    def append(self, tx: Transaction, kind: str, *, content: Mapping[str, str] | None = None, **facts: Any) -> None:
        self.audit.append(tx, self.tenant, self.session_id, kind, **self._facts(facts))

    def _facts(self, facts: dict[str, Any]) -> dict[str, Any]:
        actor = {"actor": self.who.to_json()} if self.who else {}
        return actor | ({"response": self.response} if self.response else {}) | facts


class Audit:
    """An entry is stored no later than its action: by `append` in the same transaction, or by `stored` before it."""

    def __init__(self, store: Store, observe: Observer | None = None) -> None:
        self._store = store
        self._db = store.db
        self._key = store.key_for("audit")
        self._heads = store.heads
        self._observe = observe
        self._pending: Pending = []
        self._unanchored: deque[str] = deque()  # Chains. The write thread adds to it.
        self._has_work: Future[None] = Future()  # Unlike an `asyncio.Event`, any thread may set it.
        self._flushing = asyncio.Lock()
        self._anchoring = asyncio.Lock()

    def by(self, tenant: str, who: Who, session_id: str | None = None, response: str | None = None) -> Recorder:
        return Recorder(self, tenant, who, session_id, response)

    def of_turn(self, plan: TurnPlan) -> Recorder:
        who = Who(plan.user, plan.key) if plan.user or plan.key else None
        return Recorder(self, plan.tenant, who, plan.session_id, plan.id)

    def of_last_turn(self, tenant: str, session_id: str | None) -> Recorder:
        """For what a sandbox does outside a turn. One that has no session yet acts for the server."""
        return Recorder(self, tenant, None if session_id else SERVER, session_id, None)

    def record(self, tenant: str, session_id: str | None, kind: str, **facts: Any) -> None:
        self._pending.append(_entry(tenant, session_id, kind, facts))
        self._wake()
        self.announce(tenant, kind, facts)

    def announce(self, tenant: str, kind: str, facts: dict[str, Any]) -> None:
        if self._observe:
            self._observe(tenant, kind, facts)

    def append(self, tx: Transaction, tenant: str, session_id: str | None, kind: str, **facts: Any) -> None:
        self._append(tx, [_entry(tenant, session_id, kind, facts)])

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
                await self._db.write(lambda tx: self._append(tx, batch), reserve=reserve)
                del self._pending[: len(batch)]

    def chains(self) -> list[str]:
        with self._db.transaction(writes=False) as tx:
            chains = stored.chains(tx)
        return sorted(chains | self._heads.chains())

    def verify(self, chain: str) -> str | None:
        """What is wrong with a chain, if anything. It may run ahead of its head, which is written after it."""
        try:
            head_number, head_mac = self._heads.read(chain)
        except ValueError:
            return "its head file is damaged"
        number, mac = 0, ""
        with self._db.transaction(writes=False) as tx:
            for row in stored.entries(tx, chain, after=-(2**31)):
                number += 1
                mac = self._mac(mac, chain, number, row.tenant, row.entry)
                if row.number != number or row.mac != mac:
                    return f"entry {number} was changed, moved or removed"
                if number == head_number and mac != head_mac:
                    return f"entry {number} is not the one that its head names"
        return f"entries {number + 1} to {head_number} were cut off" if number < head_number else None

    def _append(self, tx: Transaction, batch: Pending) -> None:
        heads: dict[str, Head] = {}
        entries: list[stored.Entry] = []
        for chain, tenant, entry in batch:
            number, previous = heads.get(chain) or stored.last(tx, chain)
            mac = self._mac(previous, chain, number + 1, tenant, entry)
            heads[chain] = (number + 1, mac)
            entries.append({"chain": chain, "number": number + 1, "tenant": tenant, "entry": entry, "mac": mac})
        stored.add(tx, entries)
        self._unanchored.extend(heads)  # Harmless after a rollback: a head is read from what was committed.
        self._wake()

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

    def _mac(self, previous: str, chain: str, number: int, tenant: str, entry: str) -> str:
        return hmac.digest(self._key, json.dumps([previous, chain, number, tenant, entry]).encode(), "sha256").hex()


def _entry(tenant: str, session_id: str | None, kind: str, facts: dict[str, Any]) -> tuple[str, str, str]:
    entry = json.dumps({"at": round(time.time(), 3), "kind": kind, **facts}, separators=(",", ":"))
    return session_id or tenant_chain(tenant), tenant, entry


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


def to_json(row: AuditRow) -> dict[str, Any]:
    return {"chain": row.chain, "number": row.number, "tenant": row.tenant, **json.loads(row.entry), "mac": row.mac}
