"""The content of audit entries: where it is charged, how long it is kept, and its erasure."""

import hmac
import json
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from sqlalchemy import ColumnElement, bindparam, update
from sqlmodel import col, func, select

from orchestrator.store import charges, rows
from orchestrator.store.audit import AUDIT, STORED, Stored, each_of
from orchestrator.store.database import Transaction
from orchestrator.store.site import Store
from orchestrator.store.tables import ChargeRow, ResponseRow, SessionRow
from orchestrator.store.tables.audit import AuditContentRow, AuditKeepingRow

ROWS_AT_ONCE = 500
BYTES_AT_ONCE = 1 << 20
STATEMENT_ROWS = 20  # The statements of one more round cost about as much as so many rows.

_SESSION = select(SessionRow.sealed_answers).where(SessionRow.id == bindparam("session"), ~col(SessionRow.expired))
_RESPONSE = (
    select(ResponseRow.deleted, ChargeRow.size, _SESSION.scalar_subquery())
    .outerjoin(ChargeRow, (col(ChargeRow.owner) == ResponseRow.id) & (col(ChargeRow.purpose) == "audit"))
    .where(ResponseRow.id == bindparam("response"), ResponseRow.session_id == bindparam("session"))
)
_REWRITE = AUDIT.update().where(AUDIT.c.chain == bindparam("the_chain"), AUDIT.c.number == bindparam("the_number"))


class Seals:
    """Each covers its entry's place. So none can be moved, and running a command does not tell its digest elsewhere."""

    def __init__(self, store: Store) -> None:
        self.digest = partial(self._of, store.key_for("audit digests"))
        self.seal = partial(self._of, store.key_for("audit seals"))

    @staticmethod
    def _of(key: bytes, chain: str, number: int, content: str | None) -> str:
        return hmac.digest(key, json.dumps([chain, number, content]).encode(), "sha256").hex()


@dataclass
class Room:
    """For more content of a response."""

    tenant: str
    session_id: str
    response_id: str
    sealed_answers: str
    is_deleted: bool
    is_first: bool
    charged: int
    added: int = 0


def room_of(tx: Transaction, tenant: str, session_id: str, response_id: str) -> Room | None:
    """None if only a digest may be stored. So it is once the session has gone, with the secrets to mask."""
    found = tx.connection().execute(_RESPONSE, {"session": session_id, "response": response_id}).first()
    is_deleted, charged, sealed_answers = found or (True, None, None)
    if sealed_answers is None or (is_deleted and not tx.get(AuditKeepingRow, tenant)):
        return None
    return Room(tenant, session_id, response_id, sealed_answers, is_deleted, charged is None, charged or 0)


def charge(tx: Transaction, room: Room) -> None:
    """To the response, so that the charge lasts as long as the content, also past its session."""
    if room.is_first:
        names = {"response_id": room.response_id, "session_id": room.session_id, "tenant": room.tenant}
        rows.insert(tx, AuditContentRow, **names, deleted_at=time.time() if room.is_deleted else None)
    charges.add(tx, room.tenant, room.response_id, "audit", room.added)


def set_keeping(tx: Transaction, seconds_by_tenant: Mapping[str, float]) -> None:
    for tenant, seconds in seconds_by_tenant.items():
        rows.delete(tx, AuditKeepingRow, tenant)
        if seconds:
            rows.insert(tx, AuditKeepingRow, tenant=tenant, seconds=seconds)


def keeping(tx: Transaction) -> dict[str, float]:
    return dict(tx.exec(select(AuditKeepingRow.tenant, AuditKeepingRow.seconds)).all())


def note_deletion(tx: Transaction, session_id: str, response_id: str | None = None) -> None:
    """Of a response, or of the whole session."""
    which = col(AuditContentRow.response_id) == response_id if response_id else _in_session(session_id)
    statement = update(AuditContentRow).where(which, col(AuditContentRow.deleted_at).is_(None))
    tx.connection().execute(statement.values(deleted_at=time.time()))


