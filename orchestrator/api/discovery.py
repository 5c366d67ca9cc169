"""What this server offers."""

from importlib.metadata import version

from fastapi import APIRouter

from orchestrator.api.bodies import JsonResponse
from orchestrator.api.context import Authenticated, Caller
from orchestrator.api.envelope import VERSIONS
from orchestrator.plugins import PLUGIN_SCHEMAS
from orchestrator.protocol.errors import UhpError
from orchestrator.store.tables import Json

router = APIRouter(tags=["discovery"])

SOFTWARE_VERSION = version("fumehood")
_OFFERED = """
    streaming sessions cancellation files_input files_output session_listing harness_management session_sharing
    idempotency harness_idempotency input_history input_requests resume session_branching plugins environments
    fumehood_repository fumehood_check fumehood_workspace
"""
_NOT_OFFERED = "harness_retirement memories"


@router.get("/v1/uhp")
async def discover() -> JsonResponse:
    return JsonResponse(
        {
            "object": "uhp.discovery",
            "protocol": "uhp",
            "versions": VERSIONS,
            "default_version": VERSIONS[0],
            "conformance_class": "full",
            "capabilities": dict.fromkeys(_OFFERED.split(), True) | dict.fromkeys(_NOT_OFFERED.split(), False),
            "plugin_schemas": list(PLUGIN_SCHEMAS),
            "implementation": {"name": "fumehood", "version": SOFTWARE_VERSION},
        }
    )


@router.get("/v1/models")
async def list_models(caller: Authenticated) -> JsonResponse:
    """`backends` is the protocol's view, and `data` the OpenAI SDK's."""
    backends = {base: models_of(caller, base) for base in caller.parts.catalog.built()}
    return JsonResponse({"backends": backends, "object": "list", "data": list(_available(caller).values())})


@router.get("/v1/models/{model:path}")
async def read_model(caller: Authenticated, model: str) -> JsonResponse:
    if found := _available(caller).get(model):
        return JsonResponse(found)
    raise UhpError("fumehood_not_found", "There is no such model.")


def models_of(caller: Caller, base: str, default: str = "") -> Json:
    catalog = caller.parts.catalog
    default = default or catalog.default_model(caller.tenant, base)
    is_built = not catalog.image_problem(base)
    models = [
        {"id": name, "backend": base, "available": is_built and offer is not None, "default": name == default}
        | {"reasoning": list(offer.model.efforts) if offer else []}
        for name, offer in catalog.models(caller.tenant, base).items()
    ]
    return {"default": default, "models": models}


def _available(caller: Caller) -> dict[str, Json]:
    catalog = caller.parts.catalog
    names = (name for base in catalog.built() for name in catalog.available(caller.tenant, base))
    return {name: {"id": name, "object": "model", "created": 0, "owned_by": "fumehood"} for name in names}
