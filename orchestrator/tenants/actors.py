"""Who acts, and what they may do."""

from dataclasses import dataclass
from typing import Any

from orchestrator.store.database import Transaction
from orchestrator.tenants.audit import Audit


@dataclass
class Action:
    """What a key is doing through the API. No text of the client's goes into its entry."""

    audit: Audit
    tenant: str
    key: str | None  # As the audit record names it. One who opens a link has none.
    key_id: str | None  # Whose revoking ends it. The operator's local key has none.
    name: str
    user: str | None = None
    session_id: str | None = None
    object_id: str | None = None
    is_recorded: bool = False

    def append(self, tx: Transaction, object_id: str | None = None) -> None:
        """Call it in the transaction that makes the change."""
        self.object_id, self.is_recorded = object_id or self.object_id, True
        self.audit.append(tx, self.tenant, self.session_id, "api", **self._facts(200))

    def record(self, status: int) -> None:
        self.is_recorded = True
        self.audit.record(self.tenant, self.session_id, "api", **self._facts(status))

    def _facts(self, status: int) -> dict[str, Any]:
        return {"action": self.name, "object": self.object_id, "user": self.user, "key": self.key, "status": status}
