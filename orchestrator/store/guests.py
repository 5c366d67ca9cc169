"""What a look inside a session needs to know of it."""

from sqlmodel import col, select

from orchestrator.store.database import Transaction
from orchestrator.store.tables import ResponseRow


def last_response(tx: Transaction, session_id: str) -> str | None:
    """A deleted one only if there is no other."""
    query = select(ResponseRow.id).where(ResponseRow.session_id == session_id)
    return tx.exec(query.order_by(col(ResponseRow.deleted), col(ResponseRow.number).desc()).limit(1)).first()
