"""Harnesses, with their skills and plugins."""

from collections.abc import Callable, Iterator
from typing import Annotated, TypeVar, cast
from urllib.parse import urlsplit

from fastapi import APIRouter, Depends

from orchestrator import plugins
from orchestrator.api import uses
from orchestrator.api.bodies import JsonBody, JsonResponse, Takes
from orchestrator.api.callers import Caller, MayConfigure, MayWork
from orchestrator.api.discovery import models_of
from orchestrator.api.listings import JsonStream, each, read
from orchestrator.api.routing import IdempotencyKey, OptionalHeader, Route
from orchestrator.api.streams import EventStream, Reader
from orchestrator.harnesses.config import StoredBundle, config_of, harness_json
from orchestrator.harnesses.registry import find_harness, require_match
from orchestrator.protocol.answers.common import Deleted
from orchestrator.protocol.answers.harnesses import Harness, HarnessList, Package, Plugin
from orchestrator.protocol.answers.responses import FeedFrame
from orchestrator.protocol.answers.server import HarnessModels
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.harness import HarnessWrite
from orchestrator.store import harnesses as stored_harnesses
from orchestrator.store.database import Transaction
from orchestrator.store.tables import HarnessRow
from orchestrator.tenants.actors import Right

router = APIRouter(prefix="/v1/harnesses", tags=["harnesses"], route_class=Route)

T = TypeVar("T")
_NO_SECRET = ("name", "transport", "enabled")
# The registry validates it, because an idempotency key is bound to the body as it was sent.
HarnessBody = Annotated[JsonBody[object], Depends(Takes(HarnessWrite, lambda value, _: value))]


@router.get("")
async def list_harnesses(caller: MayWork, harnesses: uses.Harnesses, catalog: uses.Catalog) -> JsonStream[HarnessList]:
    return JsonStream(
        caller, lambda: {"harnesses": each_harness(caller, harnesses, lambda row: [_view(caller, catalog, row)])}
    )


@router.post("")
async def create_harness(
    caller: MayConfigure, harnesses: uses.Harnesses, catalog: uses.Catalog, body: HarnessBody, key: IdempotencyKey
) -> JsonStream[Harness]:
    async with body.read(caller) as sent:
        return _with_etag(caller, catalog, await harnesses.create(caller, caller.account, sent, key))


@router.get("/{harness_id}")
async def read_harness(caller: MayWork, catalog: uses.Catalog, harness_id: str) -> JsonStream[Harness]:
    return _with_etag(caller, catalog, await _find(caller, harness_id))


@router.put("/{harness_id}")
async def update_harness(
    caller: MayConfigure,
    harnesses: uses.Harnesses,
    catalog: uses.Catalog,
    harness_id: str,
    body: HarnessBody,
    if_match: OptionalHeader = None,
) -> JsonStream[Harness]:
    require_match(await _find(caller, harness_id), if_match)  # The protocol judges this before the body.
    async with body.read(caller) as sent:
        return _with_etag(caller, catalog, await harnesses.update(caller, caller.account, harness_id, sent, if_match))


@router.delete("/{harness_id}")
async def delete_harness(caller: MayConfigure, harnesses: uses.Harnesses, harness_id: str) -> JsonResponse[Deleted]:
    await harnesses.delete(caller, harness_id)
    return JsonResponse({"id": harness_id, "deleted": True, "sessions": "kept"})


@router.get("/{harness_id}/models")
async def list_harness_models(caller: MayWork, catalog: uses.Catalog, harness_id: str) -> JsonResponse[HarnessModels]:
    row = await _find(caller, harness_id)
    models = models_of(catalog, caller.tenant, row.base, config_of(row).default_model)
    return JsonResponse({"harness_id": row.id, "backend": row.base, "fallback": models["default"], **models})


@router.get("/{harness_id}/events")
async def follow_harness(
    caller: MayWork, store: uses.Store, runner: uses.Runner, harness_id: str
) -> EventStream[FeedFrame]:
    await _find(caller, harness_id)
    return Reader(caller, runner).feed_events(store, harness_id)


@router.get("/{harness_id}/skills/{name}/files")
async def read_skill_files(caller: MayWork, blobs: uses.Blobs, harness_id: str, name: str) -> JsonStream[Package]:
    for skill in config_of(await _find(caller, harness_id)).skills:
        if skill.name == name:
            return _files(caller, blobs, skill.bundle)
    raise UhpError("fumehood_not_found", "The harness has no such skill.")


@router.get("/{harness_id}/plugins/{name}/files")
async def read_plugin_files(caller: MayConfigure, blobs: uses.Blobs, harness_id: str, name: str) -> JsonStream[Package]:
    for stored in config_of(await _find(caller, harness_id)).plugins:
        if stored.plugin.name == name:
            return _files(caller, blobs, stored.bundle)
    raise UhpError("plugin_not_found", "The harness has no such plugin.")


@router.get("/{harness_id}/plugin")
async def export_harness(caller: MayConfigure, blobs: uses.Blobs, harness_id: str) -> JsonStream[Plugin]:
    config = config_of(await _find(caller, harness_id))

    def export() -> Plugin:
        servers = [
            server.model_dump() | dict.fromkeys(server.fumehood_credentials, "withheld")
            for server in config.mcp_servers
            if server.enabled
        ]
        skills = {skill.name: skill.bundle.load(blobs) for skill in config.skills if skill.enabled}
        return cast(Plugin, plugins.export_plugin(config.name, harness_id, servers, skills))

    return JsonStream(caller, export)


def each_harness(caller: Caller, harnesses: uses.Harnesses, view: Callable[[HarnessRow], list[T]]) -> Iterator[list[T]]:
    """Blocks."""

    def load(tx: Transaction, harness_id: str) -> list[T]:
        return view(row) if (row := stored_harnesses.get(tx, harness_id)) else []

    return each(caller, read(caller, lambda tx: harnesses.listing(tx, caller.tenant)), load)


async def _find(caller: Caller, harness_id: str) -> HarnessRow:
    row = await caller.read(lambda tx: find_harness(tx, caller.tenant, harness_id))
    caller.object_id = row.id
    return row


def _files(caller: Caller, blobs: uses.Blobs, bundle: StoredBundle) -> JsonStream[Package]:
    return JsonStream(caller, lambda: cast(Package, {"files": bundle.load(blobs).to_wire()}))


def _view(caller: Caller, catalog: uses.Catalog, row: HarnessRow) -> Harness:
    label = catalog.profiles[row.base].label if row.base in catalog.profiles else row.base
    harness = cast(Harness, harness_json(row, label, catalog.default_model(row.tenant, row.base)))
    if not caller.actor.may(Right.CONFIGURE):  # Some servers take their secret in a URL, a header or a variable.
        for server in harness["mcpServers"]:
            url = urlsplit(server["url"])
            server["url"] = f"{url.scheme}://{url.netloc.rpartition('@')[2]}"
        for plugin in harness["plugins"]:
            plugin["mcpServers"] = [{key: each[key] for key in _NO_SECRET} for each in plugin["mcpServers"]]
    return harness


def _with_etag(caller: Caller, catalog: uses.Catalog, row: HarnessRow) -> JsonStream[Harness]:
    caller.object_id = row.id
    return JsonStream(caller, lambda: _view(caller, catalog, row), headers={"etag": f'"{row.etag}"'})
