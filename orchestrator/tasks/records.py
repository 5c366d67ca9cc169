"""Finding a tenant's objects. Another tenant's object is as absent as one that never was."""

from sqlmodel import Session as Transaction
from sqlmodel import col, select

from orchestrator.protocol.errors import UhpError
from orchestrator.store.tables import FileRow, ResponseRow, SessionRow


def find_session(tx: Transaction, tenant: str, session_id: str, *, even_expired: bool = False) -> SessionRow:
    row = tx.get(SessionRow, session_id)
    if not row or row.tenant != tenant:
        raise UhpError("session_not_found", "There is no such session.")
    if row.expired and not even_expired:
        raise UhpError("session_expired", "The session has expired, and its content is gone.")
    return row


def find_response(tx: Transaction, tenant: str, response_id: str, param: str | None = None) -> ResponseRow:
    row = tx.get(ResponseRow, response_id)
    if row and row.tenant == tenant:
        if not row.deleted:
            return row
        find_session(tx, tenant, row.session_id)
    raise UhpError("response_not_found", "There is no such response.", param=param)


def find_file(tx: Transaction, tenant: str, file_id: str, param: str | None = None) -> FileRow:
    row = tx.get(FileRow, file_id)
    if not row or row.tenant != tenant:
        raise UhpError("file_not_found", "There is no such file.", param=param)
    return row


def request_behind(tx: Transaction, turn: ResponseRow) -> str:
    """The user's words for a turn, and for the turns that it resumed: the CLI may have lost all of them."""
    texts = [turn.user_text]
    while any(item["type"] == "resume" for item in turn.input_items):
        if not (resumed := tx.get(ResponseRow, turn.body["previous_response_id"])):
            break
        texts.append((turn := resumed).user_text)
    return "\n\n".join(filter(None, reversed(texts)))


def turns_of(tx: Transaction, session_id: str, up_to: int) -> list[ResponseRow]:
    query = select(ResponseRow).where(
        ResponseRow.session_id == session_id, ResponseRow.number <= up_to, col(ResponseRow.deleted).is_(False)
    )
    return list(tx.exec(query.order_by(col(ResponseRow.number))))
