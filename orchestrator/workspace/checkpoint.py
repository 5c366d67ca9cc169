"""A session's checkpoint: its workspace, the CLI's transcripts with the plugins' data, and the agent's home."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from typing import TypeVar

from orchestrator.protocol.redaction import Redactor
from orchestrator.sandbox.client import Sandbox
from orchestrator.sandbox.connection import Detached
from orchestrator.settings.bases import ALWAYS_REBUILT, Profile
from orchestrator.settings.sandbox import SandboxSettings
from orchestrator.store import checkpoints
from orchestrator.store.blobs import Blobs
from orchestrator.store.database import StoreOutage, StoreUnavailable, Transaction
from orchestrator.store.tables import Json, SessionRow
from orchestrator.workspace import listing, manifest
from orchestrator.workspace.capture import Capture, Captured, new_listing_name, scan
from orchestrator.workspace.listing import CheckpointError, Tree
from orchestrator.workspace.manifest import EMPTY, Snapshot
from orchestrator.workspace.restore import send_records, snapshot_records
from sandbox_agent import layout
from sandbox_agent.link import Violation

T = TypeVar("T")

TRANSFER_SECONDS = 600
SLOWEST_BYTES_A_SECOND = 4 << 20  # A workspace that could not be moved in that time at this rate gets longer.
_TREES = ("workspace", "home", "agent_home")
# Tools fill these again by themselves.
CACHES = (
    ".cache",
    ".npm",
    ".yarn/berry/cache",
    ".yarn/berry/metadata",
    ".cargo/registry",
    "go/pkg/mod",
    ".m2/repository",
)
_PLUGIN_DATA = layout.PLUGIN_DATA.removeprefix(layout.HOME + "/")


def snapshot_of(stored: Json | None) -> Snapshot:
    return Snapshot.model_validate(stored) if stored else EMPTY


@dataclass(frozen=True, slots=True)
class Checkpoint:
    workspace: Captured
    home: Captured
    agent_home: Captured
    conversation: str | None
    new_bytes: int = 0  # What taking it has stored.

    @classmethod
    def stored(cls, session: SessionRow) -> "Checkpoint":
        workspace, home, agent_home = (Captured(snapshot_of(getattr(session, name))) for name in _TREES)
        return cls(workspace, home, agent_home, session.conversation)

    def record(self, tx: Transaction, session: SessionRow, *, pin: bool) -> list[str]:
        """Returns the blobs that nothing needs any more, to be removed once the transaction holds.

        Artifacts, patches and branches refer to the files of a checkpoint that is pinned.
        """
        home_before, home = _home_packs(snapshot_of(session.home)), _home_packs(self.home.snapshot)
        for name in _TREES:
            snapshot = getattr(self, name).snapshot
            if snapshot != snapshot_of(getattr(session, name)) and snapshot.packs:
                checkpoints.add_blob(tx, session, snapshot.packs[0], snapshot.size)
            setattr(session, name, snapshot.model_dump())
        session.conversation = self.conversation
        loose = [name for name in checkpoints.unpinned_blobs(tx, session.id) if name not in home]
        # A tree that was not taken is the stored one, and what that does not need has gone already.
        needs = [tree.packs for tree in (self.workspace, self.agent_home) if tree.snapshot.packs]
        spent = {name for name in loose if all(packs is not None and name not in packs for packs in needs)}
        garbage = [name for name in loose if name in home_before or name in spent]
        checkpoints.drop_blobs(tx, session.id, garbage)
        if pin:
            checkpoints.pin_blobs(tx, session.id, sorted(set(loose).difference(garbage)))
        return garbage


def _home_packs(home: Snapshot) -> set[str]:
    return {*home.packs, *dict(home.sizes)}


def without_transcripts(blobs: Blobs, session: SessionRow) -> Checkpoint:
    """Blocks. The plugins' data shares its blobs with them, so it is copied."""
    stored, start = Checkpoint.stored(session), f"{_PLUGIN_DATA}/".encode()
    entries = manifest.load(blobs, session.id, stored.home.snapshot)
    kept = [entry for entry in entries if (entry.path + b"/").startswith(start)]
    with blobs.draft(session.id) as draft:
        home = manifest.finish_snapshot(draft, manifest.copy(blobs, session.id, kept, draft)) if kept[1:] else EMPTY
    return replace(stored, home=Captured(home), conversation=None)


