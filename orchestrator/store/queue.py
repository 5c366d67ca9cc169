"""Turns that wait for room. Each user's form a line, in the order of their arrival."""

from collections import Counter
from collections.abc import Collection
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, or_, tuple_
from sqlmodel import col, func, select

from orchestrator.store import rows
from orchestrator.store.database import Transaction
from orchestrator.store.tables import Json, PlanRow, ResponseRow
from orchestrator.store.tables.queue import QueueRow

POSITION = "fumehood_queue_position"


class Line(NamedTuple):
    tenant: str
    user: str


class Waiting(NamedTuple):
    response_id: str
    session_id: str
    line: Line


def has_started() -> ColumnElement[bool]:
    """For a query of plans."""
    return ~select(QueueRow.response_id).where(QueueRow.response_id == PlanRow.response_id).exists()


def add(tx: Transaction, waiting: Waiting, key_id: str | None, now: float) -> None:
    response_id, session_id, line = waiting
    number = (tx.exec(select(func.max(QueueRow.number)).where(_is_in(line))).one() or 0) + 1
    ids = {"response_id": response_id, "session_id": session_id, "key_id": key_id}
    rows.insert(tx, QueueRow, **ids, **line._asdict(), number=number, queued_at=now, cancelled=False)


def get(tx: Transaction, response_id: str) -> QueueRow | None:
    return tx.get(QueueRow, response_id)


def leave(tx: Transaction, plan: Json) -> None:
    response = plan["response"]
    rows.delete(tx, QueueRow, response["id"])
    rows.update(tx, PlanRow, response["id"], plan=plan)
    rows.update(tx, ResponseRow, response["id"], body=response)


def lengths(tx: Transaction, line: Line) -> tuple[int, int]:
    """Of the line, and of all its tenant's."""
    return _count(tx, _is_in(line)), _count(tx, col(QueueRow.tenant) == line.tenant)


def with_position(tx: Transaction, response: Json) -> Json:
    """Among its own sender's tasks, which says nothing of anyone else's."""
    if not (response.get("background") and (row := get(tx, response["id"]))):
        return response
    position = _count(tx, _is_in(Line(row.tenant, row.user)) & (col(QueueRow.number) <= row.number))
    return response | {"metadata": response["metadata"] | {POSITION: position}}


def ids(tx: Transaction) -> set[str]:
    return set(tx.connection().execute(select(QueueRow.response_id)).scalars())


def keys(tx: Transaction) -> list[str]:
    return sorted(filter(None, tx.exec(select(QueueRow.key_id).distinct())))


def heads(tx: Transaction, but: Collection[str]) -> list[Waiting]:
    """The first of each line, the longest waiting first."""
    line = col(QueueRow.tenant), col(QueueRow.user)
    first = select(*line, func.min(QueueRow.number)).where(~col(QueueRow.cancelled), _is_not_among(but))
    return _waiting(
        tx, tuple_(*line, col(QueueRow.number)).in_(first.group_by(*line).correlate(None)), QueueRow.queued_at
    )


def to_end(tx: Transaction, ended_keys: list[str], before: float, but: Collection[str], most: int) -> list[Waiting]:
    """The tenants take turns, so that one whose thousands have lapsed holds up no other's cancel."""
    order = col(QueueRow.cancelled).desc(), col(QueueRow.queued_at), col(QueueRow.response_id)
    is_due = or_(col(QueueRow.cancelled), col(QueueRow.key_id).in_(ended_keys), col(QueueRow.queued_at) < before)
    turn = func.row_number().over(partition_by=col(QueueRow.tenant), order_by=order)
    return _waiting(tx, is_due & _is_not_among(but), turn, most)


def started_by_line(tx: Transaction) -> Counter[Line]:
    query = select(ResponseRow.tenant, ResponseRow.user).where(PlanRow.response_id == ResponseRow.id, has_started())
    return Counter(Line(tenant, user or "") for tenant, user in tx.exec(query))


def _waiting(tx: Transaction, which: Any, order: Any, most: int | None = None) -> list[Waiting]:
    query = select(QueueRow.response_id, QueueRow.session_id, QueueRow.tenant, QueueRow.user).where(which)
    found = tx.exec(query.order_by(order, col(QueueRow.response_id)).limit(most))
    return [Waiting(response_id, session_id, Line(tenant, user)) for response_id, session_id, tenant, user in found]


def _count(tx: Transaction, which: ColumnElement[bool]) -> int:
    return tx.exec(select(func.count()).select_from(QueueRow).where(which)).one()


def _is_in(line: Line) -> ColumnElement[bool]:
    return (col(QueueRow.tenant) == line.tenant) & (col(QueueRow.user) == line.user)


def _is_not_among(response_ids: Collection[str]) -> ColumnElement[bool]:
    return col(QueueRow.response_id).not_in(response_ids)
