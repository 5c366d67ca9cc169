"""Files to and from the server, with a progress bar on a terminal."""

import io
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TransferSpeedColumn

from orchestrator.cli.client.connection import Api, Json, Refused, checked, v1
from orchestrator.cli.client.folder import Folder, Unsaved
from orchestrator.cli.terminal import Failure, complain, one_line

Source = tuple[str, Callable[[], Iterable[bytes]]]


@contextmanager
def _bar() -> Iterator[Progress]:
    columns = TextColumn("{task.description}", markup=False), BarColumn(), DownloadColumn(), TransferSpeedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        yield bar


@contextmanager
def sending(file: BinaryIO, name: str) -> Iterator[BinaryIO]:
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    with _bar() as bar:
        yield bar.wrap_file(file, size, description=one_line(name))


def upload(api: Api, path: Path) -> str:
    with path.open("rb") as file:
        # A pipe has no size, and an upload states its own.
        source = file if file.seekable() else io.BytesIO(file.read())
        with sending(source, path.name) as tracked:
            name = path.name.encode(errors="replace").decode()
            try:
                return str(api.call("POST", "/v1/files", files={"file": (name, tracked)})["id"])
            except Refused as refusal:
                raise Failure(f"{path} was not uploaded: {refusal}") from None


def download_session(api: Api, session_id: str, folder: Folder) -> tuple[list[Json], int]:
    files = api.call("GET", v1("sessions", session_id, "files"))["files"]
    with _bar() as bar:
        task = bar.add_task("Downloading", total=sum(file.get("bytes") or 0 for file in files))

        def content(file: Json) -> Iterator[bytes]:
            # By id, because a `download_url` could name another host, which must not get the key.
            with api.stream("GET", v1("containers", file["container_id"], "files", file["id"], "content")) as reply:
                for chunk in checked(reply).iter_bytes():
                    bar.advance(task, len(chunk))
                    yield chunk

        return save_all(folder, [(file["filename"], partial(content, file)) for file in files])


def save_all(folder: Folder, sources: Sequence[Source]) -> tuple[list[Json], int]:
    """Returns what was saved, and how many files were not."""
    saved = []
    for name, content in sources:
        try:
            taken = folder.save(name, content())
        except (Unsaved, Refused) as reason:
            complain(one_line(f"Did not save {name}: {str(reason).rstrip('.')}."))
            continue
        beside = "" if taken == one_line(name) else f", because a different {name} is there (--overwrite replaces it)"
        complain(one_line(f"Saved {folder.path / taken}{beside}"))
        saved.append({"filename": name, "path": str(folder.path / taken)})
    return saved, len(sources) - len(saved)
