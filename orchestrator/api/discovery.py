"""What this server offers."""

from importlib.metadata import version

from fastapi import APIRouter

from orchestrator.api.bodies import JsonResponse
from orchestrator.api.envelope import VERSIONS
from orchestrator.api.routing import Route
from orchestrator.harnesses.catalog import Catalog
from orchestrator.plugins import PLUGIN_SCHEMAS
from orchestrator.protocol.answers.server import Discovery, Model, Models

router = APIRouter(tags=["discovery"], route_class=Route)

SOFTWARE_VERSION = version("fumehood")
_OFFERED = """
    streaming sessions cancellation files_input files_output session_listing harness_management session_sharing
    idempotency harness_idempotency input_history input_requests resume session_branching plugins environments memories
    fumehood_repository fumehood_check fumehood_workspace fumehood_users fumehood_approvals fumehood_costs
    fumehood_typed_answers fumehood_queue fumehood_webhooks fumehood_steering fumehood_inside fumehood_chat
    fumehood_session_search
"""
_NOT_OFFERED = "harness_retirement"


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
