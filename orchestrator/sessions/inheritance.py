"""What a new session starts with: turns imported from the request, or a copy of the session that it branches from."""

import asyncio
import copy
import json
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial

from orchestrator.protocol.assembler import assistant_message
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.ids import container_of, new_id
from orchestrator.protocol.money import COST
from orchestrator.protocol.response import COMPLETED, citations_of, new_response
from orchestrator.store import leases, responses, sessions
from orchestrator.store.blobs import Draft
from orchestrator.store.database import Transaction
from orchestrator.store.site import Store
from orchestrator.store.tables import BlobRow, FileRow, Json, ResponseRow, SessionRow
from orchestrator.workspace import artifacts, manifest
from orchestrator.workspace.batches import in_lists
from orchestrator.workspace.checkpoint import snapshot_of
from orchestrator.workspace.manifest import Entry

ROWS_AT_ONCE = 100


Row = ResponseRow | FileRow | BlobRow


@dataclass(slots=True)
class Inheritance:
    rows: list[Row] = field(default_factory=list)
    files: list[Entry] = field(default_factory=list)
    size: int = 0
    is_staged: bool = False

    async def stage(self, store: Store, session: SessionRow) -> None:
        """Stores a large one ahead, in parts. Until it is admitted, its session counts as deleted."""

        def begin(tx: Transaction) -> None:
            sessions.save(tx, session, {"expired": True, "erasure": "session"})
            leases.create(tx, session.id, store.boot)

        if len(self.rows) <= ROWS_AT_ONCE and len(self.files) <= artifacts.ROWS_AT_ONCE:
            return
        await store.db.write(begin)
        self.is_staged = True
        for part in in_lists(self.rows, ROWS_AT_ONCE):
            await store.db.write(partial(sessions.add_content, session=session, added=part))
        listed = await asyncio.to_thread(lambda: list(artifacts.artifacts_in(self.files)))
        await artifacts.record_in_parts(store, session, listed)
        self.rows, self.files = [], []

    def record(self, tx: Transaction, session: SessionRow) -> None:
        sessions.add_content(tx, session, self.rows)
        artifacts.record(tx, session, artifacts.artifacts_in(self.files))


def imported(session: SessionRow, history: list[tuple[str, str]], model: str, *, stored: bool) -> Inheritance:
    turns: list[Row] = []
    now, previous_id = int(time.time()), None
    for user, assistant in history:
        body = new_response("", now, model, previous_id, stored, {}) | COMPLETED.fields()
        message = {"id": new_id("msg"), "type": "message", "role": "user"}
        items = [message | {"content": [{"type": "input_text", "text": user}]}]
        turns.append(
            row := _imported_turn(session, body | {"output": [assistant_message(assistant)]}, user, items, now)
        )
        previous_id, row.unstored = row.id, not stored
    return Inheritance(turns)


def require_branch_point(point: ResponseRow) -> None:
    if point.workspace is None:
        why = "is still running" if point.status == "in_progress" else "has no checkpoint of its own"
        raise UhpError("branch_unavailable", f"That response {why}, so nothing can branch from it.")


