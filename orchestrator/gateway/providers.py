"""Which providers each tenant may call, and with whose key. The rest of the server knows them only by name."""

from collections.abc import Collection, Mapping

from orchestrator.gateway.errors import Reject
from orchestrator.gateway.interface import Offer
from orchestrator.settings.providers import Provider
from orchestrator.settings.section import Wire
from orchestrator.settings.tenants import TenantSettings


class Providers:
    def __init__(
        self, providers: Mapping[str, Provider], tenants: Mapping[str, TenantSettings], declared: Collection[str] = ()
    ) -> None:
        self._providers = providers
        self.use(providers, tenants, declared)

    def use(
        self, providers: Mapping[str, Provider] | None, tenants: Mapping[str, TenantSettings], declared: Collection[str]
    ) -> None:
        """`declared` names those that the operator added. They may need no key, as a local model server does not."""
        self._providers = providers or self._providers
        self._usable = {
            (tenant, name): usable
            for tenant, settings in tenants.items()
            for name, provider in self._providers.items()
            if (usable := _for_tenant(settings, name, provider, may_be_keyless=name in declared))
        }

    def offers(self, tenant: str, wire: Wire) -> dict[str, Offer | None]:
        """Each model that speaks the wire, with an offer if this tenant has a key for it."""
        found: dict[str, Offer | None] = {}
        for name, provider in self._providers.items():
            usable = self._usable.get((tenant, name))
            for model in provider.serves(wire):
                offer = Offer(name, model) if usable and model in usable.models else None
                found[model.name] = found.get(model.name) or offer
        return found

    def with_credentials(self, tenant: str, offer: Offer) -> Provider:
        provider = self._usable.get((tenant, offer.provider))
        if not provider or all(model.name != offer.model.name for model in provider.models):
            raise Reject(400, f"the operator has withdrawn the model {offer.model.name}")
        return provider


def _for_tenant(tenant: TenantSettings, name: str, provider: Provider, *, may_be_keyless: bool) -> Provider | None:
    cloud = provider.cloud
    if own_key := tenant.provider_keys.get(name):
        return provider.with_key(own_key)
    if provider.api_key or (cloud and cloud.identity):
        return None if tenant.own_keys_only else provider
    return provider if may_be_keyless and not cloud else None
