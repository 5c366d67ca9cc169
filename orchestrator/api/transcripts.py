"""A whole session in one answer, for a page that shows it: to a user, or through a link."""

from typing import Annotated, cast

from fastapi import APIRouter, Depends, Query, Request

from orchestrator.api import uses
from orchestrator.api.callers import MayWork
from orchestrator.api.files import artifacts_json
from orchestrator.api.listings import JsonStream, read
from orchestrator.api.queries import refuse_unknown
from orchestrator.api.routing import Route
from orchestrator.api.sessions import outline_json, session_for
from orchestrator.api.turn_batches import each_turn
from orchestrator.protocol.answers.common import Json, Status
from orchestrator.protocol.answers.responses import Response
from orchestrator.protocol.answers.transcripts import (
    SharedResponse,
    SharedTranscript,
    SharedTurn,
    Transcript,
    TurnOutline,
    WholeTurn,
)
from orchestrator.protocol.assembler import APPROVAL, DENIALS, STEER, WAIT, message_text
from orchestrator.store import listings, queue
from orchestrator.store.database import Transaction
from orchestrator.store.tables import ResponseRow

router = APIRouter(tags=["sessions"], dependencies=[Depends(refuse_unknown)], route_class=Route)

# All that a link shows of an item, by its type. It shows no reasoning, no user's name, and no words of the operator's.
_LINKED_FIELDS = {
    "message": (),
    "function_call": ("call_id", "name", "arguments", "fumehood_at"),
    "function_call_output": ("call_id", "output", "fumehood_at", "fumehood_failed"),
    "input_request": ("kind", "prompt", "options"),
    WAIT: (),
    APPROVAL: ("kind", "decision"),
    STEER: ("text",),
}


@router.get("/v1/sessions/{session_id}/transcript")
async def read_transcript(
    caller: MayWork,
    session_id: str,
    after: Annotated[str, Query(max_length=64, description="A turn that you have. One that is gone is as none.")] = "",
) -> JsonStream[Transcript]:
    def transcript() -> Transcript:
        sizes = read(caller, lambda tx: listings.turn_sizes(tx, session_id))
        ids = [turn_id for turn_id, _ in sizes]
        wanted = sizes[ids.index(after) + 1 :] if after in ids else sizes
        return {"object": "fumehood.transcript", "ids": ids, "turns": each_turn(caller, session_id, wanted, _whole)}

    await session_for(caller, session_id)
    return JsonStream(caller, transcript)


@router.get("/v1/shares/{share_id}/transcript")
async def read_shared_transcript(
    doors: uses.Doors, runner: uses.Runner, share_id: str, request: Request
) -> JsonStream[SharedTranscript]:
    """A running turn has its output so far, if this replica runs it."""

    def transcript() -> SharedTranscript:
        return {
            "object": "fumehood.transcript",
            "session": outline_json(session),
            "turns": each_turn(guest, session.id, sizes, lambda _, row: _linked(row, so_far)),
            "files": artifacts_json(guest, session.id),
        }

    guest, session = await doors.by_link(request, share_id)
    sizes = await guest.read(lambda tx: listings.turn_sizes(tx, session.id))
    journal = runner.journals.get(sizes[-1][0]) if sizes else None
    so_far = {journal.plan.id: await journal.stored_output()} if journal else {}
    return JsonStream(guest, transcript)


def _outline(row: ResponseRow) -> TurnOutline:
    kinds = {item["type"] for item in row.input_items}
    return {
        "id": row.id,
        "user": row.user_text,
        "begun_by": "answer" if "input_response" in kinds else "resume" if "resume" in kinds else "task",
        "created_at": row.created_at,
        "completed_at": row.completed_at,
    }


def _whole(tx: Transaction, row: ResponseRow) -> WholeTurn:
    parts = (part for item in row.input_items for part in item.get("content", ()))
    return {
        **_outline(row),
        "sender": row.user,
        "attachments": [part["filename"] for part in parts if part.get("filename")],
        "imported": row.imported,
        "branchable": row.workspace is not None,
        "response": cast(Response, queue.with_position(tx, row.body) if row.status == "in_progress" else row.body),
    }


def _linked(row: ResponseRow, so_far: dict[str, list[Json]]) -> SharedTurn:
    items = so_far.get(row.id, []) if row.status == "in_progress" else row.body["output"]
    shown = (item for item in items if item["type"] in _LINKED_FIELDS)
    output = [_linked_item(item) for item in shown if item["type"] != STEER or item["status"] == "completed"]
    response: SharedResponse = {"status": cast(Status, row.status), "output": output}
    if error := row.body.get("error"):
        response["error"] = {"code": error["code"]}
    if stop := row.body.get("incomplete_details"):
        response["incomplete_details"] = {"reason": stop["reason"]}
    return {**_outline(row), "response": response}


def _linked_item(item: Json) -> Json:
    shown = {name: item[name] for name in ("type", "status", *_LINKED_FIELDS[item["type"]]) if name in item}
    if item["type"] == "message":
        shown["content"] = [{"type": "output_text", "text": message_text(item)}]
    if DENIALS in item:
        shown[DENIALS] = [{"kind": denial["kind"]} for denial in item[DENIALS]]
    return shown
