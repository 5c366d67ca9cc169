"""Each tenant's harnesses: a ready-made one for each usable base, and those that it configures."""

import asyncio
import hmac
import json
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from orchestrator.harnesses.catalog import Catalog
from orchestrator.harnesses.config import HarnessConfig, config_of
from orchestrator.harnesses.draft import HarnessDraft
from orchestrator.protocol import encoding
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.harness import HarnessWrite, read_harness
from orchestrator.protocol.ids import new_id
from orchestrator.protocol.validation import invalid
from orchestrator.settings.server import Settings
from orchestrator.store import charges, harnesses
from orchestrator.store.database import Transaction
from orchestrator.store.site import Store
from orchestrator.store.tables import HarnessRow
from orchestrator.tenants.actors import Action
from orchestrator.tenants.budgets import Account


def find_harness(tx: Transaction, tenant: str, harness_id: str) -> HarnessRow:
    row = harnesses.get(tx, harness_id)
    if not row or row.tenant != tenant:
        raise UhpError("harness_not_found", "There is no such harness.")
    return row


class _Overtaken(Exception):
    """Another replica wrote first, so the write has to be judged again."""


def require_match(row: HarnessRow, if_match: str | None) -> None:
    if if_match is not None and {"*", f'"{row.etag}"'}.isdisjoint(map(str.strip, if_match.split(","))):
        raise UhpError("precondition_failed", "The harness has changed since it was read.")


