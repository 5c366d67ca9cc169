"""Gets a turn as far as its prompt. Nothing has reached the model yet, so all of this can be tried again."""

import asyncio
from dataclasses import dataclass

from orchestrator.adapters.interface import Prompt
from orchestrator.pool.access import RunningTurn
from orchestrator.pool.cli import Cli
from orchestrator.protocol.redaction import Redactor
from orchestrator.sandbox.client import SandboxLost
from orchestrator.sandbox.connection import Detached
from orchestrator.sessions import attachments, repository, stand_in
from orchestrator.store import responses, sessions
from orchestrator.store.database import StoreOutage
from orchestrator.store.site import Store
from orchestrator.turns import briefing, fresh_start
from orchestrator.turns.journal import Journal
from orchestrator.turns.memory import TurnMemory
from orchestrator.turns.seat import Seat


@dataclass(frozen=True)
class Preparation:
    store: Store
    history_bytes: int
    journal: Journal
    seat: Seat
    policy: RunningTurn
    memory: TurnMemory | None

    async def run(self) -> tuple[Cli, Prompt]:
        return await self.store.retry_during_outage(self._try_twice)

    async def drop_half_a_repository(self) -> None:
        if self.journal.plan.repository and self.journal.progress.cli is None:
            await self.store.retry_during_outage(self._read_session)
            if not repository.has_arrived(self.seat.session):
                self.seat.discard()

    async def _try_twice(self) -> tuple[Cli, Prompt]:
        seat = self.seat
        try:
            return await self._try()
        except StoreOutage:
            if not seat.furnished:  # It may hold half of the session's files.
                seat.discard()
            raise
        except (SandboxLost, Detached):
            # An idle or warm container may have gone without our knowing yet. One that only lost its link may hold
            # files that could not be saved, so it stays unless a restore was cut short.
            if not seat.furnished or seat.furnished.sandbox.lost:
                seat.discard()
            return await self._try()

    async def _try(self) -> tuple[Cli, Prompt]:
        plan, progress, seat, blobs = self.journal.plan, self.journal.progress, self.seat, self.store.blobs
        live = await seat.fill(self.policy)
        if plan.repository or (not seat.furnished and plan.number > 1):  # It may have been saved since.
            await self._read_session()
        await live.bring_files(seat.session, seat.blueprint)
        if plan.repository and not repository.has_arrived(seat.session):
            await repository.bring_in(blobs, live, seat.blueprint, plan.repository)
            await self._read_session()
        files = plan.attachments and await asyncio.to_thread(attachments.named, blobs, seat.session, plan.attachments)
        progress.attached, progress.unpacked = await attachments.deliver(blobs, live, files)
        if renamed := attachments.renamed(plan.attachments, files):
            progress.metadata["fumehood_renamed_files"] = renamed
        had_conversation = live.conversation is not None
        cli = await live.make_ready(seat.blueprint)
        if had_conversation and live.conversation is None:
            progress.metadata[fresh_start.KEY] = "transcript_lost"
        secrets = self.store.unseal(seat.session.sealed_answers)
        live.access.redactor = Redactor(secrets.values(), progress.held_back)
        if secrets:
            await live.sandbox.put({briefing.secret_path(key): (text.encode(), 0o600) for key, text in secrets.items()})
        notes = [*plan.notes, *briefing.attached(files)]
        if self.memory and (priming := await self.memory.priming(is_new_conversation=live.conversation is None)):
            notes.insert(0, priming)
        if live.conversation is None and plan.number > 1:
            notes.insert(0, await self._earlier_turns(notes))
        images = await attachments.images(blobs, plan.attachments)
        return cli, Prompt(plan.text, plan.model, briefing.context(notes), plan.instructions, images)

    async def _read_session(self) -> None:
        self.seat.session = await self.store.db.read(lambda tx: sessions.get(tx, self.seat.session.id))

    async def _earlier_turns(self, notes: list[str]) -> str:
        plan, progress, setup = self.journal.plan, self.journal.progress, self.seat.blueprint.setup
        # Twice what may be imported, since the transcript's own notation takes room too.
        most = 2 * self.history_bytes if progress.stand_in_room is None else progress.stand_in_room
        others = (plan.text, plan.instructions, setup.system_prompt, *notes)
        taken = sum(len(text.encode(errors="replace")) for text in others)
        model = setup.declared.get(plan.model)
        room = stand_in.room(model.context_window if model else None, most, taken)
        earlier = await self.store.db.read(
            lambda tx: stand_in.transcript(responses.turns_of(tx, plan.session_id, plan.number - 1), room)
        )
        progress.stand_in_bytes = earlier.size
        if earlier.left_out:
            progress.metadata[fresh_start.TURNS_LEFT_OUT] = earlier.left_out
        return earlier.text
