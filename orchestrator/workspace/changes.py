"""What differs between two snapshots of a repository's workspace, as git would count it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from orchestrator.workspace.batches import in_order
from orchestrator.workspace.ignores import IGNORE_FILES, Budget, Ignores
from orchestrator.workspace.manifest import Entry, Index
from sandbox_agent import records

_DECIDE_WHAT_COUNTS = (*IGNORE_FILES, b".git/index", b".git")


class Change(NamedTuple):
    old: Entry | None
    new: Entry | None


@dataclass(frozen=True)
class Comparison:
    """It keeps only each change's two paths, since a large tree's entries would take several times the memory."""

    before: Index
    after: Index
    old_paths: list[bytes] = field(default_factory=list)  # Empty where there is none.
    new_paths: list[bytes] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.old_paths)

    def __iter__(self) -> Iterator[Change]:
        return self.page(0, len(self))

    def page(self, offset: int, limit: int) -> Iterator[Change]:
        part = slice(offset, offset + limit)
        for old, new in zip(self.old_paths[part], self.new_paths[part], strict=True):
            yield Change(self.before.get(old) if old else None, self.after.get(new) if new else None)

    def paths(self) -> Iterator[tuple[bytes, bytes]]:
        return zip(self.old_paths, self.new_paths, strict=True)

    def of(self, path: bytes) -> "Comparison":
        found = Comparison(self.before, self.after)
        for pair in self.paths():
            if path in pair:
                found.add(*pair)
        return found

    def add(self, old: bytes, new: bytes) -> None:
        self.old_paths.append(old)
        self.new_paths.append(new)


def git_mode(entry: Entry) -> int:
    return 0o120000 if entry.kind == records.SYMLINK else 0o100755 if entry.mode & 0o100 else 0o100644


def between(base: Index, before: Index, after: Index, budget: Budget) -> Comparison:
    """`base` is the repository as it came in. Its files always count, and any other unless it is ignored."""
    paths = {path for path, _, _ in before.differing(after)}
    if before is not base and any(path.endswith(_DECIDE_WHAT_COUNTS) for path in paths):
        paths.update(path for path, old, _ in base.differing(after) if not old)
    sides = [(tree, Ignores(tree, budget)) for tree in (before, after)]

    def counted(path: bytes, tree: Index, ignores: Ignores) -> Entry | None:
        if path not in tree or (not is_file(base.get(path)) and ignores.covers(path)):
            return None
        return entry if is_file(entry := tree.get(path)) else None

    found, removed = Comparison(before, after), defaultdict[bytes, list[bytes]](list)
    retyped = set()
    for path in in_order((path for path in paths if b"/.git/" not in b"/%s/" % path.lower()), bytes):
        old, new = (counted(path, *side) for side in sides)
        if old and new and (old.kind == records.SYMLINK) != (new.kind == records.SYMLINK):
            found.add(path, b"")
            found.add(b"", path)
            retyped.add(path)
        elif (old and _identity(old)) != (new and _identity(new)):
            found.add(path if old else b"", path if new else b"")
            if old and old.size and not new:
                removed[_identity(old)].append(path)
    return _with_renames(found, removed, retyped) if removed else found


def is_file(entry: Entry | None) -> bool:
    return entry is not None and entry.kind != records.FOLDER


def _identity(entry: Entry) -> bytes:
    return b"%o %s" % (git_mode(entry), entry.target if entry.kind == records.SYMLINK else entry.digest)


def _with_renames(found: Comparison, removed: dict[bytes, list[bytes]], retyped: set[bytes]) -> Comparison:
    """Only of files that are otherwise unchanged, and whose names are not used for anything else."""
    for paths in removed.values():
        paths.reverse()
    sources = {}
    for old, new in found.paths():
        entry = None if old or new in retyped else found.after.get(new)
        if entry and (same := removed.get(_identity(entry))):
            sources[new] = same.pop()
    moved, joined = set(sources.values()), Comparison(found.before, found.after)
    for old, new in found.paths():
        if new or old not in moved:
            joined.add(old or sources.get(new, b""), new)
    return joined
