"""Which keys this server takes, and whose streams, tasks and links may go on."""

import hmac
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import structlog
from pydantic import SecretStr

from orchestrator.settings.server import Settings
from orchestrator.settings.tenants import DEFAULT_TENANT
from orchestrator.store import keys as stored
from orchestrator.store.database import Transaction
from orchestrator.store.site import Store
from orchestrator.store.tables import KeyRow
from orchestrator.tenants import keys
from orchestrator.tenants.actors import Actor

log = structlog.get_logger()

Condition = Callable[[Transaction], object]


@dataclass(eq=False, frozen=True)
class _Work:
    key_id: str | None
    condition: Condition | None
    end: Callable[[], object]


class Keyring:
    def __init__(self, settings: Settings, store: Store) -> None:
        self.local_key = secrets.token_urlsafe(32)  # Lasts as long as this run, for commands on the same machine.
        self._db = store.db
        self._settings = settings
        self._store = store
        self._unstored: dict[str, Actor] = {}
        self._settings_id: str | None = None
        self._ended: set[str] = set()  # Ids of keys in use, as of the last refresh.
        self._tenant_by_digest: dict[str, str] = {}
        self._version: object = None
        self._work: dict[_Work, None] = {}  # A set with an order.
        key_id = None
        if settings.api_key:
            with store.db.transaction() as tx:
                key_id = self.register(tx, settings.api_key)
        self.use_settings_key(key_id)

    def register(self, tx: Transaction, api_key: SecretStr | None) -> str | None:
        if not api_key:
            return None
        if (row := keys.register(tx, self._store, api_key.get_secret_value())).revoked_at:
            log.warning("api_key has been revoked, and is refused", key=row.id, advice="set another")
        return row.id

    def use_settings_key(self, key_id: str | None) -> None:
        """With the id that `register` gave for the setting's present value."""
        unstored = {keys.digest(self.local_key): Actor(DEFAULT_TENANT, None, "admin", "local", None)}
        if (key := self._settings.api_key) and key_id:
            unstored[keys.digest(key.get_secret_value())] = Actor(DEFAULT_TENANT, None, "admin", "settings", key_id)
            if key_id != self._settings_id:
                self._ended.add(key_id)  # Until the next refresh has seen that it is not revoked.
        self._unstored, self._settings_id = unstored, key_id

    def tenant_of(self, key: str) -> str | None:
        """Without the store. A key that is only just made is not yet known."""
        tenant = (
            DEFAULT_TENANT if (digest := keys.digest(key)) in self._unstored else self._tenant_by_digest.get(digest)
        )
        return tenant if tenant in self._settings.tenants else None

    async def holder(self, key: str) -> Actor | None:
        digest = keys.digest(key)
        for known, holder in self._unstored.items():
            if hmac.compare_digest(known, digest):
                return None if holder.key_id in self._ended else holder
        row = await self._db.read(lambda tx: stored.live_with_digest(tx, digest))
        if row and self._is_ours(row):
            self._tenant_by_digest[digest] = row.tenant
            return _holder(row)
        self._tenant_by_digest.pop(digest, None)  # From now on it waits with the wrong keys.
        return None

    def holder_of(self, tx: Transaction, key_id: str) -> Actor | None:
        """While that very key is valid."""
        return next(map(_holder, self._valid_among(tx, {key_id})), None)

    def heir(self, tx: Transaction, key_id: str) -> KeyRow | None:
        """The key under which what that one started goes on, if any: itself, or one that it was handed to."""
        row = stored.get(tx, key_id)
        while row and row.successor:
            row = stored.get(tx, row.successor)
        return row if row and self._valid_among(tx, {row.id}) else None

    def is_in_force(self, tx: Transaction, key_id: str | None) -> bool:
        return key_id is None or self.heir(tx, key_id) is not None

    @contextmanager
    def ending_with(
        self, key_id: str | None, end: Callable[[], object], condition: Condition | None = None
    ) -> Iterator[None]:
        """Within it, `end` is called at each refresh once that key is no longer in force, or `condition` fails."""
        work = _Work(key_id, condition, end)
        self._work[work] = None
        try:
            yield
        finally:
            del self._work[work]

    async def refresh(self) -> None:
        def read(tx: Transaction) -> list[_Work]:
            if (version := stored.version(tx)) != self._version:
                self._tenant_by_digest, self._version = stored.tenants_by_digest(tx), version
            self._ended = in_use - {row.id for row in self._valid_among(tx, in_use)}
            heirless = {key_id for key_id in sorted(self._ended) if not self.heir(tx, key_id)}
            return [work for work in watched if work.key_id in heirless or (work.condition and not work.condition(tx))]

        watched = list(self._work)
        in_use = set(filter(None, (self._settings_id, *(work.key_id for work in watched))))
        for work in await self._db.read(read):
            if work in self._work:
                work.end()

    def _valid_among(self, tx: Transaction, key_ids: set[str]) -> list[KeyRow]:
        return list(filter(self._is_ours, stored.live_among(tx, key_ids)))

    def _is_ours(self, row: KeyRow) -> bool:
        is_replaced = row.digest.startswith(keys.FROM_SETTINGS) and row.id != self._settings_id
        return not is_replaced and row.tenant in self._settings.tenants


def _holder(row: KeyRow) -> Actor:
    return Actor(row.tenant, row.user, row.role, row.id, row.id)
