"""Each tenant's harnesses: a ready-made one for each usable base, and those that it configures."""

import asyncio
import hmac
import json
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from sqlalchemy import delete
from sqlmodel import Session as Transaction
from sqlmodel import col, select

from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.harness import HarnessWrite, read_harness
from orchestrator.protocol.ids import new_id
from orchestrator.protocol.validation import invalid
from orchestrator.sessions.catalog import Catalog
from orchestrator.sessions.harness_config import HarnessConfig, config_of
from orchestrator.sessions.harness_draft import HarnessDraft
from orchestrator.settings.server import Settings
from orchestrator.store.site import Store
from orchestrator.store.tables import BlobRow, HarnessRow
from orchestrator.tenants.budgets import Account


def find_harness(tx: Transaction, tenant: str, harness_id: str) -> HarnessRow:
    row = tx.get(HarnessRow, harness_id)
    if not row or row.tenant != tenant or row.config is None:
        raise UhpError("harness_not_found", "There is no such harness.")
    return row


class _Overtaken(Exception):
    """Another replica wrote first, so the write has to be judged again."""


def require_match(row: HarnessRow, if_match: str | None) -> None:
    if if_match is not None and {"*", f'"{row.etag}"'}.isdisjoint(map(str.strip, if_match.split(","))):
        raise UhpError("precondition_failed", "The harness has changed since it was read.")


class Harnesses:
    def __init__(self, settings: Settings, store: Store, catalog: Catalog) -> None:
        self.on_change: Callable[[str], object] = lambda harness_id: None
        self._settings = settings
        self._store = store
        self._catalog = catalog
        self._writing: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def provide_ready_made(self) -> None:
        def provide(tx: Transaction) -> None:
            now = time.time_ns() // 1_000_000
            for tenant in self._settings.tenants:
                for base in self._catalog.built():
                    harness_id = self._ready_made_id(tenant, base)
                    if self._catalog.available(tenant, base) and not tx.get(HarnessRow, harness_id):
                        config = HarnessConfig(name=self._catalog.profiles[base].label).model_dump()
                        row = HarnessRow(id=harness_id, tenant=tenant, base=base, created_at_ms=now, config=config)
                        row.etag = self._digest([config, {}])
                        tx.add(row)

        await self._store.db.write(provide)

    def listing(self, tx: Transaction, tenant: str) -> list[HarnessRow]:
        """The ready-made ones first, in the order of their bases."""
        query = select(HarnessRow).where(HarnessRow.tenant == tenant, col(HarnessRow.config).is_not(None))
        ranks = {self._ready_made_id(tenant, base): rank for rank, base in enumerate(self._catalog.profiles)}
        return sorted(tx.exec(query), key=lambda row: (ranks.get(row.id, len(ranks)), row.created_at_ms, row.id))

    def default(self, tx: Transaction, tenant: str, model: str | None = None) -> HarnessRow:
        """The first ready-made harness that can run `model`, or any model; failing that, the first of the others."""
        built = self._catalog.built()
        usable = [base for base in built if self._catalog.available(tenant, base)]
        fitting = [base for base in usable if model in self._catalog.available(tenant, base)] or usable
        for base in fitting:
            if (row := tx.get(HarnessRow, self._ready_made_id(tenant, base))) and row.config:
                return row
        for row in self.listing(tx, tenant):
            if row.base in fitting:
                return row
        if usable:
            raise UhpError("harness_not_found", "This tenant has no harness: create one first.")
        advice = "set a provider key" if built else "run `fumehood images build`"
        raise UhpError("harness_unavailable", f"No harness can run yet: the operator should {advice}.")

    async def get(self, tenant: str, harness_id: str) -> HarnessRow:
        return await self._store.db.read(lambda tx: find_harness(tx, tenant, harness_id))

    async def create(self, account: Account, body: Any, key: str | None) -> HarnessRow:
        write = await asyncio.to_thread(read_harness, body)
        digest = await asyncio.to_thread(self._digest, body) if key else ""
        async with self._writing[account.name]:
            query = select(HarnessRow).where(HarnessRow.tenant == account.name, HarnessRow.idempotency_key == key)
            if key and (first := await self._store.db.read(lambda tx: tx.exec(query).first())):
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
                return await self._save(account, row, write)
        return await self.create(account, body, key)

    async def update(self, account: Account, harness_id: str, body: Any, if_match: str | None) -> HarnessRow:
        async with self._writing[account.name]:
            row = await self.get(account.name, harness_id)
            require_match(row, if_match)
            write = await asyncio.to_thread(read_harness, body)
            if write.base not in (None, row.base):
                raise invalid("base", "A harness cannot change its base: create a new one.", 422)
            await self._built_base(row.base)
            with suppress(_Overtaken):
                row = await self._save(account, row, write)
                self.on_change(harness_id)
                return row
        return await self.update(account, harness_id, body, if_match)

    async def delete(self, tenant: str, harness_id: str) -> None:
        def remove(tx: Transaction) -> None:
            row = find_harness(tx, tenant, harness_id)
            if row.id == self._ready_made_id(tenant, row.base):
                row.config, row.sealed_credentials = None, ""
            else:
                tx.delete(row)
            tx.connection().execute(delete(BlobRow).where(col(BlobRow.owner) == harness_id))

        async with self._writing[tenant]:
            await self._store.db.write(remove)
        self.on_change(harness_id)
        await asyncio.to_thread(self._store.blobs.remove_owner, harness_id)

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

    async def _save(self, account: Account, row: HarnessRow, write: HarnessWrite) -> HarnessRow:
        draft = await asyncio.to_thread(HarnessDraft, self._settings, self._store, self._catalog, row, write)
        if draft.new_bytes:
            await account.require_storage(draft.new_bytes)
        config, credentials = await asyncio.to_thread(draft.store)
        before = config_of(row).bundles if row.config else set()
        etag_before = row.etag
        row.config, row.sealed_credentials = config.model_dump(), self._store.seal(credentials)
        row.etag = self._digest([row.config, credentials])

        def save(tx: Transaction) -> HarnessRow:
            stored = tx.get(HarnessRow, row.id)
            same_key = select(HarnessRow.id).where(
                HarnessRow.tenant == row.tenant, HarnessRow.idempotency_key == row.idempotency_key
            )
            if (stored.etag if stored and stored.config else "") != etag_before or (
                not stored and row.idempotency_key and tx.exec(same_key).first()
            ):
                raise _Overtaken
            # A CLI may be starting from a dropped bundle just now, so its content is left for reconciling.
            for bundle in before - config.bundles:
                tx.delete(tx.get(BlobRow, (row.id, bundle.blob)))
            for bundle in config.bundles - before:
                tx.add(BlobRow(owner=row.id, name=bundle.blob, tenant=row.tenant, size=bundle.size))
            return tx.merge(row)

        return await self._store.db.write(save)

    def _ready_made_id(self, tenant: str, base: str) -> str:
        return "chrn_" + self._digest(["ready-made", tenant, base])

    def _digest(self, value: Any) -> str:
        """Keyed, because the value holds credentials that a plain hash would let someone guess at."""
        text = json.dumps(value, sort_keys=True)
        return hmac.digest(self._store.key_for("harnesses"), text.encode(), "sha256").hex()[:32]
