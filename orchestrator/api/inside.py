"""A terminal, a command, a port or a file of a sandbox."""

import asyncio
import re
from typing import Annotated

from fastapi import APIRouter, Depends, FastAPI, Request

from orchestrator.api.bodies import JsonBody, JsonResponse, Takes
from orchestrator.api.callers import MayWork
from orchestrator.api.context import Parts
from orchestrator.api.queries import refuse_unknown
from orchestrator.api.routing import Route
from orchestrator.api.sessions import session_for
from orchestrator.api.sockets import Handshakes, Socket, Upgrade, WebSocket
from orchestrator.inside import edits, relays, stays
from orchestrator.protocol.answers.common import Deleted
from orchestrator.protocol.answers.files import WorkspaceEntry
from orchestrator.protocol.answers.sessions import Woken
from orchestrator.protocol.environment import source_path
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.inside import FileWrite
from orchestrator.protocol.validation import invalid

router = APIRouter(tags=["inside"], dependencies=[Depends(refuse_unknown)], route_class=Route)


def install(app: FastAPI, parts: Parts) -> None:
    """Call it last, so that a handshake is a plain request before anything else sees it."""
    app.state.stays = stays.Stays(
        parts.settings, parts.store.db, parts.accounts, parts.keyring,
        parts.admission.planner.blueprints, parts.pool, parts.claims, parts.runner,
    )  # fmt: skip
    app.add_middleware(Handshakes, routes=router.routes, base_path=parts.settings.base_path)


async def _stays(request: Request) -> object:
    return request.app.state.stays


Stays = Annotated[stays.Stays, Depends(_stays)]


@router.get("/v1/sessions/{session_id}/exec", status_code=101)
async def run_command(caller: MayWork, stays: Stays, session_id: str) -> WebSocket:
    """A WebSocket that runs one command in the sandbox, on pipes or in a terminal."""

    async def serve(socket: Socket) -> None:
        async with stays.enter(caller, session_id, caller.visit.end, acts=True) as stay:
            await socket.serve(relays.command, stay, stays.leave)

    await session_for(caller, session_id, "continue")
    return Upgrade(serve)


@router.get("/v1/sessions/{session_id}/ports/{port}", status_code=101)
async def forward_port(caller: MayWork, stays: Stays, session_id: str, port: str) -> WebSocket:
    """A WebSocket that carries one TCP connection to a port on the sandbox's loopback."""

    async def serve(socket: Socket) -> None:
        async with (
            stays.enter(caller, session_id, caller.visit.end, acts=False) as stay,
            relays.dialled(stay, int(port)) as stream,
        ):
            await socket.serve(relays.connection, stream)

    await session_for(caller, session_id, "continue")
    if not (re.fullmatch("[0-9]{1,5}", port) and 0 < int(port) <= 0xFFFF):
        raise invalid("port", "port should be a number from 1 to 65535.")
    return Upgrade(serve)


@router.get("/v1/sessions/{session_id}/awake", status_code=101)
async def keep_awake(caller: MayWork, stays: Stays, session_id: str) -> WebSocket:
    """A WebSocket that carries nothing. The session is not parked while it is open."""

    async def serve(socket: Socket) -> None:
        async with stays.enter(caller, session_id, caller.visit.end, acts=False):
            await caller.db.write(caller.append)
            await socket.serve(relays.until_hung_up)

    await session_for(caller, session_id, "continue")
    return Upgrade(serve)


@router.post("/v1/sessions/{session_id}/wake")
async def wake_session(caller: MayWork, stays: Stays, session_id: str) -> JsonResponse[Woken]:
    """Restores a parked session and starts its CLI, so that the next task need not wait for that."""
    await session_for(caller, session_id, "continue")
    return JsonResponse({"id": session_id, "ready": await stays.wake(caller, session_id)})


@router.put("/v1/sessions/{session_id}/files/{path:path}")
async def write_workspace_file(
    caller: MayWork,
    stays: Stays,
    session_id: str,
    path: str,
    body: Annotated[JsonBody[FileWrite], Depends(Takes(FileWrite))],
) -> JsonResponse[WorkspaceEntry]:
    """Between turns. Missing folders are made."""
    await session_for(caller, session_id, "continue")
    name = _checked(path)
    async with body.read(caller) as file:
        try:
            data = await asyncio.to_thread(file.data)
        except ValueError:
            raise invalid("content", "Send either content as text, or content_b64 in base64.") from None
        await caller.account.require_storage(len(data))
        await stays.edit(
            caller, session_id, lambda stay: edits.change(stay, "put", name, data, executable=file.executable)
        )
    return JsonResponse({"path": name, "type": "file", "bytes": len(data)})


@router.delete("/v1/sessions/{session_id}/files/{path:path}")
async def delete_workspace_file(
    caller: MayWork, stays: Stays, session_id: str, path: str, recursive: bool = False
) -> JsonResponse[Deleted]:
    """Between turns. A folder that is not empty needs `recursive`."""
    await session_for(caller, session_id, "continue")
    name = _checked(path)
    await stays.edit(caller, session_id, lambda stay: edits.change(stay, "remove", name, recursive=recursive))
    return JsonResponse({"id": name, "object": "file", "deleted": True})


def _checked(path: str) -> str:
    try:
        return source_path(path).decode()
    except UhpError as error:
        raise invalid("path", error.message) from None
