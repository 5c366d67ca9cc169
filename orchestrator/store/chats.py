"""The turns that answered chats, by the digests of their histories."""

import time
from functools import lru_cache
from typing import Any, NamedTuple

from sqlalchemy import Select, bindparam, true
from sqlmodel import col, select

from orchestrator.store import rows
from orchestrator.store.database import Transaction
from orchestrator.store.sessions import Reach, within
from orchestrator.store.tables import Json, ResponseRow, SessionRow
from orchestrator.store.tables.chats import ChatRow

CANDIDATES = 10
_IS_KEPT = (col(SessionRow.id) == ResponseRow.session_id) & ~col(ResponseRow.deleted) & ~col(SessionRow.expired)


class Marks(NamedTuple):
    asked: str
    exact: str
    setup: str | None


class Earlier(NamedTuple):
    response_id: str
    origin: str
    setup: str | None
    is_exact: bool
    is_latest: bool  # In its session.
    is_running: bool
    question: Json | None  # That it ended with.


def earlier(tx: Transaction, reach: Reach, marks: Marks, answer: str | None) -> list[Earlier]:
    """The likeliest first. A chat need not name its set-up again."""
    query = _earlier(reach, answer is not None, marks.setup is not None)
    found = tx.connection().execute(query, {**marks._asdict(), "answer": answer})
    return [
        Earlier(response_id, origin, setup, exact, latest, status == "in_progress", _question(tx, response_id, status))
        for response_id, origin, setup, exact, latest, status in found.all()
    ]


@lru_cache(maxsize=256)
def _earlier(reach: Reach, has_answer: bool, has_setup: bool) -> Select[*tuple[Any, ...]]:
    """Building it takes longer than running it, and each message of a chat waits for it."""
    answer, setup = col(ChatRow.answer), col(ChatRow.setup)
    is_exact, is_latest = col(ChatRow.exact) == bindparam("exact"), col(ResponseRow.number) == SessionRow.turns
    return (
        Select(col(ChatRow.response_id), col(ChatRow.origin), setup, is_exact, is_latest, col(ResponseRow.status))
        .where(col(ChatRow.asked) == bindparam("asked"), col(ChatRow.response_id) == ResponseRow.id, _IS_KEPT)
        .where(answer == bindparam("answer") if has_answer else answer.is_(None), within(reach, "continue"))
        .where(setup == bindparam("setup") if has_setup else true())
        .order_by(is_exact.desc(), is_latest.desc(), col(ChatRow.created_at_ns).desc())
        .limit(CANDIDATES)
    )


def latest_beside(tx: Transaction, response_id: str) -> str:
    """The last turn of that one's session."""
    session_id = select(ResponseRow.session_id).where(ResponseRow.id == response_id)
    kept = select(ResponseRow.id).where(ResponseRow.session_id == tx.exec(session_id).first(), _IS_KEPT)
    return tx.exec(kept.order_by(col(ResponseRow.number).desc()).limit(1)).first() or response_id


def add(tx: Transaction, response_id: str, session_id: str, origin: str, marks: Marks) -> None:
    ids = {"response_id": response_id, "session_id": session_id, "origin": origin}
    rows.insert(tx, ChatRow, **ids, **marks._asdict(), created_at_ns=time.time_ns())


def set_answer(tx: Transaction, response_id: str, answer: str) -> None:
    rows.update(tx, ChatRow, response_id, answer=answer)


def _question(tx: Transaction, response_id: str, status: str) -> Json | None:
    if status != "incomplete":
        return None
    output: list[Json] = tx.exec(select(ResponseRow.body).where(ResponseRow.id == response_id)).one()["output"]
    return next((item for item in output if item["type"] == "input_request"), None)
