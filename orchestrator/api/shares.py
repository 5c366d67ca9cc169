"""Read-only links to a session. A link's id is its only credential, and opens nothing else."""

import secrets

from fastapi import APIRouter, Request
from pydantic import BaseModel, ConfigDict
from sqlmodel import Session as Transaction
from sqlmodel import select
from starlette.responses import Response

from orchestrator.api.bodies import JsonResponse, read_json
from orchestrator.api.context import Authenticated, Caller, Server
from orchestrator.api.downloads import download
from orchestrator.api.files import OptionalHeader, artifacts_json
from orchestrator.api.pages import page, prefers_html
from orchestrator.api.sessions import owned_session, session_json, turns_json
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.validation import parse
from orchestrator.store.tables import FileRow, Json, SessionRow
from orchestrator.tasks.records import find_session
from orchestrator.workspace.artifacts import ARTIFACT_PURPOSE

router = APIRouter(tags=["sharing"])


class ShareRequest(BaseModel):
    model_config = ConfigDict(strict=True)

    enabled: bool = True


@router.post("/v1/sessions/{session_id}/share")
async def share_session(caller: Authenticated, session_id: str, request: Request) -> JsonResponse:
    await owned_session(caller, session_id)
    limits = caller.parts.services.settings.limits
    wanted = await read_json(request, limits, lambda body: parse(ShareRequest, body), optional=True)
    return await _set(caller, session_id, enabled=wanted.enabled)


@router.get("/v1/sessions/{session_id}/share")
async def read_share(caller: Authenticated, session_id: str) -> JsonResponse:
    if share_id := (await owned_session(caller, session_id)).share_id:
        return _share_json(caller, share_id, enabled=True)
    raise UhpError("fumehood_not_found", "The session is not shared.")


@router.delete("/v1/sessions/{session_id}/share")
async def revoke_share(caller: Authenticated, session_id: str) -> JsonResponse:
    await owned_session(caller, session_id)
    return await _set(caller, session_id, enabled=False)


@router.get("/v1/shares/{share_id}")
async def view_share(parts: Server, share_id: str, request: Request) -> Response:
    """A page for a client that prefers text/html, and JSON for any other."""
    db = parts.services.store.db
    if not prefers_html(request):
        return await db.read(lambda tx: JsonResponse(shared_view(tx, share_id), headers={"vary": "accept"}))
    try:
        await db.read(lambda tx: _shared(tx, share_id))
    except UhpError as gone:
        return page("share.html", gone.status)  # The page fetches the JSON, and shows its error.
    return page("share.html")


@router.get("/v1/shares/{share_id}/files/{file_id}/content")
async def download_shared_file(
    parts: Server, share_id: str, file_id: str, range: OptionalHeader = None, if_range: OptionalHeader = None
) -> Response:
    def find(tx: Transaction) -> FileRow:
        session, file = _shared(tx, share_id), tx.get(FileRow, file_id)
        if not file or file.session_id != session.id or file.purpose != ARTIFACT_PURPOSE:
            raise UhpError("file_not_found", "There is no such file.")
        return file

    file = await parts.services.store.db.read(find)
    parts.services.audit.record(file.tenant, file.session_id, "api", action="download_shared_file", object=file.id)
    return download(parts.services.store.blobs, file, range, if_range)


def shared_view(tx: Transaction, share_id: str) -> Json:
    session = _shared(tx, share_id)
    facts = {
        key: value
        for key, value in session_json(session).items()
        if key not in ("harness_id", "branched_from", "environment", "fumehood_repository")
    }
    return {
        "object": "session.shared",
        "session": facts,
        "turns": turns_json(tx, session),
        "files": list(artifacts_json(tx, session.id)),
    }


def _shared(tx: Transaction, share_id: str) -> SessionRow:
    if session := tx.exec(select(SessionRow).where(SessionRow.share_id == share_id)).first():
        return session
    raise UhpError("fumehood_not_found", "There is no such link, or it was revoked.")


async def _set(caller: Caller, session_id: str, *, enabled: bool) -> JsonResponse:
    def change(tx: Transaction) -> str:
        session = find_session(tx, caller.tenant, session_id)
        share_id = session.share_id or f"shr_{secrets.token_hex(24)}"
        session.share_id = share_id if enabled else None
        return share_id

    return _share_json(caller, await caller.write(change), enabled=enabled)


def _share_json(caller: Caller, share_id: str, *, enabled: bool) -> JsonResponse:
    url = f"{caller.parts.services.settings.link_base}/v1/shares/{share_id}"
    return JsonResponse({"id": share_id, "object": "session.share", "url": url, "enabled": enabled})
