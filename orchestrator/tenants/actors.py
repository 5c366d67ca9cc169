"""Who acts, and what they may do."""

from dataclasses import dataclass
from enum import Enum
from typing import Any, Literal

from orchestrator.protocol.errors import UhpError
from orchestrator.settings.people import Role
from orchestrator.store.database import Transaction
from orchestrator.store.sessions import Reach
from orchestrator.tenants.audit import Audit, Recorder, Who


class Right(Enum):
    """Each value ends the sentence of a refusal."""

    IDENTIFY = "ask who it is"
    WORK = "run tasks, or use sessions, files, harnesses and environments"
    DECIDE = "see or decide approvals"
    CONFIGURE = "change harnesses or environments"
    MANAGE = "manage users, keys or links"
    READ_AUDIT = "read the audit record"
    READ_USAGE = "read usage"


Extent = Literal["own", "all"]
_RIGHTS: dict[Role | None, dict[Right, Extent]] = {
    "admin": dict.fromkeys(Right, "all"),
    "member": dict.fromkeys((Right.IDENTIFY, Right.WORK, Right.DECIDE, Right.READ_AUDIT, Right.READ_USAGE), "own"),
    "auditor": dict.fromkeys((Right.IDENTIFY, Right.READ_AUDIT, Right.READ_USAGE), "all"),
}


@dataclass(frozen=True)
class Actor:
    tenant: str
    user: str | None
    role: Role | None  # One who opens a link has none.
    key: str | None  # As the audit record names it.
    key_id: str | None  # Whose revoking ends what they do. The operator's local key has none.

    @property
    def who(self) -> Who:
        return Who(self.user, self.key)

    def may(self, right: Right) -> Reach | None:
        """Over whose objects they have that right, if at all. Nothing else judges a role."""
        match _RIGHTS.get(self.role, {}).get(right):
            case "all":
                return Reach(self.tenant, None)
            case "own" if self.user:
                return Reach(self.tenant, self.user)
        return None

    def require(self, right: Right) -> Reach:
        if reach := self.may(right):
            return reach
        raise UhpError("insufficient_scope", f"The role {self.role} may not {right.value}.")


@dataclass
class Action:
    """What an actor is doing through the API. No text of the client's goes into its entry."""

    audit: Audit
    actor: Actor
    right: Right  # That it needs.
    name: str
    session_id: str | None = None
    object_id: str | None = None
    is_recorded: bool = False
    traceparent: str | None = None  # The caller's W3C header, unchecked.

    @property
    def reach(self) -> Reach:
        return self.actor.require(self.right)

    @property
    def tenant(self) -> str:
        return self.actor.tenant

    @property
    def user(self) -> str | None:
        return self.actor.user

    @property
    def key(self) -> str | None:
        return self.actor.key

    @property
    def key_id(self) -> str | None:
        return self.actor.key_id

    @property
    def recorder(self) -> Recorder:
        return self.audit.by(self.tenant, self.actor.who, self.session_id)

    def append(self, tx: Transaction, object_id: str | None = None, **facts: Any) -> None:
        """Call it in the transaction that makes the change."""
        self.object_id, self.is_recorded = object_id or self.object_id, True
        self.recorder.append(tx, "api", **self._facts(200), **facts)

    def record(self, status: int) -> None:
        self.is_recorded = True
        self.recorder.record("api", **self._facts(status))

    def _facts(self, status: int) -> dict[str, Any]:
        return {"action": self.name, "object": self.object_id, "key": self.key, "status": status}
