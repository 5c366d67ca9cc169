"""Brings the engine and the disk back into line with the database, after crashes and as time passes."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import count

import structlog
from sqlmodel import Session as Transaction
from sqlmodel import col, select

from orchestrator.sandbox.client import SandboxLost
from orchestrator.sandbox.engine import EngineError
from orchestrator.sessions.catalog import Catalog
from orchestrator.sessions.fleet import Fleet
from orchestrator.sessions.harnesses import Harnesses
from orchestrator.sessions.live import LiveSandbox, Services
from orchestrator.sessions.mounting import mount_key
from orchestrator.store.database import StoreUnavailable
from orchestrator.store.tables import BlobRow, BuildRow, FileRow, SandboxRow, SessionRow
from orchestrator.tasks.erasure import erase_upload
from orchestrator.tasks.ownership import Ownership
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
    ownership: Ownership
    started_at: float

    async def run(self) -> None:
        steps = (
            self._remove_orphans,
            self._notice_images,
            self.services.authority.refresh,
            self.recovery.take_up_abandoned,
            self._expire,
            self._tidy_environments,
            self.ownership.drop_unused_leases,
        )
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

        def spoken_for(tx: Transaction) -> tuple[set[str], tuple[str, ...]]:
            peers = self.services.replicas.living(tx) - {self.services.store.boot}
            return {handle["name"] for handle in tx.exec(select(SandboxRow.handle))}, tuple(
                f"{boot}-" for boot in peers
            )

        before = known()
        names = await self.services.engine.names() - before - known()
        recorded, of_peers = await self.services.store.db.read(spoken_for)
        for name in names - recorded:
            if not name.startswith(of_peers):
                log.info("removing an orphaned container", sandbox=name)
                await self.services.engine.remove(name)

    async def _tidy_environments(self) -> None:
        def end_abandoned_builds(tx: Transaction) -> set[str]:
            dead = col(BuildRow.boot).not_in(self.services.replicas.living(tx))
            for build in tx.exec(select(BuildRow).where(BuildRow.status == "building", dead)):
                build.status, build.stage, build.finished_at, build.source = "failed", "", int(time.time()), None
                build.error = "The server stopped during the build: build again."
            ready = select(BuildRow.environment_id, BuildRow.version).where(BuildRow.status != "failed")
            return {mount_key(*version) for version in tx.exec(ready)}

        keys = await self.services.store.db.write(end_abandoned_builds)
        for blueprint in list(self.fleet.pool.recent.values()):
            if blueprint.mount_key and blueprint.mount_key not in keys:
                self.fleet.forget_harness(blueprint.harness_id)
        await self.services.engine.prune_mounts(keys)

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
            await self.ownership.erase_if_idle(session_id, expired_before=cutoff - 1)
        uploads = select(FileRow).where(col(FileRow.session_id).is_(None), FileRow.created_at < cutoff - 1)
        for file in await store.db.read(lambda tx: tx.exec(uploads).all()):
            await store.db.write(lambda tx, file=file: erase_upload(tx, file.id))  # type: ignore[misc]
            await asyncio.to_thread(store.blobs.remove_owner, file.id)

    async def _sweep(self) -> None:
        """Content is written before its row, so only what nobody can still be working on is garbage."""
        store = self.services.store
        at_work = {*self.runner.claims, *(live.session_id for live in self.fleet.capacity.sandboxes)}
        now = time.time() - 1  # File times lag by a kernel tick.
        at_work |= await store.db.read(self.services.replicas.held_elsewhere)
        # Alone, this server knows of every session that is at work, and of all that was written since it started.
        settled = now - UNCLAIMED_GRACE_SECONDS
        for_sessions, for_others = (settled, settled) if store.shared else (now, max(self.started_at - 1, settled))

        def sweep() -> None:
            for owner in set(store.blobs.owners()) - at_work:
                before = for_sessions if owner.startswith("hsess_") else for_others
                found = store.blobs.names(owner, before)
                with store.db.transaction(writes=False) as tx:
                    needed = set(tx.exec(select(BlobRow.name).where(BlobRow.owner == owner)))
                if garbage := [name for name in found if name not in needed]:
                    store.blobs.remove(owner, garbage)

        await asyncio.to_thread(sweep)
