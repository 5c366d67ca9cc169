"""The stored form of a tree of files.

A snapshot adds one blob to its session: the content that was new, end to end, and then a compressed layer of the
manifest. The lowest layer lists a whole tree, and each one above it what has changed. They place each file in the
blobs of the same session, which are called packs.
"""

import struct
import zlib
from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import astuple, replace
from pydantic import BaseModel

from orchestrator.store.blobs import Blobs, Draft
from sandbox_agent import records

# kind, permissions, mtime, size, SHA-256, number of the pack, offset, path length, target length
_RECORD = struct.Struct(">cHqQ32sIQHH")
_IDENTITY_BYTES = struct.calcsize(">cHqQ32s")
_LENGTHS = struct.Struct(f">{_RECORD.size - 4}xHH")
# Records of these kinds come before a layer's entries. In place of a path, one names the next pack.
_PACK, _REMOVED = b"p", b"-"
# An entry with this for its pack is followed by its pieces, and its offset counts them.
_IN_PIECES, _PIECE = 0xFFFFFFFF, b"+"
# Each layer has over this many times the records of the one above it, so a tree of n files has at most log2(n) + 2.
_GROWTH = 2


class Piece(NamedTuple):
    pack: str
    offset: int
    size: int


class Entry(Struct, frozen=True, order=True, gc=False):
    """Hidden from the collector, which would stop the server while it walked the entries of every tree."""

    path: bytes
    kind: bytes
    mode: int
    mtime: int
    target: bytes = b""  # Of a symbolic link, or the earlier name of a hard link.
    size: int = 0
    digest: bytes = records.NO_DIGEST  # SHA-256, except of a transcript.
    pack: str = ""
    offset: int = 0
    scattered: tuple[Piece, ...] = ()  # In place of `pack` and `offset`. Only a transcript can be.

    @property
    def has_content(self) -> bool:
        return self.kind in (records.FILE, records.HARD_LINK)

    @property
    def pieces(self) -> tuple[Piece, ...]:
        return (Piece(self.pack, self.offset, self.size),) if self.pack else self.scattered

    def placed(self, pieces: Iterable[Piece]) -> "Entry":
        first, *others = joined(pieces) or [Piece("", 0, 0)]
        if others:
            return replace(self, pack="", offset=0, scattered=(first, *others))
        return replace(self, pack=first.pack, offset=first.offset, scattered=())


def joined(pieces: Iterable[Piece]) -> list[Piece]:
    """The same bytes in the fewest pieces."""
    found: list[Piece] = []
    for piece in pieces:
        if found and (found[-1].pack, found[-1].offset + found[-1].size) == (piece.pack, piece.offset):
            found[-1] = Piece(piece.pack, found[-1].offset, found[-1].size + piece.size)
        elif piece.size:
            found.append(piece)
    return found


class Layer(BaseModel, frozen=True):
    packs: tuple[str, ...] = ()  # The first holds the layer, which may name more.
    offset: int = 0
    size: int = 0  # Of the first pack.
    count: int = 0  # Of the paths that it lists or removes, if that is known.


class Snapshot(Layer, frozen=True):
    """Its own layer, over those `below`. With no packs it is the empty tree."""

    below: tuple[Layer, ...] = ()  # The lowest first.
    # Only of a tree that is compacted: each pack that it needs with its size, and how many strings were masked.
    sizes: tuple[tuple[str, int], ...] = ()
    masked: int = 0

    @property
    def layers(self) -> tuple[Layer, ...]:
        own = Layer(packs=self.packs, offset=self.offset, size=self.size, count=self.count)
        return (*self.below, own) if self.packs else ()

    @property
    def manifest_bytes(self) -> int:
        return sum(layer.size - layer.offset for layer in self.layers)


EMPTY = Snapshot()


