"""Takes up changed settings while the server runs. All parts share one `Settings`, and read it at the moment of use."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

import structlog

from orchestrator.gateway.origins.keeper import AuthorityKeeper
from orchestrator.gateway.providers import Providers
from orchestrator.harnesses import upkeep
from orchestrator.harnesses.registry import Harnesses
from orchestrator.pool.pool import Pool
from orchestrator.settings.server import RELOADED, Settings, SettingsError
from orchestrator.settings.source import SettingsSource
from orchestrator.settings.tenants import DEFAULT_TENANT
from orchestrator.store.database import StoreUnavailable, Transaction
from orchestrator.store.site import Store
from orchestrator.tenants.audit import OPERATOR, Audit
from orchestrator.tenants.budgets import Account
from orchestrator.tenants.keyring import Keyring
from orchestrator.tenants.metrics import Metrics

log = structlog.get_logger()

RETRY_SECONDS = 2


@dataclass(frozen=True)
class Reloader:
    settings: Settings
    store: Store
    audit: Audit
    accounts: dict[str, Account]
    keyring: Keyring
    metrics: Metrics
    providers: Providers
    authority: AuthorityKeeper
    harnesses: Harnesses
    pool: Pool
    scripted: bool

    async def run(self, source: SettingsSource) -> None:
        while True:
            await source.changed()
            try:
                await self._take_up(await asyncio.to_thread(source.load))
            except Exception as error:
                is_expected = isinstance(error, SettingsError | StoreUnavailable)
                log.error("the settings were not reloaded", reason=str(error), exc_info=not is_expected)
                self.metrics.reload_failed.set(1)
                if isinstance(error, StoreUnavailable):
                    await asyncio.sleep(RETRY_SECONDS)
                    source.asked.set()
            else:
                self.metrics.reload_failed.set(0)

    async def _take_up(self, new: Settings) -> None:
        """What can fail comes first, so that the settings change all at once or not at all."""
        settings, db = self.settings, self.store.db
        differing = [name for name in Settings.model_fields if getattr(new, name) != getattr(settings, name)]
        changed = [name for name in differing if name in RELOADED]
        await self.authority.refresh(new.egress)
        for name in new.tenants.keys() - self.accounts.keys():
            self.accounts[name] = Account(name, new.tenants[name], db)

        def record(tx: Transaction) -> str | None:
            for name in sorted(settings.tenants | new.tenants):
                is_own = settings.tenants.get(name) != new.tenants.get(name)
                if names := changed if name == DEFAULT_TENANT else ["tenants"] * is_own:
                    self.audit.by(name, OPERATOR).append(tx, "settings_reloaded", settings=names)
            return self.keyring.register(tx, new.api_key)

        if changed:
            key_id = await db.erase(record)  # Rights can be taken away on a full disk too.
            for name in changed:
                setattr(settings, name, getattr(new, name))
            self.keyring.use_settings_key(key_id)
            self._tell_the_parts()
        log.info("the settings were reloaded", changed=changed)
        if waiting := [name for name in differing if name not in RELOADED]:
            log.warning("some settings take effect only at a restart", settings=waiting)
        with suppress(StoreUnavailable):  # Reconciling does both too.
            await self.keyring.refresh()
            await self.harnesses.provide_ready_made()

    def _tell_the_parts(self) -> None:
        settings = self.settings
        for name, tenant in settings.tenants.items():
            self.accounts[name].settings = tenant
        self.providers.use(None if self.scripted else settings.all_providers(), settings.tenants, settings.providers)
        self.metrics.know(settings.tenants)
        self.pool.capacity.share_among(len(settings.tenants))
        upkeep.withdraw_changed_policies(self.pool, settings, self.authority)
