"""The versions of records, and the references between them. The rows that these return belong to no transaction."""

import time
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, delete
from sqlmodel import col, func, select

from orchestrator.store import charges, memory_index, rows
from orchestrator.store.database import Transaction
from orchestrator.store.memory_filters import EVERY
from orchestrator.store.memory_index import ALL_ROWS, Index
from orchestrator.store.memory_index import TooManyWords as TooManyWords
from orchestrator.store.memory_index import Which as Which
from orchestrator.store.tables import BlobRow
from orchestrator.store.tables.memories import LinkRow, MemoryRow, Status, TermsRow, VersionRow

_IS_ACTIVE = col(VersionRow.status) == "active"
_written_at = col(VersionRow.written_at) + 0  # Or a planner may walk all tenants' versions in order of their key.


class Head(NamedTuple):
    """Enough of a version to choose whether to load it."""

    written_at: int
    record_id: str
    memory_id: str
    type: str
    status: Status
    size: int


_HEAD = [getattr(VersionRow, name) for name in Head._fields]


def add(tx: Transaction, row: VersionRow, words: str, blob_sizes: Mapping[str, int] | None = None) -> VersionRow:
    """A new record, or the next version of one. `row` itself is left as it is."""
    terms = memory_index.terms_row(row, words)
    memory, last = tx.get_one(MemoryRow, row.memory_id), get(tx, row.tenant, row.record_id)
    now = _next_time(tx, memory)
    values = {name: getattr(row, name) for name in VersionRow.model_fields}
    values |= {"written_at": now, "version": 1, "status": "active", "invalidated_at": None}
    if row.fact_key and row.starts_at is None:
        values["starts_at"] = now
    if last:
        _invalidate(tx, memory, last, "superseded", last.invalidated_at or now)
        tx.connection().execute(delete(LinkRow).where(col(LinkRow.record_id) == row.record_id))
        values |= {"version": last.version + 1}
        values |= {name: getattr(row, name) or getattr(last, name) for name in ("session_id", "response_id")}
    values["size"] = charges.size_of(row.type, row.title, row.written_by, row.refers_to, row.attributes, row.content)
    memory.records, memory.versions = memory.records + 1, memory.versions + 1
    rows.insert(tx, VersionRow, **values)
    rows.insert(tx, TermsRow, **terms, written_at=now, place=memory.versions)
    links = _add_links(tx, row)
    for name, size in (blob_sizes or {}).items():
        rows.insert(tx, BlobRow, owner=row.record_id, name=name, tenant=row.tenant, size=size)
    # Its terms are stored once as text, and about once more in the index.
    charge = values["size"] + 2 * len(terms["terms"]) + links * charges.ROW_BYTES
    charges.add(tx, row.tenant, row.record_id, "record", charge)
    return VersionRow(**values)


def forget(tx: Transaction, row: VersionRow) -> VersionRow:
    """`row` is the record's latest version."""
    if row.status == "forgotten":
        return row
    memory = tx.get_one(MemoryRow, row.memory_id)
    _invalidate(tx, memory, row, "forgotten", _next_time(tx, memory))
    tx.connection().execute(delete(LinkRow).where(col(LinkRow.record_id) == row.record_id, ~col(LinkRow.contradicts)))
    return _rows(tx, select(VersionRow).where(VersionRow.written_at == row.written_at))[0]


def get(tx: Transaction, tenant: str, record_id: str, as_of: int | None = None) -> VersionRow | None:
    query = select(VersionRow).where(VersionRow.record_id == record_id, VersionRow.tenant == tenant, _until(as_of))
    return next(iter(_rows(tx, query.order_by(col(VersionRow.version).desc()).limit(1), as_of)), None)


def version(tx: Transaction, tenant: str, record_id: str, number: int) -> VersionRow | None:
    query = select(VersionRow).where(VersionRow.record_id == record_id, VersionRow.tenant == tenant)
    return next(iter(_rows(tx, query.where(VersionRow.version == number))), None)


