"""An environment's source files."""

import asyncio
import hashlib
import time
from functools import partial

from fastapi import APIRouter, Request
from starlette.responses import Response

from orchestrator.api.bodies import JsonResponse, bounded, json_body, take_room_for_chunks
from orchestrator.api.context import Authenticated, Caller
from orchestrator.api.downloads import attachment
from orchestrator.api.environments import owned_environment
from orchestrator.api.listings import JsonStream
from orchestrator.environments import imports, source
from orchestrator.protocol.environment import GitImport, NewDirectory, refusal, source_path
from orchestrator.protocol.errors import UhpError, too_large
from orchestrator.protocol.validation import M, parse
from orchestrator.store.blobs import CHUNK_BYTES
from orchestrator.store.tables import Json
from orchestrator.workspace import manifest
from orchestrator.workspace.artifacts import filename
from orchestrator.workspace.manifest import Entry
from sandbox_agent import records

router = APIRouter(prefix="/v1/environments/{environment_id}", tags=["environments"])


@router.get("/files")
async def list_source_files(caller: Authenticated, environment_id: str) -> Response:
    def listing() -> Json:
        row, files = caller.parts.environments.sources.read(caller.tenant, environment_id)
        return {"entries": list(map(_entry_json, files.values())), "count": row.files, "bytes": row.size}

    return JsonStream(caller, listing)


@router.get("/files/{path:path}")
async def download_source_file(caller: Authenticated, environment_id: str, path: str) -> Response:
    name, sources = source_path(path), caller.parts.environments.sources
    async with caller.account.computing:
        entry = await asyncio.to_thread(lambda: sources.read(caller.tenant, environment_id)[1].get(name))
    caller.object_id = environment_id
    if not entry:
        raise UhpError("file_not_found", "The environment has no such file.")
    if not entry.has_content:
        raise refusal("That path is a folder.", "path")
    content = manifest.content(caller.parts.services.store.blobs, environment_id, entry)
    return attachment(caller, content, path, {"content-length": str(entry.size)})


@router.put("/files/{path:path}")
async def write_source_file(caller: Authenticated, environment_id: str, path: str, request: Request) -> JsonResponse:
    await owned_environment(caller, environment_id)
    name = source_path(path)
    entry = await _receive(caller, environment_id, request)

    def change(files: source.Files) -> None:
        # A PUT has no mode, so a program that was imported stays one.
        source.place(files, [entry._replace(path=name, mode=files.get(name, entry).mode)])

    await caller.parts.environments.sources.edit(caller, environment_id, change, (entry.pack, entry.size))
    return JsonResponse({"path": filename(name), "bytes": entry.size, "dir": False})


@router.delete("/files/{path:path}")
async def delete_source_file(caller: Authenticated, environment_id: str, path: str) -> JsonResponse:
    await owned_environment(caller, environment_id)
    name = source_path(path)
    await caller.parts.environments.sources.edit(caller, environment_id, lambda files: source.remove(files, name))
    return JsonResponse({"path": filename(name), "deleted": True})


@router.post("/directories")
async def create_source_directory(caller: Authenticated, environment_id: str, request: Request) -> JsonResponse:
    await owned_environment(caller, environment_id)
    async with json_body(caller, request, partial(_parse, NewDirectory)) as wanted:
        entry = Entry(source_path(wanted.path), records.FOLDER, 0o755, time.time_ns())
    await caller.parts.environments.sources.edit(caller, environment_id, lambda files: source.place(files, [entry]))
    return JsonResponse({"path": filename(entry.path), "dir": True})


@router.post("/import")
async def import_source(
    caller: Authenticated, environment_id: str, request: Request, replace: bool = False
) -> JsonResponse:
    row, services = await owned_environment(caller, environment_id), caller.parts.services
    jobs, sources = caller.parts.environments.jobs, caller.parts.environments.sources
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() == "application/json":
        async with json_body(caller, request, partial(_parse, GitImport)) as wanted:
            replace |= wanted.replace
        return JsonResponse(await imports.import_repository(jobs, sources, caller, row, wanted.git, replace=replace))
    archive = await _receive(caller, environment_id, request)
    try:
        if not archive.size:
            raise refusal("The body is empty: send a ZIP or a tar archive.")
        return JsonResponse(
            await imports.import_archive(jobs, sources, caller, row, archive.pack, archive.size, replace=replace)
        )
    finally:
        await asyncio.to_thread(services.store.blobs.remove, environment_id, [archive.pack])


def _parse(model: type[M], body: object) -> M:
    return parse(model, body, status=422, code="environment_invalid")


def _entry_json(entry: Entry) -> Json:
    return {
        "path": filename(entry.path),
        "dir": not entry.has_content,
        "bytes": entry.size,
        "mtime": entry.mtime // 10**9,
    }


async def _receive(caller: Caller, environment_id: str, request: Request) -> Entry:
    """Stores the body as a blob with no row yet."""
    services = caller.parts.services
    max_bytes, room = services.settings.limits.upload_bytes, await caller.account.storage_left()
    await take_room_for_chunks(caller, request)
    digest, batch = hashlib.sha256(), bytearray()
    with services.store.blobs.draft(environment_id) as draft:

        def write() -> None:
            digest.update(batch)
            draft.write(bytes(batch))
            batch.clear()

        async for chunk in bounded(request, max_bytes, too_large("An upload", max_bytes, "upload_bytes")):
            batch += chunk
            if draft.size + len(batch) > room:
                raise caller.account.storage_refusal()
            if len(batch) >= CHUNK_BYTES:
                await asyncio.to_thread(write)
        await asyncio.to_thread(write)
        await asyncio.to_thread(draft.keep)
    return Entry(b"", records.FILE, 0o644, time.time_ns(), b"", draft.size, digest.digest(), draft.name)
