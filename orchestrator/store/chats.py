"""The turns that answered chats, by the digests of their histories."""

import time
from typing import NamedTuple

from sqlmodel import col, select

from orchestrator.store import rows
from orchestrator.store.database import Transaction
from orchestrator.store.sessions import Reach, within
from orchestrator.store.tables import Json, ResponseRow, SessionRow
from orchestrator.store.tables.chats import ChatRow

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


def earlier(tx: Transaction, reach: Reach, marks: Marks, answer: str | None, *, limit: int) -> list[Earlier]:
    """The likeliest first. A chat need not name its set-up again."""
    is_exact, is_latest = col(ChatRow.exact) == marks.exact, col(ResponseRow.number) == SessionRow.turns
    query = select(ChatRow, is_exact, is_latest, ResponseRow.status).where(
        ChatRow.asked == marks.asked, ChatRow.answer == answer, ChatRow.response_id == ResponseRow.id, _IS_KEPT
    )
    query = query.where(within(reach, "continue"), *([ChatRow.setup == marks.setup] if marks.setup else []))
    found = tx.exec(query.order_by(is_exact.desc(), is_latest.desc(), col(ChatRow.created_at_ns).desc()).limit(limit))
    return [
        Earlier(
            row.response_id, row.origin, row.setup, exact, latest, status == "in_progress", _question(tx, row, status)
        )
        for row, exact, latest, status in found.all()
    ]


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


def _question(tx: Transaction, chat: ChatRow, status: str) -> Json | None:
    if status != "incomplete":
        return None
    output: list[Json] = tx.exec(select(ResponseRow.body).where(ResponseRow.id == chat.response_id)).one()["output"]
    return next((item for item in output if item["type"] == "input_request"), None)
