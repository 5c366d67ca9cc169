"""A session's read-only link, and the users with whom it is shared."""

import time
from collections.abc import Sequence

from sqlalchemy import ColumnElement, update
from sqlmodel import col, select

from orchestrator.settings.people import Access
from orchestrator.store.database import Transaction
from orchestrator.store.tables import CollaboratorRow, KeyRow, SessionRow


def session_of(tx: Transaction, share_id: str) -> SessionRow | None:
    return tx.exec(select(SessionRow).where(SessionRow.share_id == share_id)).first()


def lock(tx: Transaction, session_id: str) -> None:
    """Call it before reading the session, so that two who share it at once get one link, and a deletion is seen."""
    tx.exec(select(SessionRow.id).where(SessionRow.id == session_id).with_for_update()).first()


def put(tx: Transaction, session: SessionRow, share_id: str | None, key_id: str | None, expires_at: int | None) -> None:
    tx.add(session.sqlmodel_update({"share_id": share_id, "share_key": key_id, "share_expires_at": expires_at}))


def linked(tx: Transaction, tenant: str, after: str, limit: int) -> Sequence[SessionRow]:
    """The sessions whose links have not expired, by id."""
    expiry = col(SessionRow.share_expires_at)
    query = select(SessionRow).where(
        _with_link(tenant),
        SessionRow.id > after,
        expiry.is_(None) | (expiry > int(time.time())),
    )
    return tx.exec(query.order_by(SessionRow.id).limit(limit)).all()


def close_links_of(tx: Transaction, tenant: str, user: str) -> None:
    """Those that the user made, to whoever's sessions."""
    theirs = select(KeyRow.id).where(KeyRow.tenant == tenant, KeyRow.user == user)
    made = _with_link(tenant) & col(SessionRow.share_key).in_(theirs)
    tx.connection().execute(update(SessionRow).where(made).values(share_id=None, share_key=None, share_expires_at=None))


def collaborators(tx: Transaction, session_id: str, after: str, limit: int) -> Sequence[CollaboratorRow]:
    query = select(CollaboratorRow).where(CollaboratorRow.session_id == session_id, CollaboratorRow.user > after)
    return tx.exec(query.order_by(CollaboratorRow.user).limit(limit)).all()


def admit(tx: Transaction, session: SessionRow, user: str, access: Access) -> CollaboratorRow:
    now = int(time.time())
    return tx.merge(
        CollaboratorRow(session_id=session.id, user=user, tenant=session.tenant, access=access, created_at=now)
    )


def withdraw(tx: Transaction, session_id: str, user: str) -> bool:
    """Whether it was shared with them."""
    if row := tx.get(CollaboratorRow, (session_id, user)):
        tx.delete(row)
    return row is not None


def _with_link(tenant: str) -> ColumnElement[bool]:
    """SQLite would not use the index for IS NOT NULL."""
    return (col(SessionRow.tenant) == tenant) & (col(SessionRow.share_id) > "")
