"""The calls that webhook endpoints are owed, from the transaction of their event until they are forgotten."""

import time
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from sqlalchemy import ColumnElement, delete
from sqlmodel import col, func, select

from orchestrator.protocol.answers.webhooks import DeliveryFailure, DeliveryState
from orchestrator.protocol.errors import UhpError
from orchestrator.store import charges, sessions, webhooks
from orchestrator.store.database import Database, Transaction
from orchestrator.store.sessions import Reach
from orchestrator.store.signals import Signals
from orchestrator.store.tables import ChargeRow, SessionRow
from orchestrator.store.tables.webhooks import DeliveryRow, WebhookRow

DUE = "webhooks"  # The signal that some call has become due.
TEST_OBJECT = "fumehood_test"
FAILURES_KEPT, ROWS_AT_ONCE = 10, 500
_CHARGE = 4 * charges.ROW_BYTES  # With its indexes and its failures.


class Owed(NamedTuple):
    webhook_id: str
    tenant: str
    due_at_ms: int  # Of its first call.


class Outcome(NamedTuple):
    status_code: int | None
    failure: str  # Empty if it was delivered.
    retry_at_ms: int | None = None


def now_ms() -> int:
    return time.time_ns() // 10**6


def owe(
    tx: Transaction, signals: Signals, session_id: str, tenant: str, event: str, object_id: str, *, to_all: bool = False
) -> None:
    """Call it in the event's own transaction. Members hear of it if they may see the session, or with `to_all`."""
    for webhook_id, user in webhooks.listening(tx, tenant, event):
        if user is None or to_all or sessions.is_within(tx, Reach(tenant, user), session_id):
            _add(tx, signals, webhook_id, tenant, session_id, event, object_id)


def owe_test(tx: Transaction, signals: Signals, webhook: WebhookRow, event: str) -> str:
    """It goes before those that wait."""
    row = _add(tx, signals, webhook.id, webhook.tenant, None, event, TEST_OBJECT)
    row.due_at_ms = 0
    return row.id


def owe_again(tx: Transaction, signals: Signals, row: DeliveryRow) -> None:
    """One that is being sent at this moment is left to that."""
    if not row.is_claimed:
        row.state, row.attempts, row.due_at_ms = "pending", 0, now_ms()
        row.owed_since = row.changed_at = int(time.time())
        signals.send(tx, DUE)


def owed(tx: Transaction) -> list[Owed]:
    """The endpoints that have calls pending."""
    first = select(func.min(DeliveryRow.due_at_ms)).where(DeliveryRow.webhook_id == WebhookRow.id).scalar_subquery()
    found = tx.exec(select(WebhookRow.id, WebhookRow.tenant, first).order_by(WebhookRow.id))
    return [Owed(webhook_id, tenant, due_at_ms) for webhook_id, tenant, due_at_ms in found if due_at_ms is not None]


def claim(tx: Transaction, webhook_id: str, seconds: float) -> DeliveryRow | None:
    """The call that has been due the longest, if any. No other replica takes it for so many seconds."""
    due_at_ms = col(DeliveryRow.due_at_ms)
    query = select(DeliveryRow).where(DeliveryRow.webhook_id == webhook_id, due_at_ms <= now_ms())
    if row := tx.exec(query.order_by(due_at_ms).limit(1)).first():
        row.is_claimed, row.attempts, row.due_at_ms = True, row.attempts + 1, now_ms() + int(seconds * 1000)
    return row


def record(tx: Transaction, signals: Signals, claimed: DeliveryRow, outcome: Outcome) -> None:
    """Nothing is changed if the claim has passed on."""
    if not (row := tx.get(DeliveryRow, claimed.id)) or row.due_at_ms != claimed.due_at_ms:
        return
    row.state = "pending" if outcome.retry_at_ms else "failed" if outcome.failure else "delivered"
    row.is_claimed, row.due_at_ms, row.status_code = False, outcome.retry_at_ms, outcome.status_code
    row.changed_at = int(time.time())
    if outcome.failure:
        row.failures = [*row.failures, DeliveryFailure(at=row.changed_at, reason=outcome.failure)][-FAILURES_KEPT:]
    if row.session_id is None:
        signals.send(tx, row.id)
    elif row.state != "pending":
        _remove(tx, finished_if_deleted(row.session_id) & (col(DeliveryRow.id) == row.id))


def get(tx: Transaction, delivery_id: str) -> DeliveryRow | None:
    return tx.get(DeliveryRow, delivery_id)


def find(tx: Transaction, webhook: WebhookRow, delivery_id: str) -> DeliveryRow:
    if (row := get(tx, delivery_id)) and row.webhook_id == webhook.id:
        return row
    raise UhpError("fumehood_not_found", "The endpoint has no such delivery.")


def page(
    tx: Transaction, webhook: WebhookRow, state: DeliveryState | None, after: str, limit: int
) -> Sequence[DeliveryRow]:
    """Newest first."""
    query = select(DeliveryRow).where(DeliveryRow.webhook_id == webhook.id)
    query = query.where(DeliveryRow.state == state) if state else query
    query = query.where(DeliveryRow.id < after) if after else query
    return tx.exec(query.order_by(col(DeliveryRow.id).desc()).limit(limit)).all()


def with_id(delivery_id: str) -> ColumnElement[bool]:
    return col(DeliveryRow.id) == delivery_id


def of_endpoint(webhook_id: str) -> ColumnElement[bool]:
    return col(DeliveryRow.webhook_id) == webhook_id


def finished_if_deleted(session_id: str) -> ColumnElement[bool]:
    """The others are still sent: a receiver may be waiting to hear of a task that the deletion cancelled."""
    kept = select(SessionRow.id).where(SessionRow.id == session_id, col(SessionRow.erasure).is_distinct_from("session"))
    return (col(DeliveryRow.session_id) == session_id) & (col(DeliveryRow.state) != "pending") & ~kept.exists()


def over_before(cutoff: float) -> ColumnElement[bool]:
    """A crash may have left some of an endpoint that was being removed."""
    endpoint = select(WebhookRow.id).where(WebhookRow.id == DeliveryRow.webhook_id)
    return (col(DeliveryRow.changed_at) < int(cutoff)) & ((col(DeliveryRow.state) != "pending") | ~endpoint.exists())


async def forget(db: Database, which: ColumnElement[bool]) -> None:
    """In parts, and with no write if there is none."""
    while await db.read(lambda tx: tx.exec(select(DeliveryRow.id).where(which).limit(1)).first()):
        await db.erase(partial(_remove, which=which))


def _add(
    tx: Transaction, signals: Signals, webhook_id: str, tenant: str, session_id: str | None, event: str, object_id: str
) -> DeliveryRow:
    row = DeliveryRow(
        id=webhooks.ordered_id("evt"),
        webhook_id=webhook_id,
        tenant=tenant,
        session_id=session_id,
        type=event,
        object_id=object_id,
        created_at=(now := int(time.time())),
        owed_since=now,
        changed_at=now,
        due_at_ms=now_ms(),
    )
    tx.add(row)
    charges.put(tx, tenant, row.id, "record", _CHARGE)
    signals.send(tx, DUE)
    return row


def _remove(tx: Transaction, which: ColumnElement[bool]) -> None:
    if ids := tx.exec(select(DeliveryRow.id).where(which).limit(ROWS_AT_ONCE)).all():
        tx.connection().execute(delete(DeliveryRow).where(col(DeliveryRow.id).in_(ids)))
        tx.connection().execute(delete(ChargeRow).where(col(ChargeRow.owner).in_(ids)))
