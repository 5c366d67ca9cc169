"""Sessions. One that is out of a caller's reach is as absent as one that never was."""

from collections.abc import Collection, Sequence
from typing import NamedTuple, get_args

from sqlalchemy import ColumnElement, or_
from sqlmodel import col, select

from orchestrator.protocol.errors import UhpError
from orchestrator.settings.people import Access
from orchestrator.store import charges, rows
from orchestrator.store.database import Transaction
from orchestrator.store.tables import BlobRow, CollaboratorRow, FileRow, Json, ResponseRow, SessionRow

TITLE_LENGTH = 80
TITLE_SOURCE_LENGTH = 10 * TITLE_LENGTH
_LEVELS: tuple[Access, ...] = get_args(Access)


class Reach(NamedTuple):
    """Whose objects a caller may touch. `Actor.may` gives it."""

    tenant: str
    user: str | None  # None for everyone's.


def title_of(text: str) -> str:
    return " ".join(text[:TITLE_SOURCE_LENGTH].split())[:TITLE_LENGTH]


def get(tx: Transaction, session_id: str) -> SessionRow:
    return tx.get_one(SessionRow, session_id)


def get_if_any(tx: Transaction, session_id: str) -> SessionRow | None:
    return tx.get(SessionRow, session_id)


def access_to(tx: Transaction, reach: Reach, session: SessionRow | None) -> Access | None:
    if not session or session.tenant != reach.tenant or session.erasure == "session":
        return None
    if reach.user in (None, session.user):
        return "own"
    shared = tx.get(CollaboratorRow, (session.id, reach.user))
    return shared.access if shared else None


def within(reach: Reach, need: Access = "read") -> ColumnElement[bool]:
    """The same as `access_to`, for a query of sessions."""
    return or_(*ways_within(reach, need))


def ways_within(reach: Reach, need: Access = "read") -> list[ColumnElement[bool]]:
    """The alternatives of `within`, which has no one index. No session meets two of them."""
    of_tenant, is_kept = col(SessionRow.tenant) == reach.tenant, col(SessionRow.erasure).is_distinct_from("session")
    if reach.user is None:
        return [of_tenant & is_kept]
    shared = select(CollaboratorRow.session_id).where(
        CollaboratorRow.tenant == reach.tenant,
        CollaboratorRow.user == reach.user,
        col(CollaboratorRow.access).in_(_LEVELS[_LEVELS.index(need) :]),
    )
    return [of_tenant & (col(SessionRow.user) == reach.user) & is_kept, col(SessionRow.id).in_(shared) & is_kept]


def find_session(
    tx: Transaction, reach: Reach, session_id: str, need: Access = "read", *, even_expired: bool = False
) -> SessionRow:
    row = tx.get(SessionRow, session_id)
    if not row or not (access := access_to(tx, reach, row)):
        raise UhpError("session_not_found", "There is no such session.")
    if _LEVELS.index(access) < _LEVELS.index(need):
        raise UhpError("insufficient_scope", f"The session is shared with you only to {access} it.")
    if row.expired and not even_expired:
        raise UhpError("session_expired", "The session has expired, and its content is gone.")
    return row


def is_within(tx: Transaction, reach: Reach, session_id: str, need: Access = "read") -> bool:
    return bool(tx.exec(select(SessionRow.id).where(SessionRow.id == session_id, within(reach, need))).first())


def existing(tx: Transaction, session_ids: Collection[str]) -> set[str]:
    return set(tx.exec(select(SessionRow.id).where(col(SessionRow.id).in_(session_ids))))


def of_tenant(tx: Transaction, tenant: str) -> list[str]:
    return list(tx.exec(select(SessionRow.id).where(SessionRow.tenant == tenant)))


def pending_erasure(tx: Transaction, session_id: str) -> str | None:
    return tx.exec(select(SessionRow.erasure).where(SessionRow.id == session_id)).first()


def save(tx: Transaction, session: SessionRow, changes: Json) -> None:
    """Of a stored session only `changes` are written: parking may have recorded a checkpoint since it was read."""
    if not rows.update(tx, SessionRow, session.id, **changes):
        rows.insert(tx, SessionRow, **session.model_dump() | changes)


def add_content(tx: Transaction, session: SessionRow, added: Sequence[ResponseRow | FileRow | BlobRow]) -> None:
    """Its responses, files and blobs."""
    for row in added:
        rows.insert(tx, type(row), **dict(row))
    names = sum(charges.of_name(row.filename) for row in added if isinstance(row, FileRow))
    charges.add(tx, session.tenant, session.id, "names", names)


def set_base(tx: Transaction, session_id: str, commit: str | None) -> None:
    """Its patch starts at its present checkpoint. Those files are input, and become artifacts only once changed."""
    session = get(tx, session_id)
    session.repository = (session.repository or {}) | {"commit": commit, "base": session.workspace}
    session.turn_workspace = session.workspace


def blob_names(tx: Transaction, owner: str) -> set[str]:
    return set(tx.exec(select(BlobRow.name).where(BlobRow.owner == owner)))
