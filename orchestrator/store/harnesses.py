"""Harnesses, and the rows of their skills' and plugins' bundles."""

from collections.abc import Collection, Iterable, Mapping

from sqlalchemy import delete
from sqlmodel import col, select

from orchestrator.store import charges, memories
from orchestrator.store.database import Transaction
from orchestrator.store.tables import BlobRow, HarnessRow

_NOT_DELETED = col(HarnessRow.config).is_not(None)


def get(tx: Transaction, harness_id: str) -> HarnessRow | None:
    row = tx.get(HarnessRow, harness_id)
    return row if row and row.config is not None else None


def ever_made(tx: Transaction, harness_id: str) -> bool:
    """A ready-made harness counts even when it has been deleted."""
    return tx.get(HarnessRow, harness_id) is not None


def by_idempotency_key(tx: Transaction, tenant: str, key: str | None) -> HarnessRow | None:
    query = select(HarnessRow).where(HarnessRow.tenant == tenant, HarnessRow.idempotency_key == key)
    return tx.exec(query).first() if key else None


def bases(tx: Transaction, tenant: str) -> dict[str, str]:
    """Each of the tenant's by its id, the oldest first."""
    query = select(HarnessRow.created_at_ms, HarnessRow.id, HarnessRow.base)
    found = tx.exec(query.where(HarnessRow.tenant == tenant, _NOT_DELETED))
    return {harness_id: base for _, harness_id, base in sorted(found)}


def etags(tx: Transaction, ids: Collection[str]) -> dict[str, str]:
    """Of those that still exist."""
    return dict(tx.exec(select(HarnessRow.id, HarnessRow.etag).where(col(HarnessRow.id).in_(ids), _NOT_DELETED)).all())


def save(tx: Transaction, row: HarnessRow) -> HarnessRow:
    """Stores a copy, so `row` can be saved again after a rollback."""
    access = memories.access_of(tx, row.tenant, row.id)  # `row` may be older than a grant.
    stored = tx.merge(row)
    stored.memory_access = access
    return stored


def remove(tx: Transaction, row: HarnessRow, *, keep_id: bool) -> None:
    if keep_id:
        row.config, row.sealed_credentials = None, ""
    else:
        tx.delete(row)
    tx.connection().execute(delete(BlobRow).where(col(BlobRow.owner) == row.id))
    charges.drop(tx, row.id)
    memories.forget_harness(tx, row.tenant, row.id)


def bundle_size(tx: Transaction, tenant: str, harness_id: str, name: str) -> int | None:
    blob = tx.get(BlobRow, (harness_id, name)) if harness_id.startswith("chrn_") else None
    return blob.size if blob and blob.tenant == tenant else None


def change_bundles(tx: Transaction, row: HarnessRow, added: Mapping[str, int], dropped: Iterable[str]) -> None:
    """`added` has each one's size by its name."""
    for name in dropped:
        tx.delete(tx.get_one(BlobRow, (row.id, name)))
    tx.add_all(BlobRow(owner=row.id, name=name, tenant=row.tenant, size=size) for name, size in added.items())
