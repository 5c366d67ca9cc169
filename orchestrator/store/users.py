"""A tenant's users."""

import time
from collections.abc import Sequence

from sqlalchemy import text
from sqlmodel import select

from orchestrator.store.database import Transaction
from orchestrator.store.tables import UserRow

# Two replicas may sign one person in at once.
_ADD = text("INSERT INTO users (tenant, name, created_at) VALUES (:tenant, :name, :now) ON CONFLICT DO NOTHING")


def get(tx: Transaction, tenant: str, name: str) -> UserRow | None:
    return tx.get(UserRow, (tenant, name))


def add_if_new(tx: Transaction, tenant: str, name: str) -> UserRow:
    tx.connection().execute(_ADD, {"tenant": tenant, "name": name, "now": int(time.time())})
    return tx.get_one(UserRow, (tenant, name))


def page(tx: Transaction, tenant: str, after: str = "", limit: int | None = None) -> Sequence[UserRow]:
    query = select(UserRow).where(UserRow.tenant == tenant, UserRow.name > after)
    return tx.exec(query.order_by(UserRow.name).limit(limit)).all()
