"""A tenant's own audit record. A session's chain outlives the session."""

import asyncio
import time
from typing import Annotated, cast

from fastapi import APIRouter, Depends, Query

from orchestrator.api import uses
from orchestrator.api.callers import Caller, MayReadAudit
from orchestrator.api.listings import JsonStream
from orchestrator.api.queries import refuse_unknown
from orchestrator.api.routing import Route
from orchestrator.protocol.answers.audit import AuditEntry, AuditPage, FoundAuditEntry, FoundAuditPage
from orchestrator.protocol.errors import UhpError
from orchestrator.store import audit
from orchestrator.store.database import Transaction
from orchestrator.tenants.audit import tenant_chain
from orchestrator.tenants.audit.kinds import KINDS
from orchestrator.tenants.audit.proof import to_json
from orchestrator.tenants.audit.search import Search

router = APIRouter(tags=["audit"], dependencies=[Depends(refuse_unknown)], route_class=Route)

PAGE_BYTES = 2 << 20
After = Annotated[int, Query(ge=0, lt=2**31)]
Limit = Annotated[int, Query(ge=1, le=1000)]
Time = Annotated[str | None, Query(description="ISO 8601, Unix seconds, or how long ago, such as 24h.")]


@router.get("/v1/audit/entries")
async def search_audit(
    caller: MayReadAudit,
    store: uses.Store,
    user: str | None = None,
    since: Time = None,
    until: Time = None,
    kind: Annotated[list[str], Query(max_length=50)] = [],  # noqa: B006
    session: str | None = None,
    host: str | None = None,
    text: str | None = None,
    cursor: str | None = None,
    limit: Limit = 100,
) -> JsonStream[FoundAuditPage]:
    """Across sessions, newest first, each checked against its chain. A page may be short and still have more."""
    search = Search(
        store, caller.tenant, caller.reach.user,
        user=user, since=since, until=until, kind=kind, session=session, host=host, text=text, cursor=cursor,
    )  # fmt: skip
    await caller.audit.flush()
    data: list[FoundAuditEntry] = []
    # The tenant's searches take one thread between them, and none of the store's.
    async with caller.account.computing:
        deadline = time.monotonic() + caller.audit.settings.search_seconds
        while True:
            data += cast(list[FoundAuditEntry], await asyncio.to_thread(search.step, limit - len(data)))
            if not search.cursor or len(data) == limit or search.size > PAGE_BYTES or time.monotonic() > deadline:
                break
        await caller.allowance.answers.take(caller.visit, search.size)  # Or pages could pile up for slow clients.
    page: FoundAuditPage = {
        "object": "list",
        "data": data,
        "has_more": bool(search.cursor),
        "next_cursor": search.cursor,
        "kinds": list(KINDS),
    }
    return JsonStream(caller, lambda: page)


@router.get("/v1/audit")
async def read_tenant_audit(caller: MayReadAudit, after: After = 0, limit: Limit = 1000) -> JsonStream[AuditPage]:
    """What was done outside any session."""
    if caller.reach.user:
        raise UhpError("insufficient_scope", "A member may read only the audit record of their own sessions.")
    return await _entries(caller, tenant_chain(caller.tenant), after, limit)


@router.get("/v1/sessions/{session_id}/audit")
async def read_session_audit(
    caller: MayReadAudit, session_id: str, after: After = 0, limit: Limit = 1000
) -> JsonStream[AuditPage]:
    return await _entries(caller, session_id, after, limit)


async def _entries(caller: Caller, chain: str, after: int, limit: int) -> JsonStream[AuditPage]:
    await caller.audit.flush()

    def read(tx: Transaction) -> AuditPage:
        firsts = [(row.tenant, row.owner) for row in audit.entries(tx, chain, limit=1)]
        tenant, owner = firsts[0] if firsts else (chain == tenant_chain(caller.tenant) and caller.tenant, None)
        if tenant != caller.tenant or caller.reach.user not in (None, owner):
            raise UhpError("session_not_found", "There is no such session.")
        data = [cast(AuditEntry, to_json(row)) for row in audit.entries(tx, chain, after, limit + 1)]
        return {"object": "list", "data": data[:limit], "has_more": len(data) > limit}

    return JsonStream.of(caller, read)
