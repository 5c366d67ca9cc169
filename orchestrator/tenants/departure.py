"""Erasing all that a tenant has stored. It needs no server, and can be run again if it is cut short."""

import asyncio
import time
from functools import partial

from orchestrator.store import erasure, sessions, turns
from orchestrator.store.database import Transaction
from orchestrator.store.site import Store
from orchestrator.tenants.audit import OPERATOR, Audit

# For a server that still has the tenant in its settings, to notice the keys' end and stop their tasks.
TASKS_END_SECONDS = 10


async def erase_tenant(store: Store, tenant: str, *, with_audit: bool) -> None:
    db, audit = store.db, Audit(store)

    def revoke(tx: Transaction) -> None:
        erasure.revoke_keys(tx, tenant, int(time.time()))
        audit.by(tenant, OPERATOR).append(tx, "tenant_erased")

    await db.erase(revoke)
    deadline = time.monotonic() + TASKS_END_SECONDS
    while time.monotonic() < deadline and any(turn.tenant == tenant for turn in await db.read(turns.running)):  # noqa: ASYNC110
        await asyncio.sleep(0.2)
    for session_id in await db.read(lambda tx: sessions.of_tenant(tx, tenant)):
        await db.erase(partial(erasure.hide_session, session_id=session_id, erasure="session"))
        await erasure.finish_session(store, session_id)
    await erasure.finish_tenant(store, tenant)
    await audit.anchor()
    if with_audit:
        await erasure.erase_audit(store, tenant)
    await db.scrub()
