"""Takes an incremental snapshot of one tree of a sandbox."""

import asyncio
import hashlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from orchestrator.sandbox.client import Sandbox
from orchestrator.sandbox.connection import Stream
from orchestrator.store.blobs import Blobs, Draft
from orchestrator.workspace import listing, manifest
from orchestrator.workspace.blocking import BlockingStream
from orchestrator.workspace.listing import CheckpointError, Tree
from orchestrator.workspace.manifest import Entry, Snapshot
from sandbox_agent import records
from sandbox_agent.link import Violation

Filter = Callable[[bytes, Iterable[bytes]], Iterable[bytes]]  # From a path and its content to what is stored.


class Source(Protocol):
    def read(self, count: int) -> bytes: ...


@dataclass(frozen=True, slots=True)
class Captured:
    snapshot: Snapshot
    listing: bytes = b""  # What this container listed at the time, against which changes are found.


class Capture:
    def __init__(
        self, blobs: Blobs, session_id: str, tree: Tree, last: Captured, room: float, filter: Filter | None = None
    ) -> None:
        self._blobs = blobs
        self._session_id = session_id
        self._tree = tree
        self._last = last
        self._room = room
        self._filter = filter
        self._before: dict[bytes, Entry] = {}
        self._entries: list[Entry] = []
        self._asked = bytearray()  # For each entry, whether its content is asked for.
        self._received = 0

    async def take(self, sandbox: Sandbox) -> Captured:
        listed = await scan(sandbox, self._tree)
        if listed == self._last.listing and (listed or not self._last.snapshot.packs):
            return self._last
        request = await asyncio.to_thread(self.plan, listed)
        async with sandbox.calling("read", base=self._tree.base) as stream:
            asking = asyncio.create_task(_send(stream, request))
            try:
                return Captured(await asyncio.to_thread(self.receive, BlockingStream(stream)), listed)
            finally:
                asking.cancel()

    def plan(self, listed: bytes) -> bytes:
        """Keeps what has not changed, and returns the request for the rest."""
        self._before = {
            entry.path: entry for entry in manifest.load(self._blobs, self._session_id, self._last.snapshot)
        }
        unchanged = set(listing.split(self._last.listing))
        request = bytearray()
        for entry, record in listing.check(self._tree, listed):
            before, asked = self._before.get(entry.path), entry.kind == records.FILE
            if asked and before and before.has_content:
                asked = record not in unchanged
                if not asked or before.size == entry.size:
                    entry = _with_content(entry, before)
            if asked:
                request += records.WANTED.pack(entry.digest, len(entry.path)) + entry.path
            self._entries.append(entry)
            self._asked.append(asked)
        return bytes(request)

    def receive(self, source: Source) -> Snapshot:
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
            if found == self._before:
                return self._last.snapshot
            return manifest.finish_snapshot(draft, list(found.values()))

    def _receive_file(self, source: Source, entry: Entry, draft: Draft, stored: dict[bytes, Entry]) -> Entry | None:
        answer = source.read(1)
        if answer == records.GONE:
            return None
        before = self._before.get(entry.path)
        if answer == records.SAME and before and before.has_content:
            return before
        if answer != records.CONTENT:
            raise Violation("it sent a malformed checkpoint")
        start, digest = draft.size, hashlib.sha256()
        chunks = self._chunks(source)
        for chunk in self._filter(entry.path, chunks) if self._filter else chunks:
            digest.update(chunk)
            draft.write(chunk)
            if draft.size > self._room:
                raise CheckpointError(listing.OUT_OF_STORAGE)
        size = draft.size - start
        new = entry._replace(
            size=size, digest=digest.digest(), pack=draft.name if size else "", offset=start if size else 0
        )
        kept = stored.setdefault(new.digest, new)
        if kept is not new and size:
            draft.rewind(start)
        return kept

    def _chunks(self, source: Source) -> Iterator[bytes]:
        while length := records.CHUNK.unpack(_exactly(source, records.CHUNK.size))[0]:
            if length > records.MAX_CHUNK:
                raise Violation("it sent a malformed checkpoint")
            self._received += length
            if self._received > self._tree.max_bytes:
                raise self._tree.too_large()
            yield _exactly(source, length)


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
    return content if entry[:5] == content[:5] else Entry(*entry[:5], *content[5:])


def _exactly(source: Source, count: int) -> bytes:
    data = source.read(count)
    if len(data) < count:
        raise Violation("it sent a checkpoint that is cut short")
    return data


async def _send(stream: Stream, request: bytes) -> None:
    with suppress(ConnectionError):  # The reader reports it.
        await stream.write(request)
        stream.write_eof()
