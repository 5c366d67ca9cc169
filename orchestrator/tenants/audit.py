"""The audit record: a keyed hash chain for each session, and one for each tenant's other actions.

Entries hold names and counts, never content. Each chain's head is kept outside the database, so that someone who can
edit the database cannot cut entries off the end unnoticed.
"""

import asyncio
import hmac
import json
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import Any, TypeVar

import structlog
from sqlalchemy import bindparam
from sqlmodel import Session as Transaction
from sqlmodel import col, select

from orchestrator.store import rows
from orchestrator.store.database import StoreUnavailable
from orchestrator.store.heads import NO_HEAD, Head
from orchestrator.store.site import Store
from orchestrator.store.tables import AuditRow

T = TypeVar("T")
log = structlog.get_logger()

GATHER_SECONDS = 0.1
HEAD_THREADS = 8
Pending = list[tuple[str, str, str]]  # chain, tenant, entry
Heads = dict[str, Head]  # By chain.
_LAST = (
    select(AuditRow.number, AuditRow.mac)
    .where(AuditRow.chain == bindparam("chain"))
    .order_by(col(AuditRow.number).desc())
    .limit(1)
)


def tenant_chain(tenant: str) -> str:
    return f"tenant_{tenant}"


class Audit:
    def __init__(self, store: Store) -> None:
        self._db = store.db
        self._key = store.key_for("audit")
        self._heads = store.heads
        self.observers: list[Callable[[str, str, dict[str, Any]], None]] = []  # Told the tenant, kind and facts.
        self._pending: Pending = []
        self._unanchored: Heads = {}
        self._has_work = asyncio.Event()
        self._flushing = asyncio.Lock()
        self._anchoring = asyncio.Lock()

    def record(self, tenant: str, session_id: str | None, kind: str, **facts: Any) -> None:
        entry = json.dumps({"at": round(time.time(), 3), "kind": kind, **facts}, separators=(",", ":"))
        self._pending.append((session_id or tenant_chain(tenant), tenant, entry))
        self._has_work.set()
        for observe in self.observers:
            observe(tenant, kind, facts)

    async def run(self) -> None:
        while True:
            await self._has_work.wait()
            await asyncio.sleep(GATHER_SECONDS)
            self._has_work.clear()
            try:
                await self.flush()
                await self.anchor()
            except (StoreUnavailable, OSError) as error:
                log.error("audit entries are waiting for the store", reason=str(error))
                await asyncio.sleep(1)
                self._has_work.set()

    async def flush(self) -> None:
        """Everything recorded so far is in the database on return."""
        await asyncio.shield(self._flush())

    async def anchor(self) -> None:
        async with self._anchoring:
            heads = dict(self._unanchored)
            await _each(lambda chain: self._heads.advance(chain, heads[chain]), heads)
            self._unanchored = {chain: head for chain, head in self._unanchored.items() if heads.get(chain) != head}

    async def _flush(self) -> None:
        async with self._flushing:
            if batch := list(self._pending):
                # Read first, so that no writer waits on the object store.
                anchored = await _each(self._anchored, {chain for chain, _, _ in batch})
                heads = await self._db.write(lambda tx: self._append(tx, batch, anchored))
                del self._pending[: len(batch)]
                self._unanchored |= heads
                self._has_work.set()

    def entries(self, tx: Transaction, chain: str, after: int = 0, limit: int | None = None) -> Iterator[AuditRow]:
        query = select(AuditRow).where(AuditRow.chain == chain, AuditRow.number > after)
        yield from tx.exec(query.order_by(col(AuditRow.number)).limit(limit).execution_options(yield_per=1000))

    def chains(self) -> list[str]:
        with self._db.transaction(writes=False) as tx:
            stored = set(tx.exec(select(AuditRow.chain).distinct()))
        return sorted(stored | self._heads.chains())

    def verify(self, chain: str) -> str | None:
        """What is wrong with a chain, if anything. It may run ahead of its head, which is written after it."""
        try:
            head_number, head_mac = self._heads.read(chain)
        except ValueError:
            return "its head file is damaged"
        number, mac = 0, ""
        with self._db.transaction(writes=False) as tx:
            for row in self.entries(tx, chain, after=-(2**31)):
                number += 1
                mac = self._mac(mac, chain, number, row.tenant, row.entry)
                if row.number != number or row.mac != mac:
                    return f"entry {number} was changed, moved or removed"
                if number == head_number and mac != head_mac:
                    return f"entry {number} is not the one that its head names"
        return f"entries {number + 1} to {head_number} were cut off" if number < head_number else None

    def _append(self, tx: Transaction, batch: Pending, anchored: Heads) -> Heads:
        heads: Heads = {}
        entries = []
        for chain, tenant, entry in batch:
            number, previous = heads.get(chain) or self._last(tx, chain, anchored[chain])
            mac = self._mac(previous, chain, number + 1, tenant, entry)
            heads[chain] = (number + 1, mac)
            entries.append({"chain": chain, "number": number + 1, "tenant": tenant, "entry": entry, "mac": mac})
        rows.insert_all(tx, AuditRow, entries)
        return heads

    def _last(self, tx: Transaction, chain: str, anchored: Head) -> Head:
        """Goes on from the head if rows were cut off, so that new entries cannot paper over the gap."""
        stored = tx.connection().execute(_LAST, {"chain": chain}).first()
        head = max(anchored, self._unanchored.get(chain, NO_HEAD))
        return (stored[0], stored[1]) if stored and stored[0] > head[0] else head

    def _mac(self, previous: str, chain: str, number: int, tenant: str, entry: str) -> str:
        return hmac.digest(self._key, json.dumps([previous, chain, number, tenant, entry]).encode(), "sha256").hex()

    def _anchored(self, chain: str) -> Head:
        with suppress(ValueError):
            return self._heads.read(chain)
        return NO_HEAD


async def _each(work: Callable[[str], T], chains: Collection[str]) -> dict[str, T]:
    """In a few threads, since each call may cross the network."""
    names, found = iter(list(chains)), {}

    def worker() -> None:
        for chain in names:
            found[chain] = work(chain)

    workers = (asyncio.to_thread(worker) for _ in range(min(len(chains), HEAD_THREADS)))
    for outcome in await asyncio.gather(*workers, return_exceptions=True):
        if outcome:
            raise outcome
    return found


def to_json(row: AuditRow) -> dict[str, Any]:
    return {"chain": row.chain, "number": row.number, "tenant": row.tenant, **json.loads(row.entry), "mac": row.mac}
