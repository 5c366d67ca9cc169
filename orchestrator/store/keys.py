"""The rows of API keys."""

import secrets
import time
from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import bindparam
from sqlmodel import col, func, select

from orchestrator.store.database import Transaction
from orchestrator.store.tables import KeyRow, UserRow

_DISABLED = select(UserRow.name).where(
    UserRow.tenant == KeyRow.tenant, UserRow.name == KeyRow.user, col(UserRow.disabled_at).is_not(None)
)
_LIVE = select(KeyRow).where(
    col(KeyRow.revoked_at).is_(None),
    col(KeyRow.expires_at).is_(None) | (col(KeyRow.expires_at) > bindparam("now")),
    ~_DISABLED.exists(),
)
_LIVE_WITH_DIGEST = _LIVE.where(KeyRow.digest == bindparam("digest"))
_LIVE_AMONG = _LIVE.where(col(KeyRow.id).in_(bindparam("ids", expanding=True)))


def add(tx: Transaction, tenant: str, name: str, digest: str, **terms: Any) -> KeyRow:
    key_id = f"key_{secrets.token_hex(6)}"
    row = KeyRow(id=key_id, tenant=tenant, name=name, digest=digest, created_at=int(time.time()), **terms)
    tx.add(row)
    return row


def get(tx: Transaction, key_id: str) -> KeyRow | None:
    return tx.get(KeyRow, key_id)


def with_digest(tx: Transaction, digest: str) -> KeyRow | None:
    return tx.exec(select(KeyRow).where(KeyRow.digest == digest)).first()


def live_with_digest(tx: Transaction, digest: str) -> KeyRow | None:
    """A live key is not revoked, has not expired, and is not a disabled user's."""
    return tx.exec(_LIVE_WITH_DIGEST, params={"digest": digest, "now": int(time.time())}).first()


def live_among(tx: Transaction, key_ids: Collection[str]) -> Sequence[KeyRow]:
    return tx.exec(_LIVE_AMONG, params={"ids": sorted(key_ids), "now": int(time.time())}).all() if key_ids else ()


def tenants_by_digest(tx: Transaction) -> dict[str, str]:
    """Of the live keys."""
    return {row.digest: row.tenant for row in tx.exec(_LIVE, params={"now": int(time.time())})}


def listing(tx: Transaction) -> list[KeyRow]:
    return list(tx.exec(select(KeyRow).order_by(col(KeyRow.created_at), KeyRow.id)))


def page(tx: Transaction, tenant: str, user: str | None, after: str, limit: int) -> Sequence[KeyRow]:
    query = select(KeyRow).where(KeyRow.tenant == tenant, KeyRow.id > after).order_by(KeyRow.id).limit(limit)
    return tx.exec(query.where(KeyRow.user == user) if user else query).all()


def version(tx: Transaction) -> object:
    """Differs once a key has been made or erased."""
    return tx.exec(select(func.count(), func.max(KeyRow.created_at))).one()


def revoke(tx: Transaction, row: KeyRow, successor: str | None) -> None:
    row.revoked_at, row.successor = row.revoked_at or int(time.time()), successor
    tx.add(row)
