"""A task's input files: stored when it is admitted, and named and delivered when it starts."""

import asyncio
import base64
import hashlib
import re
import time
from collections.abc import Iterator
from itertools import chain
from pathlib import PurePosixPath

from pydantic import BaseModel

from orchestrator.adapters.interface import Image
from orchestrator.pool.live import LiveSandbox
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.task import Attachment
from orchestrator.protocol.validation import invalid
from orchestrator.sandbox.client import file_header
from orchestrator.sandbox.commands import Tail, run_command
from orchestrator.settings.limits import Limits
from orchestrator.store import sessions
from orchestrator.store.attachments import PURPOSE, erase_if_waiting
from orchestrator.store.blobs import Blobs
from orchestrator.store.database import Transaction
from orchestrator.store.tables import BlobRow, FileRow, SessionRow
from orchestrator.workspace import manifest
from orchestrator.workspace.checkpoint import snapshot_of
from orchestrator.workspace.listing import CheckpointError
from orchestrator.workspace.manifest import Snapshot
from orchestrator.workspace.restore import send_records
from sandbox_agent import layout

WHOLE_WORKSPACE = "."
_ARCHIVE = f"{layout.WORKSPACE}/.fumehood-folder"
_UNPACK = 'mkdir -p -- "$1" && tar --extract --no-same-owner --file "$0" -C "./$1"; code=$?; rm "$0"; exit $code'
MAX_NAME_BYTES = 240  # The filesystem's 255, less room for a number.
_IMAGE_MARKS = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8",
    "image/webp": rb"RIFF....WEBP",
}


class Attached(BaseModel):
    """A stored file that goes into the workspace under `name`, or to the model if it has a `media_type`."""

    name: str
    media_type: str = ""
    owner: str
    blob: str
    offset: int
    size: int
    is_executable: bool = False
    is_folder: bool = False  # It is a tar, to be unpacked. The name "." is the workspace itself.

    @staticmethod
    def of(row: FileRow, name: str = "") -> "Attached":
        return Attached(name=name, owner=row.owner, blob=row.blob, offset=row.offset, size=row.size)


class DeliveryError(Exception):
    """The message is fit for the client."""


def plain_name(filename: str, param: str) -> str:
    """Without any folder part, so that it cannot lead anywhere but the top of the workspace."""
    name = re.split(r"[/\\]", filename)[-1].strip()
    if name in ("", ".", "..") or re.search(r"[\x00-\x1f\x7f]", name) or len(name.encode()) > MAX_NAME_BYTES:
        raise invalid(param, f"{param} should be a file name of 1 to {MAX_NAME_BYTES} bytes with no control character.")
    return name


def copy_in(blobs: Blobs, session: SessionRow, known: dict[str, FileRow]) -> dict[str, FileRow]:
    """Blocks. The session's own copies of the uploads that were meant for one task, under the same ids."""
    copies = {}
    for row in known.values():
        if row.purpose == PURPOSE:
            with blobs.draft(session.id) as draft:
                try:
                    for chunk in blobs.read(row.owner, row.blob, row.offset, row.size):
                        draft.write(chunk)
                except FileNotFoundError:
                    raise _gone(row.id) from None
                draft.keep()
            place = {"session_id": session.id, "purpose": "user_data", "blob": draft.name, "user": None}
            copies[row.id] = FileRow.model_validate(row.model_dump() | place)
    return copies


def record_copies(tx: Transaction, session: SessionRow, copies: dict[str, FileRow]) -> None:
    """Each takes the place of its upload, whose content is then garbage."""
    for row in copies.values():
        if not erase_if_waiting(tx, row.id):
            raise _gone(row.id)
        blob = BlobRow(owner=session.id, name=row.blob, tenant=session.tenant, size=row.size)
        sessions.add_content(tx, session, [row, blob])


