"""An environment's source files."""

import asyncio
import hashlib
import time
from functools import partial
from typing import Annotated, cast

from fastapi import APIRouter, Depends, Request
from msgspec.structs import replace

from orchestrator.api import uses
from orchestrator.api.bodies import JsonBody, JsonResponse, Takes, bounded, take_room_for_chunks
from orchestrator.api.callers import Caller, MayConfigure, MayWork
from orchestrator.api.downloads import AnyFile, attachment, memory_for
from orchestrator.api.environments import owned_environment
from orchestrator.api.listings import JsonStream
from orchestrator.api.routing import JSON, Bytes, Content, Route
from orchestrator.environments import imports, source
from orchestrator.protocol.answers.environments import ImportResult, SourceDeleted, SourceEntry, SourceListing
from orchestrator.protocol.environment import GitImport, NewDirectory, refusal, source_path
from orchestrator.protocol.errors import UhpError, too_large
from orchestrator.store.blobs import CHUNK_BYTES, Blobs
from orchestrator.workspace import manifest
from orchestrator.workspace.artifacts import filename
from orchestrator.workspace.batches import in_lists
from orchestrator.workspace.checkpoint import snapshot_of
from orchestrator.workspace.manifest import Entry
from sandbox_agent import records

router = APIRouter(prefix="/v1/environments/{environment_id}", tags=["environments"], route_class=Route)


@router.get("/files")
async def list_source_files(
    caller: MayWork, environments: uses.Environments, environment_id: str
) -> JsonStream[SourceListing]:
    def listing() -> SourceListing:
        row, tree = environments.sources.read(caller.tenant, environment_id)
        return {"entries": in_lists(map(_entry_json, tree)), "count": row.files, "bytes": row.size}

    source_tree = snapshot_of((await owned_environment(caller, environment_id)).source)
    await caller.allowance.downloads.take(caller.visit, memory_for([source_tree]))
    return JsonStream(caller, listing)


@router.get("/files/{path:path}")
async def download_source_file(
    caller: MayWork, environments: uses.Environments, blobs: uses.Blobs, environment_id: str, path: str
) -> AnyFile:
    name = source_path(path)

    def find() -> Entry | None:
        _, tree = environments.sources.read(caller.tenant, environment_id)
        return next((entry for entry in tree if entry.path == name), None)

    async with caller.account.computing:
        entry = await asyncio.to_thread(find)
    caller.object_id = environment_id
    if not entry:
        raise UhpError("file_not_found", "The environment has no such file.")
    if not entry.has_content:
        raise refusal("That path is a folder.", "path")
    return attachment(caller, manifest.content(blobs, environment_id, entry), path, {"content-length": str(entry.size)})


@router.put("/files/{path:path}")
async def write_source_file(
    caller: MayConfigure,
    environments: uses.Environments,
    blobs: uses.Blobs,
    environment_id: str,
    path: str,
    request: Annotated[Request, Content("application/octet-stream", Bytes, optional=True)],
) -> JsonResponse[SourceEntry]:
    await owned_environment(caller, environment_id)
    name = source_path(path)
    entry = await _receive(caller, blobs, environment_id, request)
    # A PUT has no mode, so a program that was imported stays one.
    change = partial(source.with_entries, entries=[replace(entry, path=name)], keep_modes=True)
    await environments.sources.edit(caller, environment_id, change, (entry.pack, entry.size))
    return JsonResponse({"path": filename(name), "bytes": entry.size, "dir": False})


@router.delete("/files/{path:path}")
async def delete_source_file(
    caller: MayConfigure, environments: uses.Environments, environment_id: str, path: str
) -> JsonResponse[SourceDeleted]:
    await owned_environment(caller, environment_id)
    name = source_path(path)
    await environments.sources.edit(caller, environment_id, partial(source.without, path=name))
    return JsonResponse({"path": filename(name), "deleted": True})


@router.post("/directories")
async def create_source_directory(
    caller: MayConfigure,
    environments: uses.Environments,
    environment_id: str,
    body: Annotated[JsonBody[NewDirectory], Depends(Takes(NewDirectory, status=422, code="environment_invalid"))],
) -> JsonResponse[SourceEntry]:
    await owned_environment(caller, environment_id)
    async with body.read(caller) as wanted:
        entry = Entry(source_path(wanted.path), records.FOLDER, 0o755, time.time_ns())
    await environments.sources.edit(caller, environment_id, partial(source.with_entries, entries=[entry]))
    return JsonResponse({"path": filename(entry.path), "dir": True})


@router.post("/import")
async def import_source(
    caller: MayConfigure,
    environments: uses.Environments,
    blobs: uses.Blobs,
    environment_id: str,
    body: Annotated[JsonBody[GitImport], Depends(Takes(GitImport, status=422, code="environment_invalid"))],
    request: Annotated[Request, Content("application/octet-stream", Bytes)],
    replace: bool = False,
) -> JsonResponse[ImportResult]:
    row, jobs, sources = await owned_environment(caller, environment_id), environments.jobs, environments.sources
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() == JSON:
        async with body.read(caller) as wanted:
            replace |= wanted.replace
        result = await imports.import_repository(jobs, sources, caller, row, wanted.git, replace=replace)
        return JsonResponse(cast(ImportResult, result))
    archive = await _receive(caller, blobs, environment_id, request)
    try:
        if not archive.size:
            raise refusal("The body is empty: send a ZIP or a tar archive.")
        result = await imports.import_archive(jobs, sources, caller, row, archive.pack, archive.size, replace=replace)
        return JsonResponse(cast(ImportResult, result))
    finally:
        await asyncio.to_thread(blobs.remove, environment_id, [archive.pack])


def _entry_json(entry: Entry) -> SourceEntry:
    return {
        "path": filename(entry.path),
        "dir": not entry.has_content,
        "bytes": entry.size,
        "mtime": entry.mtime // 10**9,
    }


async def _receive(caller: Caller, blobs: Blobs, environment_id: str, request: Request) -> Entry:
    """Stores the body as a blob with no row yet."""
    max_bytes, room = caller.allowance.limits.upload_bytes, await caller.account.storage_left()
    await take_room_for_chunks(caller, request)
    digest, batch = hashlib.sha256(), bytearray()
    async with blobs.draft(environment_id) as draft:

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