def load(tx: Transaction, chosen: Sequence[Head], as_of: int | None = None) -> list[VersionRow]:
    keys = [head.written_at for head in chosen]
    query = select(VersionRow).where(col(VersionRow.written_at).in_(keys))
    found = {row.written_at: row for row in _rows(tx, query, as_of)} if keys else {}
    return [found[key] for key in keys]


def heads(tx: Transaction, tenant: str, record_ids: Collection[str], as_of: int | None = None) -> dict[str, Head]:
    """Of the latest version of each that exists."""
    if not record_ids:
        return {}
    of_these = col(VersionRow.record_id).in_(sorted(record_ids)) & (col(VersionRow.tenant) == tenant)
    if as_of is None:
        found = heads_where(tx, of_these & (col(VersionRow.status) != "superseded"))
    else:
        latest = select(func.max(VersionRow.written_at)).where(of_these, _until(as_of)).group_by(VersionRow.record_id)
        found = heads_at(tx, list(tx.exec(latest)), as_of)
    return {head.record_id: head for head in found}


def heads_at(tx: Transaction, keys: Sequence[int], as_of: int | None) -> list[Head]:
    columns: list[Any] = [*_HEAD, col(VersionRow.invalidated_at)]
    query = select(*columns).where(col(VersionRow.written_at).in_(keys))
    found = {}
    for *values, invalidated_at in tx.exec(query) if keys else ():
        head = Head(*values)
        found[head.written_at] = head._replace(status="active") if _was_active(invalidated_at, as_of) else head
    return [found[key] for key in keys]


def heads_where(tx: Transaction, which: ColumnElement[bool], *order: Any, limit: int | None = None) -> list[Head]:
    return list(map(Head._make, tx.exec(select(*_HEAD).where(which).order_by(*order).limit(limit))))


def page(
    tx: Transaction, memories: Sequence[MemoryRow], which: Which, before: int | None = None, limit: int = 100
) -> list[Head]:
    """The newest first."""
    found = Index(tx, memories, which).newest(EVERY, limit, before=ALL_ROWS if before is None else before)
    return heads_at(tx, [match.written_at for match in found], which.as_of)


def history(tx: Transaction, record_id: str, after: int = 0, limit: int = 100) -> list[Head]:
    """The oldest first."""
    later = (col(VersionRow.record_id) == record_id) & (_written_at > after)
    return heads_where(tx, later, VersionRow.version, limit=limit)


def standing(tx: Transaction, memory_ids: Collection[str], limit: int) -> list[Head]:
    """The newest first."""
    which = col(VersionRow.memory_id).in_(sorted(memory_ids)) & _IS_ACTIVE & (col(VersionRow.standing) == True)  # noqa: E712
    return heads_where(tx, which, _written_at.desc(), limit=limit)


def episode(tx: Transaction, memory_id: str, digest: str) -> VersionRow | None:
    query = select(VersionRow.tenant, VersionRow.record_id).where(VersionRow.memory_id == memory_id)
    found = tx.exec(query.where(VersionRow.digest == digest).limit(1)).first()
    return get(tx, *found) if found else None


def covering(tx: Transaction, memory_id: str, fact_key: str, at: int, limit: int) -> list[VersionRow]:
    """The active facts that hold at that time, the latest start first."""
    has_not_ended = col(VersionRow.valid_to).is_(None) | (col(VersionRow.valid_to) > at)
    query = select(VersionRow).where(_rivals(memory_id, fact_key), col(VersionRow.starts_at) <= at, has_not_ended)
    return _rows(tx, query.order_by(col(VersionRow.starts_at).desc(), col(VersionRow.written_at).desc()).limit(limit))


