"""A task's input files: stored and named when it is admitted, and delivered when it starts."""

import asyncio
import base64
import hashlib
import re
import time
from collections.abc import Iterator
from pathlib import PurePosixPath

from orchestrator.harnesses.interface import Image
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.task import Attachment
from orchestrator.protocol.validation import invalid
from orchestrator.sandbox.client import Sandbox, file_header
from orchestrator.settings.limits import Limits
from orchestrator.store.blobs import Blobs
from orchestrator.store.tables import BlobRow, FileRow, SessionRow
from orchestrator.tasks.plan import Attached
from orchestrator.workspace import manifest
from orchestrator.workspace.checkpoint import snapshot_of
from orchestrator.workspace.restore import send_records
from sandbox_agent import layout

MAX_NAME_BYTES = 240  # The filesystem's 255, less room for a number.
_IMAGE_MARKS = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8",
    "image/webp": rb"RIFF....WEBP",
}


def plain_name(filename: str, param: str) -> str:
    """Without any folder part, so that it cannot lead anywhere but the top of the workspace."""
    name = re.split(r"[/\\]", filename)[-1].strip()
    if name in ("", ".", "..") or re.search(r"[\x00-\x1f\x7f]", name) or len(name.encode()) > MAX_NAME_BYTES:
        raise invalid(param, f"{param} should be a file name of 1 to {MAX_NAME_BYTES} bytes with no control character.")
    return name


def take_in(
    blobs: Blobs, limits: Limits, session: SessionRow, attachments: list[Attachment], known: dict[str, FileRow]
) -> tuple[list[Attached], list[FileRow | BlobRow]]:
    """Blocks. Returns the files, and the rows that record the inline ones."""
    entries = manifest.load(blobs, session.id, snapshot_of(session.turn_workspace))
    taken = {entry.path.decode(errors="replace") for entry in entries if b"/" not in entry.path}
    attached: list[Attached] = []
    rows: list[FileRow | BlobRow] = []
    with blobs.draft(session.id) as draft:
        for attachment in attachments:
            row = known.get(attachment.file_id) if attachment.data is None else None
            name = plain_name(attachment.filename or (row.filename if row else "image"), f"{attachment.param}.filename")
            if row is None:
                data = attachment.data or b""
                row = FileRow(
                    id=attachment.file_id,
                    tenant=session.tenant,
                    session_id=session.id,
                    filename=name,
                    purpose="user_data",
                    size=len(data),
                    blob=draft.name,
                    offset=draft.size,
                    created_at=int(time.time()),
                )
                draft.write(data)
                rows.append(row)
            file = Attached(name=name, owner=row.owner, blob=row.blob, offset=row.offset, size=row.size)
            if attachment.is_image:
                file.media_type = _image_type(blobs, attachment, file)
            else:
                file.name = _unused(name, taken)
            attached.append(file)
        if sum(file.size for file in attached if file.media_type) > limits.image_bytes:
            message = f"A task's images may add up to {limits.image_bytes} bytes (limits.image_bytes)."
            raise UhpError("file_too_large", message, param="input", detail={"max_bytes": limits.image_bytes})
        if rows:
            draft.keep()
            rows.append(BlobRow(owner=session.id, name=draft.name, tenant=session.tenant, size=draft.size))
    return attached, rows


async def deliver(blobs: Blobs, sandbox: Sandbox, attachments: list[Attached]) -> dict[str, str]:
    """Writes the files into the workspace, and returns their hashes."""
    digests = {}

    def records() -> Iterator[bytes]:
        for file in attachments:
            if not file.media_type:
                yield file_header(f"{layout.WORKSPACE}/{file.name}", file.size)
                digest = hashlib.sha256()
                for chunk in blobs.read(file.owner, file.blob, file.offset, file.size):
                    digest.update(chunk)
                    yield chunk
                digests[file.name] = digest.hexdigest()

    if any(not file.media_type for file in attachments):
        await send_records(sandbox, records())
    return digests


async def images(blobs: Blobs, attachments: list[Attached]) -> tuple[Image, ...]:
    def load(file: Attached) -> Image:
        return Image(
            file.media_type, base64.b64encode(blobs.get(file.owner, file.blob, file.offset, file.size)).decode()
        )

    return tuple([await asyncio.to_thread(load, file) for file in attachments if file.media_type])


def _image_type(blobs: Blobs, attachment: Attachment, file: Attached) -> str:
    """By content, because providers refuse an image whose declared type is wrong."""
    start = attachment.data
    if start is None:
        start = blobs.get(file.owner, file.blob, file.offset, min(file.size, 16))
    for media_type, mark in _IMAGE_MARKS.items():
        if re.match(mark, start, re.DOTALL):
            return media_type
    raise invalid(attachment.param, f"{attachment.param} is not a PNG, JPEG, GIF or WebP image.")


def _unused(name: str, taken: set[str]) -> str:
    path, number = PurePosixPath(name), 1
    while name in taken:
        number += 1
        name = f"{path.stem}-{number}{path.suffix}"
    taken.add(name)
    return name
