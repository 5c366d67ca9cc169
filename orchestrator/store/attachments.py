"""Uploads that are meant for one task. They move into its session, and so are deleted with it."""

from sqlalchemy import delete
from sqlmodel import col, select

from orchestrator.store.database import Transaction
from orchestrator.store.erasure import erase_upload
from orchestrator.store.tables import FileRow

PURPOSE = "fumehood_attachment"
_WAITING = col(FileRow.session_id).is_(None) & (col(FileRow.purpose) == PURPOSE)


def erase_if_waiting(tx: Transaction, file_id: str) -> bool:
    """False if a task has taken it, or it was deleted."""
    if not tx.connection().execute(delete(FileRow).where(_WAITING, col(FileRow.id) == file_id)).rowcount:
        return False
    erase_upload(tx, file_id)
    return True


def waiting_since(tx: Transaction, cutoff: float) -> list[str]:
    return list(tx.exec(select(FileRow.id).where(_WAITING, FileRow.created_at < cutoff)))
