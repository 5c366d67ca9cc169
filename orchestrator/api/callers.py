"""Who is calling: the holder of a key, or of a session's link."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Annotated, TypeVar

from fastapi import Depends, Request
from fastapi.security import HTTPBearer
from starlette.types import Scope

from orchestrator.api.allowances import Allowance, Strangers
from orchestrator.api.visits import Visit
from orchestrator.protocol.errors import UhpError
from orchestrator.settings.links import LinkSettings
from orchestrator.settings.server import Settings
from orchestrator.sign_in.sign_ins import ENDED, SignIn, SignIns, is_for_sign_in
from orchestrator.store import sessions, shares
from orchestrator.store.database import Database, Transaction
from orchestrator.store.tables import SessionRow
from orchestrator.tenants.actors import Action, Actor, Right
from orchestrator.tenants.audit import Audit
from orchestrator.tenants.budgets import Account
from orchestrator.tenants.keyring import Condition, Keyring

T = TypeVar("T")
RENDERING = "rendering"  # The tag of those routes.


@dataclass(kw_only=True)
class Caller(Action):
    db: Database
    account: Account
    visit: Visit
    allowance: Allowance
    task_id: str | None = None  # Of the response that this request has had accepted.
    sign_in: SignIn | None = None
    _owns_session: bool = False

    async def read(self, query: Callable[[Transaction], T]) -> T:
        async with self.allowance.reading:
            return await self.db.read(query)

    def keeps_session(self, tx: Transaction) -> bool:
        """Whether they may still see the one that this request is about. An owner is looked up only once."""
        if self._owns_session or not (session := self.session_id and sessions.get_if_any(tx, self.session_id)):
            return True
        self._owns_session = session.user == self.user
        return self._owns_session or sessions.access_to(tx, self.reach, session) is not None


class Doors:
    """Lets callers in. Each tenant has an allowance, and another for those who open its links."""

    def __init__(
        self,
        settings: Settings,
        db: Database,
        keyring: Keyring,
        sign_ins: SignIns,
        audit: Audit,
        accounts: Mapping[str, Account],
    ) -> None:
        self._db = db
        self._keyring = keyring
        self._sign_ins = sign_ins
        self._audit = audit
        self._accounts = accounts
        self._settings = settings
        limits = settings.limits
        self._keyed = cache(lambda _: Allowance("This tenant", limits, "open_requests", db.read_threads - 1))
        self._linked = cache(lambda _: Allowance("A tenant's links", limits, "keyless_open_requests", 1))
        self.strangers = Strangers(limits)

    async def by_key(self, request: Request, key: str, right: Right) -> Caller:
        find = partial(self._keyring.holder, key)
        # A flood of wrong keys must not shut out the right ones, which may come from the same proxy.
        if tenant := self._keyring.tenant_of(key):
            async with self._keyed(tenant).reading:
                holder = await find()
        elif is_for_sign_in(key):
            return await self._by_sign_in(request, key, right)
        else:
            holder = await self.strangers.look_up("keys", address_of(request), find)
        if not holder:
            raise UhpError(
                "invalid_credential", "The API key is not valid: it is unknown, has expired, or was withdrawn."
            )
        return await self._as_holder(request, holder, right)

    async def _by_sign_in(self, request: Request, credential: str, right: Right) -> Caller:
        try:
            proof = await self._sign_ins.check(credential)
        except UhpError:
            await self.strangers.count("An address that sends unknown keys", address_of(request))
            raise
        async with self._keyed(proof.tenant).reading:
            sign_in = await self._sign_ins.find(proof)
        caller = await self._as_holder(request, sign_in.actor, right)
        caller.sign_in, ended = sign_in, UhpError("invalid_credential", ENDED)
        self._end_with(caller, ended, condition=partial(self._sign_ins.holds, sign_in=sign_in))
        return caller

    async def _as_holder(self, request: Request, holder: Actor, right: Right) -> Caller:
        if is_rendering(request.scope):
            self._keyed(holder.tenant).count_render()
        else:
            await self._accounts[holder.tenant].admit_request()
        caller = self._let_in(request, holder, right, self._keyed(holder.tenant))
        revoked = UhpError("invalid_credential", "This access has been revoked, or has expired.")
        self._end_with(caller, revoked, key_id=holder.key_id)
        if holder.require(right).user and right is Right.WORK:  # Asked only now, so that a refusal is audited.
            withdrawn = UhpError("session_not_found", "The session is no longer shared with you.")
            self._end_with(caller, withdrawn, condition=caller.keeps_session)
        return caller

    async def by_link(self, request: Request, share_id: str) -> tuple[Caller, SessionRow]:
        def find(tx: Transaction) -> SessionRow | None:
            session = shares.session_of(tx, share_id)
            return session if session and self.is_link_open(tx, session) else None

        gone = UhpError("fumehood_not_found", "There is no such link, or it has expired or was revoked.")
        if not (session := await self.strangers.look_up("links", address_of(request), partial(self._db.read, find))):
            raise gone
        tenant = session.tenant
        if is_rendering(request.scope):
            self._linked(tenant).count_render()
        else:
            await self.strangers.count("A tenant's links", tenant)
        if (access := self.links_of(tenant).access) == "anyone":
            guest = self._let_in(request, Actor(tenant, None, None, None, None), Right.IDENTIFY, self._linked(tenant))
        elif "authorization" not in request.headers:
            raise UhpError("missing_credential", "This link opens only for its own team: sign in, or send a key.")
        elif (guest := await _ApiKey(Right.IDENTIFY)(request)).tenant != tenant:
            raise gone
        guest.session_id = session.id
        self._end_with(guest, gone, condition=lambda tx: self.links_of(tenant).access == access and find(tx))
        return guest, session

    def links_of(self, tenant: str) -> LinkSettings:
        return known.links if (known := self._settings.tenants.get(tenant)) else LinkSettings(access="off")

    def is_link_open(self, tx: Transaction, session: SessionRow) -> bool:
        """A link lasts no longer than its tenant, or than the rights of the key that made it."""
        if not session.share_id or (session.share_expires_at or math.inf) <= time.time():
            return False
        return self.links_of(session.tenant).access != "off" and self._keyring.is_in_force(tx, session.share_key)

    def link_expiry(self, tx: Transaction, session: SessionRow) -> int | None:
        key = self._keyring.heir(tx, session.share_key) if session.share_key else None
        return min(filter(None, (session.share_expires_at, key.expires_at if key else None)), default=None)

    def _end_with(
        self, caller: Caller, reason: UhpError, *, key_id: str | None = None, condition: Condition | None = None
    ) -> None:
        caller.visit.held.enter_context(self._keyring.ending_with(key_id, partial(caller.visit.end, reason), condition))

    def _let_in(self, request: Request, actor: Actor, right: Right, allowance: Allowance) -> Caller:
        """Counts the request as open until it is answered."""
        visit: Visit = request.state.visit
        visit.held.enter_context(allowance.opened(visit))
        caller = request.state.caller = Caller(
            self._audit,
            actor,
            right,
            request.scope["route"].name,
            traceparent=request.headers.get("traceparent", "")[:200] or None,
            db=self._db,
            account=self._accounts[actor.tenant],
            visit=visit,
            allowance=allowance,
        )
        return caller


def is_rendering(scope: Scope) -> bool:
    """A page asks for that all through a stream. It has a budget of its own, so that watching costs nobody a task."""
    return RENDERING in getattr(scope.get("route"), "tags", ())


def address_of(request: Request) -> str:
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
