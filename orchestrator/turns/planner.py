"""From a task to the turn that it asks for: finds what it names, and refuses what cannot work."""

import asyncio
import time
from dataclasses import dataclass
from functools import partial

from orchestrator.harnesses.blueprints import Blueprints
from orchestrator.harnesses.catalog import Catalog
from orchestrator.harnesses.config import config_of
from orchestrator.harnesses.mounting import Mounted
from orchestrator.harnesses.registry import Harnesses, find_harness
from orchestrator.memories.service import Memories
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.task import Task
from orchestrator.protocol.validation import invalid
from orchestrator.sessions import attachments, inheritance, repository
from orchestrator.settings.server import Settings
from orchestrator.store.database import Transaction
from orchestrator.store.responses import find_file, find_response, request_behind
from orchestrator.store.sessions import Reach, find_session
from orchestrator.store.site import Store
from orchestrator.store.tables import FileRow, HarnessRow, ResponseRow, SessionRow
from orchestrator.tenants.budgets import Account
from orchestrator.turns import funds, memory, schemas
from orchestrator.turns.inputs import turn_input
from orchestrator.turns.pending import PendingTurn
from orchestrator.turns.plan import LEFT_OUT, Json
from orchestrator.workers.threads import compute


@dataclass(frozen=True, slots=True)
class Found:
    """The stored objects that a task names."""

    harness: HarnessRow
    session: SessionRow | None
    previous: ResponseRow | None
    files: dict[str, FileRow]
    cut_request: str  # What a resume is to finish.
    environment: Mounted | None
    memory: Json | None  # For a new session.


@dataclass(frozen=True)
class Planner:
    settings: Settings
    store: Store
    catalog: Catalog
    harnesses: Harnesses
    blueprints: Blueprints
    scripted: bool
    memories: Memories

    async def look_up(self, reach: Reach, task: Task) -> Found:
        if len(task.attachments) > (limit := self.settings.limits.attachments):
            raise invalid("input", f"A task may have at most {limit} files and images (limits.attachments).")
        return await self.store.db.read(lambda tx: self._look_up(tx, reach, task))

    async def plan(self, task: Task, found: Found, user: str | None, *, is_claimed: bool) -> PendingTurn:
        request, continued = task.request, None if task.request.branch else found.session
        session = continued or _new_session(user, found)
        if request.branch and found.previous:
            inheritance.require_branch_point(found.previous)
        given = turn_input(task, session, found.previous, found.cut_request)
        # Even with a claim on it, a session is in progress if its last turn awaits recovery.
        if continued and (not is_claimed or session.status == "in_progress"):
            raise UhpError("session_busy", "The session is running a task: wait for it, or cancel it.")
        if found.session:
            repository.require_arrived(found.session)
        if self.catalog.image_problem(session.base):
            await self.catalog.refresh()
        blueprint = self.blueprints.of(found.harness, found.environment, task.model)
        build = partial(PendingTurn, self.settings.limits, task, session, blueprint, given, self.scripted)
        pending = await compute(len(task.text) + sum(map(len, task.instructions)), build)
        await schemas.require_usable(self.settings.limits, session.tenant, pending.answer_format)
        funds.require_enforceable_rules(self.settings, pending.approval_rules, blueprint, request.fumehood_check or "")
        pending.left_out = found.previous.body["metadata"].get(LEFT_OUT, []) if found.previous else []
        if source := request.fumehood_repository:
            upload = found.files.get(source.file_id or "")
            pending.repository = repository.admit(source, upload, blueprint.grant, self.settings.sandbox)
        pending.offers = self.catalog.offers(session.tenant, session.base, pending.model, blueprint.setup.helper_models)
        return pending

    async def store_content(self, pending: PendingTurn, found: Found, account: Account) -> None:
        store, task, session = self.store, pending.task, pending.session
        if task.request.branch and found.previous:
            pending.inherited = await asyncio.to_thread(inheritance.branched, store, session, found.previous)
            await account.require_storage(pending.inherited.size)
        elif pending.history:
            pending.inherited = await asyncio.to_thread(
                inheritance.imported, session, pending.history, pending.model, stored=task.request.store is not False
            )
        await pending.inherited.stage(store, session)
        if found.files:
            pending.copies = await asyncio.to_thread(attachments.copy_in, store.blobs, session, found.files)
        files, source = found.files | pending.copies, task.request.fumehood_repository
        if pending.repository and source and source.file_id:
            pending.repository.upload = attachments.Attached.of(files[source.file_id])
        if task.attachments:
            pending.attached, rows = await asyncio.to_thread(
                attachments.take_in, store.blobs, self.settings.limits, session, task.attachments, files
            )
            pending.inherited.rows += rows

    def _look_up(self, tx: Transaction, reach: Reach, task: Task) -> Found:
        tenant = reach.tenant
        previous = session = None
        if task.request.previous_response_id is not None:
            previous = find_response(
                tx, reach, task.request.previous_response_id, "continue", param="previous_response_id"
            )
            session = find_session(tx, reach, previous.session_id)
        harness_id = task.harness_id or (session and session.harness_id)
        harness = find_harness(tx, tenant, harness_id) if harness_id else self.harnesses.default(tx, tenant, task.model)
        files = {
            each.file_id: find_file(tx, reach, each.file_id, f"{each.param}.file_id")
            for each in task.attachments
            if each.data is None
        }
        if (source := task.request.fumehood_repository) and source.file_id is not None:
            files[source.file_id] = find_file(tx, reach, source.file_id, "fumehood_repository.file_id")
        if session and session.harness_id != harness.id:
            raise UhpError("harness_mismatch", "The session belongs to another harness.", param="metadata.harness_id")
        cut_request = request_behind(tx, previous) if task.resume and previous else ""
        wanted = config_of(harness).environment if task.environment is None else task.environment
        environment = Mounted.find(tx, tenant, wanted, session) if wanted else None
        kept = memory.for_new_session(tx, self.memories, reach, task, harness, session)
        return Found(harness, session, previous, files, cut_request, environment, kept)


def _new_session(user: str | None, found: Found) -> SessionRow:
    harness, source = found.harness, found.session
    return SessionRow(
        id="",  # It comes with its sandbox.
        tenant=harness.tenant,
        user=user,
        harness_id=harness.id,
        base=harness.base,
        title=source.title if source else "",
        created_at_ns=time.time_ns(),
        updated_at=int(time.time()),
        memory=found.memory,
        repository=source.repository if source else None,
        # A branch's copied files may hold a secret, which has to stay redacted.
        sealed_answers=source.sealed_answers if source else "",
    )