def take_in(
    blobs: Blobs, limits: Limits, session: SessionRow, attachments: list[Attachment], known: dict[str, FileRow]
) -> tuple[list[Attached], list[FileRow | BlobRow]]:
    """Blocks. Returns the files, and the rows that record the inline ones."""
    attached: list[Attached] = []
    rows: list[FileRow | BlobRow] = []
    with blobs.draft(session.id) as draft:
        for attachment in attachments:
            row = known.get(attachment.file_id) if attachment.data is None else None
            name = attachment.filename or (row.filename if row else "image")
            if not (attachment.is_folder and name == WHOLE_WORKSPACE):
                name = plain_name(name, f"{attachment.param}.filename")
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
            file = Attached.of(row, name)
            if attachment.is_image:
                file.media_type = _image_type(blobs, attachment, file)
            else:
                file.is_executable, file.is_folder = attachment.is_executable, attachment.is_folder
            attached.append(file)
        if sum(file.size for file in attached if file.media_type) > limits.image_bytes:
            message = f"A task's images may add up to {limits.image_bytes} bytes (limits.image_bytes)."
            raise UhpError("file_too_large", message, param="input", detail={"max_bytes": limits.image_bytes})
        if rows:
            draft.keep()
            rows.append(BlobRow(owner=session.id, name=draft.name, tenant=session.tenant, size=draft.size))
    return attached, rows


def named(blobs: Blobs, session: SessionRow, attachments: list[Attached]) -> list[Attached]:
    """Blocks. Each gets a name that the workspace did not have when the turn began."""
    entries = manifest.load(blobs, session.id, snapshot_of(session.turn_workspace))
    taken = {entry.path.decode(errors="replace") for entry in entries if b"/" not in entry.path}
    return [
        file
        if file.media_type or file.name == WHOLE_WORKSPACE
        else file.model_copy(update={"name": _unused(file.name, taken)})
        for file in attachments
    ]


def renamed(given: list[Attached], placed: list[Attached]) -> list[dict[str, str]]:
    pairs = zip(given, placed, strict=True)
    return [{"filename": old.name, "path": new.name} for old, new in pairs if old.name != new.name]


async def deliver(
    blobs: Blobs, live: LiveSandbox, attachments: list[Attached]
) -> tuple[dict[str, str], Snapshot | None]:
    """Writes the files into the workspace. Raises `DeliveryError`.

    Returns the SHA-256 of each by its name, and the workspace as it is then if folders were unpacked.
    """
    hashes: dict[str, str] = {}

    def records(file: Attached, path: str) -> Iterator[bytes]:
        yield file_header(path, file.size, 0o755 if file.is_executable else 0o644)
        digest = hashlib.sha256()
        for chunk in blobs.read(file.owner, file.blob, file.offset, file.size):
            digest.update(chunk)
            yield chunk
        hashes[file.name] = digest.hexdigest()

    if files := [file for file in attachments if not (file.media_type or file.is_folder)]:
        parts = (records(file, f"{layout.WORKSPACE}/{file.name}") for file in files)
        await send_records(live.sandbox, chain.from_iterable(parts))
    folders = [file for file in attachments if file.is_folder]
    for folder in folders:
        await send_records(live.sandbox, records(folder, _ARCHIVE))
        printed = Tail(300)
        if await run_command(live.sandbox, ("/bin/sh", "-c", _UNPACK, _ARCHIVE, folder.name), {}, printed.add):
            raise DeliveryError(f"The folder {folder.name} could not be unpacked: {printed.last_words(300)}")
    if not folders:
        if files:
            await live.files.look_at_instructions()
        return hashes, None
    try:
        return hashes, (await live.files.save(pin=True)).workspace.snapshot
    except CheckpointError as error:
        raise DeliveryError(f"The attached folders could not be saved: {error}.") from None


def digests(blobs: Blobs, session_id: str, hashes: dict[str, str], snapshot: Snapshot | None) -> dict[bytes, bytes]:
    """Blocks. What each delivered file held, by its path."""
    found = {name.encode(): bytes.fromhex(digest) for name, digest in hashes.items()}
    folders = tuple(b"" if name == WHOLE_WORKSPACE.encode() else name + b"/" for name in found)
    unpacked = manifest.load(blobs, session_id, snapshot or manifest.EMPTY)
    return found | {entry.path: entry.digest for entry in unpacked if entry.path.startswith(folders)}


async def images(blobs: Blobs, attachments: list[Attached]) -> tuple[Image, ...]:
    def load(file: Attached) -> Image:
        return Image(
            file.media_type, base64.b64encode(blobs.get(file.owner, file.blob, file.offset, file.size)).decode()
        )

    return tuple([await asyncio.to_thread(load, file) for file in attachments if file.media_type])


def _gone(file_id: str) -> UhpError:
    return UhpError("file_not_found", f"The upload {file_id} has just been deleted, or taken by another task.")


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
