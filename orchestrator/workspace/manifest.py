"""The stored form of a tree of files.

A snapshot adds one blob to its session: the content that was new, end to end, and then a compressed layer of the
manifest. The lowest layer lists a whole tree, and each one above it what has changed. They place each file in the
blobs of the same session, which are called packs.
"""

import struct
import threading
import zlib
from array import array
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, takewhile
from typing import NamedTuple

from cachetools import LRUCache, cached
from msgspec import Struct
from msgspec.structs import astuple, replace
from pydantic import BaseModel

from orchestrator.store.blobs import CHUNK_BYTES, Blobs, Draft
from orchestrator.workspace.table import Table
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
CACHE_BYTES = 48 << 20  # For the layers of all sessions. 200,000 files with paths of 100 bytes take 37 MiB.
_MOST_WAITING = 4096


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


Changes = Mapping[bytes, Entry | None]  # Parents come before their children. None removes a path.


def finish_snapshot(draft: Draft, entries: Iterable[Entry]) -> Snapshot:
    """Of one layer, whose `packs` are all that it needs."""
    packs = {draft.name: 0}
    encoded, count = _encoded(entries, packs)
    if not count:
        return EMPTY
    offset = draft.size
    _finish(draft, encoded)
    return Snapshot(packs=tuple(packs), offset=offset, size=draft.size, count=count)


def finish_changes(
    blobs: Blobs, session_id: str, draft: Draft, last: Snapshot, changes: Changes, leaving: Collection[str]
) -> Snapshot:
    """Of a tree that is not empty. No layer stays in a pack that is `leaving`."""
    below, count = list(last.layers), len(changes)
    while below and (below[-1].count <= _GROWTH * count or any(layer.packs[0] in leaving for layer in below)):
        count += below.pop().count
    merged = [_open(blobs, session_id, layer) for layer in last.layers[len(below) :]]
    removed: list[bytes] = []
    if below:
        newer = _newer(merged, changes)
        entries, removed = _links_last(newer.values()), [path for path, entry in newer.items() if not entry]
    else:
        entries = _overlaid(merged, changes)
    packs = {draft.name: 0}
    encoded, count = _encoded(entries, packs)
    names = b"".join(_record(_PACK, name.encode()) for name in packs if name != draft.name)
    offset = draft.size
    _finish(draft, names, b"".join(_record(_REMOVED, path) for path in removed), encoded)
    return Snapshot(packs=(draft.name,), offset=offset, size=draft.size, count=count + len(removed), below=tuple(below))


def _record(kind: bytes, path: bytes, size: int = 0, pack: int = 0, offset: int = 0) -> bytes:
    return _RECORD.pack(kind, 0, 0, size, records.NO_DIGEST, pack, offset, len(path), 0) + path


def _encoded(entries: Iterable[Entry], packs: dict[str, int]) -> tuple[bytearray, int]:
    """Also how many they are. Each pack gets the next number in `packs` as it is met."""
    encoded, count = bytearray(), 0
    for path, kind, mode, mtime, target, size, digest, pack, offset, scattered in map(astuple, entries):
        if scattered:
            number, offset = _IN_PIECES, len(scattered)
        else:
            number = packs.setdefault(pack, len(packs)) if size else 0
        encoded += _RECORD.pack(kind, mode, mtime, size, digest, number, offset, len(path), len(target)) + path + target
        for piece in scattered:
            encoded += _record(_PIECE, b"", piece.size, packs.setdefault(piece.pack, len(packs)), piece.offset)
        count += 1
    return encoded, count


def _finish(draft: Draft, *layer: bytes | bytearray) -> None:
    compressor = zlib.compressobj(1)
    for part in layer:
        draft.write(compressor.compress(part))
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
    yield from _overlaid([_open(blobs, session_id, layer) for layer in snapshot.layers], {})


def _overlaid(layers: Sequence[_Opened], changes: Changes) -> Iterator[Entry]:
    lowest = _entries(layers[0]) if layers else iter(())
    if not (newer := _newer(layers[1:], changes)):
        return lowest

    def in_place() -> Iterator[Entry | None]:
        for entry in lowest:
            yield newer.pop(entry.path, entry)
        yield from newer.values()

    return _links_last(in_place())


def _newer(layers: Sequence[_Opened], changes: Changes) -> dict[bytes, Entry | None]:
    newer: dict[bytes, Entry | None] = {}

    def lay(changed: Iterable[tuple[bytes, Entry | None]]) -> None:
        for path, entry in changed:
            if newer.get(path) is None:
                newer.pop(path, None)  # It goes last, since its parent may have been added since.
            newer[path] = entry

    for layer in layers:
        lay((path, None) for path in layer.removed)
        lay((entry.path, entry) for entry in _entries(layer))
    lay(changes.items())
    return newer


def _links_last(entries: Iterable[Entry | None]) -> Iterator[Entry]:
    links = []
    for entry in filter(None, entries):
        if entry.kind == records.HARD_LINK:
            links.append(entry)
        else:
            yield entry
    yield from links


