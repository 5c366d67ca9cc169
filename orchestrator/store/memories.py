"""The tree of memories, the grants on it, and what a harness does with it. A deleted memory is never returned."""

import json
import time
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, String, cast, delete, literal, update
from sqlmodel import col, func, select

from orchestrator.store import charges
from orchestrator.store.database import Transaction
from orchestrator.store.tables import HarnessRow, Json
from orchestrator.store.tables.memories import GrantRow, HarnessMemoryRow, MemoryRow, MemoryWriteRow

EVERYONE = "group:everyone"
WRITES_KEPT_SECONDS = 86400
IDS_AT_ONCE = 5000  # A statement takes only so many values.
_IS_KEPT = col(MemoryRow.deleted_at).is_(None)


class Node(NamedTuple):
    id: str
    parent_id: str | None
    restricted: bool
    records: int
    created_at_ms: int


class Held(NamedTuple):
    memory_id: str
    principal: str
    privileges: list[str]
    given_by: str | None


def get(tx: Transaction, tenant: str, memory_id: str) -> MemoryRow | None:
    return get_many(tx, tenant, [memory_id]).get(memory_id)


def get_many(tx: Transaction, tenant: str, ids: Collection[str]) -> dict[str, MemoryRow]:
    found = (row for some in _in_parts(ids) for row in tx.exec(select(MemoryRow).where(col(MemoryRow.id).in_(some))))
    return {row.id: row for row in found if row.tenant == tenant and row.deleted_at is None}


def count(tx: Transaction, tenant: str) -> int:
    return tx.exec(select(func.count()).where(col(MemoryRow.tenant) == tenant, _IS_KEPT)).one()


def line(tx: Transaction, tenant: str, memory_id: str) -> list[Node]:
    """From its root down to itself."""
    walk = _walk_from((col(MemoryRow.id) == memory_id) & (col(MemoryRow.tenant) == tenant))
    walk = walk.union_all(_at_level(walk.c.level + 1).where(MemoryRow.id == walk.c.parent_id))
    return _nodes(tx, walk)[::-1]


def below(tx: Transaction, tenant: str, memory_id: str | None, depth: int | None = None) -> list[Node]:
    """Its descendants, or with None all of the tenant's: level by level, and the oldest first."""
    if depth == 0 or (memory_id and not get(tx, tenant, memory_id)):
        return []
    is_child = col(MemoryRow.parent_id) == memory_id
    walk = _walk_from(is_child if memory_id else is_child & (col(MemoryRow.tenant) == tenant))
    children = _at_level(walk.c.level + 1).where(MemoryRow.parent_id == walk.c.id, _IS_KEPT)
    return _nodes(tx, walk.union_all(children if depth is None else children.where(walk.c.level < depth)))


def save(tx: Transaction, row: MemoryRow) -> None:
    tx.merge(row)
    charges.put(tx, row.tenant, row.id, "names", charges.size_of(row.name, row.description))


def hide(tx: Transaction, tenant: str, memory_id: str | None) -> list[str]:
    """With its descendants. Returns their ids; `memory_erasure.finish_memories` does the rest."""
    ids = [memory_id] if memory_id and get(tx, tenant, memory_id) else []
    ids += [node.id for node in below(tx, tenant, memory_id)]
    for some in _in_parts(ids):
        blank = update(MemoryRow).values(deleted_at=int(time.time()), name="", description="")
        tx.exec(blank.where(col(MemoryRow.id).in_(some)))
        no_default = update(HarnessMemoryRow).where(col(HarnessMemoryRow.tenant) == tenant)
        tx.exec(no_default.where(col(HarnessMemoryRow.default_memory_id).in_(some)).values(default_memory_id=None))
    _note_access(tx, tenant, EVERYONE)
    return ids


def drop_some_grants(tx: Transaction, memory_ids: Collection[str], limit: int) -> bool:
    """Of hidden memories. Returns whether more may be left."""
    ids = list(tx.exec(select(GrantRow.id).where(col(GrantRow.memory_id).in_(sorted(memory_ids))).limit(limit)))
    _drop_grants(tx, col(GrantRow.id).in_(ids))
    return len(ids) == limit


def grants_on(tx: Transaction, memory_ids: Collection[str]) -> list[GrantRow]:
    query = select(GrantRow).order_by(GrantRow.memory_id, GrantRow.principal)
    return [row for some in _in_parts(memory_ids) for row in tx.exec(query.where(col(GrantRow.memory_id).in_(some)))]


def readers_on(tx: Transaction, memory_ids: Collection[str]) -> list[tuple[str, str]]:
    """Each memory with each principal that was granted `read` on it."""
    query = select(GrantRow.memory_id, GrantRow.principal).where(cast(GrantRow.privileges, String).contains('"read"'))
    return [row for some in _in_parts(memory_ids) for row in tx.exec(query.where(col(GrantRow.memory_id).in_(some)))]


def grants_to(
    tx: Transaction, tenant: str, principals: Collection[str], memory_ids: Collection[str] | None = None
) -> list[Held]:
    query = select(GrantRow.memory_id, GrantRow.principal, GrantRow.privileges, GrantRow.given_by)
    if memory_ids is None:
        return sorted(map(Held._make, tx.exec(query.where(_held_by(tenant, principals)))))
    # A member may hold thousands of grants, so `+ ""` keeps the planner from going through them all.
    query = query.where(col(GrantRow.tenant) + "" == tenant, col(GrantRow.principal).in_(sorted(principals)))
    found = (tx.exec(query.where(col(GrantRow.memory_id).in_(some))) for some in _in_parts(memory_ids))
    return sorted(Held._make(row) for rows in found for row in rows)


