"""Builds the server's parts from its settings, runs their background work, and takes them down in order."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from functools import partial

import structlog

from orchestrator.api.context import Parts
from orchestrator.app.chores import repeat
from orchestrator.app.reloading import Reloader
from orchestrator.environments.jobs import Jobs
from orchestrator.environments.lifecycle import Environments
from orchestrator.gateway import Gateway
from orchestrator.gateway.origins.keeper import AuthorityKeeper
from orchestrator.gateway.providers import Providers
from orchestrator.harnesses import upkeep
from orchestrator.harnesses.blueprints import Blueprints
from orchestrator.harnesses.catalog import Catalog
from orchestrator.harnesses.registry import Harnesses
from orchestrator.memories.service import Memories
from orchestrator.pool.capacity import Capacity
from orchestrator.pool.lifecycle import Lifecycle
from orchestrator.pool.live import LiveSandbox
from orchestrator.pool.pool import Pool
from orchestrator.pool.upkeep import remove_orphans, send_keepalives
from orchestrator.pool.warm import Demand
from orchestrator.protocol.errors import UhpError
from orchestrator.sandbox.client import Handle
from orchestrator.sandbox.engine import Engine
from orchestrator.sandbox.engines import create_engine
from orchestrator.sessions.claims import Claims
from orchestrator.sessions.eraser import Eraser
from orchestrator.sessions.sweep import sweep
from orchestrator.settings.providers import Provider
from orchestrator.settings.server import Settings
from orchestrator.settings.source import SettingsSource
from orchestrator.settings.tenants import DEFAULT_TENANT, TenantSettings
from orchestrator.sign_in.sign_ins import SignIns
from orchestrator.store import attempts, memory_erasure, sandboxes, turns
from orchestrator.store.database import StoreUnavailable
from orchestrator.store.site import Store
from orchestrator.tenants.audit import Audit
from orchestrator.tenants.audit.stream import Stream
from orchestrator.tenants.audit.upkeep import Upkeep
from orchestrator.tenants.budgets import Account
from orchestrator.tenants.keyring import Keyring
from orchestrator.tenants.metrics import Metrics
from orchestrator.traces import Tracing
from orchestrator.turns.admission import Admission
from orchestrator.turns.planner import Planner
from orchestrator.turns.queue import Queue
from orchestrator.turns.recovery import Recovery
from orchestrator.turns.runner import Runner
from orchestrator.webhooks.sender import Sender

log = structlog.get_logger()

# Transfers wait on sandboxes in threads, and a few slow ones must not keep the rest from the engine and the disk.
THREADS_PER_SANDBOX = 2
SPARE_THREADS = 32
SWEEP_EVERY_ROUNDS = 10
# Well within the two seconds in which a right has to end on every replica.
WITHDRAW_SECONDS = 0.5


@asynccontextmanager
async def assemble(
    settings: Settings,
    store: Store,
    providers: Mapping[str, Provider],
    *,
    scripted: bool,
    source: SettingsSource | None = None,
) -> AsyncIterator[Parts]:
    started_at = time.time()
    threads = ThreadPoolExecutor(SPARE_THREADS + THREADS_PER_SANDBOX * settings.capacity.sandboxes)
    asyncio.get_running_loop().set_default_executor(threads)
    engine = create_engine(settings, store.instance)
    host_memory = await engine.check()
    authority = AuthorityKeeper(store, settings.bases)
    await authority.refresh(settings.egress)
    usable = Providers(providers, settings.tenants, settings.providers.keys())
    gateway = Gateway(settings.gateway, usable.with_credentials, store.unseal)
    accounts = _accounts(settings, store)
    keyring = Keyring(settings, store)
    await keyring.refresh()
    metrics = Metrics(settings.tenants)
    tracing = Tracing(settings, metrics.observe)
    audit, audit_upkeep = Audit(store, tracing.observe, settings), Upkeep(settings, store)
    sign_ins = SignIns(settings, store, keyring, audit)
    catalog = Catalog(settings, engine, usable.offers)
    await catalog.refresh()
    _report_images(catalog)
    pool = _pool(settings, store, engine, gateway, audit, accounts, host_memory)
    harnesses = Harnesses(settings, store, catalog, pool.forget_harness)
    await harnesses.provide_ready_made()
    blueprints = Blueprints(settings, store.blobs, catalog, authority)
    jobs = Jobs(settings, store.blobs, accounts, catalog, pool, authority, keyring, audit)
    environments = Environments(store, accounts, jobs)
    memories = Memories(settings, store, accounts)
    claims = Claims(store, pool, settings.lease_seconds)
    eraser, runner = Eraser(store, pool, claims), Runner(settings, store, audit, keyring, claims, memories)
    planner = Planner(settings, store, catalog, harnesses, blueprints, scripted, memories)
    recovery = Recovery(store, audit, accounts, catalog, blueprints, pool, claims, runner)
    queue = Queue(settings, store, accounts, keyring, pool, claims, recovery)
    admission = Admission(store, accounts, planner, pool, claims, eraser, runner, queue)
    with suppress(StoreUnavailable):  # On a full disk, a server has to start so that something can be deleted.
        await audit_upkeep.note_settings()
        await recovery.take_up_abandoned()
    with suppress(UhpError):
        pool.keep_warm(blueprints.of(await store.db.read(lambda tx: harnesses.default(tx, DEFAULT_TENANT))))
    reloader = Reloader(
        settings, store, audit, accounts, keyring, metrics, usable, authority, harnesses, pool, scripted
    )

    async def withdraw() -> None:
        upkeep.withdraw_changed_policies(pool, settings, authority)  # A turn may have been admitted under the old one.
        await upkeep.withdraw_changed_harnesses(pool, store)

    sender = Sender(settings, store, keyring, gateway.network)
    reconcile = (
        partial(remove_orphans, pool, engine, store),
        partial(upkeep.notice_images, pool, catalog, harnesses),
        lambda: authority.refresh(settings.egress),
        recovery.take_up_abandoned,
        partial(eraser.expire, settings.retention_days),
        eraser.drop_sandboxes_of_the_erased,
        partial(upkeep.prune_environments, pool, store, engine),
        claims.drop_unused_leases,
        sign_ins.forget_expired,
        sender.forget_finished,
        partial(attempts.forget_closed, store.db),
        store.db.scrub,
    )
    try:
        # A chore that fails ends the server: without it, a promise would lapse unnoticed.
        async with asyncio.TaskGroup() as group:
            chores = (
                store.signals.run(),
                audit.run(),
                Stream(settings, store).run(),
                repeat(1, audit_upkeep.tidy),
                pool.refill(),
                pool.capacity.run(),
                send_keepalives(pool, settings.sandbox.abandoned_after_seconds),
                claims.answer_peers(),
                eraser.run(settings.unstored_seconds),
                recovery.run(),
                queue.run(),
                sender.run(),
                repeat(WITHDRAW_SECONDS, keyring.refresh, withdraw),
                *([reloader.run(source)] if source else ()),
                repeat(settings.reconcile_seconds, *reconcile),
                repeat(
                    SWEEP_EVERY_ROUNDS * settings.reconcile_seconds, partial(sweep, store, pool, claims, started_at)
                ),
                repeat(SWEEP_EVERY_ROUNDS * settings.reconcile_seconds, partial(memory_erasure.tidy, store)),
            )
            tasks = [group.create_task(chore) for chore in chores]
            yield Parts(
                settings, store, engine, audit, accounts, keyring, sign_ins, metrics,
                catalog, harnesses, pool, runner, claims, eraser, admission, environments, memories,
            )  # fmt: skip
            for task in tasks:
                task.cancel()
    finally:
        await runner.suspend()
        await environments.builds.close()
        await pool.close(parks=not store.db.is_evicted)
        await gateway.aclose()
        await sign_ins.aclose()
        await tracing.close()
        with suppress(StoreUnavailable, OSError):
            await audit.flush()
            await audit.anchor()


def _pool(
    settings: Settings,
    store: Store,
    engine: Engine,
    gateway: Gateway,
    audit: Audit,
    accounts: Mapping[str, Account],
    host_memory: int,
) -> Pool:
    def new(tenant: str, handle: Handle, epoch: int) -> LiveSandbox:
        return LiveSandbox(settings, store, engine, gateway, audit, accounts[tenant], handle, epoch, lifecycle.lost)

    demand = Demand(settings.pool)
    lifecycle = Lifecycle(store, audit, demand, settings.sandbox.park_after_seconds)
    capacity = Capacity(settings.capacity, engine, lifecycle, host_memory, len(settings.tenants))
    return Pool(lifecycle, capacity, demand, new, store.boot)


def _accounts(settings: Settings, store: Store) -> dict[str, Account]:
    """A tenant that has left the settings may still have turns to conclude and sandboxes to park."""
    with store.db.transaction(writes=False) as tx:
        departed = [*sandboxes.tenants(tx).values(), *(turn.tenant for turn in turns.running(tx))]
    tenants = dict.fromkeys(departed, TenantSettings()) | settings.tenants
    return {name: Account(name, budgets, store.db) for name, budgets in tenants.items()}


def _report_images(catalog: Catalog) -> None:
    if not catalog.built():
        log.warning("no image is built", advice="run `fumehood images build`")
    for base in catalog.built():
        if reason := catalog.images[base].stale:
            advice = f"run `fumehood images build {base}`"
            log.warning("an image is from another release", base=base, reason=reason, advice=advice)
