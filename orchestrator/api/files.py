"""Uploads and artifacts, under the protocol's routes and the OpenAI SDK's."""

import asyncio
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, NoReturn

from fastapi import APIRouter, Query, Request

from orchestrator.api import uses
from orchestrator.api.bodies import JsonResponse
from orchestrator.api.callers import Caller, MayWork
from orchestrator.api.downloads import Download, FileOrRange, attachment, download
from orchestrator.api.listings import JsonStream, page_of, read
from orchestrator.api.routing import JSON, Content, OptionalHeader, Route
from orchestrator.api.sessions import session_for
from orchestrator.api.uploads import Upload, UploadForm
from orchestrator.protocol.answers.common import Deleted, Error
from orchestrator.protocol.answers.files import Container, File, FileList, FilePage
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.ids import container_of, new_id, session_of
from orchestrator.protocol.validation import invalid
from orchestrator.store import files
from orchestrator.store.database import Transaction
from orchestrator.store.erasure import erase_upload
from orchestrator.store.files import Order
from orchestrator.store.responses import find_file
from orchestrator.store.tables import FileRow
from orchestrator.workspace import artifacts
from orchestrator.workspace.checkpoint import snapshot_of

router = APIRouter(tags=["files"], route_class=Route)

PageSize = Annotated[int, Query(ge=1, le=10_000)]
_ROWS_AT_ONCE = 500


@router.post("/v1/files")
async def upload_file(
    caller: MayWork, blobs: uses.Blobs, request: Annotated[Request, Content("multipart/form-data", UploadForm)]
) -> JsonResponse[File]:
    file_id = new_id("file")
    try:
        async with blobs.draft(file_id) as draft:
            upload = Upload(draft, caller.allowance.limits.upload_bytes)
            await upload.receive(request, caller)
        row = FileRow(
            id=file_id,
            tenant=caller.tenant,
            user=caller.user,
            filename=upload.filename,
            purpose=upload.purpose,
            media_type=upload.media_type,
            size=draft.size,
            blob=draft.name,
            created_at=int(time.time()),
        )

        def record(tx: Transaction) -> None:
            files.add_upload(tx, row)
            caller.account.require_storage_in(tx)
            caller.append(tx, file_id)

        await caller.db.write(record)
    except Exception:
        await asyncio.to_thread(blobs.remove_owner, file_id)
        raise
    return JsonResponse(_file_json(row))


@router.get("/v1/files")
async def list_uploads(
    caller: MayWork, limit: PageSize = 1000, after: str = "", order: Order = "desc", purpose: str = ""
) -> JsonStream[FilePage]:
    def page(tx: Transaction) -> FilePage:
        rows = files.uploads(tx, caller.reach, purpose, _after(tx, caller, after), order, limit + 1)
        return _page(rows, limit, _file_json)

    return JsonStream.of(caller, page)


@router.get("/v1/files/{file_id}")
async def read_file(caller: MayWork, file_id: str) -> JsonResponse[File]:
    return JsonResponse(_file_json(await _find(caller, file_id)))


@router.get("/v1/files/{file_id}/content")
async def download_file(
    caller: MayWork,
    blobs: uses.Blobs,
    file_id: str,
    range: OptionalHeader = None,
    if_range: OptionalHeader = None,
) -> FileOrRange:
    return download(caller, blobs, await _find(caller, file_id), range, if_range)


@router.delete("/v1/files/{file_id}")
async def delete_file(caller: MayWork, store: uses.Store, file_id: str) -> JsonResponse[Deleted]:
    if (await _find(caller, file_id)).session_id:
        raise invalid("file_id", "This file belongs to a session, and goes when the session is deleted.")

    def erase(tx: Transaction) -> None:
        erase_upload(tx, file_id)
        caller.append(tx)

    await store.db.erase(erase)
    await store.remove_content(file_id)
    return JsonResponse({"id": file_id, "object": "file", "deleted": True})


@router.get("/v1/sessions/{session_id}/files")
async def list_artifacts(caller: MayWork, session_id: str) -> JsonStream[FileList]:
    """The newest version of each file that any turn wrote."""
    await session_for(caller, session_id)
    return JsonStream(caller, lambda: {"files": artifacts_json(caller, session_id)})


