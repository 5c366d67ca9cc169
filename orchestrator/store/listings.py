"""The sessions, turns and waiting tasks that a client is shown."""

import time
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, ColumnElement, String, case, cast, literal, literal_column, tuple_
from sqlmodel import col, func, select

from orchestrator.store.database import Transaction
from orchestrator.store.responses import is_listed, listed_turns
from orchestrator.store.sessions import Reach, ways_within, within
from orchestrator.store.tables import ResponseRow, SessionRow
from orchestrator.store.tables.approvals import ApprovalRow
from orchestrator.store.tables.queue import QueueRow

SEARCHED_AT_ONCE = 200
SEARCHED_PROMPT_LENGTH = 2000
Place = tuple[int, str]  # A time and an id.


class Wanted(NamedTuple):
    harness_id: str  # Empty for any, as are the state and the search.
    owner: str | None
    by_owner: bool  # Otherwise anyone's.
    state: str = ""
    search: str = ""


class Queued(NamedTuple):
    microseconds: int  # Of its arrival.
    response_id: str
    user: str
    position: int
    session_id: str
    title: str
    harness_id: str
    cancellable: bool


def sessions(
    tx: Transaction, reach: Reach, wanted: Wanted, before: Place | None, limit: int
) -> tuple[list[SessionRow], Place | None]:
    """Newest first, and where to go on. A search looks at a bounded number, so it may give few and still go on."""
    words = _folded(wanted.search).split()
    order = (col(SessionRow.created_at_ns), col(SessionRow.id))
    query = select(*order).where(col(SessionRow.expired).is_(False))
    if wanted.harness_id:
        query = query.where(SessionRow.harness_id == wanted.harness_id)
    if wanted.by_owner:
        query = query.where(SessionRow.user == wanted.owner)
    if wanted.state:
        query = query.where(_state(reach.tenant) == wanted.state)
    if before:
        query = query.where(tuple_(*order) < tuple_(*map(literal, before)))
    most = SEARCHED_AT_ONCE if words else limit + 1
    query = query.order_by(*(column.desc() for column in order)).limit(most)
    seen = [(created, id) for way in ways_within(reach) for created, id in tx.exec(query.where(way))]
    seen = sorted(seen, reverse=True)[:most]
    found = _holding(tx, seen, words) if words else seen
    rows = select(SessionRow).where(col(SessionRow.id).in_([id for _, id in found[:limit]]))
    last = found[limit - 1] if len(found) > limit else seen[-1] if len(seen) == most else None
    return list(tx.exec(rows.order_by(*(column.desc() for column in order)))), last


def states(tx: Transaction, tenant: str, session_ids: Sequence[str]) -> dict[str, Any]:
    return dict(tx.exec(select(SessionRow.id, _state(tenant)).where(col(SessionRow.id).in_(session_ids))).all())


def queued(tx: Transaction, reach: Reach, after: Place | None, limit: int) -> list[Queued]:
    """The longest waiting first."""
    arrival = cast(col(QueueRow.queued_at) * 1_000_000, BigInteger).label("arrival")
    position = func.row_number().over(partition_by=col(QueueRow.user), order_by=col(QueueRow.number)).label("position")
    line = select(QueueRow, arrival, position).where(QueueRow.tenant == reach.tenant).subquery().c
    order = (line.arrival, line.response_id)
    query = select(*order, line.user, line.position).add_columns(
        col(SessionRow.id), col(SessionRow.title), col(SessionRow.harness_id), within(reach, "continue").label("may")
    )
    query = query.where(line.session_id == SessionRow.id, ~line.cancelled, within(reach))
    if after:
        query = query.where(tuple_(*order) > tuple_(*map(literal, after)))
    return [Queued(*row) for row in tx.connection().execute(query.order_by(*order).limit(limit))]


def turn_sizes(tx: Transaction, session_id: str) -> Sequence[tuple[str, int]]:
    """Each turn's id and its stored bytes, in order."""
    query = select(ResponseRow.id, ResponseRow.size).where(listed_turns(session_id))
    return tx.exec(query.order_by(col(ResponseRow.number))).all()


def turns(tx: Transaction, session_id: str, ids: Sequence[str]) -> Sequence[ResponseRow]:
    """Those of `ids` that are still listed, in order."""
    query = select(ResponseRow).where(listed_turns(session_id), col(ResponseRow.id).in_(ids))
    return tx.exec(query.order_by(col(ResponseRow.number))).all()


def _state(tenant: str) -> ColumnElement[str]:
    """A session's status, or else what it waits for."""
    held = select(ApprovalRow.session_id).where(
        ApprovalRow.tenant == tenant, ApprovalRow.state == "pending", ApprovalRow.expires_at > int(time.time())
    )
    unfinished = case(
        (col(SessionRow.id).in_(select(QueueRow.session_id).where(QueueRow.tenant == tenant)), "queued"),
        (col(SessionRow.id).in_(held), "needs_approval"),
        else_="running",
    )
    return case(
        (col(SessionRow.status) == "in_progress", unfinished),
        (col(SessionRow.question).is_not(None), "needs_answer"),
        else_=col(SessionRow.status),
    )


def _holding(tx: Transaction, places: list[Place], words: list[str]) -> list[Place]:
    """Those with every word in their title or prompts. The databases differ on letter case, so they do not judge."""
    missing = {id: words for _, id in places}
    start = literal_column(f"substr(user_text, 1, {SEARCHED_PROMPT_LENGTH})", String)
    titles = select(SessionRow.id, SessionRow.title).where(col(SessionRow.id).in_(missing))
    prompts = select(ResponseRow.session_id, start).where(col(ResponseRow.session_id).in_(missing), is_listed())
    for query in (titles, prompts):
        for session_id, text in tx.connection().execute(query, execution_options={"yield_per": 200}):
            if left := missing[session_id]:
                folded = _folded(text)
                missing[session_id] = [word for word in left if word not in folded]
    return [place for place in places if not missing[place[1]]]


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()
