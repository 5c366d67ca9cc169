"""Requests that their clients may send again."""

import time

from sqlalchemy import ColumnElement
from sqlmodel import col, func, select

from orchestrator.protocol.errors import UhpError
from orchestrator.store import responses, rows
from orchestrator.store.database import Database, Transaction
from orchestrator.store.erasure import delete_in_parts
from orchestrator.store.tables import ResponseRow
from orchestrator.store.tables.chats import AttemptRow

# If an answer is lost on its way, OpenAI's clients wait ten minutes for it.
RETRY_SECONDS = 15 * 60
DOUBT_SECONDS = 60
_OF_IT = (col(ResponseRow.tenant) == AttemptRow.tenant) & (col(ResponseRow.idempotency_key) == AttemptRow.key)


def note(tx: Transaction, tenant: str, request: str, number: int, new_key: str, timeout: float = 0) -> str:
    """Returns the key of the request that this attempt repeats, or else the new one. `timeout` is its client's.

    Equal requests may be open at once. Each is repeated once under each number, and one that was refused goes first.
    """
    now = time.time()
    if number:
        equal = select(AttemptRow.key).where(AttemptRow.request == request, AttemptRow.number < number, ~closed())
        sent_at, answered_at = col(AttemptRow.sent_at), col(AttemptRow.answered_at)
        unanswered = equal.where(answered_at.is_(None)).order_by((col(AttemptRow.due_by) > now).desc(), sent_at.desc())
        if key := tx.exec(unanswered).first():
            rows.update(tx, AttemptRow, key, number=number, sent_at=now, due_by=0)
            return key
        # An answer may have been lost on its way, with a broken connection or in silence.
        timed_out = (sent_at <= now - timeout) & (answered_at > now - timeout - DOUBT_SECONDS)
        if key := tx.exec(
            equal.where((answered_at > now - DOUBT_SECONDS) | timed_out).order_by(sent_at.desc())
        ).first():
            raise _unclear(responses.with_key(tx, tenant, key))
    rows.insert(tx, AttemptRow, key=new_key, tenant=tenant, request=request, number=number, sent_at=now, due_by=0)
    return new_key


def note_answer(tx: Transaction, key: str) -> None:
    rows.update(tx, AttemptRow, key, answered_at=time.time())


def note_refusal(tx: Transaction, key: str, seconds: float) -> None:
    rows.update(tx, AttemptRow, key, due_by=time.time() + seconds)


def latest_number(tx: Transaction, key: str) -> int:
    return tx.exec(select(AttemptRow.number).where(AttemptRow.key == key)).first() or 0


def closed() -> ColumnElement[bool]:
    """Those that no retry can be for."""
    cutoff = time.time() - RETRY_SECONDS
    is_recent = select(ResponseRow.id).where(_OF_IT, func.coalesce(ResponseRow.completed_at, cutoff + 1) > cutoff)
    return (col(AttemptRow.sent_at) < cutoff) & ~is_recent.exists()


async def forget_closed(db: Database) -> None:
    if await db.read(lambda tx: tx.exec(select(AttemptRow.key).where(closed()).limit(1)).first()):
        await delete_in_parts(db, AttemptRow, closed())


def _unclear(first: tuple[str, str] | None) -> UhpError:
    message = (
        "An equal request has just been answered, so this retry was not run. If that answer was lost, read "
        "detail.response_id. If this is another task, send it again; an Idempotency-Key tells them apart."
    )
    detail = {"response_id": first and first[0]}
    return UhpError("fumehood_retry_unclear", message, detail=detail, headers={"x-should-retry": "false"})