def finish_snapshot(draft: Draft, entries: list[Entry]) -> Snapshot:
    """Of one layer, whose `packs` are all that it needs."""
    if not entries:
        return EMPTY
    packs, offset = _numbered(draft, entries), draft.size
    _finish(draft, _encoded(entries, packs))
    return Snapshot(packs=tuple(packs), offset=offset, size=draft.size, count=len(entries))


def finish_changes(
    blobs: Blobs,
    session_id: str,
    draft: Draft,
    last: Snapshot,
    tree: Mapping[bytes, Entry],
    changed: Iterable[bytes],
    leaving: Collection[str],
) -> Snapshot:
    """`tree` differs from `last` at the paths `changed`. No layer stays in a pack that is `leaving`."""
    if not tree:
        return EMPTY
    below, paths = list(last.layers), set(changed)
    while below and (below[-1].count <= _GROWTH * len(paths) or any(layer.packs[0] in leaving for layer in below)):
        merged = below.pop()
        if below:
            opened = _open(blobs, session_id, merged)
            paths.update(opened.removed, (entry.path for entry in _entries(opened)))
    entries = [entry for path, entry in tree.items() if not below or path in paths]
    removed = sorted(path for path in paths if below and path not in tree)
    packs, offset = _numbered(draft, entries), draft.size
    names = (_record(_PACK, name.encode()) for name in packs if name != draft.name)
    _finish(draft, chain(names, (_record(_REMOVED, path) for path in removed), _encoded(entries, packs)))
    count = len(entries) + len(removed)
    return Snapshot(packs=(draft.name,), offset=offset, size=draft.size, count=count, below=tuple(below))


def packs_of(entries: Collection[Entry]) -> list[str]:
    whole = (entry.pack for entry in entries if entry.size and not entry.scattered)
    return list(dict.fromkeys(chain(whole, (piece.pack for entry in entries for piece in entry.scattered))))


def _numbered(draft: Draft, entries: list[Entry]) -> dict[str, int]:
    return {name: number for number, name in enumerate(dict.fromkeys([draft.name, *packs_of(entries)]))}


def _record(kind: bytes, path: bytes, size: int = 0, pack: int = 0, offset: int = 0) -> bytes:
    return _RECORD.pack(kind, 0, 0, size, records.NO_DIGEST, pack, offset, len(path), 0) + path


def _encoded(entries: list[Entry], packs: Mapping[str, int]) -> Iterator[bytes]:
    for path, kind, mode, mtime, target, size, digest, pack, offset, scattered in map(astuple, entries):
        place = (_IN_PIECES, len(scattered)) if scattered else (packs[pack] if size else 0, offset)
        yield _RECORD.pack(kind, mode, mtime, size, digest, *place, len(path), len(target)) + path + target
        for piece in scattered:
            yield _record(_PIECE, b"", piece.size, packs[piece.pack], piece.offset)


def _finish(draft: Draft, layer: Iterable[bytes]) -> None:
    compressor = zlib.compressobj(1)
    for record in layer:
        if compressed := compressor.compress(record):
            draft.write(compressed)
    draft.write(compressor.flush())
    draft.keep()


class _Opened(NamedTuple):
    packs: list[str]
    removed: list[bytes]
    entries: bytes


def _open(blobs: Blobs, session_id: str, layer: Layer) -> _Opened:
    data = zlib.decompress(blobs.get(session_id, layer.packs[0], layer.offset, layer.size - layer.offset))
    packs, removed, at = list(layer.packs), [], 0
    while data[at : at + 1] in (_PACK, _REMOVED):
        record, at = _entry_at(data, at, packs)
        if record.kind == _PACK:
            packs.append(record.path.decode())
        else:
            removed.append(record.path)
    return _Opened(packs, removed, data[at:])


def _entries(layer: _Opened) -> Iterator[Entry]:
    packs, _, data = layer
    at = 0
    while at < len(data):
        entry, at = _entry_at(data, at, packs)
        yield entry


