"""Environments and their builds."""

from typing import Annotated, cast

from fastapi import APIRouter, Depends

from orchestrator.api import uses
from orchestrator.api.bodies import JsonBody, JsonResponse, Takes
from orchestrator.api.callers import Caller, MayConfigure, MayWork
from orchestrator.api.harnesses import each_harness
from orchestrator.api.listings import JsonStream, each
from orchestrator.api.routing import Route
from orchestrator.environments.views import build_json, environment_json
from orchestrator.harnesses.config import config_of
from orchestrator.harnesses.mounting import find_environment
from orchestrator.protocol.answers.common import Deleted
from orchestrator.protocol.answers.environments import (
    Build,
    Environment,
    EnvironmentHarnesses,
    EnvironmentList,
    HarnessName,
    PackageCheck,
    Runtimes,
    VersionList,
)
from orchestrator.protocol.environment import EnvironmentWrite
from orchestrator.protocol.environment import read_environment as read_write
from orchestrator.protocol.errors import UhpError
from orchestrator.store import environments as stored
from orchestrator.store.database import Transaction
from orchestrator.store.tables import EnvironmentRow, HarnessRow

router = APIRouter(prefix="/v1/environments", tags=["environments"], route_class=Route)

EnvironmentBody = Annotated[
    JsonBody[EnvironmentWrite], Depends(Takes(EnvironmentWrite, lambda value, _: read_write(value)))
]


@router.post("")
async def create_environment(
    caller: MayConfigure, environments: uses.Environments, body: EnvironmentBody
) -> JsonResponse[Environment]:
    async with body.read(caller) as write:
        return JsonResponse(cast(Environment, await environments.create(caller, write)))


@router.get("")
async def list_environments(caller: MayWork) -> JsonStream[EnvironmentList]:
    def load(tx: Transaction, environment_id: str) -> list[Environment]:
        return [cast(Environment, environment_json(tx, row))] if (row := stored.get(tx, environment_id)) else []

    return JsonStream.of(caller, lambda tx: {"environments": each(caller, stored.ids(tx, caller.tenant), load)})


@router.get("/runtimes")
async def list_runtimes(
    caller: MayConfigure, environments: uses.Environments, fumehood_base: str = ""
) -> JsonResponse[Runtimes]:
    return JsonResponse(cast(Runtimes, await environments.toolchain.runtimes(caller.actor, fumehood_base)))


@router.get("/packages/check")
async def check_package(
    caller: MayConfigure, environments: uses.Environments, manager: str = "", spec: str = "", fumehood_egress: str = ""
) -> JsonResponse[PackageCheck]:
    found = await environments.toolchain.check_package(caller.actor, manager, spec, fumehood_egress)
    return JsonResponse(cast(PackageCheck, found))


@router.get("/{environment_id}")
async def read_environment(caller: MayWork, environment_id: str) -> JsonResponse[Environment]:
    return JsonResponse(await _view(caller, environment_id))


@router.put("/{environment_id}")
async def update_environment(
    caller: MayConfigure, environments: uses.Environments, environment_id: str, body: EnvironmentBody
) -> JsonResponse[Environment]:
    row = await owned_environment(caller, environment_id)
    async with body.read(caller) as write:
        return JsonResponse(cast(Environment, await environments.update(caller, row, write)))


@router.delete("/{environment_id}")
async def delete_environment(
    caller: MayConfigure, environments: uses.Environments, environment_id: str
) -> JsonResponse[Deleted]:
    await environments.delete(caller, environment_id)
    return JsonResponse({"id": environment_id, "deleted": True})


@router.post("/{environment_id}/build")
async def start_build(
    caller: MayConfigure, environments: uses.Environments, environment_id: str
) -> JsonResponse[Build]:
    await owned_environment(caller, environment_id)
    return JsonResponse(cast(Build, build_json(await environments.builds.start(caller, environment_id))))


@router.get("/{environment_id}/builds/{version}")
async def read_build(caller: MayWork, environment_id: str, version: int) -> JsonResponse[Build]:
    def read(tx: Transaction) -> Build:
        if build := stored.build(tx, find_environment(tx, caller.tenant, environment_id), version):
            return cast(Build, build_json(build))
        raise UhpError("environment_not_found", "The environment has no build of that number.")

    return JsonResponse(await caller.read(read))


@router.get("/{environment_id}/versions")
async def list_versions(caller: MayWork, environment_id: str) -> JsonResponse[VersionList]:
    view = await _view(caller, environment_id)
    return JsonResponse({"id": environment_id, "active": view["version"], "versions": view["versions"]})


@router.post("/{environment_id}/versions/{version}/activate")
async def activate_version(
    caller: MayConfigure, environments: uses.Environments, environment_id: str, version: int
) -> JsonResponse[Environment]:
    await owned_environment(caller, environment_id)
    return JsonResponse(cast(Environment, await environments.activate(caller, environment_id, version)))


@router.get("/{environment_id}/harnesses")
async def list_environment_harnesses(
    caller: MayWork, harnesses: uses.Harnesses, environment_id: str
) -> JsonStream[EnvironmentHarnesses]:
    def if_a_user(row: HarnessRow) -> list[HarnessName]:
        config = config_of(row)
        return [{"id": row.id, "name": config.name, "base": row.base}] if config.environment == environment_id else []

    await owned_environment(caller, environment_id)
    return JsonStream(caller, lambda: {"id": environment_id, "harnesses": each_harness(caller, harnesses, if_a_user)})


async def owned_environment(caller: Caller, environment_id: str) -> EnvironmentRow:
    row = await caller.read(lambda tx: find_environment(tx, caller.tenant, environment_id))
    caller.object_id = row.id
    return row


async def _view(caller: Caller, environment_id: str) -> Environment:
    view = await caller.read(lambda tx: environment_json(tx, find_environment(tx, caller.tenant, environment_id)))
    return cast(Environment, view)
