"""What this server offers."""

from importlib.metadata import version

from fastapi import APIRouter

from orchestrator.api import uses
from orchestrator.api.bodies import JsonResponse
from orchestrator.api.callers import MayWork
from orchestrator.api.envelope import VERSIONS
from orchestrator.api.routing import Route
from orchestrator.harnesses.catalog import Catalog
from orchestrator.plugins import PLUGIN_SCHEMAS
from orchestrator.protocol.answers.server import Discovery, Model, ModelList, Models, SdkModel
from orchestrator.protocol.errors import UhpError

router = APIRouter(tags=["discovery"], route_class=Route)

SOFTWARE_VERSION = version("fumehood")
_OFFERED = """
    streaming sessions cancellation files_input files_output session_listing harness_management session_sharing
    idempotency harness_idempotency input_history input_requests resume session_branching plugins environments
    fumehood_repository fumehood_check fumehood_workspace fumehood_users fumehood_approvals fumehood_costs
    fumehood_typed_answers fumehood_queue fumehood_webhooks fumehood_steering fumehood_inside
"""
_NOT_OFFERED = "harness_retirement memories"


@router.get("/v1/uhp")
async def discover() -> JsonResponse[Discovery]:
    return JsonResponse(
        {
            "object": "uhp.discovery",
            "protocol": "uhp",
            "versions": list(VERSIONS),
            "default_version": VERSIONS[0],
            "conformance_class": "full",
            "capabilities": dict.fromkeys(_OFFERED.split(), True) | dict.fromkeys(_NOT_OFFERED.split(), False),
            "plugin_schemas": list(PLUGIN_SCHEMAS),
            "implementation": {"name": "fumehood", "version": SOFTWARE_VERSION},
        }
    )


@router.get("/v1/models")
async def list_models(caller: MayWork, catalog: uses.Catalog) -> JsonResponse[ModelList]:
    """`backends` is the protocol's view, and `data` the OpenAI SDK's."""
    backends = {base: models_of(catalog, caller.tenant, base) for base in catalog.built()}
    available = _available(catalog, caller.tenant)
    return JsonResponse({"backends": backends, "object": "list", "data": list(available.values())})


@router.get("/v1/models/{model:path}")
async def read_model(caller: MayWork, catalog: uses.Catalog, model: str) -> JsonResponse[SdkModel]:
    if found := _available(catalog, caller.tenant).get(model):
        return JsonResponse(found)
    raise UhpError("fumehood_not_found", "There is no such model.")


def models_of(catalog: Catalog, tenant: str, base: str, default: str = "") -> Models:
    default = default or catalog.default_model(tenant, base)
    is_built = not catalog.image_problem(base)
    models = [
        Model(
            id=name,
            backend=base,
            available=is_built and offer is not None,
            default=name == default,
            reasoning=list(offer.model.efforts) if offer else [],
        )
        for name, offer in catalog.models(tenant, base).items()
    ]
    return {"default": default, "models": models}


def _available(catalog: Catalog, tenant: str) -> dict[str, SdkModel]:
    names = (name for base in catalog.built() for name in catalog.available(tenant, base))
    return {name: {"id": name, "object": "model", "created": 0, "owned_by": "fumehood"} for name in names}
