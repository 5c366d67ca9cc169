"""What differs between two snapshots of a repository's workspace, as git would count it."""

from collections import defaultdict
from typing import NamedTuple

from orchestrator.workspace.batches import in_order
from orchestrator.workspace.ignores import IGNORE_FILES, Budget, Ignores
from orchestrator.workspace.manifest import Entry, Index
from sandbox_agent import records

_DECIDE_WHAT_COUNTS = (*IGNORE_FILES, b".git/index", b".git")


class Change(NamedTuple):
    old: Entry | None
    new: Entry | None


def git_mode(entry: Entry) -> int:
    return 0o120000 if entry.kind == records.SYMLINK else 0o100755 if entry.mode & 0o100 else 0o100644


def between(base: Index, before: Index, after: Index, budget: Budget) -> list[Change]:
    """`base` is the repository as it came in. Its files always count, and any other unless it is ignored."""
    paths = {path for path, _, _ in before.differing(after)}
    if before is not base and any(path.endswith(_DECIDE_WHAT_COUNTS) for path in paths):
        paths.update(path for path, old, _ in base.differing(after) if not old)
    sides = [(tree, Ignores(tree, budget)) for tree in (before, after)]

    def counted(path: bytes, tree: Index, ignores: Ignores) -> Entry | None:
        if path not in tree or (not is_file(base.get(path)) and ignores.covers(path)):
            return None
        return entry if is_file(entry := tree.get(path)) else None

    changes = []
    for path in in_order((path for path in paths if b"/.git/" not in b"/%s/" % path.lower()), bytes):
        old, new = (counted(path, *side) for side in sides)
        if old and new and (old.kind == records.SYMLINK) != (new.kind == records.SYMLINK):
            changes += [Change(old, None), Change(None, new)]
        elif (old and _identity(old)) != (new and _identity(new)):
            changes.append(Change(old, new))
    return _with_renames(changes)


def is_file(entry: Entry | None) -> bool:
    return entry is not None and entry.kind != records.FOLDER


def _identity(entry: Entry) -> tuple[int, bytes]:
    return git_mode(entry), entry.target if entry.kind == records.SYMLINK else entry.digest


def _with_renames(changes: list[Change]) -> list[Change]:
    """Only of files that are otherwise unchanged, and whose names are not used for anything else."""
    added = [new for old, new in changes if new and not old]
    removed = [old for old, new in changes if old and not new]
    sides = [[entry.path for entry in side] for side in (added, removed)]
    reused = set(sides[0]).intersection(sides[1])
    sources: defaultdict[tuple[int, bytes], list[Entry]] = defaultdict(list)
    for old in reversed(removed):
        if old.size and old.path not in reused:
            sources[_identity(old)].append(old)
    renamed = {new: same.pop() for new in added if new.path not in reused and (same := sources[_identity(new)])}
    moved = set(renamed.values())
    return [
        Change(old or renamed.get(new), new) if new else Change(old, None)
        for old, new in changes
        if new or old not in moved
    ]
