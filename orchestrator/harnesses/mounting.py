"""One built version of an environment, as a session gets it."""

import os
import tarfile
from collections.abc import Iterator

from pydantic import BaseModel

from orchestrator.protocol.errors import UhpError
from orchestrator.sandbox.engine import Mount
from orchestrator.store import environments
from orchestrator.store.blobs import Blobs
from orchestrator.store.database import Transaction
from orchestrator.store.tables import EnvironmentRow, SessionRow
from orchestrator.workspace import manifest
from orchestrator.workspace.batches import BATCH_BYTES
from orchestrator.workspace.checkpoint import snapshot_of
from orchestrator.workspace.manifest import Entry, Snapshot
from sandbox_agent import layout, records

_TAR_TYPES = {
    records.FILE: tarfile.REGTYPE,
    records.FOLDER: tarfile.DIRTYPE,
    records.SYMLINK: tarfile.SYMTYPE,
    records.HARD_LINK: tarfile.LNKTYPE,
}


def mount_path(slug: str) -> str:
    return f"/env/{slug}"


def mount_key(environment_id: str, version: int) -> str:
    return f"{environment_id}-{version}"


def usable_mount_keys(tx: Transaction) -> set[str]:
    return {mount_key(*version) for version in environments.usable_versions(tx)}


def find_environment(tx: Transaction, tenant: str, environment_id: str, param: str | None = None) -> EnvironmentRow:
    row = environments.get(tx, environment_id)
    if not row or row.tenant != tenant:
        raise UhpError("environment_not_found", "There is no such environment.", param=param)
    return row


class Mounted(BaseModel, frozen=True):
    id: str
    version: int
    path: str
    entry: str
    content: Snapshot
    size: int

    @classmethod
    def find(cls, tx: Transaction, tenant: str, environment_id: str, session: SessionRow | None) -> "Mounted":
        """A session keeps its version for as long as its tasks name the same environment."""
        row = find_environment(tx, tenant, environment_id, "metadata.environment")
        version = session.environment_version if session and session.environment == row.id else row.version
        if not (build := environments.build(tx, row, version or 0)):
            raise UhpError("environment_not_ready", "The environment has no version yet: build it first.")
        version, content = build.version, snapshot_of(build.content)
        return cls(
            id=row.id, version=version, path=mount_path(row.slug), entry=row.entry, content=content, size=build.size
        )

    @property
    def key(self) -> str:
        return mount_key(self.id, self.version)

    @property
    def note(self) -> str:
        text = (
            f"A prepared project is at {self.path}. It is shared and read-only, and its dependencies are already "
            f"installed. Write your own files in {layout.WORKSPACE}."
        )
        return f"{text} To run the project: {self.entry}" if self.entry else text

    def mount(self, blobs: Blobs) -> Mount:
        return Mount(self.path, self.size, self.key, lambda: self._tar(blobs))

    def _tar(self, blobs: Blobs) -> Iterator[bytes]:
        """Its manifest was checked when it was stored: no name leads out of it, or through a link."""
        root = self.path.lstrip("/")
        batch = bytearray(_header(root, Entry(b"", records.FOLDER, 0o755, 0)))
        for entry, chunks in manifest.with_contents(blobs, self.id, manifest.load(blobs, self.id, self.content)):
            batch += _header(root, entry)
            if entry.kind == records.FILE:
                for chunk in chunks:
                    batch += chunk
                    if len(batch) >= BATCH_BYTES:
                        yield bytes(batch)
                        batch.clear()
                batch += bytes(-entry.size % tarfile.BLOCKSIZE)
        yield bytes(batch) + bytes(2 * tarfile.BLOCKSIZE)


def _header(root: str, entry: Entry) -> bytes:
    member = tarfile.TarInfo(f"{root}/{os.fsdecode(entry.path)}")
    member.type, member.size = _TAR_TYPES[entry.kind], entry.size if entry.kind == records.FILE else 0
    member.mode = 0o755 if entry.kind == records.FOLDER or entry.mode & 0o100 else 0o644
    member.mtime = max(0, entry.mtime // 10**9)
    member.linkname = (f"{root}/" if entry.kind == records.HARD_LINK else "") + os.fsdecode(entry.target)
    return member.tobuf(tarfile.GNU_FORMAT)
