"""Stored bytes on their way out. They are hostile, so a browser may save them but never run them."""

import asyncio
import re
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import nullcontext
from typing import Annotated
from urllib.parse import quote

from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from orchestrator.api.callers import Caller
from orchestrator.api.routing import Content
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.media import media_type_of
from orchestrator.store.blobs import CHUNK_BYTES, Blobs
from orchestrator.store.tables import FileRow
from orchestrator.workspace.manifest import Snapshot

LOADED_PER_MANIFEST_BYTE = 20  # It is compressed, and each of its entries becomes several objects.


class Download(StreamingResponse):
    """Reads its first bytes before it answers, so that a store that is away gives an error and not a cut body.

    Content that is worked out from `trees` is made under the tenant's lock, which is not held while the client is
    waited for.
    """

    def __init__(
        self,
        caller: Caller,
        content: Iterator[bytes],
        status: int,
        headers: dict[str, str],
        trees: Collection[Snapshot] = (),
    ) -> None:
        super().__init__((), status, headers)
        self._caller = caller
        self._content = content
        self._lock = caller.account.computing if trees else nullcontext()
        self._memory = min(int(headers.get("content-length", CHUNK_BYTES)), CHUNK_BYTES) + memory_for(trees)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._caller.allowance.downloads.take(self._caller.visit, self._memory)
        try:
            self.body_iterator = self._chunks(await self._next())
        except FileNotFoundError:
            raise UhpError("file_not_found", "The content has just been deleted.") from None
        await super().__call__(scope, receive, send)

    async def _chunks(self, chunk: bytes | None) -> AsyncIterator[bytes]:
        while chunk is not None:
            yield chunk
            chunk = await self._next()

    async def _next(self) -> bytes | None:
        async with self._lock:
            return await asyncio.to_thread(next, self._content, None)


AnyFile = Annotated[Download, Content("*/*")]
FileOrRange = Annotated[AnyFile, Content("*/*", status=206, description="The range that was asked for.")]


def memory_for(trees: Collection[Snapshot]) -> int:
    return sum(tree.manifest_bytes for tree in set(trees)) * LOADED_PER_MANIFEST_BYTE


def attachment(
    caller: Caller,
    content: Iterator[bytes],
    filename: str,
    headers: dict[str, str],
    status: int = 200,
    trees: Collection[Snapshot] = (),
) -> Download:
    name = filename.rpartition("/")[2]
    fallback = re.sub(r"[^A-Za-z0-9._ -]", "_", name)
    disposition = f"attachment; filename=\"{fallback}\"; filename*=UTF-8''{quote(name, safe='')}"
    headers = {"content-type": media_type_of(name), "content-disposition": disposition, **headers}
    return Download(caller, content, status, headers, trees)


def download(caller: Caller, blobs: Blobs, file: FileRow, wanted: str | None, if_range: str | None) -> Download:
    """A file id never changes its bytes, so it serves as the ETag."""
    headers = {"accept-ranges": "bytes", "etag": f'"{file.id}"'}
    part = _range(wanted, file.size) if if_range in (None, headers["etag"]) else None
    start, end = part or (0, file.size)
    headers["content-length"] = str(end - start)
    if part:
        headers["content-range"] = f"bytes {start}-{end - 1}/{file.size}"
    content = blobs.read(file.owner, file.blob, file.offset + start, end - start)
    return attachment(caller, content, file.filename, headers, 206 if part else 200)


def _range(header: str | None, size: int) -> tuple[int, int] | None:
    """HTTP lets a server ignore any other form, such as several ranges."""
    match = re.fullmatch(r"bytes=([0-9]{0,19})-([0-9]{0,19})", (header or "").strip(), re.IGNORECASE)
    first, last = match.groups() if match else ("", "")
    if not (first or last) or (first and last and int(last) < int(first)):
        return None
    start, end = (int(first), min(size, int(last or size) + 1)) if first else (max(0, size - int(last)), size)
    if start >= end:
        message, headers = f"The file has only {size} bytes.", {"content-range": f"bytes */{size}"}
        raise UhpError("fumehood_range_not_satisfiable", message, headers=headers)
    return start, end
