"""--out: the folder comes to match what the session wrote, or the output says what differs."""

import hashlib
from collections.abc import Iterable, Iterator
from functools import partial

from orchestrator.cli.client.connection import Api, Json, Refused, checked, v1
from orchestrator.cli.client.folder import Folder
from orchestrator.cli.client.transfers import Source, progress_bar, save_all
from orchestrator.cli.terminal import complain, one_line

MAX_NAMES_SHOWN = 5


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
        saved, unsaved = self._fetch(wanted)
        return saved + unchanged, unsaved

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
                if self._folder.overwrites and name in self._written and found.sha256 == self._digest(name):
                    self._folder.remove(name)
                    complain(one_line(f"Removed {self._folder.path / name}, which the agent deleted"))
                else:
                    complain(one_line(f"The agent deleted {name}. {self._folder.path / name} is still there."))

    def _digest(self, name: str) -> str:
        digest = hashlib.sha256()
        for chunk in self._content(name):
            digest.update(chunk)
        return digest.hexdigest()

    def _content(self, name: str) -> Iterator[bytes]:
        # By id, because a `download_url` could name another host, which must not get the key.
        if file := self._written.get(name):
            path = v1("containers", file["container_id"], "files", file["id"], "content")
        else:
            path = v1("sessions", self._session_id, "workspace", *name.replace("\n", r"\x0a").split("/"))
        with self._api.stream("GET", path) as reply:
            yield from checked(reply).iter_bytes()

    def _fetch(self, entries: list[Json]) -> tuple[list[Json], int]:
        with progress_bar() as bar:
            task = bar.add_task("Downloading", total=sum(entry.get("bytes") or 0 for entry in entries))

            def content(name: str) -> Iterator[bytes]:
                for chunk in self._content(name):
                    bar.advance(task, len(chunk))
                    yield chunk

            sources = [Source(e["path"], partial(content, e["path"]), bool(e.get("executable"))) for e in entries]
            return save_all(self._folder, sources)
