"""Ends a turn: its checkpoint, its artifacts and its terminal event are stored in one transaction.

Only a long list of artifacts goes ahead in parts. If the turn is concluded again, it is listed again.
"""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from typing import TypeVar

import structlog

from orchestrator.approvals.ledger import Ledger
from orchestrator.pool import failures
from orchestrator.pool.live import LiveSandbox
from orchestrator.protocol.assembler import Assembler
from orchestrator.protocol.ids import container_of, new_id
from orchestrator.protocol.money import COST, cost_json
from orchestrator.protocol.redaction import Redactor
from orchestrator.protocol.response import Ending, failed
from orchestrator.sandbox.client import SandboxLost
from orchestrator.sessions import attachments
from orchestrator.settings.server import Settings
from orchestrator.store import deliveries, events, progress, sessions, turns
from orchestrator.store.database import StoreUnavailable, Transaction
from orchestrator.store.site import Store
from orchestrator.store.tables import SessionRow
from orchestrator.tenants.audit import Audit
from orchestrator.turns import check, fresh_start
from orchestrator.turns.journal import Journal
from orchestrator.turns.memory import TurnMemory
from orchestrator.turns.meter import usage_json
from orchestrator.turns.plan import Json
from orchestrator.workspace import artifacts
from orchestrator.workspace.checkpoint import Checkpoint, snapshot_of
from orchestrator.workspace.listing import OUT_OF_STORAGE, CheckpointError
from orchestrator.workspace.manifest import Entry, Snapshot

T = TypeVar("T")
log = structlog.get_logger()


