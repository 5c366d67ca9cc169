"""Sessions and their turns."""

import time
from collections.abc import Iterator
from typing import Annotated, cast

from fastapi import APIRouter, Depends, Query
from pydantic import BaseModel, ConfigDict, Field

from orchestrator.api import uses
from orchestrator.api.bodies import JsonBody, JsonResponse, Takes
from orchestrator.api.callers import Caller, MayWork
from orchestrator.api.listings import Cursor, JsonStream, PageSize, cursor_of, place_of, read
from orchestrator.api.queries import refuse_unknown
from orchestrator.api.responses import cancel
from orchestrator.api.routing import Route
from orchestrator.api.turn_batches import each_turn
from orchestrator.protocol.answers.common import Deleted, Status
from orchestrator.protocol.answers.sessions import (
    BranchPoint,
    QueuedTask,
    QueueList,
    Session,
    SessionList,
    SessionOutline,
    SessionRepository,
    SessionState,
    SessionStatus,
    ToolUse,
    Turn,
    TurnList,
)
from orchestrator.protocol.assembler import steered_texts
from orchestrator.protocol.ids import container_of
from orchestrator.protocol.redaction import Redactor
from orchestrator.protocol.response import answer_text, citations_of
from orchestrator.protocol.validation import invalid
from orchestrator.settings.people import Access
from orchestrator.store import erasure, listings, shares
from orchestrator.store.database import Transaction
from orchestrator.store.sessions import access_to, find_session
from orchestrator.store.tables import ResponseRow, SessionRow
from orchestrator.tenants import users

router = APIRouter(tags=["sessions"], route_class=Route)

SEARCH_SECONDS = 1


