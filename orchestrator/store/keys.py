"""The rows of API keys."""

import secrets
import time
from typing import Any

from sqlmodel import col, func, select

from orchestrator.store.database import Transaction
from orchestrator.store.tables import KeyRow


def add(tx: Transaction, tenant: str, name: str, digest: str, **terms: Any) -> KeyRow:
    key_id = f"key_{secrets.token_hex(6)}"
    row = KeyRow(id=key_id, tenant=tenant, name=name, digest=digest, created_at=int(time.time()), **terms)
    tx.add(row)
    return row


def get(tx: Transaction, key_id: str) -> KeyRow | None:
    return tx.get(KeyRow, key_id)


def with_digest(tx: Transaction, digest: str) -> KeyRow | None:
    return tx.exec(select(KeyRow).where(KeyRow.digest == digest)).first()


def listing(tx: Transaction) -> list[KeyRow]:
    return list(tx.exec(select(KeyRow).order_by(col(KeyRow.created_at), KeyRow.id)))


def version(tx: Transaction) -> object:
    """Differs once a key has been made, revoked or erased."""
    return tx.exec(select(func.count(), func.count(col(KeyRow.revoked_at)), func.max(KeyRow.created_at))).one()


def revoke(tx: Transaction, row: KeyRow, successor: str | None) -> None:
    row.revoked_at, row.successor = row.revoked_at or int(time.time()), successor
    tx.add(row)
