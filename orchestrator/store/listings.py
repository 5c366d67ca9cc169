"""The sessions and turns that a client is shown."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import literal, tuple_
from sqlmodel import col, select

from orchestrator.store.database import Transaction
from orchestrator.store.responses import listed_turns
from orchestrator.store.sessions import Reach, ways_within
from orchestrator.store.tables import ResponseRow, SessionRow


class Wanted(NamedTuple):
    harness_id: str  # Empty for any.
    owner: str | None
    by_owner: bool  # Otherwise anyone's.


def sessions(
    tx: Transaction, reach: Reach, wanted: Wanted, before: tuple[int, str] | None, limit: int
) -> Sequence[SessionRow]:
    """Newest first. `before` is a session's `created_at_ns` and id."""
    order = (col(SessionRow.created_at_ns), col(SessionRow.id))
    query = select(SessionRow).where(col(SessionRow.expired).is_(False))
    if wanted.harness_id:
        query = query.where(SessionRow.harness_id == wanted.harness_id)
    if wanted.by_owner:
        query = query.where(SessionRow.user == wanted.owner)
    if before:
        query = query.where(tuple_(*order) < tuple_(*map(literal, before)))
    query = query.order_by(*(column.desc() for column in order)).limit(limit)
    found = [row for way in ways_within(reach) for row in tx.exec(query.where(way))]
    return sorted(found, key=lambda row: (row.created_at_ns, row.id), reverse=True)[:limit]


def turn_sizes(tx: Transaction, session_id: str) -> Sequence[tuple[str, int]]:
    """Each turn's id and its stored bytes, in order."""
    query = select(ResponseRow.id, ResponseRow.size).where(listed_turns(session_id))
    return tx.exec(query.order_by(col(ResponseRow.number))).all()


def turns(tx: Transaction, session_id: str, ids: Sequence[str]) -> Sequence[ResponseRow]:
    """Those of `ids` that are still listed, in order."""
    query = select(ResponseRow).where(listed_turns(session_id), col(ResponseRow.id).in_(ids))
    return tx.exec(query.order_by(col(ResponseRow.number))).all()
