"""API keys. They are long and random, so a plain hash is enough to store."""

import hashlib
import hmac
import secrets

from orchestrator.settings.people import Role, user_name
from orchestrator.settings.tenants import DEFAULT_TENANT
from orchestrator.store import keys as stored
from orchestrator.store import users
from orchestrator.store.database import Transaction
from orchestrator.store.site import Store
from orchestrator.store.tables import KeyRow
from orchestrator.tenants.audit import Recorder

# Starts the digest of a key from the settings, whose row opens nothing: it is there to own work and to be revoked.
FROM_SETTINGS = "settings:"


class KeyProblem(Exception):
    """The message is for the operator."""


def digest(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


def create(
    tx: Transaction,
    tenant: str,
    name: str,
    *,
    user: str | None = None,
    role: Role | None = None,
    expires_at: int | None = None,
) -> tuple[KeyRow, str]:
    """A user's key is a member's by default, and any other an admin's."""
    if user is not None:
        try:
            user = user_name(user)
        except ValueError as error:
            raise KeyProblem(f"That is no name for a user: {error}.") from None
        if users.add_if_new(tx, tenant, user).disabled_at:
            raise KeyProblem(f"The user {user} is disabled.")
    elif role == "member":
        raise KeyProblem("A member's key needs --user, to tell whose sessions are theirs.")
    key, role = f"fh_{secrets.token_urlsafe(32)}", role or ("member" if user else "admin")
    row = stored.add(tx, tenant, name, digest(key), user=user, role=role, expires_at=expires_at)
    return row, key


def register(tx: Transaction, store: Store, key: str) -> KeyRow:
    """The row of `api_key`. Its digest is keyed, since a person may have chosen it."""
    keyed = FROM_SETTINGS + hmac.digest(store.key_for("keys"), key.encode(), "sha256").hex()
    return stored.with_digest(tx, keyed) or stored.add(tx, DEFAULT_TENANT, "FUMEHOOD_API_KEY", keyed)


def revoke(tx: Transaction, recorder: Recorder, row: KeyRow, hand_to: str | None = None) -> None:
    """Revoking a key again takes back what it handed over, as when it turns out to have leaked."""
    successor = None
    if hand_to is not None:
        if row.revoked_at:
            raise KeyProblem(f"{row.id} is already revoked, so it has nothing to hand over.")
        successor = find(tx, hand_to)
        if successor.id == row.id or successor.tenant != row.tenant or not stored.live_among(tx, [successor.id]):
            raise KeyProblem(f"--hand-to needs another key of the tenant {row.tenant} that is still valid.")
        # Whoever holds the old key keeps its open streams, for as long as the new one lasts.
        if (successor.user, successor.role) != (row.user, row.role):
            raise KeyProblem(f"--hand-to needs a key with the same user ({row.user or 'none'}) and role ({row.role}).")
    stored.revoke(tx, row, successor.id if successor else None)
    recorder.append(tx, "key_revoked", key=row.id, successor=row.successor)


def find(tx: Transaction, key_id: str) -> KeyRow:
    if row := stored.get(tx, key_id.strip().lower()):
        return row
    raise KeyProblem("No key has that id. `fumehood keys list` shows the ids.")
