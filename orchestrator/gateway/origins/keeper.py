"""Keeps the site's authority sealed in the store. X.509 is loaded only by a server that inspects an origin."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from orchestrator.settings.bases import Profile
from orchestrator.settings.gateway import EgressPolicy
from orchestrator.store import authority as stored
from orchestrator.store.database import Transaction
from orchestrator.store.site import Store

if TYPE_CHECKING:
    from orchestrator.gateway.origins.authority import Authority


class AuthorityKeeper:
    def __init__(self, store: Store, bases: Mapping[str, Profile] | None = None) -> None:
        self._has_vendors = any(profile.origins for profile in (bases or {}).values())
        self._current: Authority | None = None
        self._store = store

    def for_policy(self, policy: EgressPolicy) -> "Authority | None":
        return self._current if policy.inspects else None

    async def refresh(self, policies: Mapping[str, EgressPolicy]) -> None:
        """Takes up one that a command or another replica has made."""
        if not (self._has_vendors or any(policy.inspects for policy in policies.values())):
            return
        from orchestrator.gateway.origins.authority import Authority

        db = self._store.db
        sealed = await db.read(stored.get) or await db.write(lambda tx: stored.get(tx) or self.rotate(tx))
        pem = self._store.unseal(sealed)["pem"]
        if not self._current or self._current.pem != pem:
            self._current = Authority(pem)

    def rotate(self, tx: Transaction) -> str:
        from orchestrator.gateway.origins.authority import Authority

        sealed = self._store.seal({"pem": Authority.new().pem})
        stored.replace(tx, sealed)
        return sealed
