"""Keeps sandboxes in line with the images, harnesses, policies and environments, which may change at any time."""

from dataclasses import replace

from orchestrator.cluster.replicas import names_of_peers
from orchestrator.gateway.interface import Grant
from orchestrator.gateway.origins.keeper import AuthorityKeeper
from orchestrator.harnesses import vendors
from orchestrator.harnesses.catalog import Catalog
from orchestrator.harnesses.mounting import usable_mount_keys
from orchestrator.harnesses.registry import Harnesses
from orchestrator.pool.pool import Pool
from orchestrator.sandbox.engine import Engine
from orchestrator.settings.gateway import EgressPolicy
from orchestrator.settings.server import Settings
from orchestrator.store import environments, harnesses, leases
from orchestrator.store.database import Transaction
from orchestrator.store.site import Store

_CLOSED = EgressPolicy()


async def notice_images(pool: Pool, catalog: Catalog, registry: Harnesses) -> None:
    await catalog.refresh()
    await registry.provide_ready_made()
    pool.withdraw(lambda each: not (image := catalog.images.get(each.base)) or image.id != each.image)


async def withdraw_changed_harnesses(pool: Pool, store: Store) -> None:
    if resting := pool.resting_blueprints():
        current = await store.db.read(lambda tx: harnesses.etags(tx, {each.harness_id for each in resting}))
        stale = {each.fingerprint for each in resting if current.get(each.harness_id) != each.etag}
        pool.withdraw(lambda each: each.fingerprint in stale)


def withdraw_changed_policies(pool: Pool, settings: Settings, authority: AuthorityKeeper) -> None:
    """A sandbox at work is held to the new policy from its next request. One at rest waits for its next turn."""

    def current(grant: Grant) -> EgressPolicy:
        tenant = settings.tenants.get(grant.tenant)
        if not (tenant and grant.policy_name in tenant.policies):
            return _CLOSED
        return vendors.egress_of(settings, grant.policy_name, grant.base, grant.tenant)

    def is_stale(grant: Grant) -> bool:
        return (policy := current(grant)) is not grant.policy and (policy is _CLOSED or policy != grant.policy)

    pool.withdraw(lambda each: is_stale(each.grant))
    for live in pool.among():
        if (grant := live.access.grant) and is_stale(grant):
            policy = current(grant)
            live.access.grant = replace(grant, policy=policy, authority=grant.authority or authority.for_policy(policy))
            if set(grant.policy.hosts) - set(policy.hosts):
                live.sandbox.cut_tunnels()


async def prune_environments(pool: Pool, store: Store, engine: Engine) -> None:
    def find_usable(tx: Transaction) -> tuple[set[str], tuple[str, ...]]:
        environments.fail_abandoned_builds(tx, leases.living(tx))
        return usable_mount_keys(tx), names_of_peers(tx, store.boot)

    keys, of_peers = await store.db.write(find_usable)
    pool.withdraw(lambda each: each.mount_key and each.mount_key not in keys)
    await engine.prune_mounts(keys, of_peers)
