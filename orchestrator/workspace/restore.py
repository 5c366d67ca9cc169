"""Streams stored content into a sandbox."""

import asyncio
from collections.abc import Iterable, Iterator

from orchestrator.sandbox.client import Sandbox
from orchestrator.store.blobs import Blobs
from orchestrator.workspace import manifest
from orchestrator.workspace.blocking import BlockingStream
from orchestrator.workspace.manifest import Entry, Snapshot
from sandbox_agent import records


def snapshot_records(blobs: Blobs, session_id: str, base: str, snapshot: Snapshot) -> Iterator[bytes]:
    return entry_records(blobs, session_id, base, manifest.load(blobs, session_id, snapshot))


def entry_records(blobs: Blobs, session_id: str, base: str, entries: Iterable[Entry]) -> Iterator[bytes]:
    prefix = base.encode() + b"/"
    for entry, chunks in manifest.with_contents(blobs, session_id, entries):
        path = prefix + entry.path
        target = prefix + entry.target if entry.kind == records.HARD_LINK else entry.target
        header = records.WRITTEN.pack(entry.kind, entry.mode, entry.mtime, entry.size, len(path), len(target))
        yield header + path + target
        if entry.kind == records.FILE:
            yield from chunks


async def send_records(sandbox: Sandbox, parts: Iterable[bytes], **arguments: str) -> None:
    """`parts` is read in a worker thread, so it may block."""

    def send(blocking: BlockingStream) -> None:
        for part in parts:
            blocking.write(part)
        blocking.flush()

    async with sandbox.calling("write", **arguments) as stream:
        await asyncio.to_thread(send, BlockingStream(stream))
        stream.write_eof()
        await stream.read()
