"""Which paths of a snapshot git would ignore (gitignore(5)).

The patterns come from a sandbox. Libraries turn each into a regular expression that can be made to backtrack for
hours, so they are matched here a segment at a time, with `fnmatch`, which cannot, and within a budget.
"""

import fnmatch
import re
import string
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from orchestrator.workspace import git_index
from orchestrator.workspace.manifest import Index

IGNORE_FILES = (b".gitignore", b".git/info/exclude")
MAX_GLOB = 1000
STEPS_PER_PATTERN_BYTE = 20  # Compiling a pattern costs about as much as that many matches.
_CLASSES = {
    "alpha": "a-zA-Z",
    "digit": "0-9",
    "alnum": "a-zA-Z0-9",
    "lower": "a-z",
    "upper": "A-Z",
    "xdigit": "0-9a-fA-F",
    "blank": " \t",
    "space": string.whitespace,
}
_SPECIAL = re.compile(r"\\(.)|\[([!^]?)(\]?(?:\[:\w+:\]|[^\]])*+)\]", re.DOTALL)
Segment = Callable[[str], object] | None  # None stands for **.


class TooMuchWork(Exception):
    """The budget is spent."""


class Budget:
    def __init__(self, steps: int) -> None:
        self._left = steps

    def spend(self, steps: int) -> None:
        self._left -= steps
        if self._left < 0:
            raise TooMuchWork


class _Pattern(NamedTuple):
    depth: int  # Of the folder that it is relative to.
    segments: list[Segment]
    is_anchored: bool
    folders_only: bool
    ignores: bool


class Ignores:
    def __init__(self, tree: Index, budget: Budget) -> None:
        self._tree = tree
        self._budget = budget
        self._folders: dict[bytes, list[_Pattern] | None] = {}  # None for one that is ignored.

    def covers(self, path: bytes) -> bool:
        patterns = self._patterns_in(path.rpartition(b"/")[0])
        is_ignored = patterns is None or self._matches(patterns, path, is_folder=False)
        return is_ignored and path not in self._tracked

    @cached_property
    def _tracked(self) -> set[bytes]:
        """What `git add --force` has added is no longer ignored."""
        entry = self._tree.get(b".git/index")
        if not entry or not entry.has_content or entry.size > git_index.MAX_BYTES:
            return set()
        return git_index.paths(b"".join(self._tree.read(entry)), self._tree)

    def _patterns_in(self, folder: bytes) -> list[_Pattern] | None:
        unknown = [folder]
        while unknown[-1] and unknown[-1] not in self._folders:
            unknown.append(unknown[-1].rpartition(b"/")[0])
        for each in reversed(unknown):
            if each not in self._folders:
                self._folders[each] = self._enter(each)
        return self._folders[folder]

    def _enter(self, folder: bytes) -> list[_Pattern] | None:
        inherited = self._folders[folder.rpartition(b"/")[0]] if folder else []
        if inherited is None or self._matches(inherited, folder, is_folder=True):
            return None
        prefix = folder + b"/" if folder else b""
        if prefix + b".git" in self._tree:  # A submodule has only its own rules.
            inherited = []
        own = [pattern for name in IGNORE_FILES for pattern in self._read(prefix + name, prefix.count(b"/"))]
        return own + inherited if own else inherited

    def _read(self, path: bytes, depth: int) -> list[_Pattern]:
        """The last line first, since it outranks the others."""
        if not (entry := self._tree.get(path)) or not entry.has_content:
            return []
        self._budget.spend(entry.size * STEPS_PER_PATTERN_BYTE)
        lines = b"".join(self._tree.read(entry)).removeprefix(b"\xef\xbb\xbf").decode("latin-1").split("\n")
        return [pattern for line in reversed(lines) if (pattern := _parse(line.removesuffix("\r"), depth))]

    def _matches(self, patterns: list[_Pattern], path: bytes, *, is_folder: bool) -> bool:
        names = path.decode("latin-1").split("/")
        self._budget.spend(len(patterns))
        for pattern in patterns:
            if is_folder or not pattern.folders_only:
                rest = names[pattern.depth :] if pattern.is_anchored else names[-1:]
                if self._fits(pattern.segments, rest):
                    return pattern.ignores
        return False

    def _fits(self, segments: list[Segment], names: list[str]) -> bool:
        if len(segments) == 1 and segments[0]:
            return len(names) == 1 and bool(segments[0](names[0]))
        reached = {0}
        for segment in segments:
            self._budget.spend(len(reached) if segment else len(names))
            if segment:
                reached = {at + 1 for at in reached if at < len(names) and segment(names[at])}
            else:
                reached = set(range(min(reached), len(names) + 1))
            if not reached:
                return False
        return len(names) in reached


def _parse(line: str, depth: int) -> _Pattern | None:
    text = line.rstrip(" ")
    if (len(text) - len(text.rstrip("\\"))) % 2:  # An escaped space stays, and a backslash alone is an error.
        if text == line:
            return None
        text += " "
    body = text.removeprefix("!").removesuffix("/")
    if not body or line.startswith("#"):
        return None
    names = body.removeprefix("/").split("/")
    is_anchored = "/" in body
    if is_anchored and re.fullmatch(r"\*\*+", names[-1]):
        names.append("*")  # It covers what is inside, and not the folder itself.
    segments = [None if is_anchored and re.fullmatch(r"\*\*+", name) else _segment(name) for name in names]
    return _Pattern(depth, segments, is_anchored, text.endswith("/"), not text.startswith("!"))


def _segment(glob: str) -> Segment:
    def respelt(found: re.Match[str]) -> str:
        if found[1]:
            return f"[{found[1]}]" if found[1] in "*?[" else found[1]
        members = re.sub(r"\[:(\w+):\]|\\(.)", lambda each: each[2] or _CLASSES.get(each[1], ""), found[3])
        return f"[{'!' if found[2] else ''}{members}]"

    if len(glob) > MAX_GLOB or "[" in _SPECIAL.sub("", glob):  # To git, a bracket that is not closed matches nothing.
        return lambda name: False
    return re.compile(fnmatch.translate(_SPECIAL.sub(respelt, glob))).match