class Harnesses:
    def __init__(self, settings: Settings, store: Store, catalog: Catalog, forget: Callable[[str], object]) -> None:
        """`forget` takes a harness's old rights from the sandboxes that have them."""
        self._settings = settings
        self._store = store
        self._catalog = catalog
        self._forget = forget
        self._writing: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def provide_ready_made(self) -> None:
        def provide(tx: Transaction) -> None:
            now = time.time_ns() // 1_000_000
            for tenant in self._settings.tenants:
                for base in self._catalog.built():
                    harness_id = self._ready_made_id(tenant, base)
                    if self._catalog.available(tenant, base) and not harnesses.ever_made(tx, harness_id):
                        config = HarnessConfig(name=self._catalog.profiles[base].label).model_dump()
                        row = HarnessRow(id=harness_id, tenant=tenant, base=base, created_at_ms=now, config=config)
                        row.etag = self._digest([config, {}])
                        harnesses.save(tx, row)

        await self._store.db.write(provide)

    def listing(self, tx: Transaction, tenant: str) -> dict[str, str]:
        """Each one's base by its id. The ready-made ones come first, in the order of their bases."""
        ranks = {self._ready_made_id(tenant, base): rank for rank, base in enumerate(self._catalog.profiles)}
        return dict(sorted(harnesses.bases(tx, tenant).items(), key=lambda each: ranks.get(each[0], len(ranks))))

    def default(self, tx: Transaction, tenant: str, model: str | None = None) -> HarnessRow:
        """The first ready-made harness that can run `model`, or any model; failing that, the first of the others."""
        built = self._catalog.built()
        usable = [base for base in built if self._catalog.available(tenant, base)]
        fitting = [base for base in usable if model in self._catalog.available(tenant, base)] or usable
        for base in fitting:
            if row := harnesses.get(tx, self._ready_made_id(tenant, base)):
                return row
        for harness_id, base in self.listing(tx, tenant).items():
            if base in fitting:
                return find_harness(tx, tenant, harness_id)
        if usable:
            raise UhpError("harness_not_found", "This tenant has no harness: create one first.")
        advice = "set a provider key" if built else "run `fumehood images build`"
        raise UhpError("harness_unavailable", f"No harness can run yet: the operator should {advice}.")

    async def get(self, tenant: str, harness_id: str) -> HarnessRow:
        return await self._store.db.read(lambda tx: find_harness(tx, tenant, harness_id))

    async def create(self, action: Action, account: Account, body: Any, key: str | None) -> HarnessRow:
        write = await asyncio.to_thread(read_harness, body)
        digest = await asyncio.to_thread(self._digest, body) if key else ""
        async with self._writing[account.name]:
            if first := await self._store.db.read(lambda tx: harnesses.by_idempotency_key(tx, account.name, key)):
                if first.request_digest != digest:
                    raise UhpError("idempotency_key_reused", "This Idempotency-Key was used for another request.")
                return first
            row = HarnessRow(
                id=new_id("chrn"),
                tenant=account.name,
                base=await self._built_base(write.base),
                created_at_ms=time.time_ns() // 1_000_000,
                config=None,
                idempotency_key=key,
                request_digest=digest,
            )
            with suppress(_Overtaken):
                return await self._save(action, account, row, write)
        return await self.create(action, account, body, key)

    async def update(
        self, action: Action, account: Account, harness_id: str, body: Any, if_match: str | None
    ) -> HarnessRow:
        async with self._writing[account.name]:
            row = await self.get(account.name, harness_id)
            require_match(row, if_match)
            write = await asyncio.to_thread(read_harness, body)
            if write.base not in (None, row.base):
                raise invalid("base", "A harness cannot change its base: create a new one.", 422)
            await self._built_base(row.base)
            with suppress(_Overtaken):
                row = await self._save(action, account, row, write)
                self._forget(harness_id)
                return row
        return await self.update(action, account, harness_id, body, if_match)

    async def delete(self, action: Action, harness_id: str) -> None:
        tenant = action.tenant

        def remove(tx: Transaction) -> None:
            row = find_harness(tx, tenant, harness_id)
            harnesses.remove(tx, row, keep_id=row.id == self._ready_made_id(tenant, row.base))
            action.append(tx, harness_id)

        async with self._writing[tenant]:
            await self._store.db.erase(remove)
        self._forget(harness_id)
        await self._store.remove_content(harness_id)

    async def _built_base(self, base: str | None) -> str:
        if base is None:
            raise invalid("base", "base is required.", 422)
        if base in self._catalog.profiles and self._catalog.image_problem(base):
            await self._catalog.refresh()
        if base not in (built := self._catalog.built()):
            known = self._catalog.image_problem(base) if base in self._catalog.profiles else None
            message = known or f"There is no base {base[:100]} on this server."
            raise UhpError("unsupported_base", message, param="base", detail={"supported": built})
        return base

    async def _save(self, action: Action, account: Account, row: HarnessRow, write: HarnessWrite) -> HarnessRow:
        draft = await asyncio.to_thread(HarnessDraft, self._settings, self._store, self._catalog, row, write)
        if draft.new_bytes:
            await account.require_storage(draft.new_bytes)
        config, credentials = await asyncio.to_thread(draft.store)
        before = config_of(row).bundles if row.config else {}
        added = {name: size for name, size in config.bundles.items() if name not in before}
        etag_before = row.etag

        def fill() -> int:
            row.config, row.sealed_credentials = config.model_dump(), self._store.seal(credentials)
            row.etag = self._digest([row.config, credentials])
            return charges.size_of(row.config, row.sealed_credentials)

        size = await asyncio.to_thread(fill)

        def save(tx: Transaction) -> HarnessRow:
            stored = harnesses.get(tx, row.id)
            if (stored.etag if stored else "") != etag_before or (
                not stored and harnesses.by_idempotency_key(tx, row.tenant, row.idempotency_key)
            ):
                raise _Overtaken
            left_before = account.storage_left_in(tx)
            # A CLI may be starting from a dropped bundle just now, so its content is left for reconciling.
            harnesses.change_bundles(tx, row, added, [name for name in before if name not in config.bundles])
            charges.put(tx, row.tenant, row.id, "record", size)
            account.require_storage_in(tx, left_before)
            action.append(tx, row.id)
            return harnesses.save(tx, row)

        try:
            return await self._store.db.write(save)
        except (UhpError, _Overtaken):
            await asyncio.to_thread(self._store.blobs.remove, row.id, list(added))
            raise

    def _ready_made_id(self, tenant: str, base: str) -> str:
        return "chrn_" + self._digest(["ready-made", tenant, base])

    def _digest(self, value: Any) -> str:
        return digest_of(self._store.key_for("harnesses"), value)


def digest_of(key: bytes, value: Any) -> str:
    """Keyed, because the value holds credentials that a plain hash would let someone guess at."""
    mac = hmac.new(key, digestmod="sha256")
    for piece in _sorted_json(value):
        mac.update(piece.encode())
    return mac.hexdigest()[:32]


def _sorted_json(value: Any) -> Iterator[str]:
    """`json.dumps(value, sort_keys=True)` in pieces, so that no long text is copied. Stored digests depend on it."""
    if value and isinstance(value, dict):
        for index, key in enumerate(sorted(value)):
            yield (", " if index else "{") + json.dumps(key) + ": "
            yield from _sorted_json(value[key])
        yield "}"
    elif value and isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield ", " if index else "["
            yield from _sorted_json(item)
        yield "]"
    else:
        yield from encoding.pieces(value)