def note_secrets(tx: Transaction, session_id: str, sealed_answers: str) -> None:
    """Call it when a session gets another secret answer. Earlier content may hold it."""
    tx.connection().execute(
        update(AuditContentRow).where(_in_session(session_id)).values(sealed_answers=sealed_answers)
    )


def to_mask(tx: Transaction) -> list[AuditContentRow]:
    query = select(AuditContentRow).where(col(AuditContentRow.sealed_answers).is_not(None))
    return list(tx.exec(query.limit(ROWS_AT_ONCE)))


def note_masked(tx: Transaction, done: AuditContentRow) -> None:
    """Unless yet another secret has come meanwhile."""
    if (row := tx.get(AuditContentRow, done.response_id)) and row.sealed_answers == done.sealed_answers:
        row.sealed_answers = None


def some_of(tx: Transaction, response_id: str, after: int = 0) -> list[Stored]:
    """As many as one short write can take."""
    query = STORED.where(AUDIT.c.content_of == response_id, AUDIT.c.number > after).order_by(AUDIT.c.number)
    found, size = [], 0
    for row in each_of(tx, query.limit(ROWS_AT_ONCE)):
        found.append(row)
        if (size := size + len(row.content or "")) > BYTES_AT_ONCE:
            break
    return found


def rewrite(tx: Transaction, seals: Seals, changes: list[tuple[Stored, str | None]]) -> None:
    """Gives entries of one response other content, or none."""
    values = [
        {"the_chain": row.chain, "the_number": row.number, "content": content}
        | {"content_of": content and row.content_of, "seal": seals.seal(row.chain, row.number, content)}
        for row, content in changes
    ]
    if values:
        tx.connection().execute(_REWRITE, values)
        growth = sum(len(content or "") - len(row.content or "") for row, content in changes)
        charge = (col(ChargeRow.owner) == changes[0][0].content_of) & (col(ChargeRow.purpose) == "audit")
        tx.connection().execute(update(ChargeRow).where(charge).values(size=col(ChargeRow.size) + growth))


async def erase_due(store: Store, session_id: str | None = None) -> bool:
    """What has been deleted for as long as its tenant keeps it. Returns whether there was any."""
    was_any = False
    while due := await store.db.read(partial(_due, session_id=session_id)):
        was_any = True
        while due := await store.db.erase(partial(_erase_some, seals=Seals(store), response_ids=due)):
            pass
    return was_any


def _due(tx: Transaction, session_id: str | None) -> list[str]:
    deleted_at, now = col(AuditContentRow.deleted_at), time.time()
    query = select(AuditContentRow.response_id).where(deleted_at.is_not(None)).limit(ROWS_AT_ONCE)
    query = query.where(_in_session(session_id)) if session_id else query
    # A tenant at a time, so that what is being kept is never read.
    first = select(func.min(AuditContentRow.tenant)).where(deleted_at.is_not(None))
    kept, tenant = keeping(tx), ""
    while tenant := tx.exec(first.where(AuditContentRow.tenant > tenant)).one():
        is_over = [deleted_at <= now - kept[tenant]] if tenant in kept else []
        if found := list(tx.exec(query.where(AuditContentRow.tenant == tenant, *is_over))):
            return found
    return []


def _erase_some(tx: Transaction, seals: Seals, response_ids: list[str]) -> list[str]:
    """Returns those that are left."""
    count = size = 0
    for done, response_id in enumerate(response_ids):
        while found := some_of(tx, response_id):
            if count > ROWS_AT_ONCE or size > BYTES_AT_ONCE:
                return response_ids[done:]
            rewrite(tx, seals, [(row, None) for row in found])
            count, size = count + STATEMENT_ROWS + len(found), size + sum(len(row.content or "") for row in found)
        charges.drop(tx, response_id, "audit")
        rows.delete(tx, AuditContentRow, response_id)
    return []


def _in_session(session_id: str) -> ColumnElement[bool]:
    return col(AuditContentRow.session_id) == session_id
