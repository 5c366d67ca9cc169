"""Takes an incremental snapshot of one tree of a sandbox."""

import asyncio
import hashlib
import secrets
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain
from typing import Protocol

from msgspec.structs import astuple, replace

from orchestrator.protocol.redaction import Redactor
from orchestrator.sandbox.client import Sandbox
from orchestrator.sandbox.connection import Stream
from orchestrator.store.blobs import Blobs, Draft
from orchestrator.workspace import blocks, compaction, listing, manifest
from orchestrator.workspace.blocking import BlockingStream
from orchestrator.workspace.listing import CheckpointError, Tree, is_folder
from orchestrator.workspace.manifest import EMPTY, Entry, Index, Piece, Snapshot
from sandbox_agent import records
from sandbox_agent.link import Violation


class Source(Protocol):
    def read(self, count: int) -> bytes: ...


@dataclass(slots=True)
class Tally:
    """What a tree adds up to, so that a checkpoint need look only at what has changed."""

    files: int = 0
    size: int = 0
    packs: Counter[str] = field(default_factory=Counter)  # How many pieces lie in each.

    def count(self, entries: Iterable[Entry | None], sign: int = 1) -> None:
        for entry in filter(None, entries):
            self.files += sign
            self.size += sign * entry.size
            if entry.pack:
                self.packs[entry.pack] += sign
            for piece in entry.scattered:
                self.packs[piece.pack] += sign


@dataclass(frozen=True, slots=True)
class Captured:
    """A snapshot, and what is remembered of taking it."""

    snapshot: Snapshot
    listing: str = ""  # The name under which the agent keeps its listing of the same tree.
    tally: Tally | None = None
    blocks: Mapping[bytes, bytes] = field(default_factory=dict)  # From a transcript's digest to those of its blocks.

    @property
    def packs(self) -> set[str] | None:
        """All that the snapshot needs, if that is known."""
        return {*self.tally.packs, *(layer.packs[0] for layer in self.snapshot.layers)} if self.tally else None


