"""Requests that their clients may send again."""

import time
from typing import NamedTuple

from sqlalchemy import ColumnElement
from sqlmodel import col, func, select

from orchestrator.protocol.errors import UhpError
from orchestrator.store import responses, rows
from orchestrator.store.database import Database, Transaction
from orchestrator.store.leases import Heartbeat
from orchestrator.store.parts import delete_in_parts
from orchestrator.store.tables import ReplicaRow, ResponseRow
from orchestrator.store.tables.chats import AttemptRow

# If an answer is lost on its way, OpenAI's clients wait ten minutes for it.
RETRY_SECONDS = 15 * 60
DOUBT_SECONDS = 60
_UNANSWERED = col(AttemptRow.answered_at).is_(None)
_OF_IT = (col(ResponseRow.tenant) == AttemptRow.tenant) & (col(ResponseRow.idempotency_key) == AttemptRow.key)


class Sent(NamedTuple):
    """One attempt."""

    request: str
    number: int
    boot: int
    at: float
    timeout: float = 0  # Its client's.


class Noted(NamedTuple):
    key: str
    sent_at: float  # Tells it from the other attempts of its request.


def note(tx: Transaction, tenant: str, sent: Sent, new_key: str) -> str:
    """Returns the key of the request that this attempt repeats, or else the new one.

    Equal requests may be open at once. Each is repeated once under each number, and one that was refused goes first.
    """
    latest = {"number": sent.number, "sent_at": sent.at, "boot": sent.boot, "due_by": 0}
    if key := _retried(tx, tenant, sent) if sent.number else _abandoned(tx, sent):
        rows.update(tx, AttemptRow, key, **latest)
        return key
    rows.insert(tx, AttemptRow, key=new_key, tenant=tenant, request=sent.request, **latest)
    return new_key


def waited_for(tx: Transaction, request: str) -> list[Heartbeat]:
    """Of each replica on which the client of an equal request seems to wait."""
    boots = select(AttemptRow.boot).where(AttemptRow.request == request, _UNANSWERED, AttemptRow.due_by == 0)
    return [(row.boot, row.beat) for row in tx.exec(select(ReplicaRow).where(col(ReplicaRow.boot).in_(boots)))]


def note_answer(tx: Transaction, noted: Noted) -> None:
    rows.update(tx, AttemptRow, noted.key, answered_at=time.time())


def note_refusal(tx: Transaction, noted: Noted, seconds: float) -> None:
    rows.update(tx, AttemptRow, noted.key, due_by=time.time() + seconds)


def note_leaving(tx: Transaction, noted: Noted) -> None:
    if not is_superseded(tx, noted):
        rows.update(tx, AttemptRow, noted.key, boot=None, due_by=time.time() + DOUBT_SECONDS)


def is_superseded(tx: Transaction, noted: Noted) -> bool:
    return tx.exec(select(AttemptRow.sent_at).where(AttemptRow.key == noted.key)).first() not in (None, noted.sent_at)


def _retried(tx: Transaction, tenant: str, sent: Sent) -> str | None:
    equal = select(AttemptRow.key).where(AttemptRow.request == sent.request, AttemptRow.number < sent.number, ~closed())
    sent_at, answered_at = col(AttemptRow.sent_at), col(AttemptRow.answered_at)
    unanswered = equal.where(_UNANSWERED).order_by((col(AttemptRow.due_by) > sent.at).desc(), sent_at.desc())
    if key := tx.exec(unanswered).first():
        return key
    # An answer may have been lost on its way, with a broken connection or in silence.
    timed_out = (sent_at <= sent.at - sent.timeout) & (answered_at > sent.at - sent.timeout - DOUBT_SECONDS)
    doubtful = equal.where((answered_at > sent.at - DOUBT_SECONDS) | timed_out).order_by(sent_at.desc())
    if key := tx.exec(doubtful).first():
        raise _unclear(responses.with_key(tx, tenant, key))
    return None


def _abandoned(tx: Transaction, sent: Sent) -> str | None:
    """A library's own loop sends each attempt as a first one, so only the way the last one ended shows a retry."""
    boot, due_by = col(AttemptRow.boot), col(AttemptRow.due_by)
    has_left = (boot.is_(None) & (due_by > sent.at)) | (boot.not_in(select(ReplicaRow.boot)) & (due_by == 0))
    is_cancelled = select(ResponseRow.id).where(_OF_IT, ResponseRow.status == "cancelled").exists()
    equal = select(AttemptRow.key).where(AttemptRow.request == sent.request, _UNANSWERED, ~closed())
    return tx.exec(equal.where(has_left, ~is_cancelled).order_by(col(AttemptRow.sent_at).desc())).first()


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
