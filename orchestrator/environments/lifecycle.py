"""Creating, changing and deleting environments."""

import time
from collections.abc import Mapping

from orchestrator.environments.builds import Builds, require_idle
from orchestrator.environments.jobs import Jobs
from orchestrator.environments.source import Sources
from orchestrator.environments.toolchain import Toolchain
from orchestrator.environments.views import environment_json
from orchestrator.harnesses.mounting import find_environment
from orchestrator.protocol.environment import EnvironmentWrite, refusal, slug_of
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.ids import new_id
from orchestrator.store import charges, environments
from orchestrator.store.database import Transaction
from orchestrator.store.site import Store
from orchestrator.store.tables import EnvironmentRow, Json
from orchestrator.tenants.actors import Action, Actor
from orchestrator.tenants.budgets import Account


class Environments:
    def __init__(self, store: Store, accounts: Mapping[str, Account], jobs: Jobs) -> None:
        self.jobs = jobs
        self.sources = Sources(jobs.settings.sandbox, store, accounts)
        self.builds = Builds(store, accounts, jobs)
        self.toolchain = Toolchain(jobs)
        self._store = store
        self._accounts = accounts

    async def create(self, action: Action, write: EnvironmentWrite) -> Json:
        tenant = action.tenant
        slug, values = slug_of(write.name), await self._values(action.actor, write, "")

        def create(tx: Transaction) -> Json:
            if environments.has_slug(tx, tenant, slug):
                raise UhpError("environment_exists", f"An environment already has the slug {slug}.", param="name")
            now = time.time_ns() // 1_000_000
            row = EnvironmentRow(
                id=new_id("henv"), tenant=tenant, slug=slug, created_at_ms=now, updated_at_ms=now, **values
            )
            environments.add(tx, row)
            return self._account_for(tx, action, row, 0)

        return await self._store.db.write(create)

    async def update(self, action: Action, row: EnvironmentRow, write: EnvironmentWrite) -> Json:
        values = await self._values(action.actor, write, row.base)

        def update(tx: Transaction) -> Json:
            size_before = _record_size(find_environment(tx, row.tenant, row.id))
            return self._account_for(tx, action, environments.change(tx, row.id, **values), size_before)

        return await self._store.db.write(update)

    async def activate(self, action: Action, environment_id: str, version: int) -> Json:
        def activate(tx: Transaction) -> Json:
            row = find_environment(tx, action.tenant, environment_id)
            if not (build := environments.build(tx, row, version)) or build.status != "ready":
                raise UhpError("environment_not_ready", "The environment has no finished build of that number.")
            environments.change(tx, row.id, version=version)
            action.append(tx, row.id)
            return environment_json(tx, row)

        return await self._store.db.write(activate)

    async def delete(self, action: Action, environment_id: str) -> None:
        """A sandbox that has it mounted keeps its own copy until it goes."""

        def remove(tx: Transaction) -> None:
            row = find_environment(tx, action.tenant, environment_id)
            require_idle(tx, row)
            environments.remove(tx, row)
            action.append(tx, environment_id)

        await self._store.db.erase(remove)
        await self._store.remove_content(environment_id)

    def _account_for(self, tx: Transaction, action: Action, row: EnvironmentRow, size_before: int) -> Json:
        size = _record_size(row)
        charges.put(tx, row.tenant, row.id, "record", size)
        if size > size_before:  # A change that takes no more room is allowed even past the budget.
            self._accounts[row.tenant].require_storage_in(tx)
        action.append(tx, row.id)
        return environment_json(tx, row)

    async def _values(self, actor: Actor, write: EnvironmentWrite, base: str) -> Json:
        self.jobs.policy(actor.tenant, write.fumehood_egress or "")
        if write.fumehood_base:
            self.jobs.image(write.fumehood_base)
        if write.runtime and write.runtime.python:
            base = base if write.fumehood_base is None else write.fumehood_base
            if write.runtime.python not in (offered := (await self.toolchain.runtimes(actor, base))["python"]):
                raise refusal(f"runtime.python should be one of: {', '.join(offered)}.", "runtime.python")
        values = write.model_dump(include={"name", "description", "entry"}) | {
            "declared": write.packages and write.packages.model_dump(),
            "python": write.runtime and write.runtime.python,
            "egress": write.fumehood_egress,
            "base": write.fumehood_base,
        }
        return {key: value for key, value in values.items() if value is not None}


def _record_size(row: EnvironmentRow) -> int:
    return charges.size_of(row.description, row.entry, row.declared)
