"""A tenant's users, whether an admin or the operator manages them."""

import time
from contextlib import suppress

from orchestrator.protocol.errors import UhpError
from orchestrator.settings.people import user_name
from orchestrator.store import shares
from orchestrator.store import users as stored
from orchestrator.store.database import Transaction
from orchestrator.store.tables import UserRow
from orchestrator.tenants.audit import Recorder


def find(tx: Transaction, tenant: str, name: str) -> UserRow:
    with suppress(ValueError):
        if row := stored.get(tx, tenant, user_name(name)):
            return row
    raise UhpError("fumehood_not_found", "The tenant has no such user: one exists from their first key or sign-in.")


def set_disabled(tx: Transaction, recorder: Recorder, user: UserRow, *, disabled: bool) -> None:
    """Enabling gives them their keys back, but not their links: who holds those is unknown."""
    if disabled == bool(user.disabled_at):
        return
    user.disabled_at = int(time.time()) if disabled else None
    if disabled:
        shares.close_links_of(tx, user.tenant, user.name)
    recorder.append(tx, "user_disabled" if disabled else "user_enabled", user=user.name)
