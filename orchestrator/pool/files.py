"""A session's files in its sandbox: restoring them, and taking checkpoints."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from orchestrator.protocol.redaction import Redactor
from orchestrator.sandbox.client import Sandbox, SandboxLost
from orchestrator.store import charges, sessions
from orchestrator.store.database import Transaction
from orchestrator.store.site import Store
from orchestrator.store.tables import SessionRow
from orchestrator.tenants.budgets import Account
from orchestrator.workspace import artifacts, manifest
from orchestrator.workspace.checkpoint import Checkpoint, Checkpointer, snapshot_of
from orchestrator.workspace.listing import OUT_OF_STORAGE, CheckpointError
from orchestrator.workspace.manifest import Entry
from orchestrator.workspace.restore import entry_records, send_records
from sandbox_agent import layout


class SessionFiles:
    def __init__(
        self,
        store: Store,
        account: Account,
        sandbox: Sandbox,
        session_id: str,
        checkpointer: Checkpointer,
        transcript: Callable[[], tuple[str | None, Redactor]],
    ) -> None:
        """`transcript` gives the CLI's name for its conversation, and what to keep out of the saved copy."""
        self.session_id = session_id
        self.instructions = ""  # A digest of the project's instruction files, when they were last looked at.
        self._store = store
        self._account = account
        self._sandbox = sandbox
        self._checkpointer = checkpointer
        self._transcript = transcript
        self._checkpointing = asyncio.Lock()

    @property
    def saved_conversation(self) -> str | None:
        return self._checkpointer.last.conversation

    @asynccontextmanager
    async def checkpoint(self) -> AsyncIterator[Checkpoint]:
        """The body records it. Raises `CheckpointError` or `SandboxLost`."""
        async with self._checkpointing:
            room = await self._account.storage_left()
            conversation, redactor = self._transcript()
            taken, _ = await asyncio.gather(
                self._checkpointer.take(self._sandbox, conversation, room, redactor), self.look_at_instructions()
            )
            if not await self._account.hold_storage(self.session_id, taken.new_bytes):
                await self._checkpointer.discard(taken)
                raise CheckpointError(OUT_OF_STORAGE)
            yield taken
            self._checkpointer.last = taken

    async def save(self, *, pin: bool = False, also: Callable[[Transaction], None] | None = None) -> Checkpoint:
        """Takes and records a checkpoint that ends no turn. `pin` keeps it for good."""

        def record(tx: Transaction) -> list[str]:
            if (session := sessions.get(tx, self.session_id)).expired:  # Its sandbox is about to be removed.
                raise CheckpointError("the session has been deleted")
            garbage = taken.record(tx, session, pin=pin)
            charges.drop(tx, self.session_id, "saving")
            if also:
                also(tx)
            return garbage

        async with self.checkpoint() as taken:
            garbage = await self._store.db.write(record)
        if garbage:
            await asyncio.to_thread(self._store.blobs.remove, self.session_id, garbage)
        return taken

    async def settle(self) -> None:
        """Saves and lists what has changed outside any turn, so that the next turn starts from there."""
        store, session_id = self._store, self.session_id

        def record(tx: Transaction) -> None:
            row = sessions.get(tx, session_id)
            row.turn_workspace, row.updated_at = after.model_dump(), int(time.time())
            charges.drop(tx, session_id, "saving")

        after = (await self.save(pin=True)).workspace.snapshot
        session = await store.db.read(lambda tx: sessions.get(tx, session_id))
        before = snapshot_of(session.turn_workspace)
        written = await asyncio.to_thread(artifacts.written_between, store.blobs, session_id, before, after, {})
        if not await self._account.hold_storage(session_id, await artifacts.cost_of_names(written)):
            raise CheckpointError(OUT_OF_STORAGE)
        await artifacts.record_in_parts(store, session, written)
        await store.db.write(record)

    async def look_at_instructions(self) -> None:
        """Also for a CLI that is to ignore them: it may have been given a list of what to leave out."""
        with suppress(CheckpointError, SandboxLost):  # The checkpoint reports these.
            self.instructions = await self._checkpointer.instructions(self._sandbox)

    def forget_transcripts(self, session: SessionRow) -> None:
        """`session` has a checkpoint that lacks them."""
        home = Checkpoint.stored(session).home
        self._checkpointer.last = replace(self._checkpointer.last, home=home, conversation=None)

    async def restore_transcripts(self) -> None:
        blobs, snapshot = self._store.blobs, self._checkpointer.last.home.snapshot

        def transcripts() -> Iterator[Entry]:
            for entry in manifest.load(blobs, self.session_id, snapshot):
                if not entry.path.startswith(layout.PLUGIN_DATA.removeprefix(f"{layout.HOME}/").encode()):
                    yield entry

        await send_records(self._sandbox, entry_records(blobs, self.session_id, layout.HOME, transcripts()))
