"""The stored form of a tree of files.

A snapshot is one blob of its session: the content that was new, end to end, and then a compressed manifest. The
manifest places each file in this blob or an earlier one of the same session; those blobs are its packs.
"""

import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pydantic import BaseModel

from orchestrator.store.blobs import Blobs, Draft
from sandbox_agent import records

# kind, permissions, mtime, size, SHA-256, index in `packs`, offset, path length, target length
_ENTRY = struct.Struct(">cHqQ32sIQHH")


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
    if not snapshot.packs:
        return
    data = zlib.decompress(blobs.get(session_id, snapshot.packs[0], snapshot.offset, snapshot.size - snapshot.offset))
    at = 0
    while at < len(data):
        kind, mode, mtime, size, digest, index, offset, path_length, target_length = _ENTRY.unpack_from(data, at)
        path_end = at + _ENTRY.size + path_length
        path, at = data[at + _ENTRY.size : path_end], path_end + target_length
        yield Entry(
            path, kind, mode, mtime, data[path_end:at], size, digest, snapshot.packs[index] if size else "", offset
        )


def content(blobs: Blobs, session_id: str, entry: Entry) -> Iterator[bytes]:
    return blobs.read(session_id, entry.pack, entry.offset, entry.size)


def copy(blobs: Blobs, source_id: str, entries: Iterable[Entry], draft: Draft) -> list[Entry]:
    """Copies content into another session's draft, so that neither session depends on the other."""
    offsets: dict[bytes, int] = {}
    copied = []
    for entry in entries:
        if entry.size and entry.digest not in offsets:
            offsets[entry.digest] = draft.size
            for chunk in content(blobs, source_id, entry):
                draft.write(chunk)
        copied.append(entry._replace(pack=draft.name, offset=offsets[entry.digest]) if entry.size else entry)
    return copied
