"""Requests for approval. They go with their response, and one that is out of a caller's reach is absent."""

import time
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, literal, tuple_, update
from sqlmodel import col, select

from orchestrator.protocol.errors import UhpError
from orchestrator.store import charges, sessions
from orchestrator.store.database import Transaction
from orchestrator.store.sessions import Reach
from orchestrator.store.tables import HarnessRow, PlanRow, ResponseRow, SessionRow
from orchestrator.store.tables.approvals import ApprovalRow


class Filter(NamedTuple):
    states: Collection[str]  # An empty one, like each empty name, means any.
    session_id: str
    response_id: str
    user: str


class Standing(NamedTuple):
    """Of a turn."""

    is_cancelled: bool
    is_deleted: bool
    harness_etag: str


def get(tx: Transaction, approval_id: str) -> ApprovalRow:
    return tx.get_one(ApprovalRow, approval_id)


def add(tx: Transaction, row: ApprovalRow) -> None:
    """It counts in the size of its response."""
    tx.add(row)
    size = col(ResponseRow.size) + charges.size_of(row.target, row.preview, row.rule)
    tx.connection().execute(update(ResponseRow).where(col(ResponseRow.id) == row.response_id).values(size=size))


def of_turn(
    tx: Transaction, response_id: str, known: Mapping[str, tuple[str, bool]] | None = None
) -> list[ApprovalRow]:
    """In order, but for those whose `state` and `is_told` are as `known` has them."""
    query = select(ApprovalRow.id, ApprovalRow.state, ApprovalRow.is_told).where(ApprovalRow.response_id == response_id)
    found = tx.exec(query.order_by(col(ApprovalRow.created_at_ns), col(ApprovalRow.id))).all()
    return [get(tx, each) for each, state, is_told in found if (known or {}).get(each) != (state, is_told)]


def unfinished(tx: Transaction, response_id: str, states: Collection[str]) -> list[ApprovalRow]:
    """Those in one of these states, or that still keep a reply."""
    is_open = col(ApprovalRow.state).in_(states) | (col(ApprovalRow.sealed_reply) != "")
    query = select(ApprovalRow).where(ApprovalRow.response_id == response_id, is_open)
    return list(tx.exec(query.order_by(col(ApprovalRow.created_at_ns), col(ApprovalRow.id))))


def standing(tx: Transaction, response_id: str, harness_id: str) -> Standing:
    is_cancelled = tx.exec(select(PlanRow.cancelled).where(PlanRow.response_id == response_id)).first()
    is_deleted = tx.exec(select(ResponseRow.deleted).where(ResponseRow.id == response_id)).first()
    etag = tx.exec(select(HarnessRow.etag).where(HarnessRow.id == harness_id)).first()
    return Standing(is_cancelled is not False, is_deleted is not False, etag or "")


def get_if_within(tx: Transaction, reach: Reach, approval_id: str) -> ApprovalRow | None:
    return tx.exec(select(ApprovalRow).where(ApprovalRow.id == approval_id, _within(reach))).first()


def find(tx: Transaction, reach: Reach, approval_id: str) -> ApprovalRow:
    if row := get_if_within(tx, reach, approval_id):
        return row
    raise UhpError("fumehood_not_found", "There is no such approval.")


def listing(
    tx: Transaction, reach: Reach, wanted: Filter, before: tuple[int, str] | None, limit: int
) -> Sequence[tuple[int, str]]:
    """The time and the id of each, newest first. `before` is such a time and id."""
    order = (col(ApprovalRow.created_at_ns), col(ApprovalRow.id))
    query = select(*order).where(_within(reach))
    if wanted.states:
        # Its turn stores an expiry, and may be waiting for a server.
        is_overdue = (col(ApprovalRow.state) == "pending") & (col(ApprovalRow.expires_at) <= time.time())
        is_wanted = col(ApprovalRow.state).in_(wanted.states)
        query = query.where(is_wanted | is_overdue if "expired" in wanted.states else is_wanted & ~is_overdue)
    for name in ("session_id", "response_id", "user"):
        if value := getattr(wanted, name):
            query = query.where(getattr(ApprovalRow, name) == value)
    if before:
        query = query.where(tuple_(*order) < tuple_(*map(literal, before)))
    return tx.exec(query.order_by(*(column.desc() for column in order)).limit(limit)).all()


def _within(reach: Reach) -> ColumnElement[bool]:
    """One that needs another person is shown to every colleague, though its session is not."""
    is_kept = ~col(ResponseRow.deleted) & (~col(ResponseRow.unstored) | (col(ResponseRow.status) == "in_progress"))
    owner = select(ResponseRow.id).where(
        ResponseRow.id == ApprovalRow.response_id,
        SessionRow.id == ResponseRow.session_id,
        is_kept & ~col(SessionRow.expired),
        sessions.within(reach) | col(ApprovalRow.other_person),
    )
    return (col(ApprovalRow.tenant) == reach.tenant) & owner.exists()
