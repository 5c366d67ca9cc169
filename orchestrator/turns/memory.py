"""A turn's use of memories: priming before its prompt, its agent's tools, and its episode at the end."""

import asyncio
import json
from collections.abc import Callable
from typing import TypeVar

from orchestrator.gateway.documents import serialise
from orchestrator.gateway.interface import Refusal, ToolReply
from orchestrator.gateway.wires.calls import conversation
from orchestrator.memories import observing, priming, tools
from orchestrator.memories.members import Member
from orchestrator.memories.service import Memories
from orchestrator.memories.view import MAX_SHOWN, SessionMemory, View
from orchestrator.protocol.errors import UhpError, too_large
from orchestrator.protocol.memory import Observation, read
from orchestrator.protocol.redaction import Redactor
from orchestrator.protocol.response import Ending
from orchestrator.protocol.task import Task
from orchestrator.protocol.validation import invalid
from orchestrator.settings.server import Settings
from orchestrator.store import sessions
from orchestrator.store.database import StoreUnavailable, Transaction
from orchestrator.store.responses import find_response
from orchestrator.store.sessions import Reach
from orchestrator.store.site import Store
from orchestrator.store.tables import HarnessRow, SessionRow
from orchestrator.tenants.audit import Recorder
from orchestrator.turns.journal import Journal
from orchestrator.turns.plan import Json

T = TypeVar("T")

KEY = "fumehood_memory"
_DENIALS = ("memory_not_found", "memory_forbidden")


def for_new_session(
    tx: Transaction, memories: Memories, reach: Reach, task: Task, harness: HarnessRow, source: SessionRow | None
) -> Json | None:
    """What the session that a task starts, or branches from `source`, is to keep. Refuses a wrong `metadata.memory`."""
    if task.memory is None and not (source and source.memory):
        return None
    kept = _kept_by(source) if source else SessionMemory()
    if source and not task.request.branch:
        if task.memory not in (None, kept.default):
            raise invalid("metadata.memory", "A session's memory is chosen by its first task. Branch to change it.")
        return None
    agent = Member.agent(reach.tenant, harness.id, [reach.user] if reach.user else [])
    if task.memory and not memories.reader(tx, agent).privileges(task.memory):
        message = "There is no such memory that both you and the harness have a grant on."
        raise UhpError("memory_not_found", message, param="metadata.memory")
    return SessionMemory(default=kept.default if task.memory is None else task.memory, shown=kept.shown).model_dump()