class Renaming(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", str_strip_whitespace=True)

    title: str = Field(max_length=200, pattern=r"^[^\x00]*$", description="If empty, it comes from a prompt again.")


@router.get("/v1/sessions")
async def list_sessions(
    caller: MayWork,
    limit: Annotated[int, Query(ge=1, le=100)] = 20,
    cursor: Cursor = "",
    harness: str = "",
    fumehood_user: str = "",
    fumehood_mine: bool = False,
    fumehood_state: SessionState | None = None,
    fumehood_search: Annotated[str, Query(max_length=200, description="Words of its title or its prompts.")] = "",
) -> JsonResponse[SessionList]:
    """Newest first. `fumehood_user` keeps one owner's, and `fumehood_mine` the caller's: with no user, nobody's.

    A page of a search may be short, or empty, and still have a `next_cursor`.
    """
    if fumehood_user and fumehood_mine:
        raise invalid("fumehood_user", "fumehood_user cannot go with fumehood_mine.")
    found: list[Session] = []
    place, deadline = place_of(cursor), time.monotonic() + SEARCH_SECONDS

    def step(tx: Transaction) -> tuple[list[Session], listings.Place | None]:
        owner = users.find(tx, caller.tenant, fumehood_user).name if fumehood_user else caller.user
        by_owner = bool(fumehood_user or fumehood_mine)
        wanted = listings.Wanted(harness, owner, by_owner, fumehood_state or "", fumehood_search)
        rows, last = listings.sessions(tx, caller.reach, wanted, place, limit - len(found))
        return _sessions_json(tx, caller, rows), last

    while True:
        more, place = await caller.read(step)
        found += more
        if not place or len(found) == limit or time.monotonic() > deadline:
            return JsonResponse({"sessions": found, "next_cursor": cursor_of(place)})


@router.get("/v1/sessions/{session_id}")
async def read_session(caller: MayWork, session_id: str) -> JsonResponse[Session]:
    [session] = await caller.read(lambda tx: _sessions_json(tx, caller, [find_session(tx, caller.reach, session_id)]))
    return JsonResponse(session)


@router.post("/v1/sessions/{session_id}")
async def rename_session(
    caller: MayWork, store: uses.Store, session_id: str, body: Annotated[JsonBody[Renaming], Depends(Takes(Renaming))]
) -> JsonResponse[Session]:
    """The title may quote the turns so far, so it lasts until one of those is deleted."""

    def rename(tx: Transaction) -> Session:
        row = locked_session(tx, caller, session_id)
        row.title = " ".join(Redactor(store.unseal(row.sealed_answers).values()).text(title).split())
        row.named_after = row.turns if row.title else None
        erasure.retitle(tx, row)
        caller.append(tx)
        return _sessions_json(tx, caller, [row])[0]

    await session_for(caller, session_id, "own")
    async with body.read(caller) as wanted:
        title = wanted.title
    return JsonResponse(await caller.db.erase(rename))


@router.get("/v1/queue", dependencies=[Depends(refuse_unknown)])
async def list_queue(caller: MayWork, limit: PageSize = 100, cursor: Cursor = "") -> JsonStream[QueueList]:
    """The tasks that wait for room, in the sessions that the caller may read. The longest waiting is first."""

    def page(tx: Transaction) -> QueueList:
        rows = listings.queued(tx, caller.reach, place_of(cursor), limit + 1)
        next_cursor = cursor_of(rows[limit - 1][:2] if len(rows) > limit else None)
        return {"object": "list", "data": list(map(_queued_json, rows[:limit])), "next_cursor": next_cursor}

    return JsonStream.of(caller, page)


@router.get("/v1/sessions/{session_id}/turns")
async def list_turns(caller: MayWork, session_id: str) -> JsonStream[TurnList]:
    await session_for(caller, session_id)
    return JsonStream(caller, lambda: {"turns": turns_json(caller, session_id, names=True)})


@router.post("/v1/sessions/{session_id}/cancel")
async def cancel_session(caller: MayWork, claims: uses.Claims, session_id: str) -> JsonResponse[SessionStatus]:
    await session_for(caller, session_id, "continue")
    await cancel(caller, claims, session_id)
    return JsonResponse({"id": session_id, "status": cast(Status, (await session_for(caller, session_id)).status)})


@router.delete("/v1/sessions/{session_id}")
@router.delete("/v1/traces/{session_id}", name="delete_trace")
async def delete_session(caller: MayWork, eraser: uses.Eraser, session_id: str) -> JsonResponse[Deleted]:
    await caller.read(lambda tx: find_session(tx, caller.reach, session_id, "own", even_expired=True))
    caller.session_id = session_id
    await eraser.delete_session(caller, session_id)
    return JsonResponse({"id": session_id, "object": "session", "deleted": True})


async def session_for(caller: Caller, session_id: str, need: Access = "read") -> SessionRow:
    row = await caller.read(lambda tx: find_session(tx, caller.reach, session_id, need))
    caller.session_id = row.id
    return row


def locked_session(tx: Transaction, caller: Caller, session_id: str) -> SessionRow:
    """For its owner to change."""
    shares.lock(tx, session_id)
    return find_session(tx, caller.reach, session_id, "own")


def outline_json(row: SessionRow) -> SessionOutline:
    return {
        "id": row.id,
        "object": "session",
        "container_id": container_of(row.id),
        "title": row.title,
        "status": cast(Status, row.status),
        "created_at": row.created_at_ns // 10**9,
        "updated_at": row.updated_at,
    }


def _sessions_json(tx: Transaction, caller: Caller, rows: list[SessionRow]) -> list[Session]:
    states = listings.states(tx, caller.tenant, [row.id for row in rows])
    return [_session_json(row, access_to(tx, caller.reach, row), states[row.id]) for row in rows if row.id in states]


def _session_json(row: SessionRow, access: Access | None, state: SessionState) -> Session:
    ours = {"fumehood_access": access, "fumehood_state": state}
    session = cast(Session, {**outline_json(row), "harness_id": row.harness_id, **ours})
    if row.user:
        session["fumehood_user"] = row.user
    if row.branched_from:
        session["branched_from"] = cast(BranchPoint, row.branched_from)
    if row.environment:
        session["environment"] = row.environment
    if row.repository:
        source = {key: value for key, value in row.repository.items() if key != "base"}
        session["fumehood_repository"] = cast(SessionRepository, source)
    return session


def _queued_json(row: listings.Queued) -> QueuedTask:
    return {
        "id": row.response_id,
        "session_id": row.session_id,
        "title": row.title,
        "harness_id": row.harness_id,
        "user": row.user or None,
        "position": row.position,
        "queued_at": row.microseconds // 10**6,
        "cancellable": bool(row.cancellable),
    }


def turns_json(caller: Caller, session_id: str, *, names: bool) -> Iterator[list[Turn]]:
    """Blocks. With `names`, each turn says who sent it."""
    sizes = read(caller, lambda tx: listings.turn_sizes(tx, session_id))
    return each_turn(caller, session_id, sizes, lambda _, row: _turn_json(row, names=names))


def _turn_json(row: ResponseRow, *, names: bool) -> Turn:
    output = row.body["output"]
    results = {item["call_id"]: item["output"] for item in output if item["type"] == "function_call_output"}
    tools = [
        ToolUse(call_id=item["call_id"], name=item["name"], arguments=item["arguments"])
        for item in output
        if item["type"] == "function_call"
    ]
    for tool in tools:
        if tool["call_id"] in results:
            tool["output"] = results[tool["call_id"]]
    turn: Turn = {
        "id": row.id,
        "status": cast(Status, row.status),
        "user": row.user_text,
        "assistant": answer_text(row.body),
        "tools": tools,
        "files": [
            {"id": cited["file_id"], "filename": cited["filename"], "container_id": cited["container_id"]}
            for cited in citations_of(row.body)
        ],
        "created_at": row.created_at,
        "completed_at": row.completed_at,
        "imported": row.imported,
        "branchable": row.workspace is not None,
    }
    if steers := steered_texts(row.body):
        turn["fumehood_steers"] = steers
    if names and row.user:
        turn["fumehood_user"] = row.user
    return turn
