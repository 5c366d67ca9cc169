"""Which bases can run here, and on which models for each tenant."""

from collections.abc import Callable, Iterable

from orchestrator.gateway.interface import Offer
from orchestrator.harnesses import vendors
from orchestrator.protocol.errors import UhpError
from orchestrator.sandbox.engine import Engine, ImageInfo
from orchestrator.settings.section import Wire
from orchestrator.settings.server import Settings

Offers = Callable[[str, Wire], dict[str, Offer | None]]  # For that tenant.


class Catalog:
    def __init__(self, settings: Settings, engine: Engine, offers: Offers) -> None:
        self.profiles = settings.bases
        self.images: dict[str, ImageInfo] = {}
        self._settings = settings
        self._engine = engine
        self._offers = offers

    async def refresh(self) -> None:
        found = {base: await self._engine.image(profile.image) for base, profile in self.profiles.items()}
        self.images = {base: image for base, image in found.items() if image}

    def serves(self, tenant: str) -> bool:
        return tenant in self._settings.tenants

    def built(self) -> list[str]:
        return [base for base in self.profiles if not self.image_problem(base)]

    def image_problem(self, base: str) -> str | None:
        image = self.images.get(base)
        if base not in self.profiles:
            return f"The base {base} is no longer in the server's settings."
        if image is None or not image.agent_version:
            return f"The image of {base} is not built: the operator should run `fumehood images build {base}`."
        if image.has_volumes:
            return f"The image of {base} declares a VOLUME, which has no size limit: the operator should remove it."
        return None

    def models(self, tenant: str, base: str) -> dict[str, Offer | None]:
        """Each model that speaks the base's wire, with an offer if this tenant has a key for it."""
        if not (profile := self.profiles.get(base)):
            return {}
        if profile.wire:
            return self._offers(tenant, profile.wire)
        return {vendors.MODEL.name: Offer("", vendors.MODEL) if vendors.serves(self._settings, base, tenant) else None}

    def available(self, tenant: str, base: str) -> list[str]:
        return [model for model, offer in self.models(tenant, base).items() if offer]

    def default_model(self, tenant: str, base: str) -> str:
        models = self.available(tenant, base) or list(self.models(tenant, base)) or [""]
        preferred = self.profiles[base].default_model if base in self.profiles else None
        return preferred if preferred in models else models[0]

    def offers(self, tenant: str, base: str, model: str, helpers: Iterable[str] = ()) -> dict[str, Offer]:
        """What a turn may call: its model, and those of its harness's helper models that the tenant can use."""
        known = self.models(tenant, base)
        if known.get(model):
            return {name: offer for name in (model, *helpers) if (offer := known.get(name))}
        available = self.available(tenant, base)
        advice = "choose one from detail.available" if available else "the operator has set no provider key for it"
        if not available and base in self.profiles and self.profiles[base].origins:
            advice = f"it is only for those in bases.{base}.tenants that do not have own_keys_only"
        raise UhpError(
            "model_unavailable",
            f"The model {model[:100]} cannot run on {base}: {advice}.",
            param="model",
            detail={"available": available},
        )
