"""Responses and the files that they name. Those out of a caller's reach are as absent as ones that never were."""

from sqlalchemy import ColumnElement
from sqlalchemy.orm import defer
from sqlmodel import col, select

from orchestrator.protocol.assembler import steered_texts
from orchestrator.protocol.errors import UhpError
from orchestrator.settings.people import Access
from orchestrator.store.database import Transaction
from orchestrator.store.sessions import Reach, access_to, find_session, within
from orchestrator.store.tables import FileRow, Json, ResponseRow, SessionRow

WITHOUT_CONTENT = [defer(getattr(ResponseRow, name)) for name in ("user_text", "input_items", "body")]


def find_response(
    tx: Transaction,
    reach: Reach,
    response_id: str,
    need: Access = "read",
    *,
    param: str | None = None,
    whole: bool = True,
) -> ResponseRow:
    """Without `whole`, its input and its body are loaded only if they are used within the transaction."""
    row = tx.get(ResponseRow, response_id, options=() if whole else WITHOUT_CONTENT)
    session = tx.get(SessionRow, row.session_id) if row else None
    if row and access_to(tx, reach, session):
        find_session(tx, reach, row.session_id, need)
        if not row.deleted:
            return row
    raise UhpError("response_not_found", "There is no such response.", param=param)


def find_file(tx: Transaction, reach: Reach, file_id: str, param: str | None = None) -> FileRow:
    row = tx.get(FileRow, file_id)
    if row and row.session_id:
        session = tx.get(SessionRow, row.session_id)
        if session and not session.expired and access_to(tx, reach, session):
            return row
    elif row and row.tenant == reach.tenant and reach.user in (None, row.user):
        return row
    raise UhpError("file_not_found", "There is no such file.", param=param)


def files_among(tx: Transaction, file_ids: list[str]) -> dict[str, FileRow]:
    return {file.id: file for file_id in file_ids if (file := tx.get(FileRow, file_id))}


def session_of(tx: Transaction, reach: Reach, response_id: str) -> str | None:
    """Its session's id, if they may continue that."""
    query = select(SessionRow.id).join(ResponseRow, col(ResponseRow.session_id) == SessionRow.id)
    return tx.exec(query.where(ResponseRow.id == response_id, within(reach, "continue"))).first()


def own_key(user: str | None, idempotency_key: str) -> str:
    """As it is stored. Each user has keys of their own, and no header can hold a line break."""
    return f"{user}\n{idempotency_key}" if user else idempotency_key


def with_key(tx: Transaction, tenant: str, idempotency_key: str) -> tuple[str, str] | None:
    """The ids of the response and its session."""
    query = select(ResponseRow.id, ResponseRow.session_id)
    found = tx.exec(query.where(ResponseRow.tenant == tenant, ResponseRow.idempotency_key == idempotency_key)).first()
    return (found[0], found[1]) if found else None


def error_of(tx: Transaction, session_id: str, number: int) -> Json | None:
    query = select(ResponseRow.body).where(ResponseRow.session_id == session_id, ResponseRow.number == number)
    return (tx.exec(query).first() or {}).get("error")


def request_behind(tx: Transaction, turn: ResponseRow) -> str:
    """The user's words for a turn, and for the turns that it resumed: the CLI may have lost all of them."""
    turns = [turn]
    while any(item["type"] == "resume" for item in turn.input_items):
        if not (resumed := tx.get(ResponseRow, turn.body["previous_response_id"])):
            break
        turns.append(turn := resumed)
    texts = (text for each in reversed(turns) for text in (each.user_text, *steered_texts(each.body)))
    return "\n\n".join(filter(None, texts))


def turns_of(tx: Transaction, session_id: str, up_to: int) -> list[ResponseRow]:
    query = select(ResponseRow).where(
        ResponseRow.session_id == session_id, ResponseRow.number <= up_to, col(ResponseRow.deleted).is_(False)
    )
    return list(tx.exec(query.order_by(col(ResponseRow.number))))


def answered_after(tx: Transaction, session_id: str, number: int) -> set[str | None]:
    """The ids of the questions that later turns answered."""
    later = select(ResponseRow.input_items).where(ResponseRow.session_id == session_id, ResponseRow.number > number)
    return {item.get("input_request_id") for items in tx.exec(later) for item in items}


def listed_turns(session_id: str) -> ColumnElement[bool]:
    return (col(ResponseRow.session_id) == session_id) & is_listed()


def is_listed() -> ColumnElement[bool]:
    """Whether a client is shown the turn."""
    return ~col(ResponseRow.deleted) & ~col(ResponseRow.unstored)
