"""Who acts on a memory, and the principals that grants name."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from orchestrator.harnesses.registry import find_harness
from orchestrator.protocol.answers.memories import WrittenBy
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.memory import refused
from orchestrator.store.database import Transaction
from orchestrator.store.memories import EVERYONE
from orchestrator.store.sessions import Reach
from orchestrator.tenants import users
from orchestrator.tenants.actors import Actor, Right

_HARNESS_PREFIX = "chrn_"
_NO_USER = "member:@operator"  # No user's name starts with that sign.


def principal_of(user: str) -> str:
    """A user whose name looks like a harness's id must not pass for its agent."""
    return f"member:@{user}" if user.startswith(_HARNESS_PREFIX) else f"member:{user}"


@dataclass(frozen=True)
class Member:
    tenant: str
    principal: str
    holders: tuple[str, ...]  # It holds what all of these were granted. With none, as an admin, it holds everything.
    reach: Reach | None  # Over a person's files. An agent has none.

    @staticmethod
    def person(actor: Actor) -> "Member":
        reach = actor.require(Right.WORK)
        principal = principal_of(actor.user) if actor.user else _NO_USER
        return Member(actor.tenant, principal, (principal,) if reach.user else (), reach)

    @staticmethod
    def agent(tenant: str, harness_id: str, within: Sequence[str] = ()) -> "Member":
        """`within` are the users for whom it works. Anyone can run a harness, so it must not lend them its grants."""
        principal = f"member:{harness_id}"
        return Member(tenant, principal, (principal, *map(principal_of, within)), None)

    def working_for(self, person: "Member") -> "Member":
        return replace(self, holders=self.holders + person.holders)

    @property
    def is_agent(self) -> bool:
        return self.reach is None

    @property
    def has_user(self) -> bool:
        return self.principal != _NO_USER

    @property
    def stamp(self) -> WrittenBy:
        return {"kind": "member", "id": self.principal.partition(":")[2], "type": "agent" if self.is_agent else "human"}


def find_principal(tx: Transaction, tenant: str, text: str) -> str:
    """In the form in which it is stored. A misspelt one is refused, since its grant would do nothing."""
    kind, _, name = (part.strip().lower() for part in text.partition(":"))
    if f"{kind}:{name}" == EVERYONE:
        return EVERYONE
    if kind != "member":
        raise refused("principal", f"principal should be member:USER, member:HARNESS_ID or {EVERYONE}.")
    with suppress(UhpError):
        if name.startswith(_HARNESS_PREFIX):
            return Member.agent(tenant, find_harness(tx, tenant, name).id).principal
        if (principal := principal_of(users.find(tx, tenant, name.removeprefix("@")).name)) == f"{kind}:{name}":
            return principal
    raise refused("principal", "The tenant has no such harness or user: a user exists from their first key or sign-in.")
