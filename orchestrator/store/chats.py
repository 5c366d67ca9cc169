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


class Earlier(NamedTuple):
    response_id: str
    origin: str
    is_exact: bool
    is_latest: bool  # In its session.
    is_running: bool
    question: Json | None  # That it ended with.


def earlier(tx: Transaction, reach: Reach, marks: Marks, answer: str | None, *, limit: int) -> list[Earlier]:
    """The likeliest first."""
    is_exact, is_latest = col(ChatRow.exact) == marks.exact, col(ResponseRow.number) == SessionRow.turns
    query = select(ChatRow, is_exact, is_latest, ResponseRow.status).where(
        ChatRow.asked == marks.asked, ChatRow.answer == answer, ChatRow.response_id == ResponseRow.id, _IS_KEPT
    )
    query = query.where(within(reach, "continue"))
    found = tx.exec(query.order_by(is_exact.desc(), is_latest.desc(), col(ChatRow.saved_at_ns).desc()).limit(limit))
    return [
        Earlier(row.response_id, row.origin, exact, latest, status == "in_progress", _question(tx, row, status))
        for row, exact, latest, status in found.all()
    ]


def remember(tx: Transaction, response_id: str, origin: str, marks: Marks, answer: str | None) -> None:
    """Unless it has been deleted meanwhile. A repeat keeps the first request's marks, and any whole answer."""
    values = {"saved_at_ns": time.time_ns()} | ({"answer": answer} if answer else {})
    if rows.update(tx, ChatRow, response_id, **values):
        return
    if session_id := tx.exec(select(SessionRow.id).where(ResponseRow.id == response_id, _IS_KEPT)).first():
        ids = {"response_id": response_id, "session_id": session_id, "origin": origin}
        rows.insert(tx, ChatRow, **ids, **marks._asdict(), **values)


def _question(tx: Transaction, chat: ChatRow, status: str) -> Json | None:
    if status != "incomplete":
        return None
    output: list[Json] = tx.exec(select(ResponseRow.body).where(ResponseRow.id == chat.response_id)).one()["output"]
    return next((item for item in output if item["type"] == "input_request"), None)