@router.get("/v1/sessions/{session_id}/files/archive")
async def download_archive(
    caller: MayWork, blobs: uses.Blobs, session_id: str
) -> Annotated[Download, Content("application/zip")]:
    snapshot = snapshot_of((await session_for(caller, session_id)).turn_workspace)
    content = artifacts.archive(blobs, session_id, snapshot)
    return attachment(caller, content, f"{session_id}.zip", {}, trees=[snapshot])


@router.get("/v1/containers/{container_id}")
async def read_container(caller: MayWork, container_id: str) -> JsonResponse[Container]:
    session = await session_for(caller, session_of(container_id))
    return JsonResponse(
        {
            "id": container_id,
            "object": "container",
            "name": session.id,
            "status": "active",
            "created_at": session.created_at_ns // 10**9,
            "last_active_at": session.updated_at,
        }
    )


@router.get("/v1/containers/{container_id}/files")
async def list_container_files(
    caller: MayWork, container_id: str, limit: PageSize = 1000, after: str = "", order: Order = "desc"
) -> JsonStream[FilePage]:
    def page(tx: Transaction) -> FilePage:
        rows = files.artifacts(tx, session.id, _after(tx, caller, after), order, limit + 1)
        return _page(rows, limit, _container_file_json)

    session = await session_for(caller, session_of(container_id))
    return JsonStream.of(caller, page)


@router.get("/v1/containers/{container_id}/files/{file_id}")
async def read_container_file(caller: MayWork, container_id: str, file_id: str) -> JsonResponse[File]:
    return JsonResponse(_container_file_json(await _find(caller, file_id, container_id)))


@router.get("/v1/containers/{container_id}/files/{file_id}/content")
async def download_artifact(
    caller: MayWork,
    blobs: uses.Blobs,
    container_id: str,
    file_id: str,
    range: OptionalHeader = None,
    if_range: OptionalHeader = None,
) -> FileOrRange:
    return download(caller, blobs, await _find(caller, file_id, container_id), range, if_range)


@router.get("/v1/containers/{container_id}/files/{file_id}/pdf")
async def preview_artifact(
    caller: MayWork, container_id: str, file_id: str
) -> Annotated[NoReturn, Content(JSON, Error, status=501, description="This server converts no files.")]:
    await _find(caller, file_id, container_id)
    raise UhpError("preview_unavailable", "This server does not convert files: download the file instead.")


def artifacts_json(caller: Caller, session_id: str) -> Iterator[list[File]]:
    """By name. Each part goes on from the last name, so a turn that ends meanwhile makes none come twice."""
    last = ""

    def part(tx: Transaction) -> list[File]:
        nonlocal last
        rows = files.artifacts_by_name(tx, session_id, last, _ROWS_AT_ONCE)
        last = rows[-1].filename if rows else last
        return list(map(_file_json, rows))

    return iter(lambda: read(caller, part), [])


def _file_json(row: FileRow) -> File:
    file: File = {
        "id": row.id,
        "object": "file",
        "filename": row.filename,
        "bytes": row.size,
        "created_at": row.created_at,
        "purpose": row.purpose,
        "status": "processed",
    }
    if row.session_id:
        file["container_id"] = container_of(row.session_id)
    return file


def _container_file_json(row: FileRow) -> File:
    return {
        **_file_json(row),
        "object": "container.file",
        "path": row.filename,
        "source": "assistant" if row.purpose == artifacts.ARTIFACT_PURPOSE else "user",
    }


def _after(tx: Transaction, caller: Caller, file_id: str) -> FileRow | None:
    return find_file(tx, caller.reach, file_id, "after") if file_id else None


def _page(rows: Sequence[FileRow], limit: int, view: Callable[[FileRow], File]) -> FilePage:
    data, rest = page_of(rows, limit, view)
    return {**rest, "data": data}


async def _find(caller: Caller, file_id: str, container_id: str | None = None) -> FileRow:
    row = await caller.read(lambda tx: find_file(tx, caller.reach, file_id))
    if container_id is not None and row.session_id != session_of(container_id):
        raise UhpError("file_not_found", "There is no such file.")
    caller.session_id, caller.object_id = row.session_id, row.id
    return row
