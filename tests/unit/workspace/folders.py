"""A session whose sandbox is a local folder. The agent's own code lists, reads and restores it."""

import asyncio
import os
import shutil
import stat
from contextlib import asynccontextmanager
from unittest.mock import patch

from sqlmodel import select

from orchestrator.protocol.redaction import Redactor
from orchestrator.settings.bases import shipped_profiles
from orchestrator.settings.sandbox import SandboxSettings
from orchestrator.store.tables import BlobRow, SessionRow
from orchestrator.workspace import checkpoint, manifest
from orchestrator.workspace.checkpoint import Checkpointer, without_transcripts
from orchestrator.workspace.restore import snapshot_records
from sandbox_agent import layout, records, restoring, saving
from sandbox_agent.listings import Listings

ID = "hsess_1"
PROFILE = shipped_profiles()["codex"]


class Call:
    """Both ends of a channel. The agent's job runs once the whole request is there."""

    peer_ended, closed = True, None

    def __init__(self, job):
        self.received, self.answer = bytearray(), bytearray()
        self._job, self._done = job, asyncio.Event()
        self.sent = 0

    def take(self, limit=1 << 30):
        data = bytes(self.received[:limit])
        del self.received[:limit]
        return data

    def send(self, data):
        self.answer += data
        self.sent += len(data)
        return len(data)

    async def write(self, data):
        self.received += data

    def write_eof(self):
        list(self._job(self))
        self._done.set()

    async def read(self):
        await self._done.wait()
        data, self.answer = bytes(self.answer), bytearray()
        return data


class Session:
    def __init__(self, store, folder):
        self.store, self.blobs, self.root = store, store.blobs, folder
        self.workspace, self.home = folder / layout.WORKSPACE[1:], folder / layout.HOME[1:]
        self.transcripts, self.plugin_data = self.home / PROFILE.saved[0], folder / layout.PLUGIN_DATA[1:]
        self.secrets, self.sent, self.listed = [], 0, 0
        self.row = SessionRow(id=ID, tenant="t", harness_id="h", base="codex", title="", created_at_ns=0, updated_at=0)
        self.wake()

    @property
    def last(self):
        return self.checkpointer.last

    def forget(self):
        """As a restart of the server does."""
        self.checkpointer = Checkpointer(self.blobs, SandboxSettings(), self.row, PROFILE)

    def wake(self):
        shutil.rmtree(self.root, ignore_errors=True)
        self.forget()
        self.listings = Listings()
        with patch.object(checkpoint, "snapshot_records", self._records):
            asyncio.run(self.checkpointer.restore(self))
        for folder in (self.workspace, self.transcripts, self.plugin_data):
            folder.mkdir(parents=True, exist_ok=True)

    def _records(self, blobs, session_id, base, snapshot):
        return snapshot_records(blobs, session_id, f"{self.root}{base}", snapshot)

    @asynccontextmanager
    async def calling(self, called, base, **arguments):
        job = restoring.write if called == "write" else getattr(saving, called)
        arguments |= {"base": f"{self.root}{base}", "listings": self.listings}
        yield (call := Call(lambda channel: job(channel, **arguments)))
        self.listed += call.sent * (called == "scan")
        self.sent += call.sent * (called == "read")

    def misbehaved(self, how):
        return AssertionError(how)

    def save(self, pin=False):
        self.sent = self.listed = 0
        taken = asyncio.run(self.checkpointer.take(self, None, float("inf"), Redactor(self.secrets)))
        self.record(taken, pin)
        self.checkpointer.last = taken
        return taken

    def take_and_discard(self):
        async def both():
            await self.checkpointer.discard(
                await self.checkpointer.take(self, None, float("inf"), Redactor(self.secrets))
            )

        asyncio.run(both())

    def record(self, taken, pin):
        with self.store.db.transaction() as tx:
            garbage = taken.record(tx, self.row, pin=pin)
        self.blobs.remove(ID, garbage)

    def erase_transcripts(self):
        self.record(without_transcripts(self.blobs, self.row), pin=False)
        self.wake()

    def stored(self):
        """Every blob that has a row, which must be every blob."""
        with self.store.db.transaction(writes=False) as tx:
            sizes = dict(tx.exec(select(BlobRow.name, BlobRow.size)).all())
        found = {name: (self.blobs.root / ID / name).read_bytes() for name in self.blobs.names(ID)}
        assert {name: len(data) for name, data in found.items()} == sizes
        return found

    def read(self, snapshot):
        """As `describe` gives a folder."""
        entries, index = list(manifest.load(self.blobs, ID, snapshot)), manifest.Index(self.blobs, ID, snapshot)
        assert sorted(entries) == sorted(filter(None, map(index.get, set(index.ever_listed()))))
        found, paths = {}, {entry.path for entry in entries}
        files = {entry.path: entry.digest for entry in entries if entry.kind == records.FILE}
        for entry in entries:
            parent = os.path.dirname(entry.path)
            assert entry.path not in found and (parent in found or parent not in paths)
            assert entry.kind != records.HARD_LINK or (entry.target in found and files[entry.target] == entry.digest)
            kind = records.FILE if entry.has_content else entry.kind
            found[entry.path] = (kind, entry.mode, entry.mtime, b"".join(manifest.content(self.blobs, ID, entry)))
        return found


def describe(base, *roots):
    """From each path under `base` to its kind, permissions, time and content."""
    found = {}
    for path in [*roots, *(path for root in roots or [base] for path in root.rglob("*"))]:
        info = path.lstat()
        if stat.S_ISLNK(info.st_mode):
            kind, content = records.SYMLINK, os.readlink(bytes(path))
        else:
            kind, content = (records.FOLDER, b"") if path.is_dir() else (records.FILE, _unnoticed(path))
        found[bytes(path.relative_to(base))] = (kind, stat.S_IMODE(info.st_mode), info.st_mtime_ns, content)
    return found


def _unnoticed(path):
    """A file that has been read is compared by the next checkpoint, whatever its other times say."""
    with open(os.open(path, os.O_RDONLY | os.O_NOATIME), "rb") as file:
        return file.read()