def next_start(tx: Transaction, memory_id: str, fact_key: str, at: int, *, by_person: bool = False) -> int | None:
    later = _rivals(memory_id, fact_key) & (col(VersionRow.starts_at) > at)
    query = select(func.min(VersionRow.starts_at)).where(later)
    return tx.exec(query.where(col(VersionRow.by_person)) if by_person else query).one()


def referrers(
    tx: Transaction, tenant: str, record_ids: Collection[str], memory_ids: Collection[str], limit: int
) -> list[tuple[str, str]]:
    """The records of those memories that refer to one of `record_ids`, each with its target."""
    query = select(LinkRow.record_id, LinkRow.target_id).where(_aimed_at(tenant, record_ids))
    query = query.where(col(LinkRow.memory_id).in_(sorted(memory_ids)))
    order = (col(LinkRow.target_id), col(LinkRow.contradicts), col(LinkRow.record_id))
    return [(source, target) for source, target in tx.exec(query.order_by(*order).limit(limit))]


def contradictions(tx: Transaction, tenant: str, record_ids: Collection[str], limit: int) -> dict[str, list[str]]:
    """For each of `record_ids` that has any, up to `limit` of the records that say they contradict it."""
    place = func.row_number().over(partition_by=LinkRow.target_id, order_by=LinkRow.record_id).label("place")
    links = select(LinkRow.target_id, LinkRow.record_id, place).where(_aimed_at(tenant, record_ids))
    some = links.where(col(LinkRow.contradicts) == True).subquery()  # noqa: E712
    query = select(some.c.target_id, some.c.record_id).where(some.c.place <= limit).order_by(some.c.place)
    found: dict[str, list[str]] = {}
    for target, source in tx.exec(query) if record_ids else ():
        found.setdefault(target, []).append(source)
    return found


def _next_time(tx: Transaction, memory: MemoryRow) -> int:
    """Later than all else in that memory, whatever the clocks say, and the key of no version."""
    now = max(time.time_ns() // 1000, memory.last_written_at + 1)
    while tx.exec(select(VersionRow.written_at).where(VersionRow.written_at == now)).first():
        now += 1
    memory.last_written_at = now
    return now


def _invalidate(tx: Transaction, memory: MemoryRow, row: VersionRow, status: Status, at: int) -> None:
    memory.records -= row.status == "active"
    rows.update(tx, VersionRow, row.written_at, status=status, invalidated_at=at)
    memory_index.invalidate(tx, row, status, at)


def _add_links(tx: Transaction, row: VersionRow) -> int:
    contradicted = {each["record_id"] for each in row.refers_to if each.get("rel") == "contradicts"}
    source = {"tenant": row.tenant, "memory_id": row.memory_id, "record_id": row.record_id}
    targets = sorted({each["record_id"] for each in row.refers_to})
    if links := [source | {"target_id": each, "contradicts": each in contradicted} for each in targets]:
        rows.insert_all(tx, LinkRow, links)
    return len(links)


def _until(as_of: int | None) -> ColumnElement[bool]:
    return _written_at <= (ALL_ROWS if as_of is None else as_of)


def _was_active(invalidated_at: int | None, as_of: int | None) -> bool:
    return invalidated_at is None or (as_of is not None and invalidated_at > as_of)


def _rivals(memory_id: str, fact_key: str) -> ColumnElement[bool]:
    return (col(VersionRow.memory_id) == memory_id) & (col(VersionRow.fact_key) == fact_key) & _IS_ACTIVE


def _aimed_at(tenant: str, record_ids: Collection[str]) -> ColumnElement[bool]:
    return (col(LinkRow.tenant) == tenant) & col(LinkRow.target_id).in_(sorted(record_ids))


def _rows(tx: Transaction, query: Any, as_of: int | None = None) -> list[VersionRow]:
    found: list[VersionRow] = list(tx.exec(query))
    for row in found:
        tx.expunge(row)
        if row.invalidated_at and _was_active(row.invalidated_at, as_of):
            row.status, row.invalidated_at = "active", None
    return found
