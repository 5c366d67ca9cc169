"""Brings the engine and the disk back into line with the database, after crashes and as time passes."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import count

import structlog
from sqlmodel import col, select

from orchestrator.sandbox.client import SandboxLost
from orchestrator.sandbox.engine import EngineError
from orchestrator.sessions.catalog import Catalog
from orchestrator.sessions.fleet import Fleet
from orchestrator.sessions.harnesses import Harnesses
from orchestrator.sessions.live import LiveSandbox, Services
from orchestrator.store.database import StoreUnavailable
from orchestrator.store.tables import BlobRow, FileRow, SessionRow
from orchestrator.tasks.erasure import erase_upload
from orchestrator.tasks.recovery import Recovery
from orchestrator.tasks.runner import Runner

log = structlog.get_logger()

SWEEP_EVERY_ROUNDS = 10
# An upload or a harness is written before its row, and no claim shows that it is under way.
UNCLAIMED_GRACE_SECONDS = 600
DAY_SECONDS = 86400


@dataclass(frozen=True)
class Reconciler:
    services: Services
    catalog: Catalog
    harnesses: Harnesses
    fleet: Fleet
    runner: Runner
    recovery: Recovery
    started_at: float

    async def run(self) -> None:
        steps = (self._remove_orphans, self._notice_images, self.recovery.unfinished_turns, self._expire)
        for number in count():
            sweep = (self._sweep,) if number % SWEEP_EVERY_ROUNDS == 0 else ()
            for step in (*steps, *sweep, self.services.store.db.scrub):
                try:
                    await step()
                except (EngineError, StoreUnavailable) as error:
                    log.warning("reconciling was put off", reason=str(error))
                except Exception:
                    log.exception("reconciling failed")
            await asyncio.sleep(self.services.settings.reconcile_seconds)

    async def reassure_agents(self) -> None:
        """An agent ends its sandbox when it has not heard from a server for too long."""

        async def ping(live: LiveSandbox) -> None:
            with suppress(SandboxLost, ConnectionError):
                await live.sandbox.request("ping")

        interval = min(60, self.services.settings.sandbox.abandoned_after_seconds / 3)
        async with asyncio.TaskGroup() as pings:
            while True:
                await asyncio.sleep(interval)
                for live in self.fleet.capacity.sandboxes:
                    pings.create_task(ping(live))

    async def _remove_orphans(self) -> None:
        def known() -> set[str]:
            return {live.sandbox.handle.name for live in self.fleet.capacity.sandboxes}

        before = known()
        for name in await self.services.engine.names() - before - known():
            log.info("removing an orphaned container", sandbox=name)
            await self.services.engine.remove(name)

    async def _notice_images(self) -> None:
        await self.catalog.refresh()
        await self.harnesses.provide_ready_made()
        for blueprint in list(self.fleet.pool.recent.values()):
            if (image := self.catalog.images.get(blueprint.base)) is None or image.id != blueprint.image:
                self.fleet.forget_harness(blueprint.harness_id)

    async def _expire(self) -> None:
        store, days = self.services.store, self.services.settings.retention_days
        if days is None:
            return
        cutoff = time.time() - days * DAY_SECONDS
        old = select(SessionRow.id).where(SessionRow.updated_at < cutoff - 1, col(SessionRow.expired).is_(False))
        for session_id in await store.db.read(lambda tx: tx.exec(old).all()):
            if claim := self.runner.claim(session_id):
                try:
                    still_old = old.where(SessionRow.id == session_id)
                    if await store.db.read(lambda tx, query=still_old: tx.exec(query).first()):  # type: ignore[misc]
                        await self.runner.erase(session_id, expiring=True)
                finally:
                    self.runner.release(claim)
        uploads = select(FileRow).where(col(FileRow.session_id).is_(None), FileRow.created_at < cutoff - 1)
        for file in await store.db.read(lambda tx: tx.exec(uploads).all()):
            await store.db.write(lambda tx, file=file: erase_upload(tx, file.id))  # type: ignore[misc]
            await asyncio.to_thread(store.blobs.remove_owner, file.id)

    async def _sweep(self) -> None:
        """Content is written before its row, so only what nobody can still be working on is garbage."""
        store = self.services.store
        at_work = {*self.runner.claims, *(live.session_id for live in self.fleet.capacity.sandboxes)}
        now = time.time() - 1  # File times lag by a kernel tick.

        def sweep() -> None:
            for owner in set(store.blobs.owners()) - at_work:
                before = now if owner.startswith("hsess_") else max(self.started_at - 1, now - UNCLAIMED_GRACE_SECONDS)
                found = store.blobs.names(owner, before)
                with store.db.transaction(writes=False) as tx:
                    needed = set(tx.exec(select(BlobRow.name).where(BlobRow.owner == owner)))
                if garbage := [name for name in found if name not in needed]:
                    store.blobs.remove(owner, garbage)

        await asyncio.to_thread(sweep)
