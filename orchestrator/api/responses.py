"""Tasks. Blocking, streamed, background and stored answers are all views of one log."""

import asyncio
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request
from sqlmodel import Session as Transaction
from starlette.responses import Response

from orchestrator.api.bodies import JsonResponse, read_json
from orchestrator.api.context import Authenticated, Caller, IdempotencyKey
from orchestrator.api.streams import response_events
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.task import read_task
from orchestrator.store.tables import Json, ResponseRow
from orchestrator.tasks.erasure import erase_response
from orchestrator.tasks.records import find_response

router = APIRouter(prefix="/v1/responses", tags=["responses"])

# The protocol asks for an answer within a second, even if stopping takes longer.
CANCEL_WAIT_SECONDS = 0.8
MAX_SEQUENCE = 2**31 - 2


@router.post("")
async def create_response(
    caller: Authenticated,
    request: Request,
    key: IdempotencyKey,
    last_event_id: Annotated[int, Header(ge=-1, le=MAX_SEQUENCE)] = -1,
) -> Response:
    runner = caller.parts.runner
    task = await read_json(request, caller.parts.services.settings.limits, read_task)
    response_id, caller.session_id = await caller.parts.admission.admit(caller.account, task, key)
    caller.object_id, streams, waits = response_id, task.request.stream, not task.request.background
    del task  # Its attachments are stored, and the wait may be long.
    journal = runner.journals.get(response_id)
    if journal is None:
        await _find(caller, response_id)
    if streams:
        start = last_event_id + 1 if key else 0
        return response_events(runner.follow(response_id, start), start)
    if journal and not waits:
        return JsonResponse(journal.events.final or journal.plan.response)
    if waits:
        await (journal.events.wait_closed() if journal else runner.wait_for_end(response_id))
    body = (journal and journal.events.final) or await _current(caller, response_id)
    if waits and body["status"] == "in_progress":
        message = "The server stopped waiting for the task: read the response later."
        raise UhpError("harness_unavailable", message, detail={"response_id": response_id}, retry_after=5)
    return JsonResponse(body)


@router.get("/{response_id}")
async def read_response(
    caller: Authenticated,
    response_id: str,
    stream: bool = False,
    starting_after: Annotated[int, Query(ge=-1, le=MAX_SEQUENCE)] = -1,
    last_event_id: Annotated[int, Header(ge=-1, le=MAX_SEQUENCE)] = -1,
) -> Response:
    if not stream:
        return JsonResponse(await _current(caller, response_id))
    await _find(caller, response_id)
    start = max(starting_after, last_event_id) + 1
    return response_events(caller.parts.runner.follow(response_id, start), start)


@router.get("/{response_id}/input_items")
async def list_input_items(caller: Authenticated, response_id: str) -> JsonResponse:
    items = (await _find(caller, response_id)).input_items
    ends = {"first_id": items[0]["id"], "last_id": items[-1]["id"]} if items else {}
    return JsonResponse({"object": "list", "data": items, "has_more": False, **ends})


@router.post("/{response_id}/cancel")
async def cancel_response(caller: Authenticated, response_id: str) -> JsonResponse:
    row = await _find(caller, response_id)
    if row.status == "in_progress":
        await cancel(caller, row.session_id, response_id)
    return JsonResponse(await _current(caller, response_id))


@router.delete("/{response_id}")
async def delete_response(caller: Authenticated, response_id: str) -> JsonResponse:
    """A running task goes on, and its content goes when it ends."""

    def erase(tx: Transaction) -> str:
        row = find_response(tx, caller.tenant, response_id)
        row.deleted = True
        if row.status != "in_progress":
            erase_response(tx, row)
        return row.session_id

    caller.session_id, caller.object_id = await caller.write(erase), response_id
    return JsonResponse({"id": response_id, "object": "response", "deleted": True})


async def cancel(caller: Caller, session_id: str, response_id: str | None = None) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(caller.parts.ownership.cancel(session_id, response_id), CANCEL_WAIT_SECONDS)


async def _find(caller: Caller, response_id: str) -> ResponseRow:
    row = await caller.read(lambda tx: find_response(tx, caller.tenant, response_id))
    caller.session_id, caller.object_id = row.session_id, row.id
    return row


async def _current(caller: Caller, response_id: str) -> Json:
    journal = caller.parts.runner.journals.get(response_id)
    body = (await _find(caller, response_id)).body
    if journal and body["status"] == "in_progress":
        return body | {"output": await journal.stored_output()}
    return body
