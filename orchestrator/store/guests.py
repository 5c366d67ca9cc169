"""What a look inside a session needs to know of it."""

from sqlmodel import col, select

from orchestrator.store.database import Transaction
from orchestrator.store.tables import AuditRow, ResponseRow

_ACTS = ("command_start", "port_forwarded", "file_changed")


def last_response(tx: Transaction, session_id: str) -> str | None:
    """A deleted one only if there is no other."""
    query = select(ResponseRow.id).where(ResponseRow.session_id == session_id)
    return tx.exec(query.order_by(col(ResponseRow.deleted), col(ResponseRow.number).desc()).limit(1)).first()


def was_inside(tx: Transaction, session_id: str, user: str, until_ms: int) -> bool:
    """By the audit record, which has each such act before it is done."""
    query = select(AuditRow.number).where(AuditRow.chain == session_id, AuditRow.actor == user)
    query = query.where(col(AuditRow.kind).in_(_ACTS), col(AuditRow.at_ms) <= until_ms)
    return tx.exec(query.limit(1)).first() is not None