class Capture:
    def __init__(
        self, blobs: Blobs, session_id: str, tree: Tree, last: Captured, room: float, redactor: Redactor | None = None
    ) -> None:
        self._blobs = blobs
        self._session_id = session_id
        self._tree = tree
        self._room = room
        self._masked = len(redactor.forms) if redactor else 0
        self._redactor = redactor if self._masked else None
        # A secret that is new may be anywhere in the old packs, so none of them is kept. Secrets are only ever added.
        self._last = last if last.snapshot.masked >= self._masked else Captured(EMPTY)
        self._transcripts = tuple(f"{root}/".encode() for root in tree.transcripts)
        self._blocks = dict(self._last.blocks)
        self._listing = new_listing_name()
        self._found: dict[bytes, Entry | None] = {}  # None for a path that has gone.
        self._old: dict[bytes, Entry] = {}  # What those paths were.
        # Content is known by the server's own hash, and only within this session.
        self._stored: dict[bytes, Entry] = {}
        self._leaving: set[str] = set()
        self._received = 0

    @cached_property
    def _before(self) -> Index:
        return Index(self._blobs, self._session_id, self._last.snapshot)

    async def take(self, sandbox: Sandbox) -> Captured:
        listed = await scan(sandbox, self._tree, f"/{self._last.listing}/{self._listing}")
        if listed == records.ONLY_CHANGES and self._last.tally:
            return self._last
        request = await asyncio.to_thread(self.plan, listed)
        del listed
        async with sandbox.calling("read", base=self._tree.base) as stream:
            asking = asyncio.create_task(_send(stream, request))
            try:
                return await asyncio.to_thread(self.receive, BlockingStream(stream))
            finally:
                asking.cancel()

    def plan(self, listed: bytes) -> bytes:
        """Finds what may have changed, and returns the request for those files."""
        before = self._before
        found = self._found = listing.check(self._tree, listed, before.get)
        if self._last.snapshot.packs:
            self._old = {path: old for path in found if (old := before.get(path))}
        if listed.startswith(records.ONLY_CHANGES):
            self._remove_orphans()
        else:
            self._remove(path for path in before.ever_listed() if path not in found)
        request = bytearray()
        for path, entry in found.items():
            if entry and entry.kind == records.FILE:
                known = records.NO_DIGEST
                if self._is_transcript(entry):
                    request += self._offer(entry)
                elif (old := self._old.get(path)) and old.has_content and old.size == entry.size:
                    known, found[path] = old.digest, old if _head(old) == _head(entry) else entry
                request += records.WANTED.pack(known, len(path)) + path
        return bytes(request)

    def _remove_orphans(self) -> None:
        """All that is below a folder that has gone, or has become something else, whatever the agent says of it."""
        if gone := {path for path, old in self._old.items() if is_folder(old) and not is_folder(self._found[path])}:
            for path in chain(self._before.ever_listed(), list(self._found)):
                if path.rpartition(b"/")[0] in gone:
                    gone.add(path)
            self._remove(path for path in gone if path.rpartition(b"/")[0] in gone)

    def _remove(self, paths: Iterable[bytes]) -> None:
        for path in paths:
            self._found[path] = None
            if old := self._before.get(path):
                self._old[path] = old

    def receive(self, source: Source) -> Captured:
        found = self._found
        with self._blobs.draft(self._session_id) as draft:
            for path, entry in found.items():
                if entry and entry.kind == records.FILE:
                    found[path] = self._receive_file(source, entry, draft)
                elif entry and entry.kind == records.HARD_LINK:
                    # If its first name went after the scan, the next checkpoint finds it, as after a move.
                    found[path] = (first := found[entry.target]) and _with_content(entry, first)
            self._stored.clear()
            return self._finish(draft)

    def _finish(self, draft: Draft) -> Captured:
        snapshot, before, changes = self._last.snapshot, self._before, self._found
        for path in [path for path, entry in changes.items() if self._old.get(path) == entry]:
            del changes[path]
        # A link that was not listed with its first name keeps its content, as a file of its own.
        for link in before.hard_links() if changes else ():
            if link.path not in changes and link.target in changes and not _is_name_of(link, changes[link.target]):
                changes[link.path] = replace(link, kind=records.FILE, target=b"")
        if changes and self._tree.is_compacted:
            self._compact(draft)
        tally = self._tally()
        if changes and not tally.files:
            snapshot = EMPTY
        elif changes:
            leaving = self._leaving.union(compaction.spent_layers(snapshot, tally.packs))
            snapshot = manifest.finish_changes(self._blobs, self._session_id, draft, snapshot, changes, leaving)
        if changes and tally.files and self._tree.is_compacted:
            sizes = compaction.sizes_of(self._last.snapshot) | {draft.name: draft.size}
            packs = sorted(Captured(snapshot, tally=tally).packs or ())
            facts = {"sizes": tuple((pack, sizes[pack]) for pack in packs), "masked": self._masked}
            snapshot = snapshot.model_copy(update=facts)
        return Captured(snapshot, self._listing, tally, self._blocks)

    def _compact(self, draft: Draft) -> None:
        blobs, session_id, snapshot, changes = self._blobs, self._session_id, self._last.snapshot, self._found
        entries = [entry for entry in manifest.load(blobs, session_id, snapshot) if entry.path not in changes]
        entries += filter(None, changes.values())
        self._leaving.update(compaction.wasteful_packs(snapshot, entries, draft.name))
        changes |= {entry.path: entry for entry in compaction.move(blobs, session_id, entries, self._leaving, draft)}
        self._blocks = {entry.digest: self._blocks[entry.digest] for entry in entries if entry.digest in self._blocks}

    def _tally(self) -> Tally:
        if last := self._last.tally:
            tally = Tally(last.files, last.size, last.packs.copy())
        else:
            (tally := Tally()).count(manifest.load(self._blobs, self._session_id, self._last.snapshot))
        if tally.files:
            tally.count((self._old.get(path) or self._before.get(path) for path in self._found), -1)
        tally.count(self._found.values())
        tally.packs = +tally.packs
        if tally.size > self._tree.max_bytes:
            raise self._tree.too_large()
        if tally.files > self._tree.max_files:
            raise self._tree.too_many()
        return tally

    def _is_transcript(self, entry: Entry) -> bool:
        return bool(self._transcripts) and (entry.path + b"/").startswith(self._transcripts)

    def _held(self, entry: Entry) -> blocks.Held:
        if not (before := self._old.get(entry.path)) or not before.size:
            return blocks.Held()
        if before.digest not in self._blocks:
            self._blocks[before.digest] = blocks.digests_of(manifest.content(self._blobs, self._session_id, before))
        return blocks.Held(before.pieces, before.size, self._blocks[before.digest])

    def _offer(self, entry: Entry) -> bytes:
        """A secret could span a block that is left out and one that is sent, so with secrets all is sent."""
        return b"" if self._redactor else self._held(entry).offer()

    def _receive_file(self, source: Source, entry: Entry, draft: Draft) -> Entry | None:
        if is_transcript := self._is_transcript(entry):
            _exactly(source, len(self._offer(entry)) // records.WANTED.size)  # One answer to each, which says nothing.
        answer = source.read(1)
        if answer == records.GONE:
            return None
        if answer == records.SAME and (before := self._old.get(entry.path)) and before.has_content:
            return entry if entry is before else _with_content(entry, before)
        if answer != records.CONTENT:
            raise Violation("it sent a malformed checkpoint")
        if is_transcript:
            return self._receive_transcript(source, entry, draft)
        # The last chunk waits, so a small file that is stored already is never written.
        start, hashing, last = draft.size, hashlib.sha256(), b""
        for chunk in self._chunks(source):
            if chunk is None:
                raise Violation("it sent a malformed checkpoint")
            hashing.update(chunk)
            if last:
                self._write(draft, last)
            last = chunk
        digest, size = hashing.digest(), draft.size - start + len(last)
        if not size:
            return Entry(*_head(entry), 0, digest)
        if same := self._stored.get(digest) or self._before.with_digest(digest):
            draft.rewind(start)
            return _with_content(entry, same)
        self._write(draft, last)
        new = self._stored[digest] = Entry(*_head(entry), size, digest, draft.name, start)
        return new

    def _receive_transcript(self, source: Source, entry: Entry, draft: Draft) -> Entry:
        held, chunks = self._held(entry), self._chunks(source)
        if self._redactor:
            chunks = self._redactor.file(_all_sent(chunks))
        saved = blocks.save(entry, held, chunks, partial(self._write_piece, draft))
        if self._redactor and not saved.keeps_end and saved.entry.size != held.size:
            # It may have ended in the first half of a secret, which could not be masked then.
            self._leaving.update(piece.pack for piece in held.pieces)
        self._blocks[saved.entry.digest] = saved.digests
        return saved.entry

    def _write(self, draft: Draft, data: bytes) -> None:
        draft.write(data)
        if draft.size > self._room:
            raise CheckpointError(listing.OUT_OF_STORAGE)

    def _write_piece(self, draft: Draft, data: bytes) -> Piece:
        self._write(draft, data)
        return Piece(draft.name, draft.size - len(data), len(data))

    def _chunks(self, source: Source) -> Iterator[bytes | None]:
        """None for a block that is left out."""
        while length := records.CHUNK.unpack(_exactly(source, records.CHUNK.size))[0]:
            if records.MAX_CHUNK < length != records.KEPT:
                raise Violation("it sent a malformed checkpoint")
            self._received += records.BLOCK_BYTES if length == records.KEPT else length
            if self._received > self._tree.max_bytes:
                raise self._tree.too_large()
            yield None if length == records.KEPT else _exactly(source, length)


def new_listing_name() -> str:
    return secrets.token_hex(8)


async def scan(sandbox: Sandbox, tree: Tree, names: str = "") -> bytes:
    listed = bytearray()
    async with sandbox.calling("scan", base=tree.base, roots=tree.roots) as stream:
        await _send(stream, "\0".join((*tree.left_out, names)).encode())
        while data := await stream.read():
            listed += data
            if len(listed) > listing.MAX_LISTING_BYTES:
                raise CheckpointError(f"the names in {tree.base} take over {listing.MAX_LISTING_BYTES} bytes")
    return bytes(listed)


def _head(entry: Entry) -> tuple[bytes, bytes, int, int, bytes]:
    """All but its content."""
    return entry.path, entry.kind, entry.mode, entry.mtime, entry.target


def _with_content(entry: Entry, content: Entry) -> Entry:
    return Entry(*_head(entry), *astuple(content)[5:])


def _is_name_of(link: Entry, file: Entry | None) -> bool:
    return file is not None and file.kind == records.FILE and _with_content(link, file) == link


def _all_sent(chunks: Iterable[bytes | None]) -> Iterator[bytes]:
    for chunk in chunks:
        if chunk is None:
            raise Violation("it sent a malformed checkpoint")
        yield chunk


def _exactly(source: Source, count: int) -> bytes:
    data = source.read(count)
    if len(data) < count:
        raise Violation("it sent a checkpoint that is cut short")
    return data


async def _send(stream: Stream, request: bytes) -> None:
    with suppress(ConnectionError):  # The reader reports it.
        await stream.write(request)
        stream.write_eof()
