"""Files to and from the server, with a progress bar on a terminal."""

import io
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import httpx
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TransferSpeedColumn

from orchestrator.cli.client import archives
from orchestrator.cli.client.connection import Api, Json, Refused, v1
from orchestrator.cli.client.folder import Folder, Unsaved
from orchestrator.cli.terminal import Failure, complain, one_line


class Source(NamedTuple):
    name: str
    content: Callable[[], Iterable[bytes]]
    executable: bool = False


@contextmanager
def progress_bar() -> Iterator[Progress]:
    columns = TextColumn("{task.description}", markup=False), BarColumn(), DownloadColumn(), TransferSpeedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        yield bar


@contextmanager
def sending(file: BinaryIO, name: str) -> Iterator[BinaryIO]:
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    with progress_bar() as bar:
        yield bar.wrap_file(file, size, description=one_line(name))


def upload_for_task(api: Api, file: BinaryIO, source: Path, uploads: ExitStack, name: str = "") -> str:
    """Closing `uploads` deletes it again: a session has its own copy."""
    # A pipe has no size, and an upload states its own.
    with sending(file if file.seekable() else io.BytesIO(file.read()), source.name) as tracked:
        part = (name or source.name.encode(errors="replace").decode(), tracked)
        try:
            file_id = str(api.call("POST", "/v1/files", files={"file": part})["id"])
        except Refused as refusal:
            raise Failure(f"{source} was not uploaded: {refusal}") from None
    uploads.callback(_forget, api, file_id)
    return file_id


def attach(api: Api, path: Path, uploads: ExitStack) -> Json:
    if not path.is_dir():
        with path.open("rb") as file:
            part: Json = {"type": "input_file", "file_id": upload_for_task(api, file, path, uploads)}
        return part | ({"fumehood_executable": True} if path.stat().st_mode & 0o100 else {})
    api.require("fumehood_workspace", "take folders")
    if archives.is_under_git(path):
        complain(one_line(f"Sending {path} without .git and the files that git ignores."))
    with archives.of_folder(path) as archive:
        file_id = upload_for_task(api, archive, path, uploads, name="folder.tar")
    return {"type": "input_file", "file_id": file_id, "filename": _name_in_workspace(path), "fumehood_folder": True}


def attached_names(paths: list[Path]) -> Iterator[str]:
    for path in paths:
        name = _name_in_workspace(path)
        yield from (
            (os.path.normpath(f"{name}/{each}") for each in archives.sent_from(path)) if path.is_dir() else [name]
        )


def _name_in_workspace(path: Path) -> str:
    return "." if path == Path() else Path(os.path.abspath(path)).name.encode(errors="replace").decode()


def _forget(api: Api, file_id: str) -> None:
    with suppress(Refused, httpx.TransportError):  # Not every server can delete an upload.
        api.call("DELETE", v1("files", file_id))


def save_all(folder: Folder, sources: Sequence[Source]) -> tuple[list[Json], int]:
    """Returns what is now in the folder, and how many files are not."""
    saved = []
    for name, content, executable in sources:
        try:
            taken = folder.save(name, content(), executable=executable)
        except (Unsaved, Refused) as reason:
            complain(one_line(f"Did not save {name}: {str(reason).rstrip('.')}."))
            continue
        beside = "" if taken == one_line(name) else f", because a different {name} is there (--overwrite replaces it)"
        complain(one_line(f"Saved {folder.path / taken}{beside}"))
        saved.append({"filename": name, "path": str(folder.path / taken)})
    return saved, len(sources) - len(saved)
