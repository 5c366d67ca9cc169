"""What a route works with: the server's parts, and who is calling."""

import hmac
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, TypeVar

from fastapi import Depends, Header, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from sqlmodel import Session as Transaction

from orchestrator.environments.lifecycle import Environments
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.validation import invalid
from orchestrator.sessions.catalog import Catalog
from orchestrator.sessions.fleet import Fleet
from orchestrator.sessions.harnesses import Harnesses
from orchestrator.sessions.live import Services
from orchestrator.settings.tenants import DEFAULT_TENANT
from orchestrator.tasks.admission import Admission
from orchestrator.tasks.ownership import Ownership
from orchestrator.tasks.runner import Runner
from orchestrator.tenants import keys, shared_budgets
from orchestrator.tenants.budgets import Account

T = TypeVar("T")
MAX_IDEMPOTENCY_KEY = 255


@dataclass(frozen=True)
class Parts:
    services: Services
    catalog: Catalog
    harnesses: Harnesses
    fleet: Fleet
    runner: Runner
    ownership: Ownership
    admission: Admission
    environments: Environments
    # Keys of the tenant `default` that are not in the store: from the hash to the name that the audit record gives.
    unstored_keys: dict[str, str]


@dataclass
class Caller:
    parts: Parts
    account: Account
    key_id: str
    # What the request acted on, for the audit record.
    session_id: str | None = None
    object_id: str | None = None

    @property
    def tenant(self) -> str:
        return self.account.name

    async def read(self, query: Callable[[Transaction], T]) -> T:
        return await self.parts.services.store.db.read(query)

    async def write(self, change: Callable[[Transaction], T]) -> T:
        return await self.parts.services.store.db.write(change)


async def _parts(request: Request) -> Parts:
    parts: Parts = request.app.state.parts
    return parts


Server = Annotated[Parts, Depends(_parts)]


async def _caller(
    request: Request, bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]
) -> Caller:
    if bearer is None:
        raise UhpError("missing_credential", "Send an API key in the header Authorization: Bearer.")
    parts: Parts = request.app.state.parts
    key, digest = bearer.credentials.strip(), keys.digest(bearer.credentials.strip())
    tenant, key_id = DEFAULT_TENANT, None
    for known, name in parts.unstored_keys.items():
        key_id = name if hmac.compare_digest(known, digest) else key_id
    if not key_id and (row := await parts.services.store.db.read(lambda tx: keys.find(tx, key))):
        tenant, key_id = row.tenant, row.id
    if not key_id or tenant not in parts.services.settings.tenants:
        raise UhpError("invalid_credential", "The API key is not valid.")
    caller = Caller(parts, parts.services.accounts[tenant], key_id)
    caller.account.count_request()
    if parts.services.replicas.shared and caller.account.settings.requests_per_minute:
        await caller.write(lambda tx: shared_budgets.count_request(tx, caller.account))
    request.state.caller = caller
    return caller


async def _idempotency_key(idempotency_key: Annotated[str | None, Header()] = None) -> str | None:
    if idempotency_key and len(idempotency_key) > MAX_IDEMPOTENCY_KEY:
        raise invalid("Idempotency-Key", f"Idempotency-Key may have at most {MAX_IDEMPOTENCY_KEY} characters.")
    return idempotency_key or None


Authenticated = Annotated[Caller, Depends(_caller)]
IdempotencyKey = Annotated[str | None, Depends(_idempotency_key)]
