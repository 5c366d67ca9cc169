"""Which keys this server takes, and whose streams, tasks and links may go on."""

import hmac
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import structlog

from orchestrator.settings.server import Settings
from orchestrator.settings.tenants import DEFAULT_TENANT
from orchestrator.store import keys as stored
from orchestrator.store.database import Transaction
from orchestrator.store.site import Store
from orchestrator.store.tables import KeyRow
from orchestrator.tenants import keys
from orchestrator.tenants.actors import Actor

log = structlog.get_logger()


@dataclass(eq=False, frozen=True)
class _Work:
    key_id: str
    end: Callable[[], object]


class Keyring:
    def __init__(self, settings: Settings, store: Store) -> None:
        self.local_key = secrets.token_urlsafe(32)  # Lasts as long as this run, for commands on the same machine.
        self._db = store.db
        self._tenants = settings.tenants
        self._unstored = {keys.digest(self.local_key): Actor(DEFAULT_TENANT, None, "admin", "local", None)}
        self._settings_id: str | None = None
        self._valid: set[str] = set()  # Ids, as of the last refresh.
        self._tenant_by_digest: dict[str, str] = {}
        self._version: object = None
        self._work: dict[_Work, None] = {}  # A set with an order.
        if key := settings.api_key and settings.api_key.get_secret_value():
            with store.db.transaction() as tx:
                row = keys.register(tx, store, key)
            self._settings_id = row.id
            self._unstored[keys.digest(key)] = Actor(DEFAULT_TENANT, None, "admin", "settings", row.id)
            if row.revoked_at:
                log.warning("api_key has been revoked, and is refused", key=row.id, advice="set another")

    def tenant_of(self, key: str) -> str | None:
        """Without the store. A key that is only just made is not yet known."""
        return DEFAULT_TENANT if (digest := keys.digest(key)) in self._unstored else self._tenant_by_digest.get(digest)

    async def holder(self, key: str) -> Actor | None:
        digest = keys.digest(key)
        for known, holder in self._unstored.items():
            if hmac.compare_digest(known, digest):
                return holder if holder.key_id is None or holder.key_id in self._valid else None
        row = await self._db.read(lambda tx: keys.find(tx, key))
        return Actor(row.tenant, row.user, row.role, row.id, row.id) if row and row.tenant in self._tenants else None

    def is_in_force(self, tx: Transaction, key_id: str | None) -> bool:
        """Whether what was started with that key may go on: under it, or under a key that it was handed to."""
        if key_id is None:
            return True
        row = stored.get(tx, key_id)
        while row and row.successor:
            row = stored.get(tx, row.successor)
        return bool(row and self._is_valid(row))

    @contextmanager
    def ending_with(self, key_id: str | None, end: Callable[[], object]) -> Iterator[None]:
        """Within it, `end` is called at each refresh once that key is no longer in force."""
        work = _Work(key_id or "", end)
        if key_id:
            self._work[work] = None
        try:
            yield
        finally:
            self._work.pop(work, None)

    async def refresh(self) -> None:
        def read(tx: Transaction) -> set[str]:
            if (version := stored.version(tx)) != self._version:
                valid = [row for row in stored.listing(tx) if self._is_valid(row)]
                self._valid, self._version = {row.id for row in valid}, version
                self._tenant_by_digest = {row.digest: row.tenant for row in valid}
            return {key_id for key_id in sorted(in_use - self._valid) if not self.is_in_force(tx, key_id)}

        in_use = {work.key_id for work in self._work}
        ended = await self._db.read(read)
        for work in [work for work in self._work if work.key_id in ended]:
            work.end()

    def _is_valid(self, row: KeyRow) -> bool:
        is_replaced = row.digest.startswith(keys.FROM_SETTINGS) and row.id != self._settings_id
        return not (row.revoked_at or is_replaced) and row.tenant in self._tenants
