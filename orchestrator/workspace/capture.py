"""Takes an incremental snapshot of one tree of a sandbox."""

import asyncio
import hashlib
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Protocol

from msgspec.structs import astuple, replace

from orchestrator.protocol.redaction import Redactor
from orchestrator.sandbox.client import Sandbox
from orchestrator.sandbox.connection import Stream
from orchestrator.store.blobs import Blobs, Draft
from orchestrator.workspace import blocks, compaction, listing, manifest
from orchestrator.workspace.blocking import BlockingStream
from orchestrator.workspace.listing import CheckpointError, Tree
from orchestrator.workspace.manifest import EMPTY, Entry, Piece, Snapshot
from sandbox_agent import records
from sandbox_agent.link import Violation


class Source(Protocol):
    def read(self, count: int) -> bytes: ...


class Listing(NamedTuple):
    """What a container listed, against which changes are found. It is kept for as long as the session is live."""

    digest: bytes
    packed: bytes

    @staticmethod
    def of(listed: bytes) -> "Listing":
        return Listing(hashlib.sha256(listed).digest(), zlib.compress(listed, 1))


_NO_LISTING = Listing.of(b"")


@dataclass(frozen=True, slots=True)
class Captured:
    """A snapshot, and what is remembered of taking it."""

    snapshot: Snapshot
    listing: Listing = _NO_LISTING
    packs: frozenset[str] | None = None  # All that the snapshot needs.
    blocks: Mapping[bytes, bytes] = field(default_factory=dict)  # From a transcript's digest to those of its blocks.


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
        self._before: dict[bytes, Entry] = {}
        self._listed = _NO_LISTING
        self._entries: list[Entry] = []
        self._asked = bytearray()  # For each entry, whether its content is asked for.
        self._leaving: set[str] = set()
        self._received = 0

    async def take(self, sandbox: Sandbox) -> Captured:
        listed = await scan(sandbox, self._tree)
        if hashlib.sha256(listed).digest() == self._last.listing.digest and (listed or not self._last.snapshot.packs):
            return self._last
        request = await asyncio.to_thread(self.plan, listed)
        async with sandbox.calling("read", base=self._tree.base) as stream:
            asking = asyncio.create_task(_send(stream, request))
            try:
                return await asyncio.to_thread(self.receive, BlockingStream(stream))
            finally:
                asking.cancel()

    def plan(self, listed: bytes) -> bytes:
        """Keeps what has not changed, and returns the request for the rest."""
        self._listed = Listing.of(listed)
        self._before = {
            entry.path: entry for entry in manifest.load(self._blobs, self._session_id, self._last.snapshot)
        }
        unchanged = set(listing.split(zlib.decompress(self._last.listing.packed)))
        request = bytearray()
        for entry, record in listing.check(self._tree, listed):
            before, asked = self._before.get(entry.path), entry.kind == records.FILE
            if asked and before and before.has_content:
                asked = record not in unchanged
                if not asked or (before.size == entry.size and not self._is_transcript(entry)):
                    entry = _with_content(entry, before)
            if asked:
                request += self._offer(entry) + records.WANTED.pack(entry.digest, len(entry.path)) + entry.path
            self._entries.append(entry)
            self._asked.append(asked)
        return bytes(request)

    def receive(self, source: Source) -> Captured:
        # Content is known by the server's own hash, and only within this session.
        stored = {entry.digest: entry for entry in self._before.values() if entry.has_content}
        found: dict[bytes, Entry] = {}
        total = 0
        self._entries.reverse()
        with self._blobs.draft(self._session_id) as draft:
            for asked in self._asked:
                entry = self._entries.pop()
                if entry.kind == records.HARD_LINK:
                    if entry.target not in found:
                        continue  # Its first name went after the scan. The next checkpoint finds it, as after a move.
                    entry = _with_content(entry, found[entry.target])
                elif asked:
                    if (content := self._receive_file(source, entry, draft, stored)) is None:
                        continue
                    entry = _with_content(entry, content)
                if (total := total + entry.size) > self._tree.max_bytes:
                    raise self._tree.too_large()
                found[entry.path] = entry
            return self._finish(draft, found)

    def _finish(self, draft: Draft, found: dict[bytes, Entry]) -> Captured:
        snapshot, before = self._last.snapshot, self._before
        changed = [path for path, entry in found.items() if before.get(path) != entry]
        changed += [path for path in before if path not in found]
        if changed and self._tree.is_compacted:
            self._leaving.update(compaction.wasteful_packs(snapshot, found.values(), draft.name))
            moved = list(compaction.move(self._blobs, self._session_id, found.values(), self._leaving, draft))
            found |= {entry.path: entry for entry in moved}
            changed += [entry.path for entry in moved]
        packs = set(manifest.packs_of(found.values()))
        if changed:
            leaving = self._leaving.union(compaction.spent_layers(snapshot, packs))
            snapshot = manifest.finish_changes(self._blobs, self._session_id, draft, snapshot, found, changed, leaving)
        packs.update(layer.packs[0] for layer in snapshot.layers)
        if changed and found and self._tree.is_compacted:
            sizes = compaction.sizes_of(self._last.snapshot) | {draft.name: draft.size}
            facts = {"sizes": tuple((pack, sizes[pack]) for pack in sorted(packs)), "masked": self._masked}
            snapshot = snapshot.model_copy(update=facts)
        digests = [entry.digest for entry in found.values() if entry.digest in self._blocks] if self._blocks else []
        return Captured(snapshot, self._listed, frozenset(packs), {each: self._blocks[each] for each in digests})

    def _is_transcript(self, entry: Entry) -> bool:
        return (entry.path + b"/").startswith(self._transcripts)

    def _held(self, entry: Entry) -> blocks.Held:
        if not (before := self._before.get(entry.path)) or not before.size:
            return blocks.Held()
        if before.digest not in self._blocks:
            self._blocks[before.digest] = blocks.digests_of(manifest.content(self._blobs, self._session_id, before))
        return blocks.Held(before.pieces, before.size, self._blocks[before.digest])

    def _offer(self, entry: Entry) -> bytes:
        """A secret could span a block that is left out and one that is sent, so with secrets all is sent."""
        return self._held(entry).offer() if self._is_transcript(entry) and not self._redactor else b""

    def _receive_file(self, source: Source, entry: Entry, draft: Draft, stored: dict[bytes, Entry]) -> Entry | None:
        _exactly(source, len(self._offer(entry)) // records.WANTED.size)  # One answer to each, which says nothing.
        answer = source.read(1)
        if answer == records.GONE:
            return None
        before = self._before.get(entry.path)
        if answer == records.SAME and before and before.has_content:
            return before
        if answer != records.CONTENT:
            raise Violation("it sent a malformed checkpoint")
        if self._is_transcript(entry):
            return self._receive_transcript(source, entry, draft)
        start, digest = draft.size, hashlib.sha256()
        for chunk in _all_sent(self._chunks(source)):
            digest.update(chunk)
            self._write(draft, chunk)
        size = draft.size - start
        new = replace(
            entry, size=size, digest=digest.digest(), pack=draft.name if size else "", offset=start if size else 0
        )
        kept = stored.setdefault(new.digest, new)
        if kept is not new and size:
            draft.rewind(start)
        return kept

    def _receive_transcript(self, source: Source, entry: Entry, draft: Draft) -> Entry:
        held, chunks = self._held(entry), self._chunks(source)
        if self._redactor:
            chunks = self._redactor.file(_all_sent(chunks))
        saved = blocks.save(entry, held, chunks, partial(self._write, draft))
        if self._redactor and not saved.keeps_end and saved.entry.size != held.size:
            # It may have ended in the first half of a secret, which could not be masked then.
            self._leaving.update(piece.pack for piece in held.pieces)
        self._blocks[saved.entry.digest] = saved.digests
        return saved.entry

    def _write(self, draft: Draft, data: bytes) -> Piece:
        draft.write(data)
        if draft.size > self._room:
            raise CheckpointError(listing.OUT_OF_STORAGE)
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


async def scan(sandbox: Sandbox, tree: Tree) -> bytes:
    listed = bytearray()
    async with sandbox.calling("scan", base=tree.base, roots=tree.roots) as stream:
        await _send(stream, "".join(f"{path}\0" for path in tree.left_out).encode())
        while data := await stream.read():
            listed += data
            if len(listed) > listing.MAX_LISTING_BYTES:
                raise CheckpointError(f"the names in {tree.base} take over {listing.MAX_LISTING_BYTES} bytes")
    return bytes(listed)


def _with_content(entry: Entry, content: Entry) -> Entry:
    # An entry that has not changed is shared with the last snapshot, since there may be a great many.
    joined = Entry(*astuple(entry)[:5], *astuple(content)[5:])
    return content if joined == content else joined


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