def put_grant(tx: Transaction, grant: GrantRow) -> GrantRow:
    """It replaces the principal's grant on that memory, and takes over its id."""
    same = select(GrantRow).where(GrantRow.memory_id == grant.memory_id, GrantRow.principal == grant.principal)
    stored = tx.exec(same).first() or tx.merge(grant)
    stored.privileges, stored.given_by = grant.privileges, grant.given_by
    charges.put(tx, grant.tenant, stored.id, "record", charges.of_name(grant.principal))
    _note_access(tx, grant.tenant, grant.principal)
    return stored


def drop_grant(tx: Transaction, memory_id: str, grant_id: str) -> GrantRow | None:
    if not (grant := tx.get(GrantRow, grant_id)) or grant.memory_id != memory_id:
        return None
    tx.delete(grant)
    charges.drop(tx, grant_id)
    _note_access(tx, grant.tenant, grant.principal)
    return grant


def access_of(tx: Transaction, tenant: str, harness_id: str) -> str:
    """What `HarnessRow.memory_access` should be."""
    held = _held_anywhere(tx, tenant, [EVERYONE, _agent(harness_id)])
    return _highest(held[EVERYONE] | held[_agent(harness_id)])


def harness_settings(tx: Transaction, tenant: str, harness_id: str) -> HarnessMemoryRow:
    row = tx.get(HarnessMemoryRow, harness_id)
    return row if row and row.tenant == tenant else HarnessMemoryRow(harness_id=harness_id, tenant=tenant)


def set_harness_settings(tx: Transaction, row: HarnessMemoryRow) -> None:
    tx.merge(row)


def forget_harness(tx: Transaction, tenant: str, harness_id: str) -> None:
    _drop_grants(tx, _held_by(tenant, [_agent(harness_id)]))
    tx.exec(delete(HarnessMemoryRow).where(col(HarnessMemoryRow.harness_id) == harness_id))


def earlier_write(tx: Transaction, tenant: str, key: str) -> MemoryWriteRow | None:
    row = tx.get(MemoryWriteRow, (tenant, key))
    return row if row and row.created_at > time.time() - WRITES_KEPT_SECONDS else None


def note_write(tx: Transaction, tenant: str, key: str, digest: str, result: Json) -> None:
    tx.merge(MemoryWriteRow(tenant=tenant, key=key, digest=digest, result=result, created_at=int(time.time())))


def _in_parts(ids: Collection[str]) -> Iterable[list[str]]:
    ordered = sorted(ids)
    return (ordered[start : start + IDS_AT_ONCE] for start in range(0, len(ordered), IDS_AT_ONCE))


def _at_level(level: ColumnElement[int]) -> Any:
    columns = [*(getattr(MemoryRow, name) for name in Node._fields), level.label("level")]
    return select(*columns)


def _walk_from(start: ColumnElement[bool]) -> Any:
    return _at_level(literal(1)).where(start, _IS_KEPT).cte(recursive=True)


def _nodes(tx: Transaction, walk: Any) -> list[Node]:
    query = select(*(walk.c[name] for name in Node._fields)).order_by(walk.c.level, walk.c.created_at_ms, walk.c.id)
    return [Node(*row) for row in tx.exec(query)]


def _agent(harness_id: str) -> str:
    return f"member:{harness_id}"


def _held_by(tenant: str, principals: Collection[str]) -> ColumnElement[bool]:
    return (col(GrantRow.tenant) == tenant) & col(GrantRow.principal).in_(sorted(principals))


def _drop_grants(tx: Transaction, which: ColumnElement[bool]) -> None:
    tx.flush()
    charges.drop_each(tx, select(GrantRow.id).where(which))
    tx.exec(delete(GrantRow).where(which))


def _held_anywhere(tx: Transaction, tenant: str, principals: list[str]) -> dict[str, set[str]]:
    hidden = select(MemoryRow.id).where(col(MemoryRow.deleted_at).is_not(None))
    query = select(GrantRow.principal, cast(GrantRow.privileges, String)).where(_held_by(tenant, principals))
    held = {principal: set[str]() for principal in principals}
    for principal, privileges in tx.exec(query.where(col(GrantRow.memory_id).not_in(hidden)).distinct()):
        held[principal].update(json.loads(privileges))
    return held


def _highest(privileges: Collection[str]) -> str:
    return next((each for each in ("write", "read") if each in privileges), "")


def _note_access(tx: Transaction, tenant: str, principal: str) -> None:
    """For the harnesses that `principal` stands for."""
    query = select(HarnessRow.id, HarnessRow.memory_access).where(HarnessRow.tenant == tenant)
    if principal != EVERYONE:
        query = query.where(HarnessRow.id == principal.removeprefix(_agent("")))
    if not (harnesses := tx.exec(query).all()):
        return
    held = _held_anywhere(tx, tenant, [EVERYONE, *(_agent(harness_id) for harness_id, _ in harnesses)])
    for harness_id, before in harnesses:
        if (access := _highest(held[EVERYONE] | held[_agent(harness_id)])) != before:
            tx.exec(update(HarnessRow).where(col(HarnessRow.id) == harness_id).values(memory_access=access))
