"""Webhook endpoints. One that is out of a caller's reach is as absent as one that never was."""

import time
from collections.abc import Sequence

from sqlalchemy import ColumnElement, bindparam
from sqlmodel import col, func, select

from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.ids import new_id
from orchestrator.store import charges
from orchestrator.store.database import Transaction
from orchestrator.store.sessions import Reach
from orchestrator.store.tables.webhooks import WebhookRow

_OF_TENANT = (
    select(WebhookRow.id, WebhookRow.user, WebhookRow.event_types)
    .where(WebhookRow.tenant == bindparam("tenant"))
    .order_by(WebhookRow.id)
)


def ordered_id(prefix: str) -> str:
    """It sorts by time, so a listing can go on after one that has been removed."""
    return f"{prefix}_{time.time_ns():016x}{new_id(prefix)[-16:]}"


def save(tx: Transaction, row: WebhookRow) -> None:
    tx.add(row)
    charges.put(tx, row.tenant, row.id, "record", charges.size_of(row.name, row.event_types, row.sealed_target))


def remove(tx: Transaction, row: WebhookRow) -> None:
    """Its deliveries are no longer sent or shown."""
    tx.delete(row)
    charges.drop(tx, row.id)


def get(tx: Transaction, webhook_id: str) -> WebhookRow | None:
    return tx.get(WebhookRow, webhook_id)


def find(tx: Transaction, reach: Reach, webhook_id: str) -> WebhookRow:
    if row := tx.exec(select(WebhookRow).where(WebhookRow.id == webhook_id, _within(reach))).first():
        return row
    raise UhpError("fumehood_not_found", "There is no such webhook endpoint.")


def page(tx: Transaction, reach: Reach, after: str, limit: int) -> Sequence[WebhookRow]:
    query = select(WebhookRow).where(_within(reach), WebhookRow.id > after)
    return tx.exec(query.order_by(WebhookRow.id).limit(limit)).all()


def count(tx: Transaction, reach: Reach) -> int:
    return tx.exec(select(func.count()).select_from(WebhookRow).where(_within(reach))).one()


def listening(tx: Transaction, tenant: str, event_type: str) -> list[tuple[str, str | None]]:
    """The id and the user of each. Every task's end asks this, so the statement is built once."""
    found = tx.connection().execute(_OF_TENANT, {"tenant": tenant})
    return [(webhook_id, user) for webhook_id, user, event_types in found if event_type in event_types]


def _within(reach: Reach) -> ColumnElement[bool]:
    """One that a user made as an admin is not theirs as a member."""
    of_tenant = col(WebhookRow.tenant) == reach.tenant
    return of_tenant & (col(WebhookRow.user) == reach.user) if reach.user else of_tenant
