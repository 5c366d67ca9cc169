"""Read-only links to a session. A link's id is its only credential, and opens nothing else."""

import secrets
from typing import Annotated

from fastapi import APIRouter, Depends, Request
from pydantic import BaseModel, ConfigDict
from starlette.responses import HTMLResponse

from orchestrator.api import uses
from orchestrator.api.bodies import JsonBody, JsonResponse, Takes
from orchestrator.api.callers import Caller, Doors, MayWork
from orchestrator.api.downloads import FileOrRange, download
from orchestrator.api.files import artifacts_json
from orchestrator.api.listings import JsonStream
from orchestrator.api.pages import page, prefers_html
from orchestrator.api.routing import Content, OptionalHeader, Route
from orchestrator.api.sessions import outline_json, session_for, turns_json
from orchestrator.protocol.answers.sessions import Share, SharedSession
from orchestrator.protocol.errors import UhpError
from orchestrator.store import files, shares
from orchestrator.store.database import Transaction
from orchestrator.store.sessions import find_session
from orchestrator.workspace.artifacts import ARTIFACT_PURPOSE

router = APIRouter(tags=["sharing"], route_class=Route)

SharePage = Annotated[
    HTMLResponse, Content("text/html"), Content("text/html", status=404, description="There is no such link.")
]


class ShareRequest(BaseModel):
    model_config = ConfigDict(strict=True)

    enabled: bool = True


@router.post("/v1/sessions/{session_id}/share")
async def share_session(
    caller: MayWork,
    doors: uses.Doors,
    settings: uses.Settings,
    session_id: str,
    body: Annotated[JsonBody[ShareRequest], Depends(Takes(ShareRequest, optional=True))],
) -> JsonResponse[Share]:
    await session_for(caller, session_id, "own")
    async with body.read(caller) as wanted:
        share_id = await _set(caller, doors, session_id, enabled=wanted.enabled)
        return _share_json(settings.link_base, share_id, enabled=wanted.enabled)


@router.get("/v1/sessions/{session_id}/share")
async def read_share(
    caller: MayWork, doors: uses.Doors, settings: uses.Settings, session_id: str
) -> JsonResponse[Share]:
    session = await session_for(caller, session_id, "own")
    if share_id := await caller.read(lambda tx: doors.open_link(tx, session)):
        return _share_json(settings.link_base, share_id, enabled=True)
    raise UhpError("fumehood_not_found", "The session is not shared.")


@router.delete("/v1/sessions/{session_id}/share")
async def revoke_share(
    caller: MayWork, doors: uses.Doors, settings: uses.Settings, session_id: str
) -> JsonResponse[Share]:
    await session_for(caller, session_id, "own")
    return _share_json(settings.link_base, await _set(caller, doors, session_id, enabled=False), enabled=False)


@router.get("/v1/shares/{share_id}")
async def view_share(doors: uses.Doors, share_id: str, request: Request) -> JsonStream[SharedSession] | SharePage:
    """A page for a client that prefers text/html, and JSON for any other."""
    try:
        guest, session = await doors.by_link(request, share_id)
    except UhpError as refused:
        if prefers_html(request):
            return page("share.html", refused.status)  # The page fetches the JSON, and shows its error.
        raise
    if prefers_html(request):
        return page("share.html")

    def view() -> SharedSession:
        return {
            "object": "session.shared",
            "session": outline_json(session),
            "turns": turns_json(guest, session.id),
            "files": artifacts_json(guest, session.id),
        }

    return JsonStream(guest, view, {"vary": "accept"})


@router.get("/v1/shares/{share_id}/files/{file_id}/content")
async def download_shared_file(
    doors: uses.Doors,
    blobs: uses.Blobs,
    share_id: str,
    file_id: str,
    request: Request,
    range: OptionalHeader = None,
    if_range: OptionalHeader = None,
) -> FileOrRange:
    guest, session = await doors.by_link(request, share_id)
    file = await guest.read(lambda tx: files.get(tx, file_id))
    if not file or file.session_id != session.id or file.purpose != ARTIFACT_PURPOSE:
        raise UhpError("file_not_found", "There is no such file.")
    guest.object_id = file.id
    return download(guest, blobs, file, range, if_range)


async def _set(caller: Caller, doors: Doors, session_id: str, *, enabled: bool) -> str:
    """Returns the link's id."""

    def change(tx: Transaction) -> str:
        shares.lock(tx, session_id)
        session = find_session(tx, caller.reach, session_id, "own")
        share_id, key_id = doors.open_link(tx, session), session.share_key
        if not share_id:
            share_id, key_id = f"shr_{secrets.token_hex(24)}", caller.key_id
        shares.put(tx, session, share_id if enabled else None, key_id)
        caller.append(tx)
        return share_id

    return await (caller.db.write(change) if enabled else caller.db.erase(change))


def _share_json(link_base: str, share_id: str, *, enabled: bool) -> JsonResponse[Share]:
    url = f"{link_base}/v1/shares/{share_id}"
    return JsonResponse({"id": share_id, "object": "session.share", "url": url, "enabled": enabled})