def _entry_at(data: bytes, at: int, packs: Sequence[str]) -> tuple[Entry, int]:
    kind, mode, mtime, size, digest, number, offset, path_length, target_length = _RECORD.unpack_from(data, at)
    end = (path_end := at + _RECORD.size + path_length) + target_length
    path, target = data[at + _RECORD.size : path_end], data[path_end:end]
    if number != _IN_PIECES:
        return Entry(path, kind, mode, mtime, target, size, digest, packs[number] if size else "", offset), end
    pieces: list[Piece] = []
    for _ in range(offset):
        record, end = _entry_at(data, end, packs)
        pieces += record.pieces
    return Entry(path, kind, mode, mtime, target, size, digest, scattered=tuple(pieces)), end


def load(blobs: Blobs, session_id: str, snapshot: Snapshot) -> Iterator[Entry]:
    """Parents come before their children, and a file before its other names."""
    layers = [_open(blobs, session_id, layer) for layer in snapshot.layers]
    if len(layers) < 2:
        yield from chain.from_iterable(map(_entries, layers))
        return
    links = []
    for entry in filter(None, _overlaid(*layers)):
        if entry.kind == records.HARD_LINK:
            links.append(entry)
        else:
            yield entry
    yield from links


def _overlaid(lowest: _Opened, *above: _Opened) -> Iterator[Entry | None]:
    """None for a path that was removed."""
    newer: dict[bytes, Entry | None] = {}
    for layer in above:
        newer.update(dict.fromkeys(layer.removed))
        for entry in _entries(layer):
            if newer.get(entry.path) is None:
                newer.pop(entry.path, None)  # It goes last, since its parent may have been added since.
            newer[entry.path] = entry
    for entry in _entries(lowest):
        yield newer.pop(entry.path, entry)
    yield from newer.values()


class Index:
    """A snapshot by path. Only the entries that are asked for are decoded."""

    def __init__(self, blobs: Blobs, session_id: str, snapshot: Snapshot) -> None:
        self.read = partial(content, blobs, session_id)
        self.paths: dict[bytes, int] = {}
        layers = [_open(blobs, session_id, layer) for layer in snapshot.layers]
        data = self._data = b"".join(layer.entries for layer in layers)
        self._packs = [layer.packs for layer in layers]
        self._ends: list[int] = []
        at, paths, lengths = 0, self.paths, _LENGTHS.unpack_from
        for layer in layers:
            for path in layer.removed:
                paths.pop(path, None)
            self._ends.append(end := at + len(layer.entries))
            while at < end:
                path_length, target_length = lengths(data, at)
                path_end = (start := at + _LENGTHS.size) + path_length
                paths[data[start:path_end]] = at
                at = path_end + target_length
        paths.pop(b"", None)  # Of pieces.

    def get(self, path: bytes) -> Entry | None:
        if (at := self.paths.get(path)) is None:
            return None
        return _entry_at(self._data, at, self._packs[bisect_right(self._ends, at)])[0]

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


def content(blobs: Blobs, session_id: str, entry: Entry) -> Iterator[bytes]:
    """Of a link, its target."""
    if entry.kind == records.SYMLINK:
        yield entry.target
    for piece in entry.pieces:
        yield from blobs.read(session_id, *piece)


def copy(
    blobs: Blobs, source_id: str, entries: Iterable[Entry], draft: Draft, held: Iterable[Entry] = ()
) -> list[Entry]:
    """Copies content into another session's draft, so that neither depends on the other. `held` is there already."""
    places = {entry.digest: (entry.pack, entry.offset) for entry in held if entry.pack}
    copied = []
    for entry in entries:
        if entry.size:
            if entry.digest not in places:
                places[entry.digest] = draft.name, draft.size
                for chunk in content(blobs, source_id, entry):
                    draft.write(chunk)
            entry = replace(entry, pack=places[entry.digest][0], offset=places[entry.digest][1], scattered=())
        copied.append(entry)
    return copied
