"""A session's checkpoint: its workspace, and the CLI's transcripts with the plugins' data."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

from sqlalchemy import bindparam
from sqlmodel import Session as Transaction
from sqlmodel import col, select

from orchestrator.protocol.redaction import Redactor
from orchestrator.sandbox.client import Sandbox
from orchestrator.sandbox.connection import Detached
from orchestrator.settings.sandbox import SandboxSettings
from orchestrator.store import rows
from orchestrator.store.blobs import Blobs
from orchestrator.store.database import StoreOutage, StoreUnavailable
from orchestrator.store.tables import BlobRow, Json, SessionRow
from orchestrator.workspace.capture import Capture, Captured
from orchestrator.workspace.listing import CheckpointError, Tree
from orchestrator.workspace.manifest import EMPTY, Snapshot
from orchestrator.workspace.restore import send_records, snapshot_records
from sandbox_agent import layout
from sandbox_agent.link import Violation

TRANSFER_SECONDS = 600
_UNPINNED = select(BlobRow).where(BlobRow.owner == bindparam("owner"), col(BlobRow.pinned).is_(False))
_PLUGIN_DATA = layout.PLUGIN_DATA.removeprefix(layout.HOME + "/")


def snapshot_of(stored: Json | None) -> Snapshot:
    return Snapshot.model_validate(stored) if stored else EMPTY


@dataclass(frozen=True, slots=True)
class Checkpoint:
    workspace: Captured
    home: Captured
    conversation: str | None

    @classmethod
    def stored(cls, session: SessionRow) -> "Checkpoint":
        return cls(Captured(snapshot_of(session.workspace)), Captured(snapshot_of(session.home)), session.conversation)

    def record(self, tx: Transaction, session: SessionRow, *, ends_turn: bool) -> list[str]:
        """Returns the blobs that nothing needs any more, to be removed once the transaction holds."""
        workspace, home = self.workspace.snapshot, self.home.snapshot
        for snapshot, before in ((workspace, session.workspace), (home, session.home)):
            if snapshot.packs and snapshot != snapshot_of(before):
                name, size = snapshot.packs[0], snapshot.size
                rows.insert(tx, BlobRow, owner=session.id, name=name, tenant=session.tenant, size=size, pinned=False)
        garbage = []
        for blob in tx.exec(_UNPINNED, params={"owner": session.id}):
            if blob.name in workspace.packs:
                # Artifacts and branches refer to the workspace as each turn left it.
                blob.pinned = ends_turn
            elif blob.name not in home.packs:
                garbage.append(blob.name)
                tx.delete(blob)
        session.workspace, session.home = workspace.model_dump(), home.model_dump()
        session.conversation = self.conversation
        if ends_turn:
            session.turn_workspace = session.workspace
        return garbage


class Checkpointer:
    def __init__(self, blobs: Blobs, limits: SandboxSettings, session: SessionRow, saved: tuple[str, ...]) -> None:
        self.last = Checkpoint.stored(session)
        self._blobs = blobs
        self._session_id = session.id
        files = limits.workspace_files
        self._workspace = Tree(layout.WORKSPACE, (), limits.workspace_bytes, files, "sandbox.workspace_bytes")
        self._home = Tree(layout.HOME, (*saved, _PLUGIN_DATA), limits.scratch_bytes, files, "sandbox.scratch_bytes")

    async def restore(self, sandbox: Sandbox) -> None:
        trees = ((layout.WORKSPACE, self.last.workspace.snapshot), (layout.HOME, self.last.home.snapshot))
        parts = [snapshot_records(self._blobs, self._session_id, *tree) for tree in trees if tree[1].packs]
        if parts:
            async with asyncio.timeout(TRANSFER_SECONDS):
                await send_records(sandbox, chain(*parts))

    async def take(self, sandbox: Sandbox, conversation: str | None, room: float, redactor: Redactor) -> Checkpoint:
        """Stores the content. The caller records the result, and then makes it `last`."""

        def redact(path: bytes, chunks: Iterable[bytes]) -> Iterable[bytes]:
            return chunks if path.startswith(_PLUGIN_DATA.encode()) else redactor.file(chunks)

        async def capture(tree: Tree, last: Captured) -> Captured:
            while True:
                try:
                    filter = redact if tree is self._home else None
                    return await Capture(self._blobs, self._session_id, tree, last, room, filter).take(sandbox)
                except Detached:
                    continue

        try:
            async with asyncio.timeout(TRANSFER_SECONDS):
                workspace, home = await asyncio.gather(
                    capture(self._workspace, self.last.workspace),
                    capture(self._home, self.last.home),
                    return_exceptions=True,
                )
            if isinstance(workspace, BaseException):
                raise workspace
            if isinstance(home, BaseException):
                raise home
        except Violation as violation:
            raise sandbox.misbehaved(str(violation)) from None
        except TimeoutError:
            raise CheckpointError(f"it took more than {TRANSFER_SECONDS} seconds") from None
        except StoreOutage:
            raise
        except (StoreUnavailable, ConnectionError) as error:
            raise CheckpointError(str(error)[:300]) from error
        return Checkpoint(workspace, home, conversation)
