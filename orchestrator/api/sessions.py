"""Sessions and their turns."""

from collections.abc import Iterator
from typing import Annotated, cast

from fastapi import APIRouter, Query

from orchestrator.api import uses
from orchestrator.api.bodies import JsonResponse
from orchestrator.api.callers import Caller, MayWork
from orchestrator.api.listings import JsonStream, each, read
from orchestrator.api.responses import cancel
from orchestrator.api.routing import Route
from orchestrator.protocol.answers.common import Deleted, Status
from orchestrator.protocol.answers.sessions import (
    BranchPoint,
    Session,
    SessionList,
    SessionOutline,
    SessionRepository,
    SessionStatus,
    ToolUse,
    Turn,
    TurnList,
)
from orchestrator.protocol.assembler import steered_texts
from orchestrator.protocol.ids import container_of
from orchestrator.protocol.response import answer_text, citations_of
from orchestrator.protocol.validation import invalid
from orchestrator.settings.people import Access
from orchestrator.store import listings
from orchestrator.store.database import Transaction
from orchestrator.store.sessions import access_to, find_session
from orchestrator.store.tables import ResponseRow, SessionRow
from orchestrator.tenants import users

router = APIRouter(tags=["sessions"], route_class=Route)

_BYTES_AT_ONCE = 256 * 1024


@router.get("/v1/sessions")
async def list_sessions(
    caller: MayWork,
    limit: Annotated[int, Query(ge=1, le=100)] = 20,
    cursor: Annotated[str, Query(pattern=r"^([0-9]{1,19}\.[A-Za-z0-9_]{1,64})?$")] = "",  # \w would take 3 MiB.
    harness: str = "",
    fumehood_user: str = "",
    fumehood_mine: bool = False,
) -> JsonResponse[SessionList]:
    """Newest first. `fumehood_user` keeps one owner's, and `fumehood_mine` the caller's: with no user, nobody's."""
    if fumehood_user and fumehood_mine:
        raise invalid("fumehood_user", "fumehood_user cannot go with fumehood_mine.")
    created, _, last_id = cursor.partition(".")
    before = (min(int(created), 2**63 - 1), last_id) if cursor else None

    def page(tx: Transaction) -> SessionList:
        owner = users.find(tx, caller.tenant, fumehood_user).name if fumehood_user else caller.user
        wanted = listings.Wanted(harness, owner, bool(fumehood_user or fumehood_mine))
        rows = listings.sessions(tx, caller.reach, wanted, before, limit + 1)
        last = rows[limit - 1] if len(rows) > limit else None
        next_cursor = f"{last.created_at_ns}.{last.id}" if last else None
        return {"sessions": [_session_json(tx, caller, row) for row in rows[:limit]], "next_cursor": next_cursor}

    return JsonResponse(await caller.read(page))


@router.get("/v1/sessions/{session_id}")
async def read_session(caller: MayWork, session_id: str) -> JsonResponse[Session]:
    return JsonResponse(
        await caller.read(lambda tx: _session_json(tx, caller, find_session(tx, caller.reach, session_id)))
    )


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


def _session_json(tx: Transaction, caller: Caller, row: SessionRow) -> Session:
    access = access_to(tx, caller.reach, row)
    session = cast(Session, {**outline_json(row), "harness_id": row.harness_id, "fumehood_access": access})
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


def turns_json(caller: Caller, session_id: str, *, names: bool) -> Iterator[list[Turn]]:
    """Blocks. With `names`, each turn says who sent it."""
    batches: list[list[str]] = [[]]
    total = 0
    for response_id, size in read(caller, lambda tx: listings.turn_sizes(tx, session_id)):
        if (total := total + size) > _BYTES_AT_ONCE:
            batches.append([])
            total = size
        batches[-1].append(response_id)

    def load(tx: Transaction, ids: list[str]) -> list[Turn]:
        return [_turn_json(row, names=names) for row in listings.turns(tx, session_id, ids)]

    return each(caller, batches, load)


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
