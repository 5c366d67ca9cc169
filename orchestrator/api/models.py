"""What a request's `model` can name."""

from itertools import chain

from fastapi import APIRouter

from orchestrator.api import uses
from orchestrator.api.bodies import JsonResponse
from orchestrator.api.callers import MayWork
from orchestrator.api.discovery import models_of
from orchestrator.api.harnesses import each_harness
from orchestrator.api.listings import JsonStream
from orchestrator.api.routing import Route
from orchestrator.chat.names import SIDE, Name
from orchestrator.harnesses.catalog import Catalog
from orchestrator.harnesses.config import config_of
from orchestrator.harnesses.registry import find_harness
from orchestrator.protocol.answers.server import ModelList, SdkModel
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.task import DEFAULT_MODEL
from orchestrator.store.database import Transaction
from orchestrator.store.tables import HarnessRow

router = APIRouter(prefix="/v1/models", tags=["discovery"], route_class=Route)


@router.get("")
async def list_models(caller: MayWork, catalog: uses.Catalog, harnesses: uses.Harnesses) -> JsonStream[ModelList]:
    """`backends` is the protocol's view. `data` is that of OpenAI's clients, and has the harnesses too."""

    def if_usable(row: HarnessRow) -> list[SdkModel]:
        return [_entry(row.id, row)] if row.base in usable else []

    def listing() -> ModelList:
        side = [_entry(SIDE + DEFAULT_MODEL) | {"name": "Titles and tags (no tools)"}] if usable else []
        data = chain([list(map(_entry, models))], each_harness(caller, harnesses, if_usable), [side])
        return {"backends": backends, "object": "list", "data": data}

    backends = {base: models_of(catalog, caller.tenant, base) for base in catalog.built()}
    usable = [base for base in backends if catalog.available(caller.tenant, base)]
    models = _available(catalog, caller.tenant)
    return JsonStream(caller, listing)


@router.get("/{model:path}")
async def read_model(
    caller: MayWork, catalog: uses.Catalog, harnesses: uses.Harnesses, model: str
) -> JsonResponse[SdkModel]:
    def harness(tx: Transaction) -> HarnessRow:
        return find_harness(tx, caller.tenant, name.harness_id(tx, harnesses, caller.tenant))

    name = Name.read(model, catalog, caller.tenant)
    row = await caller.read(harness) if name.harness else None
    models = catalog.available(caller.tenant, row.base) if row else _available(catalog, caller.tenant)
    if name.model in models or (name.model is None and (row or name.is_side)):
        return JsonResponse(_entry(model, row))
    raise UhpError("fumehood_not_found", "There is no such model.")


def _available(catalog: Catalog, tenant: str) -> list[str]:
    return list(dict.fromkeys(name for base in catalog.built() for name in catalog.available(tenant, base)))


def _entry(name: str, harness: HarnessRow | None = None) -> SdkModel:
    entry: SdkModel = {"id": name, "object": "model", "created": 0, "owned_by": "fumehood"}
    if harness:
        entry["name"], entry["created"] = config_of(harness).name, harness.created_at_ms // 1000
    return entry
