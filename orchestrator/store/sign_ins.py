"""The rows of sign-ins, and of the identities whose keys they act as."""

from collections.abc import Sequence

from sqlalchemy import delete
from sqlmodel import col, func, select

from orchestrator.store.database import Transaction
from orchestrator.store.tables import KeyRow
from orchestrator.store.tables.sign_in import IdentityRow, SignInRow

AT_ONCE = 500


def identities(tx: Transaction, tenant: str, user: str) -> Sequence[tuple[IdentityRow, KeyRow]]:
    query = select(IdentityRow, KeyRow).join(KeyRow, col(KeyRow.id) == IdentityRow.key_id)
    return tx.exec(query.where(KeyRow.tenant == tenant, KeyRow.user == user).order_by(KeyRow.id)).all()


def add_identity(tx: Transaction, key: KeyRow, issuer: str, subject: str) -> None:
    tx.add(IdentityRow(key_id=key.id, tenant=key.tenant, issuer=issuer, subject=subject))


def add(tx: Transaction, row: SignInRow) -> None:
    tx.add(row)


def get(tx: Transaction, digest: str) -> tuple[SignInRow, IdentityRow] | None:
    query = select(SignInRow, IdentityRow).join(IdentityRow, col(IdentityRow.key_id) == SignInRow.key_id)
    return tx.exec(query.where(SignInRow.digest == digest)).first()


def count(tx: Transaction, key_id: str, now: int) -> int:
    return tx.exec(select(func.count()).where(SignInRow.key_id == key_id, SignInRow.expires_at > now)).one()


def exists(tx: Transaction, digest: str) -> bool:
    return tx.exec(select(SignInRow.digest).where(SignInRow.digest == digest)).first() is not None


def expired(tx: Transaction, now: int) -> Sequence[str]:
    """Some of them."""
    return tx.exec(select(SignInRow.digest).where(SignInRow.expires_at <= now).limit(AT_ONCE)).all()


def remove(tx: Transaction, digests: Sequence[str]) -> None:
    tx.connection().execute(delete(SignInRow).where(col(SignInRow.digest).in_(digests)))
