"""A package while it is being made from a source."""

from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass, field
from typing import TypeVar

from orchestrator.plugins.bundle import check_path
from orchestrator.plugins.documents import Fault, Json
from orchestrator.plugins.published.tree import Read, Tree, Unusable
from orchestrator.plugins.record import Note, Record

S = TypeVar("S", bound=Sized)

# These keep a manifest within its size, and the work that one can ask for small.
MAX_NOTES = 200
MAX_LISTED = 1000


@dataclass(frozen=True)
class Options:
    max_bytes: int
    max_files: int
    skills: Sequence[tuple[str, str | None]] = ()  # Those that the harness has, each with its plugin.
    source: Mapping[str, str] = field(default_factory=dict)  # Where it came from, to be recorded.
    values: Mapping[str, str] = field(default_factory=dict)  # For the servers' variables.
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)  # The same, but never put in the package.


class Draft:
    def __init__(self, tree: Tree, name: str, options: Options) -> None:
        self.tree = tree
        self.name = name
        self.options = options
        self.taken = {skill for skill, plugin in options.skills if plugin != name}
        self.files: dict[str, bytes] = {}
        self.placed: set[str] = set()  # The source's paths that went into a skill or a server.
        self.record = Record(source={key: _text(value) for key, value in options.source.items()})
        self.sealed_servers: list[Json] = []
        self.variables: set[str] = set()  # Those that its servers use.
        self._size = 0
        self._unlisted = 0

    def note(self, path: str, reason: str) -> None:
        if len(self.record.notes) < MAX_NOTES:
            self.record.notes.append(Note(path=_text(path[:200]), reason=_text(reason[:600])))
        else:
            self._unlisted += 1
            self.record.notes[MAX_NOTES:] = [Note(path="...", reason=f"There are {self._unlisted} more notes.")]

    def add(self, path: str, content: bytes) -> None:
        try:
            check_path(path)
        except Fault as fault:
            return self.note(path, f"Left out: it {fault}.")
        if content.startswith(b"version https://git-lfs."):
            self.note(path, "It is only a pointer: Git LFS is not run.")
        self._size += len(content) - len(self.files.get(path, b""))
        self.files[path] = content
        if self._size > self.options.max_bytes:
            raise Unusable(f"The package has more than {self.options.max_bytes} bytes.")
        if len(self.files) > self.options.max_files:
            raise Unusable(f"The package has more than {self.options.max_files} files.")
        return None

    def copy(self, files: Mapping[str, Read], to: str = "") -> None:
        for path, read in files.items():
            self.add(to + path, read())


def _text(text: str) -> str:
    """A file's name need not be Unicode."""
    return text.encode(errors="replace").decode()


def listed(value: object) -> list[object]:
    """A manifest's field that takes one item or several."""
    return few([] if value is None else value if isinstance(value, list) else [value])


def few(items: S) -> S:
    if len(items) > MAX_LISTED:
        raise Unusable(f"It has a list of more than {MAX_LISTED} items.")
    return items
