"""--out: the folder comes to match what the session wrote, or the output says what differs."""

import hashlib
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from zipfile import ZipFile

from orchestrator.cli.client.connection import Api, Json, Refused, checked, v1
from orchestrator.cli.client.folder import Folder
from orchestrator.cli.client.transfers import Source, progress_bar, save_all
from orchestrator.cli.terminal import complain, one_line

MAX_NAMES_SHOWN = 5
# A request takes about as long as this much content. The archive is one request for everything, wanted or not.
REQUEST_BYTES = 256 * 1024
FEW_FILES = 20


class Download:
    def __init__(self, api: Api, session_id: str, folder: Folder) -> None:
        self._api = api
        self._session_id = session_id
        self._folder = folder
        self._written = {
            file["filename"]: file for file in api.call("GET", v1("sessions", session_id, "files"))["files"]
        }

    def save(self, response_id: str = "", attached: Iterable[str] = ()) -> tuple[list[Json], int]:
        """Returns what is now in the folder, and how many files are not. `attached` came with that response's task."""
        if not self._api.capabilities.get("fumehood_workspace"):
            return self._fetch([file | {"path": name} for name, file in self._written.items()])
        now = self._tree()
        self._tidy(now, self._tree(before=response_id) if response_id else {}, attached)
        wanted, unchanged = [], []
        for name, entry in now.items():
            found = self._folder.look(name) if entry["type"] != "folder" else None
            is_same = bool(found and found.sha256 == entry.get("sha256"))
            if entry["type"] == "link" and not (found and found.target == entry["target"]):
                complain(one_line(f"Did not save the link {name} -> {entry['target']}"))
            elif found and is_same and found.executable == entry["executable"]:
                unchanged += (
                    [{"filename": name, "path": str(self._folder.path / name)}] if name in self._written else []
                )
            elif is_same and not self._folder.overwrites:
                complain(one_line(f"{name} has another mode in the workspace (--overwrite changes it)."))
            elif entry["type"] == "file" and (is_same or name in self._written):
                wanted.append(entry)
        if closed := [name for name, entry in now.items() if entry.get("listed") is False and name != ".git"]:
            more = f" and {len(closed) - MAX_NAMES_SHOWN} more" if len(closed) > MAX_NAMES_SHOWN else ""
            complain(
                one_line(f"Did not save these folders of tools' files: {', '.join(closed[:MAX_NAMES_SHOWN])}{more}")
            )
        all_bytes = sum(entry.get("bytes") or 0 for entry in now.values())
        if len(wanted) > FEW_FILES and len(wanted) * REQUEST_BYTES > all_bytes:
            with self._archive() as archive:
                saved, unsaved = self._fetch(wanted, archive)
        else:
            saved, unsaved = self._fetch(wanted)
        return saved + unchanged, unsaved

    @contextmanager
    def _archive(self) -> Iterator[ZipFile]:
        with tempfile.TemporaryFile(dir=self._folder.path) as file:
            with self._api.stream("GET", v1("sessions", self._session_id, "files", "archive")) as reply:
                file.writelines(checked(reply).iter_bytes())
            with ZipFile(file) as archive:
                yield archive

    def _tree(self, **query: str) -> dict[str, Json]:
        try:
            listed = self._api.call("GET", v1("sessions", self._session_id, "workspace"), params=query)
        except Refused as refusal:
            if refusal.status == 409:  # The turn was cut off, and has no checkpoint.
                return {}
            raise
        return {entry["path"]: entry for entry in listed["entries"]}

    def _tidy(self, now: dict[str, Json], before: dict[str, Json], attached: Iterable[str]) -> None:
        """A file is removed only if the session still has what it holds."""
        were_files = (name for name, entry in before.items() if entry["type"] != "folder")
        for name in dict.fromkeys((*self._written, *were_files, *attached)):
            if name not in now and (found := self._folder.look(name)):
                if self._folder.overwrites and name in self._written and found.sha256 == _sha256(self._content(name)):
                    self._folder.remove(name)
                    complain(one_line(f"Removed {self._folder.path / name}, which the agent deleted"))
                else:
                    complain(one_line(f"The agent deleted {name}. {self._folder.path / name} is still there."))

    def _content(self, name: str) -> Iterator[bytes]:
        # By id, because a `download_url` could name another host, which must not get the key.
        if file := self._written.get(name):
            path = v1("containers", file["container_id"], "files", file["id"], "content")
        else:
            path = v1("sessions", self._session_id, "workspace", *name.replace("\n", r"\x0a").split("/"))
        with self._api.stream("GET", path) as reply:
            yield from checked(reply).iter_bytes()

    def _fetch(self, entries: list[Json], archive: ZipFile | None = None) -> tuple[list[Json], int]:
        with progress_bar() as bar:
            task = bar.add_task("Downloading", total=sum(entry.get("bytes") or 0 for entry in entries))

            def content(entry: Json) -> Iterator[bytes]:
                member = _member(archive, entry) if archive else None
                for chunk in member or self._content(entry["path"]):
                    bar.advance(task, len(chunk))
                    yield chunk

            sources = [Source(e["path"], partial(content, e), bool(e.get("executable"))) for e in entries]
            return save_all(self._folder, sources)


def _member(archive: ZipFile, entry: Json) -> Iterator[bytes] | None:
    """None if the archive lacks just that content: it respells names that Windows would misread, and may be older."""

    def chunks() -> Iterator[bytes]:
        with archive.open(entry["path"]) as member:
            yield from iter(partial(member.read, REQUEST_BYTES), b"")

    try:
        return chunks() if _sha256(chunks()) == entry["sha256"] else None
    except KeyError:
        return None


def _sha256(chunks: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()