def branched(store: Store, session: SessionRow, point: ResponseRow) -> Inheritance:
    """Blocks. Everything is copied, so the branch outlives its source."""
    source = point.session_id
    with store.db.transaction(writes=False) as tx:
        turns = responses.turns_of(tx, source, point.number)
        answered_later = responses.answered_after(tx, source, point.number)
        cited = responses.files_among(tx, [each["file_id"] for turn in turns for each in citations_of(turn.body)])
    inheritance, wanted = Inheritance(), {(file.blob, file.offset) for file in cited.values()}
    numbers: dict[tuple[str, int], int] = {}

    def noting_cited(entries: Iterable[Entry]) -> Iterator[Entry]:
        for number, entry in enumerate(entries):
            if (entry.pack, entry.offset) in wanted:
                numbers[entry.pack, entry.offset] = number
            yield entry

    try:
        with store.blobs.draft(session.id) as draft:
            entries = noting_cited(manifest.load(store.blobs, source, snapshot_of(point.workspace)))
            inheritance.files = manifest.copy(store.blobs, source, entries, draft)
            places = {place: inheritance.files[number].offset for place, number in numbers.items()}
            copies = {name: _copy_file(store, file, session, draft, places) for name, file in cited.items()}
            snapshot = manifest.finish_snapshot(draft, inheritance.files)
            if not snapshot.packs and copies:
                draft.keep()
        session.agent_home = _copy_tree(store, source, point.agent_home, session, inheritance)
        if session.repository:
            base = _copy_tree(store, source, session.repository["base"], session, inheritance)
            session.repository = session.repository | {"base": base}
    except FileNotFoundError:
        raise UhpError("branch_unavailable", "The files of that response are gone.") from None
    if snapshot.packs or copies:
        inheritance.size += draft.size
        inheritance.rows += [BlobRow(owner=session.id, name=draft.name, tenant=session.tenant, size=draft.size)]
        inheritance.rows += copies.values()
    session.workspace = session.turn_workspace = snapshot.model_dump()
    secrets = store.unseal(session.sealed_answers)
    session.sealed_answers = store.seal({name: value for name, value in secrets.items() if name not in answered_later})
    session.branched_from = {"response_id": point.id, "session_id": source, "turn": point.number}
    previous_id = None
    for turn in turns:
        body: Json = copy.deepcopy(turn.body) | {"previous_response_id": previous_id, "usage": None}
        body.pop(COST, None)  # It was spent once, by the original.
        for citation in citations_of(body):
            if file := copies.get(citation["file_id"]):
                place = {"container_id": container_of(session.id), "file_id": file.id}
                for key, new in place.items():
                    citation["download_url"] = citation["download_url"].replace(citation[key], new)
                citation |= place
        inheritance.rows.append(
            row := _imported_turn(session, body, turn.user_text, turn.input_items, turn.completed_at)
        )
        row.user = turn.user
        previous_id, row.unstored = row.id, turn.unstored
        session.unstored_since = session.unstored_since or (session.updated_at if turn.unstored else None)
    return inheritance


def _copy_tree(store: Store, source: str, tree: Json | None, session: SessionRow, inheritance: Inheritance) -> Json:
    with store.blobs.draft(session.id) as draft:
        entries = manifest.load(store.blobs, source, original := snapshot_of(tree))
        held = inheritance.files if original.packs else ()
        copied = manifest.finish_snapshot(draft, manifest.copy(store.blobs, source, entries, draft, held))
    if copied.packs:
        inheritance.size += draft.size
        inheritance.rows.append(BlobRow(owner=session.id, name=draft.name, tenant=session.tenant, size=draft.size))
    return copied.model_dump()


def _copy_file(
    store: Store, file: FileRow, session: SessionRow, draft: Draft, places: dict[tuple[str, int], int]
) -> FileRow:
    if (file.blob, file.offset) not in places:
        places[file.blob, file.offset] = draft.size
        for chunk in store.blobs.read(file.owner, file.blob, file.offset, file.size):
            draft.write(chunk)
    place = {
        "id": new_id("file"),
        "session_id": session.id,
        "blob": draft.name,
        "offset": places[file.blob, file.offset],
    }
    return FileRow.model_validate(file.model_dump() | place | {"listed": False})


def _imported_turn(
    session: SessionRow, body: Json, user_text: str, items: list[Json], ended: int | None
) -> ResponseRow:
    session.turns += 1
    body = body | {"id": new_id("resp"), "metadata": {"session_id": session.id, "harness_id": session.harness_id}}
    return ResponseRow(
        id=body["id"],
        tenant=session.tenant,
        session_id=session.id,
        number=session.turns,
        status=body["status"],
        created_at=body["created_at"],
        completed_at=ended,
        imported=True,
        size=len(json.dumps([body, items, user_text])),
        user_text=user_text,
        input_items=items,
        body=body,
    )
