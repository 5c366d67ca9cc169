"""Taking stored content out of the database. The audit record, which holds none, stays."""

from sqlalchemy import delete, update
from sqlmodel import Session as Transaction
from sqlmodel import col, select

from orchestrator.store.tables import (
    BlobRow,
    EventsRow,
    FileRow,
    PlanRow,
    ProgressRow,
    ResponseRow,
    SandboxRow,
    SessionRow,
)

_BLANK_RESPONSE = {"deleted": True, "body": {}, "input_items": [], "user_text": "", "size": 0}
_BLANK_RESPONSE |= dict.fromkeys(("workspace", "workspace_before", "agent_home"))


def erase_response(tx: Transaction, row: ResponseRow) -> None:
    """The row stays, so that its idempotency key cannot run the task again."""
    row.sqlmodel_update(_BLANK_RESPONSE)
    tx.connection().execute(delete(EventsRow).where(col(EventsRow.response_id) == row.id))


def erase_session(tx: Transaction, session_id: str, *, expiring: bool) -> None:
    """An expired session leaves its ids behind, so that clients can be told why it is gone."""
    if not (session := tx.get(SessionRow, session_id)):
        return
    execute = tx.connection().execute
    own = col(ResponseRow.session_id) == session.id
    for table in (EventsRow, PlanRow, ProgressRow):
        execute(delete(table).where(col(table.response_id).in_(select(ResponseRow.id).where(own))))
    execute(delete(FileRow).where(col(FileRow.session_id) == session.id))
    execute(delete(BlobRow).where(col(BlobRow.owner) == session.id))
    execute(delete(SandboxRow).where(col(SandboxRow.session_id) == session.id))
    if expiring:
        execute(update(ResponseRow).where(own).values(_BLANK_RESPONSE))
        files = ("workspace", "home", "agent_home", "turn_workspace", "repository")
        gone = (*files, "conversation", "question", "resumable_id", "share_id")
        session.sqlmodel_update(dict.fromkeys(gone) | {"expired": True, "title": "", "sealed_answers": ""})
    else:
        execute(delete(ResponseRow).where(own))
        tx.delete(session)


def erase_upload(tx: Transaction, file_id: str) -> None:
    tx.connection().execute(delete(FileRow).where(col(FileRow.id) == file_id))
    tx.connection().execute(delete(BlobRow).where(col(BlobRow.owner) == file_id))
