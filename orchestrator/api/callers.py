"""Who is calling: the holder of a key, or of a session's link."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Annotated, TypeVar

from fastapi import Depends, Request
from fastapi.security import HTTPBearer

from orchestrator.api.allowances import Allowance, Strangers
from orchestrator.api.visits import Visit
from orchestrator.protocol.errors import UhpError
from orchestrator.settings.server import Settings
from orchestrator.store import shares
from orchestrator.store.database import Database, Transaction
from orchestrator.store.tables import SessionRow
from orchestrator.tenants.actors import Action, Actor, Right
from orchestrator.tenants.audit import Audit
from orchestrator.tenants.budgets import Account
from orchestrator.tenants.keyring import Keyring

T = TypeVar("T")


@dataclass(kw_only=True)
class Caller(Action):
    db: Database
    account: Account
    visit: Visit
    allowance: Allowance
    task_id: str | None = None  # Of the response that this request has had accepted.

    async def read(self, query: Callable[[Transaction], T]) -> T:
        async with self.allowance.reading:
            return await self.db.read(query)


class Doors:
    """Lets callers in. Each tenant has an allowance, and another for those who open its links."""

    def __init__(
        self, settings: Settings, db: Database, keyring: Keyring, audit: Audit, accounts: Mapping[str, Account]
    ) -> None:
        self._db = db
        self._keyring = keyring
        self._audit = audit
        self._accounts = accounts
        limits, tenants = settings.limits, settings.tenants
        self._keyed = {name: Allowance("This tenant", limits, "open_requests", db.read_threads - 1) for name in tenants}
        self._linked = {name: Allowance("A tenant's links", limits, "keyless_open_requests", 1) for name in tenants}
        self.strangers = Strangers(limits)

    async def by_key(self, request: Request, key: str, right: Right) -> Caller:
        find = partial(self._keyring.holder, key)
        # A flood of wrong keys must not shut out the right ones, which may come from the same proxy.
        if tenant := self._keyring.tenant_of(key):
            async with self._keyed[tenant].reading:
                holder = await find()
        else:
            holder = await self.strangers.look_up("keys", _address(request), find)
        if not holder:
            raise UhpError("invalid_credential", "The API key is not valid.")
        return await self._as_holder(request, holder, right)

    async def _as_holder(self, request: Request, holder: Actor, right: Right) -> Caller:
        await self._accounts[holder.tenant].admit_request()
        revoked = UhpError("invalid_credential", "This access has been revoked, or has expired.")
        caller = self._let_in(request, holder, right, self._keyed, revoked)
        holder.require(right)  # Only now, so that the refusal is audited.
        return caller

    async def by_link(self, request: Request, share_id: str) -> tuple[Caller, SessionRow]:
        def find(tx: Transaction) -> SessionRow | None:
            session = shares.session_of(tx, share_id)
            return session if session and self.open_link(tx, session) else None

        gone = UhpError("fumehood_not_found", "There is no such link, or it was revoked.")
        if not (session := await self.strangers.look_up("links", _address(request), partial(self._db.read, find))):
            raise gone
        await self.strangers.count("A tenant's links", session.tenant)
        nobody = Actor(session.tenant, None, None, None, session.share_key)
        guest = self._let_in(request, nobody, Right.IDENTIFY, self._linked, gone)
        guest.session_id = session.id
        return guest, session

    def open_link(self, tx: Transaction, session: SessionRow) -> str | None:
        """A link lasts no longer than its tenant, or than the rights of the key that made it."""
        is_open = session.tenant in self._linked and self._keyring.is_in_force(tx, session.share_key)
        return session.share_id if is_open else None

    def _let_in(
        self,
        request: Request,
        actor: Actor,
        right: Right,
        allowances: Mapping[str, Allowance],
        ended: UhpError,
    ) -> Caller:
        """Counts the request as open until it is answered, or its key's rights end."""
        visit: Visit = request.state.visit
        tenant = actor.tenant
        visit.held.enter_context(allowances[tenant].opened(visit))
        visit.held.enter_context(self._keyring.ending_with(actor.key_id, lambda: visit.end(ended)))
        caller = request.state.caller = Caller(
            self._audit,
            actor,
            right,
            request.scope["route"].name,
            db=self._db,
            account=self._accounts[tenant],
            visit=visit,
            allowance=allowances[tenant],
        )
        return caller


def _address(request: Request) -> str:
    return request.client.host if request.client else ""


class _ApiKey(HTTPBearer):
    """The security scheme and the caller in one dependency, since each costs every request some time."""

    def __init__(self, right: Right) -> None:
        super().__init__(scheme_name="HTTPBearer", auto_error=False)
        self.right = right

    async def __call__(self, request: Request) -> Caller:  # type: ignore[override]
        if (bearer := await super().__call__(request)) is None:
            raise UhpError("missing_credential", "Send an API key in the header Authorization: Bearer.")
        doors: Doors = request.app.state.doors
        return await doors.by_key(request, bearer.credentials.strip(), self.right)


# A route can have its caller only as one of these, so it cannot leave out the question of what they may do.
AnyRole = Annotated[Caller, Depends(_ApiKey(Right.IDENTIFY))]
MayWork = Annotated[Caller, Depends(_ApiKey(Right.WORK))]
MayDecide = Annotated[Caller, Depends(_ApiKey(Right.DECIDE))]
MayConfigure = Annotated[Caller, Depends(_ApiKey(Right.CONFIGURE))]
MayManage = Annotated[Caller, Depends(_ApiKey(Right.MANAGE))]
MayReadAudit = Annotated[Caller, Depends(_ApiKey(Right.READ_AUDIT))]
MayReadUsage = Annotated[Caller, Depends(_ApiKey(Right.READ_USAGE))]
Authenticated = MayManage
