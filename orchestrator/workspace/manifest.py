"""The stored form of a tree of files.

A snapshot is one blob of its session: the content that was new, end to end, and then a compressed manifest. The
manifest places each file in this blob or an earlier one of the same session; those blobs are its packs.
"""

import struct
import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

from pydantic import BaseModel

from orchestrator.store.blobs import Blobs, Draft
from sandbox_agent import records

# kind, permissions, mtime, size, SHA-256, index in `packs`, offset, path length, target length
_ENTRY = struct.Struct(">cHqQ32sIQHH")
_IDENTITY_BYTES = struct.calcsize(">cHqQ32s")
_LENGTHS = struct.Struct(f">{_ENTRY.size - 4}xHH")


class Entry(NamedTuple):
    path: bytes
    kind: bytes
    mode: int
    mtime: int
    target: bytes = b""  # Of a symbolic link, or the earlier name of a hard link.
    size: int = 0
    digest: bytes = records.NO_DIGEST
    pack: str = ""
    offset: int = 0

    @property
    def has_content(self) -> bool:
        return self.kind in (records.FILE, records.HARD_LINK)


class Snapshot(BaseModel, frozen=True):
    """With no packs it is the empty tree."""

    packs: tuple[str, ...] = ()  # The first holds the manifest.
    offset: int = 0
    size: int = 0  # Of the first pack.


EMPTY = Snapshot()


def finish_snapshot(draft: Draft, entries: list[Entry]) -> Snapshot:
    if not entries:
        return EMPTY
    packs = {draft.name: 0}
    offset = draft.size
    compressor = zlib.compressobj(1)
    for path, kind, mode, mtime, target, size, digest, pack, start in entries:
        index = packs.setdefault(pack, len(packs)) if size else 0
        header = _ENTRY.pack(kind, mode, mtime, size, digest, index, start, len(path), len(target))
        if compressed := compressor.compress(header + path + target):
            draft.write(compressed)
    draft.write(compressor.flush())
    draft.keep()
    return Snapshot(packs=tuple(packs), offset=offset, size=draft.size)


def load(blobs: Blobs, session_id: str, snapshot: Snapshot) -> Iterator[Entry]:
    """Parents come before their children, and a file before its other names."""
    data, at = _read(blobs, session_id, snapshot), 0
    while at < len(data):
        entry, at = _entry_at(data, at, snapshot)
        yield entry


class Index:
    """A snapshot by path. Only the entries that are asked for are decoded."""

    def __init__(self, blobs: Blobs, session_id: str, snapshot: Snapshot) -> None:
        self.read = partial(content, blobs, session_id)
        self._snapshot = snapshot
        self.paths: dict[bytes, int] = {}
        data = self._data = _read(blobs, session_id, snapshot)
        at, end, paths, lengths = 0, len(data), self.paths, _LENGTHS.unpack_from
        while at < end:
            path_length, target_length = lengths(data, at)
            path_end = (start := at + _LENGTHS.size) + path_length
            paths[data[start:path_end]] = at
            at = path_end + target_length

    def get(self, path: bytes) -> Entry | None:
        return _entry_at(self._data, self.paths[path], self._snapshot)[0] if path in self.paths else None

    def differing(self, other: "Index") -> list[bytes]:
        """Every path that has changed between the two, and some that have only been touched."""
        ours, theirs, find = self._data, other._data, other.paths.get
        changed = [
            path
            for path, at in self.paths.items()
            if (to := find(path)) is None
            or ours[at : at + _IDENTITY_BYTES] != theirs[to : to + _IDENTITY_BYTES]
            or ours[at] == records.SYMLINK[0]
        ]
        return [*changed, *(path for path in other.paths if path not in self.paths)]


def _read(blobs: Blobs, session_id: str, snapshot: Snapshot) -> bytes:
    if not snapshot.packs:
        return b""
    return zlib.decompress(blobs.get(session_id, snapshot.packs[0], snapshot.offset, snapshot.size - snapshot.offset))


def _entry_at(data: bytes, at: int, snapshot: Snapshot) -> tuple[Entry, int]:
    kind, mode, mtime, size, digest, index, offset, path_length, target_length = _ENTRY.unpack_from(data, at)
    end = (path_end := at + _ENTRY.size + path_length) + target_length
    path, pack = data[at + _ENTRY.size : path_end], snapshot.packs[index] if size else ""
    return Entry(path, kind, mode, mtime, data[path_end:end], size, digest, pack, offset), end


def content(blobs: Blobs, session_id: str, entry: Entry) -> Iterator[bytes]:
    """Of a link, its target."""
    if entry.kind == records.SYMLINK:
        return iter([entry.target])
    return blobs.read(session_id, entry.pack, entry.offset, entry.size)


def copy(
    blobs: Blobs, source_id: str, entries: Iterable[Entry], draft: Draft, held: Iterable[Entry] = ()
) -> list[Entry]:
    """Copies content into another session's draft, so that neither depends on the other. `held` is there already."""
    places = {entry.digest: (entry.pack, entry.offset) for entry in held if entry.size}
    copied = []
    for entry in entries:
        if entry.size:
            if entry.digest not in places:
                places[entry.digest] = draft.name, draft.size
                for chunk in content(blobs, source_id, entry):
                    draft.write(chunk)
            entry = entry._replace(pack=places[entry.digest][0], offset=places[entry.digest][1])
        copied.append(entry)
    return copied
