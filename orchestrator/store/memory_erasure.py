"""Erases records and deleted memories, in parts that hold up no other write. Each can be made again after a crash."""

import asyncio
import time
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from functools import partial

from sqlalchemy import ColumnElement, delete
from sqlmodel import col, select

from orchestrator.store import charges, memory_index, memory_records
from orchestrator.store.database import StoreUnavailable, Transaction
from orchestrator.store.memories import WRITES_KEPT_SECONDS, drop_some_grants
from orchestrator.store.parts import ROWS_AT_ONCE, delete_in_parts
from orchestrator.store.site import Store
from orchestrator.store.tables import BlobRow
from orchestrator.store.tables.memories import LinkRow, MemoryRow, MemoryWriteRow, TermsRow, VersionRow

VERSIONS_AT_ONCE, BYTES_AT_ONCE = 100, 64 << 10
RENEW_PAUSE_SECONDS = 0.05


async def erase_records(store: Store, tenant: str, memory_id: str, record_ids: Collection[str]) -> list[str]:
    """Returns those that were in that memory."""
    heads = await store.db.read(lambda tx: memory_records.heads(tx, tenant, record_ids))
    ids = [each for each in dict.fromkeys(record_ids) if each in heads and heads[each].memory_id == memory_id]
    await erase_versions(store, col(VersionRow.record_id).in_(ids))
    with suppress(StoreUnavailable):
        await store.db.scrub()
    return ids


async def erase_versions(store: Store, which: ColumnElement[bool], *, in_order: bool = True) -> None:
    """`which` has to choose whole records. In order, a record's latest version goes last, so it can be erased again."""
    db = store.db
    while await db.read(lambda tx: tx.exec(select(VersionRow.written_at).where(which).limit(1)).first()):
        for owner in await db.erase(partial(_erase_some, which=which, in_order=in_order)):
            await asyncio.to_thread(store.blobs.remove_owner, owner)


async def finish_memories(store: Store, tenant: str | None) -> None:
    """Those that are hidden: of one tenant, or of all."""

    def drop(tx: Transaction, ids: list[str]) -> None:
        charges.drop_each(tx, ids)
        tx.connection().execute(delete(MemoryRow).where(col(MemoryRow.id).in_(ids)))

    hidden = select(MemoryRow.id, MemoryRow.tenant).where(col(MemoryRow.deleted_at).is_not(None))
    ids = [each for each, owner in await store.db.read(lambda tx: tx.exec(hidden).all()) if tenant in (None, owner)]
    for start in range(0, len(ids), ROWS_AT_ONCE):
        some = ids[start : start + ROWS_AT_ONCE]
        await erase_versions(store, col(VersionRow.memory_id).in_(some), in_order=False)
        while await store.db.erase(partial(drop_some_grants, memory_ids=some, limit=ROWS_AT_ONCE)):
            pass
        await store.db.erase(partial(drop, ids=some))
    if ids:
        with suppress(StoreUnavailable):
            await store.db.scrub()


async def renew_index(store: Store) -> None:
    """Leaves in SQLite's index no digest of what has been erased until now."""
    for _ in range(2):  # A renewal that was under way may have copied it already.
        if not await store.db.read(memory_index.is_stale):
            return
        while await store.db.write(memory_index.renew_some):  # noqa: ASYNC110
            await asyncio.sleep(RENEW_PAUSE_SECONDS)
        await store.db.scrub()


async def tidy(store: Store) -> None:
    await finish_memories(store, None)
    expired = col(MemoryWriteRow.created_at) < int(time.time()) - WRITES_KEPT_SECONDS
    await delete_in_parts(store.db, MemoryWriteRow, expired)
    await renew_index(store)


def _erase_some(tx: Transaction, which: ColumnElement[bool], in_order: bool) -> list[str]:
    """Returns the records whose blobs are to be removed."""
    chosen, total = [], 0
    order = (col(VersionRow.record_id), col(VersionRow.version)) if in_order else ()
    for head in memory_records.heads_where(tx, which, *order, limit=VERSIONS_AT_ONCE):
        if total < BYTES_AT_ONCE:
            chosen.append(head)
            total += head.size
    execute, keys = tx.connection().execute, [head.written_at for head in chosen]
    for kind in (TermsRow, VersionRow):
        execute(delete(kind).where(col(kind.written_at).in_(keys)))
    for memory_id, count in Counter(head.memory_id for head in chosen if head.status == "active").items():
        tx.get_one(MemoryRow, memory_id).records -= count
    touched = {head.record_id for head in chosen}
    left = select(VersionRow.record_id).where(col(VersionRow.record_id).in_(sorted(touched))).distinct()
    gone = sorted(touched - set(tx.exec(left)))
    owners = sorted(tx.exec(select(BlobRow.owner).where(col(BlobRow.owner).in_(gone)).distinct()))
    execute(delete(BlobRow).where(col(BlobRow.owner).in_(owners)))
    execute(delete(LinkRow).where(col(LinkRow.record_id).in_(gone)))
    charges.drop_each(tx, gone)
    return owners
