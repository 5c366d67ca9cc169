"""API keys. They are long and random, so a plain hash is enough to store."""

import hashlib
import secrets
import time

from sqlmodel import Session as Transaction
from sqlmodel import col, select

from orchestrator.store.tables import KeyRow


def digest(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


def create(tx: Transaction, tenant: str, name: str) -> tuple[KeyRow, str]:
    key = f"fh_{secrets.token_urlsafe(32)}"
    row = KeyRow(
        id=f"key_{secrets.token_hex(6)}", tenant=tenant, name=name, digest=digest(key), created_at=int(time.time())
    )
    tx.add(row)
    return row, key


def find(tx: Transaction, key: str) -> KeyRow | None:
    return tx.exec(select(KeyRow).where(KeyRow.digest == digest(key), col(KeyRow.revoked_at).is_(None))).first()


def listing(tx: Transaction) -> list[KeyRow]:
    return list(tx.exec(select(KeyRow).order_by(col(KeyRow.created_at), KeyRow.id)))


def revoke(tx: Transaction, key_id: str) -> KeyRow | None:
    if row := tx.get(KeyRow, key_id):
        row.revoked_at = row.revoked_at or int(time.time())
    return row
