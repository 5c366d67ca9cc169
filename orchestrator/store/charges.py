"""What counts in `stored_bytes` besides blobs and responses: records, names, audit content, room for a save."""

import json
from typing import Any, Literal

from sqlalchemy import Select, delete
from sqlmodel import Session as Transaction
from sqlmodel import col, func, select, text

from orchestrator.store.tables import ChargeRow, TotalRow

Purpose = Literal["record", "builds", "names", "events", "saving", "audit"]

ROW_BYTES = 256  # About what a row's ids and index entries take, so that empty things are not free.
_UPSERT = (
    "INSERT INTO charges (owner, purpose, tenant, size) VALUES (:owner, :purpose, :tenant, :size) "
    "ON CONFLICT (owner, purpose) DO UPDATE SET size = excluded.size"
)
_SET, _ADD = text(_UPSERT), text(f"{_UPSERT} + charges.size")


def stored_bytes(tx: Transaction, tenant: str) -> int:
    return int(tx.exec(select(func.sum(TotalRow.size)).where(TotalRow.tenant == tenant)).one() or 0)


def size_of(*values: object) -> int:
    return ROW_BYTES + len(json.dumps(values))


def of_name(name: str | bytes) -> int:
    return ROW_BYTES + len(name.encode() if isinstance(name, str) else name)


def put(tx: Transaction, tenant: str, owner: str, purpose: Purpose, size: int) -> None:
    tx.connection().execute(_SET, {"owner": owner, "purpose": purpose, "tenant": tenant, "size": size})


def add(tx: Transaction, tenant: str, owner: str, purpose: Purpose, size: int) -> None:
    if size:
        tx.connection().execute(_ADD, {"owner": owner, "purpose": purpose, "tenant": tenant, "size": size})


def drop_each(tx: Transaction, owners: list[str] | Select[Any]) -> None:
    tx.connection().execute(delete(ChargeRow).where(col(ChargeRow.owner).in_(owners)))


def drop(tx: Transaction, owner: str, *purposes: Purpose) -> None:
    """With no purpose, all of the owner's."""
    chosen = [col(ChargeRow.purpose).in_(purposes)] if purposes else []
    tx.connection().execute(delete(ChargeRow).where(col(ChargeRow.owner) == owner, *chosen))