class Conclusion:
    def __init__(
        self, settings: Settings, store: Store, audit: Audit, journal: Journal, live: LiveSandbox | None, ending: Ending
    ) -> None:
        self._settings = settings
        self._store = store
        self._audit = audit
        self._journal = journal
        self._plan = journal.plan
        self._live = live
        self._ending = ending
        self._branchable = self._live is None and not ending.is_interruption
        self._metadata = journal.progress.metadata
        self._is_listed = True  # Otherwise the next turn lists its files.

    async def store(self, memory: TurnMemory | None) -> None:
        """Does not yield between its transaction and its return, so the caller can free the session first."""
        store = self._store
        async with AsyncExitStack() as held:
            checkpoint = await self._take_checkpoint(held)
            with suppress(StoreUnavailable):  # So that the turn's end is its last entry.
                await self._audit.flush()
            session = await self._persist(lambda: store.db.read(lambda tx: sessions.get(tx, self._plan.session_id)))
            checkpoint = checkpoint or Checkpoint.stored(session)
            before, after = snapshot_of(session.turn_workspace), checkpoint.workspace.snapshot
            written = []
            if before != after:
                written = await store.retry_during_outage(lambda: asyncio.to_thread(self._written, before, after))
                written = await self._make_room_for(written, session, checkpoint)
            if memory:  # Only now is it known how the turn ends.
                await memory.conclude(self._ending)
            citations = self._cite(written)
            written = await self._list_ahead(written, session, checkpoint)
            body = self._finish_response(session, citations)
            ids = [citation["file_id"] for citation in citations]
            size = self._journal.assembler.size + len(json.dumps(body["output"]))
            garbage = await self._journal.commit(lambda tx: self._record(tx, checkpoint, written, ids, body, size))
        self._journal.events.final = body
        _announce(store, self._audit, session, _end_facts(body, self._ending), garbage)

    async def _take_checkpoint(self, held: AsyncExitStack) -> Checkpoint | None:
        if (live := self._live) is None:
            return None
        try:
            await fresh_start.settle(self._journal, live, self._ending)
            checkpoint = await self._store.retry_during_outage(
                lambda: held.enter_async_context(live.files.checkpoint())
            )
        except SandboxLost as lost:
            self._not_saved(failures.loss(lost))
        except (CheckpointError, StoreUnavailable) as error:
            self._not_saved(_checkpoint_failure(error))
        else:
            self._branchable = True
            return checkpoint
        return None

    def _not_saved(self, problem: Ending) -> None:
        if self._ending.status in ("completed", "incomplete"):
            self._ending = problem
        elif not self._ending.is_interruption:
            self._metadata["fumehood_checkpoint_error"] = problem.message

    async def _make_room_for(self, written: list[Entry], session: SessionRow, checkpoint: Checkpoint) -> list[Entry]:
        size = checkpoint.new_bytes + await artifacts.cost_of_names(written)
        if not written or await self._persist(lambda: self._journal.account.hold_storage(session.id, size)):
            return written
        self._not_saved(_checkpoint_failure(OUT_OF_STORAGE))
        self._is_listed = self._branchable = False
        return []

    async def _list_ahead(self, written: list[Entry], session: SessionRow, checkpoint: Checkpoint) -> list[Entry]:
        """Returns those that are left for the last transaction, the cited ones among them."""
        store, left = self._store, max(artifacts.ROWS_AT_ONCE, self._settings.limits.citations)

        def pin(tx: Transaction) -> list[str]:
            return checkpoint.record(tx, sessions.get(tx, session.id), pin=True)

        if len(written) > left:
            await asyncio.to_thread(store.blobs.remove, session.id, await self._persist(lambda: store.db.write(pin)))
            await self._persist(lambda: artifacts.record_in_parts(store, session, written[left:]))
        return written[:left]

    async def _persist(self, write: Callable[[], Awaitable[T]]) -> T:
        return await self._store.retry_during_outage(write, full_disk=True)

    def _written(self, before: Snapshot, after: Snapshot) -> list[Entry]:
        blobs, session_id = self._store.blobs, self._plan.session_id
        inputs = attachments.digests(
            blobs, session_id, self._journal.progress.attached, self._journal.progress.unpacked
        )
        return artifacts.written_between(blobs, session_id, before, after, inputs)

    def _cite(self, written: list[Entry]) -> list[Json]:
        settings, container = self._settings, container_of(self._plan.session_id)
        if len(written) > settings.limits.citations:
            self._metadata["fumehood_uncited_files"] = len(written) - settings.limits.citations
        files = f"{settings.link_base}/v1/containers/{container}/files"
        return [
            {
                "type": "container_file_citation",
                "container_id": container,
                "file_id": (file_id := new_id("file")),
                "filename": artifacts.filename(entry.path),
                "download_url": f"{files}/{file_id}/content",
            }
            for entry in written[: settings.limits.citations]
        ]

    def _finish_response(self, session: SessionRow, citations: list[Json]) -> Json:
        journal, state = self._journal, self._journal.progress
        redactor = Redactor(self._store.unseal(session.sealed_answers).values())
        ending = self._ending.model_copy(update={"message": redactor.text(self._ending.message)})
        if ending.is_interruption:
            # A reply with a tool call may have gone out just before a crash, unrecorded.
            unknown = journal.recovered and state.cli is not None
            facts = {
                "workspace": "kept" if self._branchable else "checkpoint" if session.workspace else "lost",
                "effects_may_repeat": state.used_tools or unknown,
            }
            ending = ending.model_copy(update={"detail": (ending.detail or {}) | facts})
        elif ending.status == "incomplete" and ending.detail:
            self._metadata["fumehood_limit"] = ending.detail["limit"]
        if self._live and self._live.access.missing_servers:
            missing = [{"name": name, "reason": reason} for name, reason in self._live.access.missing_servers.items()]
            refused = self._plan.response["metadata"].get("fumehood_unavailable_mcp_servers", [])
            self._metadata["fumehood_unavailable_mcp_servers"] = refused + missing
        if self._plan.check:
            self._metadata.setdefault(check.KEY, check.not_run(redactor.text(self._plan.check)))
        if ending.reason != "input_required":
            state.question = None
        journal.assembler.finish(citations, state.question)
        body = self._plan.response | ending.fields()
        body |= {"output": journal.assembler.output(), "usage": usage_json(state.spending)}
        if applied := state.spending.effort:
            body["reasoning"] = body["reasoning"] | {"applied": applied}
        cost = cost_json(state.spending.cost, state.spending.unpriced_calls, state.spending.estimated_calls)
        body |= {"metadata": body["metadata"] | self._metadata, COST: cost}
        journal.assembler.announce(ending.event, body)
        return body

    def _record(
        self, tx: Transaction, checkpoint: Checkpoint, written: list[Entry], cited_ids: list[str], body: Json, size: int
    ) -> list[str]:
        plan, session = self._plan, sessions.get(tx, self._plan.session_id)
        garbage = checkpoint.record(tx, session, pin=True)
        before = snapshot_of(session.turn_workspace).model_dump()
        turns.record_files(tx, plan.id, before, is_listed=self._is_listed, can_branch=self._branchable)
        artifacts.record(tx, session, written, cited_ids)
        if self._live and not self._live.sandbox.lost:
            self._live.record(tx)
        self._audit.of_turn(plan).append(tx, "task_end", **_end_facts(body, self._ending))
        question = self._journal.progress.question
        _owe_calls(tx, self._store, session, body, question)
        return garbage + turns.end(tx, body, size, question, resumable=self._ending.is_interruption)


