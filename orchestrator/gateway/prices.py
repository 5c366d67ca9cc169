"""What a call costs: at the operator's rates, or else at the list price of the provider that serves it."""

import asyncio
import re
from typing import TYPE_CHECKING

from orchestrator.gateway.interface import Offer
from orchestrator.settings.money import SCRIPTED, ModelRates, PaidTool, ProviderPrices
from orchestrator.settings.providers import Model, Provider
from orchestrator.settings.section import Wire
from orchestrator.settings.server import Settings

if TYPE_CHECKING:
    from orchestrator.gateway.tariff import Listing, Tariff

# If `extra_fields` lets these through, a sandbox can choose a dearer tier, which the reply then names.
_CHOOSES_TIER = {"service_tier", "serviceTier", "speed"}
# These change the price in a way that no reply tells.
_HIDES_PRICE = {"prompt_cache_options", "prompt_cache_retention", "billing_policy", "audio", "modalities"}


class Prices:
    """It reads the settings for each call, so that they can change. The library is loaded only if it is needed."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._providers = settings.all_providers()

    def of(self, offer: Offer) -> "Tariff | None":
        rates, listing, own, provider = self._source(offer)
        if not (rates or listing):
            return None
        from orchestrator.gateway import tariff

        if rates:
            return tariff.at_rates(rates, own)
        assert provider and listing
        if listing not in tariff.LISTED:
            tariff.look_up([listing, *self._listings()])
        return tariff.at_list(listing, own, not _CHOOSES_TIER.isdisjoint(provider.extra_fields))

    async def prepare(self, offer: Offer) -> None:
        """Before each call. The lists take half a second to read, which would otherwise hold up every stream."""
        self._providers |= self._settings.all_providers()  # One that was withdrawn may still have a call open.
        rates, listing, *_ = self._source(offer)
        if listing and not rates:
            from orchestrator.gateway import tariff

            if listing not in tariff.LISTED:
                await asyncio.to_thread(tariff.look_up, [listing, *self._listings()])

    def setting_of(self, offer: Offer) -> str:
        return f"prices.{_origin(self._providers, offer)[0]}"

    def _source(self, offer: Offer) -> tuple[ModelRates | None, "Listing | None", ProviderPrices, Provider | None]:
        name, model = _origin(self._providers, offer)
        own, provider = self._own(name), self._providers.get(name)
        return own.models.get(model.name), _listing(provider, model, own) if provider else None, own, provider

    def _listings(self) -> list["Listing"]:
        served = ((provider, model, name) for name, provider in self._providers.items() for model in provider.models)
        return [found for provider, model, name in served if (found := _listing(provider, model, self._own(name)))]

    def _own(self, provider: str) -> ProviderPrices:
        return self._settings.prices.get(provider) or ProviderPrices()


def paid_tools(provider_tools: tuple[str, ...], wire: Wire | None) -> list[PaidTool]:
    """Those that an egress policy lets a provider run, and that cost more than their tokens."""
    can_run: dict[PaidTool, bool] = {
        "web_search": "web_search" in provider_tools,
        "code_execution": "code_execution" in provider_tools and wire in ("anthropic", "responses"),
        "file_search": "stored_files" in provider_tools and wire == "responses",
    }
    return [tool for tool, can in can_run.items() if can]


def _origin(providers: dict[str, Provider], offer: Offer) -> tuple[str, Model]:
    """The scripted model is priced as the model that it stands in for."""
    if offer.provider in providers:
        return offer.provider, offer.model
    models = ((name, model) for name, provider in providers.items() for model in provider.models)
    return next((each for each in models if each[1].name == offer.model.name), (SCRIPTED, offer.model))


def _listing(provider: Provider, model: Model, own: ProviderPrices) -> "Listing | None":
    """A model's name says nothing of who serves it, so the list follows from the provider's address."""
    name = model.name if provider.azure else model.id or model.name  # Azure's id is a deployment's name.
    if own.list:
        return own.list.lower(), name
    if not _HIDES_PRICE.isdisjoint(provider.extra_fields):
        return None
    if provider.bedrock:
        return None if re.match("us-gov-|eusc-|cn-", provider.bedrock.region) else ("aws", name)
    if provider.vertex:  # The list has the global prices. A region adds to those of some models.
        return ("google", name) if provider.vertex.region == "global" else None
    if provider.azure:
        return "azure", name
    return (provider.base_url, name) if provider.base_url.startswith("https://") else None