class _Searchable:
    """A layer, and where its records are. It has no object for each, which would cost memory and stall the server."""

    def __init__(self, opened: _Opened) -> None:
        self.packs, removed, entries = opened
        data = self.data = b"".join((*(_record(_REMOVED, path) for path in removed), entries))
        self.places, self.links = array("I"), array("I")
        at, lengths, piece, link = 0, _LENGTHS.unpack_from, _PIECE[0], records.HARD_LINK[0]
        while at < len(data):
            if (kind := data[at]) != piece:
                self.places.append(at)
            if kind == link:
                self.links.append(at)
            path_length, target_length = lengths(data, at)
            at += _LENGTHS.size + path_length + target_length
        self.by_path = Table(self.places, self.path_at)
        self.by_digest = Table(self.places, lambda at: data[at + _IDENTITY_BYTES - 32 : at + _IDENTITY_BYTES])

    def path_at(self, at: int) -> bytes:
        return self.data[at + _LENGTHS.size : at + _LENGTHS.size + _LENGTHS.unpack_from(self.data, at)[0]]

    def entry_at(self, at: int) -> Entry | None:
        return None if self.data[at] == _REMOVED[0] else _entry_at(self.data, at, self.packs)[0]


# A layer never changes, and the lowest outlasts many checkpoints.
@cached(
    LRUCache(CACHE_BYTES, getsizeof=lambda layer: len(layer.data) + 36 * len(layer.places) + 4096),
    key=lambda _, session_id, layer: (session_id, layer),
    lock=threading.Lock(),
)
def _searchable(blobs: Blobs, session_id: str, layer: Layer) -> _Searchable:
    return _Searchable(_open(blobs, session_id, layer))


class Index:
    """A snapshot by path. Only the entries that are asked for are decoded."""

    def __init__(self, blobs: Blobs, session_id: str, snapshot: Snapshot) -> None:
        self.read = partial(content, blobs, session_id)
        self._layers = {layer: _searchable(blobs, session_id, layer) for layer in snapshot.layers}
        self._from_the_top = list(reversed(self._layers.values()))

    def __contains__(self, path: object) -> bool:
        return isinstance(path, bytes) and self.get(path) is not None

    def get(self, path: bytes) -> Entry | None:
        for layer in self._from_the_top:
            if (at := layer.by_path.find(path)) is not None:
                return layer.entry_at(at)
        return None

    def with_digest(self, digest: bytes) -> Entry | None:
        """A file that has this content, though it may miss one."""
        for layer in self._from_the_top:
            entry = None if (at := layer.by_digest.find(digest)) is None else layer.entry_at(at)
            if entry and entry.has_content and self.get(entry.path) == entry:
                return entry
        return None

    def hard_links(self) -> Iterator[Entry]:
        for layer in self._from_the_top:
            for at in layer.links:
                if (entry := layer.entry_at(at)) and self.get(entry.path) == entry:
                    yield entry

    def ever_listed(self) -> Iterator[bytes]:
        """Every path, and some that have been removed. One may come twice, but first after its parent."""
        return chain.from_iterable(map(layer.path_at, layer.places) for layer in self._layers.values())

    def differing(self, other: "Index") -> Iterator[tuple[bytes, Entry | None, Entry | None]]:
        """Each path that has changed or been touched, with its entry here and there. Shared layers are not read."""
        pairs = zip(self._layers, other._layers, strict=False)
        shared = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
        layers = [layer for index in (self, other) for layer in list(index._layers.values())[shared:]]
        for number, layer in enumerate(layers):
            for path in map(layer.path_at, layer.places):
                if number and any(earlier.by_path.find(path) is not None for earlier in layers[:number]):
                    continue
                if (ours := self.get(path)) != (theirs := other.get(path)):
                    yield path, ours, theirs


def content(blobs: Blobs, session_id: str, entry: Entry) -> Iterator[bytes]:
    """Of a link, its target."""
    if entry.kind == records.SYMLINK:
        yield entry.target
    for piece in entry.pieces:
        yield from blobs.read(session_id, *piece)


def with_contents(blobs: Blobs, session_id: str, entries: Iterable[Entry]) -> Iterator[tuple[Entry, Iterable[bytes]]]:
    """Small files that lie end to end are read at once. Content that is not iterated over may never be read."""
    waiting: list[Entry] = []
    pack, start, end = "", 0, 0

    def release() -> Iterator[tuple[Entry, Iterable[bytes]]]:
        run = blobs.get(session_id, pack, start, end - start) if pack else b""
        for each in waiting:
            if not each.size:
                yield each, ()
            elif pack and each.pack == pack and start <= each.offset <= end - each.size:
                yield each, (run[each.offset - start : each.offset - start + each.size],)
            else:
                yield each, content(blobs, session_id, each)
        waiting.clear()

    for entry in entries:
        # One that lies further back repeats an earlier file, and the run goes on after it.
        is_ahead = entry.pack and entry.size <= CHUNK_BYTES and (entry.pack != pack or entry.offset >= end)
        if is_ahead and entry.pack == pack and entry.offset == end and end - start < CHUNK_BYTES:
            end += entry.size
        elif is_ahead:
            yield from release()
            pack, start, end = entry.pack, entry.offset, entry.offset + entry.size
        elif len(waiting) >= _MOST_WAITING:
            yield from release()
            pack = ""
        waiting.append(entry)
    yield from release()


def copy(
    blobs: Blobs, source_id: str, entries: Iterable[Entry], draft: Draft, held: Iterable[Entry] = ()
) -> list[Entry]:
    """Copies content into another session's draft, so that neither depends on the other. `held` is there already."""
    places = {entry.digest: entry for entry in held if entry.pack}
    copied = []
    for entry, chunks in with_contents(blobs, source_id, entries):
        if entry.size and (first := places.get(entry.digest)):
            entry = replace(entry, pack=first.pack, offset=first.offset, scattered=())
        elif entry.size:
            entry = places[entry.digest] = replace(entry, pack=draft.name, offset=draft.size, scattered=())
            for chunk in chunks:
                draft.write(chunk)
        copied.append(entry)
    return copied