async def give_up(store: Store, audit: Audit, response_id: str, epoch: int, journal: Journal | None = None) -> None:
    """Fails a turn that cannot be concluded or taken up, with as little as possible of what may be at fault."""
    ending = failed("The server failed while ending the task. Its events hold its output.", "fumehood_internal_error")

    def write(tx: Transaction) -> tuple[SessionRow, Json, list[str], list[str]] | None:
        if not turns.is_running(tx, response_id):
            return None
        body, assembler = turns.opening_body(tx, response_id) | ending.fields(), Assembler()
        body[COST] = {"usd": None, "estimated": False}
        session = sessions.get(tx, body["metadata"]["session_id"])
        progress.require_lease(tx, session.id, epoch)
        Ledger(store, audit).close(tx, response_id)
        first = assembler.count = events.next_number(tx, response_id)
        assembler.announce(ending.event, body)
        events.add(tx, response_id, first, lines := assembler.take())
        store.signals.send(tx, response_id, session.id, session.harness_id)
        audit.of_last_turn(session.tenant, session.id).append(tx, "task_end", **_end_facts(body, ending))
        _owe_calls(tx, store, session, body)
        return session, body, lines, turns.end(tx, body, journal.assembler.size if journal else 0)

    if ended := await store.retry_during_outage(lambda: store.db.write(write)):
        session, body, lines, garbage = ended
        _announce(store, audit, session, _end_facts(body, ending), garbage)
        if journal:
            journal.events.final = body
            journal.events.publish(lines)


def _owe_calls(tx: Transaction, store: Store, session: SessionRow, body: Json, question: Json | None = None) -> None:
    for event in (f"response.{body['status']}", *(["fumehood_question.asked"] if question else ())):
        deliveries.owe(tx, store.signals, session.id, session.tenant, event, body["id"])


def _announce(store: Store, audit: Audit, session: SessionRow, facts: Json, garbage: list[str]) -> None:
    log.info("task ended", tenant=session.tenant, status=facts["status"], reason=facts["reason"])
    audit.announce(session.tenant, "task_end", facts)
    if garbage:
        asyncio.get_running_loop().run_in_executor(None, store.blobs.remove, session.id, garbage)


def _end_facts(body: Json, ending: Ending) -> Json:
    cost = {"cost_usd": body[COST]["usd"], "estimated": body[COST]["estimated"]}
    return {"response": body["id"], "status": ending.status, "reason": ending.reason, **cost}


def _checkpoint_failure(cause: object) -> Ending:
    return failed(f"The session's files could not be saved: {cause}.", "fumehood_checkpoint_failed")
