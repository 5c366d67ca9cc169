"""Read-only links to a session. A link's id opens nothing else."""

import secrets
import time
from typing import Annotated

from fastapi import APIRouter, Depends, Request
from pydantic import BaseModel, ConfigDict, Field
from starlette.responses import HTMLResponse

from orchestrator.api import uses
from orchestrator.api.bodies import JsonBody, JsonResponse, Takes
from orchestrator.api.callers import Doors, MayManage, MayWork
from orchestrator.api.downloads import FileOrRange, download
from orchestrator.api.files import artifacts_json
from orchestrator.api.listings import JsonStream, PageSize, page_of
from orchestrator.api.pages import page, prefers_html
from orchestrator.api.queries import refuse_unknown
from orchestrator.api.routing import Content, OptionalHeader, Route
from orchestrator.api.sessions import locked_session, outline_json, session_for, turns_json
from orchestrator.protocol.answers.sessions import ListedShare, Share, SharedSession, SharePage
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.validation import invalid
from orchestrator.store import files, keys, shares
from orchestrator.store.database import Transaction
from orchestrator.store.tables import SessionRow
from orchestrator.workspace.artifacts import ARTIFACT_PURPOSE

router = APIRouter(tags=["sharing"], route_class=Route)

LinkPage = Annotated[
    HTMLResponse,
    Content("text/html"),
    Content("text/html", status=401, description="The link needs a sign-in."),
    Content("text/html", status=404, description="There is no such link."),
]


class ShareRequest(BaseModel):
    model_config = ConfigDict(strict=True)

    enabled: bool = True
    fumehood_expires_in: Annotated[int, Field(gt=0, lt=2**32, description="Seconds.")] | None = None


@router.post("/v1/sessions/{session_id}/share")
async def share_session(
    caller: MayWork,
    doors: uses.Doors,
    settings: uses.Settings,
    session_id: str,
    body: Annotated[JsonBody[ShareRequest], Depends(Takes(ShareRequest, optional=True))],
) -> JsonResponse[Share]:
    """A link that is open already stays the same, and keeps its expiry unless a new one is given."""

    def publish(tx: Transaction) -> Share:
        session = locked_session(tx, caller, session_id)
        expires_at = lasts and int(time.time()) + lasts
        if not doors.is_link_open(tx, session):
            shares.put(tx, session, _new_id(), caller.key_id, expires_at)
        elif asked:
            shares.put(tx, session, session.share_id, session.share_key, expires_at)
        caller.append(tx, expires_at=session.share_expires_at)
        return _share_json(tx, doors, settings, session)

    await session_for(caller, session_id, "own")
    async with body.read(caller) as wanted:
        if not wanted.enabled:
            return await revoke_share(caller, doors, settings, session_id)
        links, asked = doors.links_of(caller.tenant), wanted.fumehood_expires_in
    if links.access == "off":
        raise UhpError("fumehood_links_off", "This tenant has turned links off: share the session with a user instead.")
    if asked and links.seconds and asked > links.seconds:
        message = f"A link may last at most {links.expire_days:g} days (links.expire_days)."
        raise invalid("fumehood_expires_in", message)
    lasts = asked or links.seconds
    return JsonResponse(await caller.db.write(publish))


@router.get("/v1/sessions/{session_id}/share")
async def read_share(
    caller: MayWork, doors: uses.Doors, settings: uses.Settings, session_id: str
) -> JsonResponse[Share]:
    session = await session_for(caller, session_id, "own")
    if (share := await caller.read(lambda tx: _share_json(tx, doors, settings, session)))["enabled"]:
        return JsonResponse(share)
    raise UhpError("fumehood_not_found", "The session is not shared.")


@router.delete("/v1/sessions/{session_id}/share")
async def revoke_share(
    caller: MayWork, doors: uses.Doors, settings: uses.Settings, session_id: str
) -> JsonResponse[Share]:
    def revoke(tx: Transaction) -> Share:
        session = locked_session(tx, caller, session_id)
        share = _share_json(tx, doors, settings, session)
        shares.put(tx, session, None, None, None)
        caller.append(tx)
        return share | {"enabled": False}

    await session_for(caller, session_id, "own")
    return JsonResponse(await caller.db.erase(revoke))


@router.get("/v1/shares", dependencies=[Depends(refuse_unknown)])
async def list_shares(
    caller: MayManage, doors: uses.Doors, settings: uses.Settings, after: str = "", limit: PageSize = 100
) -> JsonStream[SharePage]:
    """Also those that do not open now but could again, as when links are off or their key has ended."""

    def listing(tx: Transaction) -> SharePage:
        def view(session: SessionRow) -> ListedShare:
            key = keys.get(tx, session.share_key) if session.share_key else None
            return {
                "id": session.id,
                "title": session.title,
                "user": key.user if key else None,
                "key_id": session.share_key,
                "share": _share_json(tx, doors, settings, session),
            }

        data, rest = page_of(shares.linked(tx, caller.tenant, after, limit + 1), limit, view)
        return {**rest, "data": data}

    return JsonStream.of(caller, listing)


@router.get("/v1/shares/{share_id}")
async def view_share(doors: uses.Doors, share_id: str, request: Request) -> JsonStream[SharedSession] | LinkPage:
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
            "turns": turns_json(guest, session.id, names=False),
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


def _new_id() -> str:
    return f"shr_{secrets.token_hex(24)}"


def _share_json(tx: Transaction, doors: Doors, settings: uses.Settings, session: SessionRow) -> Share:
    share_id = session.share_id or _new_id()  # The protocol wants one even from revoking what is not shared.
    return {
        "id": share_id,
        "object": "session.share",
        "url": f"{settings.link_base}/v1/shares/{share_id}",
        "enabled": doors.is_link_open(tx, session),
        "fumehood_expires_at": doors.link_expiry(tx, session),
        "fumehood_needs_sign_in": doors.links_of(session.tenant).access == "signed-in",
    }
