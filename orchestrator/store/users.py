"""A tenant's users."""

import time

from orchestrator.store.database import Transaction
from orchestrator.store.tables import UserRow


def get(tx: Transaction, tenant: str, name: str) -> UserRow | None:
    return tx.get(UserRow, (tenant, name))


def add_if_new(tx: Transaction, tenant: str, name: str) -> UserRow:
    if not (row := get(tx, tenant, name)):
        tx.add(row := UserRow(tenant=tenant, name=name, created_at=int(time.time())))
    return row
