"""The files of records. Each is copied, so that it lives as long as its record and not as long as the upload."""

from collections.abc import Sequence
from typing import NamedTuple

from orchestrator.protocol.answers.common import Json
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.media import media_type_of
from orchestrator.store.blobs import Blobs
from orchestrator.store.tables import FileRow
from orchestrator.store.tables.memories import VersionRow


class Copy(NamedTuple):
    blob: str
    file: Json  # As its part describes it.


def named_in(content: Sequence[Json]) -> list[str]:
    return [*dict.fromkeys(part["file"]["id"] for part in content if part["type"] == "file")]


def copies_in(row: VersionRow) -> dict[str, Copy]:
    files = (part["file"] for part in row.content if part["type"] == "file")
    return {file["id"]: Copy(row.blobs[file["id"]], file) for file in files}


def copy(blobs: Blobs, record_id: str, file: FileRow) -> Copy:
    """Blocks."""
    with blobs.draft(record_id) as draft:
        try:
            for chunk in blobs.read(file.owner, file.blob, file.offset, file.size):
                draft.write(chunk)
        except FileNotFoundError:
            raise UhpError("file_not_found", "The file has just been deleted.", param="content") from None
        draft.keep()
    media_type = file.media_type or media_type_of(file.filename)
    return Copy(draft.name, {"id": file.id, "name": file.filename, "media_type": media_type, "bytes": file.size})


def complete(row: VersionRow, copies: dict[str, Copy]) -> None:
    """What a client says of a file is not believed."""

    def completed(part: Json) -> Json:
        source = {"text_source": "stated"} if "text" in part else {}
        return part | source | {"file": copies[part["file"]["id"]].file}

    if not copies.keys() >= {*named_in(row.content)}:
        raise UhpError("file_not_found", "The record no longer has that file.", param="content")
    row.blobs = {file_id: copies[file_id].blob for file_id in named_in(row.content)}
    row.content = [completed(part) if part["type"] == "file" else part for part in row.content]


def file_of(row: VersionRow, index: int) -> FileRow:
    """For a download."""
    if not (0 <= index < len(row.content) and row.content[index]["type"] == "file"):
        raise UhpError("file_not_found", "That part of the record is not a file.")
    file = row.content[index]["file"]
    return FileRow(
        id=file["id"],
        tenant=row.tenant,
        session_id=row.record_id,  # The blob's owner.
        filename=file["name"],
        media_type=file["media_type"],
        purpose="",
        size=file["bytes"],
        blob=row.blobs[file["id"]],
        created_at=0,
    )