class Checkpointer:
    def __init__(self, blobs: Blobs, limits: SandboxSettings, session: SessionRow, profile: Profile | None) -> None:
        self.last = Checkpoint.stored(session)
        self._blobs = blobs
        self._session_id = session.id
        self._seconds = max(TRANSFER_SECONDS, limits.workspace_bytes // SLOWEST_BYTES_A_SECOND)
        saved, own = (profile.saved, profile.own_paths) if profile else ((), ALWAYS_REBUILT)
        files = limits.workspace_files
        self._workspace = Tree(layout.WORKSPACE, (), limits.workspace_bytes, files, "sandbox.workspace_bytes")
        home = Tree(layout.HOME, (), limits.scratch_bytes, files, "sandbox.scratch_bytes")
        self._home = replace(home, roots=(*saved, _PLUGIN_DATA), transcripts=tuple(saved), is_compacted=True)
        self._agent_home = replace(home, left_out=(*own, *CACHES))
        self._instructions = replace(self._workspace, roots=profile.instruction_paths if profile else ())

    async def restore(self, sandbox: Sandbox) -> None:
        async def send(base: str, stored: Captured, name: str) -> Captured:
            if not stored.snapshot.packs:
                return stored
            parts = snapshot_records(self._blobs, self._session_id, base, stored.snapshot)
            await send_records(sandbox, parts, base=base, name=name)
            return Captured(stored.snapshot, name)

        async with asyncio.timeout(self._seconds):
            self.last = replace(
                self.last,
                workspace=await send(layout.WORKSPACE, self.last.workspace, new_listing_name()),
                agent_home=await send(layout.HOME, self.last.agent_home, new_listing_name()),
                home=await send(layout.HOME, self.last.home, ""),  # It has roots, which a listing made so would lack.
            )

    async def instructions(self, sandbox: Sandbox) -> str:
        """A digest of the project's instruction files as they stand, or "" if there are none."""
        if not self._instructions.roots:
            return ""
        async with _transferring(sandbox, self._seconds):
            listed = await _despite_cuts(lambda: scan(sandbox, self._instructions))
            return await asyncio.to_thread(self._digest, listed) if listed else ""

    def _digest(self, listed: bytes) -> str:
        entries = sorted(filter(None, listing.check(self._instructions, listed).values()))
        return hashlib.sha256(repr(entries).encode()).hexdigest()

    async def take(self, sandbox: Sandbox, conversation: str | None, room: float, redactor: Redactor) -> Checkpoint:
        """Stores the content. The caller records the result, and then makes it `last`."""

        async def capture(tree: Tree, last: Captured) -> Captured:
            masks = redactor if tree.transcripts else None
            return await _despite_cuts(
                lambda: Capture(self._blobs, self._session_id, tree, last, room, masks).take(sandbox)
            )

        async with _transferring(sandbox, self._seconds):
            results = await asyncio.gather(
                capture(self._workspace, self.last.workspace),
                capture(self._home, self.last.home),
                capture(self._agent_home, self.last.agent_home),
                return_exceptions=True,
            )
            if failures := [result for result in results if isinstance(result, BaseException)]:
                await self._remove(results)
                raise failures[0]
        workspace, home, agent_home = (result for result in results if isinstance(result, Captured))
        return Checkpoint(workspace, home, agent_home, conversation, sum(new.size for new in self._new(results)))

    async def discard(self, taken: Checkpoint) -> None:
        await self._remove([getattr(taken, name) for name in _TREES])

    def _new(self, trees: Iterable[object]) -> list[Snapshot]:
        last = {getattr(self.last, name).snapshot for name in _TREES}
        return [tree.snapshot for tree in trees if isinstance(tree, Captured) and tree.snapshot not in {*last, EMPTY}]

    async def _remove(self, trees: Iterable[object]) -> None:
        await asyncio.to_thread(self._blobs.remove, self._session_id, [new.packs[0] for new in self._new(trees)])


async def _despite_cuts(attempt: Callable[[], Awaitable[T]]) -> T:
    while True:
        with suppress(Detached):
            return await attempt()


@asynccontextmanager
async def _transferring(sandbox: Sandbox, seconds: int) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except Violation as violation:
        raise sandbox.misbehaved(str(violation)) from None
    except TimeoutError:
        raise CheckpointError(f"it took more than {seconds} seconds") from None
    except StoreOutage:
        raise
    except (StoreUnavailable, ConnectionError) as error:
        raise CheckpointError(str(error)[:300]) from error