class TurnMemory:
    """Only a turn whose harness has a grant has one."""

    def __init__(
        self,
        settings: Settings,
        store: Store,
        memories: Memories,
        recorder: Recorder,
        journal: Journal,
        session: SessionRow,
    ) -> None:
        plan = self._plan = journal.plan
        # The harness is everyone's, so it may do only what the sender may, and the owner, who sees the transcript.
        people = (None if plan.reaches_all else plan.user, None if session.user == plan.user else session.user)
        self._member = Member.agent(plan.tenant, plan.harness_id, [user for user in people if user])
        self._settings = settings
        self._store = store
        self._memories = memories
        self._writer = memories.writer(self._member, recorder)
        self._journal = journal
        self._kept = _kept_by(session)
        self._is_primed: bool | None = None  # As its latest model request shows.
        self._one_call = asyncio.Lock()  # So that one sandbox cannot fill the queues for the store.

    async def priming(self, *, is_new_conversation: bool) -> str:
        budget = self._settings.limits.memory_prime_tokens
        if not budget or (self._kept.is_primed and not is_new_conversation):
            return ""
        primed = await self._read(lambda view: priming.prime(view, budget))
        await self._note_shown(primed.shown)
        if primed.text:
            self._report(primed=primed.tokens)
        return primed.text

    async def requested(self, body: Json) -> None:
        # A side call, as for a title, has no history and no tools. Codex lists its tools in the history.
        if not self._plan.has_tools or any(each.get("tools") for each in (body, *conversation(body))):
            self._is_primed = await asyncio.to_thread(priming.is_in, body)

    async def use(self, tool: str, arguments: Json, redact: Callable[[str], str], stopped: asyncio.Event) -> ToolReply:
        async with self._one_call:
            if stopped.is_set():
                raise Refusal("the turn has ended")
            try:
                if len(serialise(arguments)) > (limit := self._settings.limits.memory_request_bytes):
                    raise too_large("A call's arguments", limit, "memory_request_bytes")
                call = tools.read_call(tool, arguments)
                if not (reader := tools.READERS.get(tool)):
                    return ToolReply(await self._write(tool, call, redact))
                found = await self._read(lambda view: reader(view, call))
                await self._note_shown(found.shown)
                return ToolReply(found.text())
            except UhpError as error:
                if error.code in _DENIALS:
                    raise Refusal(error.message) from None
                return ToolReply(error.message, is_error=True)
            except StoreUnavailable:
                return ToolReply("The memories cannot be reached just now. Try again.", is_error=True)

    async def conclude(self, ending: Ending) -> None:
        """It may be done again after a crash, and then stores no second episode."""
        if self._journal.progress.cli is None:  # Nothing reached the agent.
            return
        plan, store = self._plan, self._store
        async with self._one_call:  # A write that is under way comes before the turn's end.
            pass
        session = await store.retry_during_outage(lambda: store.db.read(lambda tx: sessions.get(tx, plan.session_id)))
        facts = {"session_id": plan.session_id, "response_id": plan.id, "user": plan.user, "status": ending.status}
        episode = await asyncio.to_thread(
            observing.episode,
            plan.text,
            self._journal.assembler.output(),
            {name: value for name, value in facts.items() if value},
            Redactor(store.unseal(session.sealed_answers).values()).text,
            self._settings.limits.memory_record_bytes,
        )

        if (is_primed := self._is_primed) is None:  # It was taken up after its last, or its base has no model wire.
            was_placed = "primed" in self._journal.progress.metadata.get(KEY, {})
            is_primed = ending.status == "completed" if was_placed else self._kept.is_primed

        def record(tx: Transaction) -> Json:
            kept = _kept_by(row := sessions.get(tx, plan.session_id))
            report, kept.is_primed = self._observe(tx, kept, episode), is_primed
            row.memory = kept.model_dump(mode="json")
            return report

        self._report(**await self._journal.write(record))

    def _observe(self, tx: Transaction, kept: SessionMemory, episode: Json) -> Json:
        plan, view = self._plan, self._view(tx)
        if kept.observed and kept.observed[0] == plan.id:
            return {"observed": kept.observed[1]}
        if not (view.default and view.observes):
            return {}
        if not plan.response["store"]:
            return {"not_observed": "not_stored"}
        if not view.may("write") or "fumehood_key_revoked" in self._journal.progress.metadata:
            return {"not_observed": "memory_forbidden"}
        if observing.would_spread(view, kept.shown):
            return {"not_observed": "wider_readers"}
        try:
            find_response(tx, Reach(plan.tenant, None), plan.id, whole=False)  # It may have been deleted as it ran.
            observation = read(Observation, {"episodes": [episode]})
            self._writer.observe_in(tx, view.default, observation, plan.session_id, plan.id)
        except UhpError as error:
            return {"not_observed": error.code}
        kept.observed = plan.id, view.default
        return {"observed": view.default}

    async def _write(self, tool: str, call: tools.Call, redact: Callable[[str], str]) -> str:
        if not self._plan.response["store"]:
            raise Refusal("this task was sent with store: false, so it can change no memory")
        written = json.dumps(list(call.rest.values()), ensure_ascii=False)
        if redact(written) != written:
            raise Refusal("it holds a secret answer, which no memory may keep")
        call.memory = call.memory or await self._read(tools.default_for_writing)
        return await tools.write(self._writer, tool, call)

    async def _note_shown(self, memory_ids: list[str]) -> None:
        """Stored before the agent sees them."""

        def note(tx: Transaction) -> SessionMemory:
            kept = _kept_by(row := sessions.get(tx, self._plan.session_id))
            kept.shown = list(dict.fromkeys([*kept.shown, *memory_ids]))[: MAX_SHOWN + 1]
            row.memory = kept.model_dump(mode="json")
            return kept

        if len(self._kept.shown) <= MAX_SHOWN and not set(memory_ids) <= set(self._kept.shown):
            self._kept = await self._store.db.write(note)

    async def _read(self, look: Callable[[View], T]) -> T:
        return await self._memories.read_for_agent(self._plan.tenant, lambda tx: look(self._view(tx)))

    def _view(self, tx: Transaction) -> View:
        reader = self._memories.reader(tx, self._member)
        default, observes = reader.harness_settings(self._plan.harness_id)
        return View(reader, default if self._kept.default is None else self._kept.default, observes)

    def _report(self, **facts: object) -> None:
        if facts:
            metadata = self._journal.progress.metadata
            metadata[KEY] = metadata.get(KEY, {}) | facts


def _kept_by(session: SessionRow) -> SessionMemory:
    return SessionMemory.model_validate(session.memory or {})
