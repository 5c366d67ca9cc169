"""Tasks. Blocking, streamed, background and stored answers are all views of one log."""

import asyncio
from contextlib import suppress
from typing import Annotated, cast

from fastapi import APIRouter, Depends, Header, Query, Request

from orchestrator.api import uses
from orchestrator.api.bodies import JsonBody, JsonResponse, Takes
from orchestrator.api.callers import Caller, MayWork
from orchestrator.api.listings import JsonStream, ends_of
from orchestrator.api.retries import ThisAttempt
from orchestrator.api.routing import Route
from orchestrator.api.streams import EventStream, Reader
from orchestrator.chat.names import Name
from orchestrator.protocol.answer_only import answer_only
from orchestrator.protocol.answers.common import Deleted, Json
from orchestrator.protocol.answers.items import InputItemList, StoredItem
from orchestrator.protocol.answers.responses import Response, ResponseFrame
from orchestrator.protocol.errors import UhpError, stopped_waiting
from orchestrator.protocol.task import OutputForm, Task, TaskRequest, read_task
from orchestrator.settings.people import Access
from orchestrator.store import queue
from orchestrator.store.database import StoreUnavailable, Transaction
from orchestrator.store.responses import find_response
from orchestrator.store.tables import ResponseRow

router = APIRouter(prefix="/v1/responses", tags=["responses"], route_class=Route)

# The protocol asks for an answer within a second, even if stopping takes longer.
CANCEL_WAIT_SECONDS, AUDIT_WAIT_SECONDS = 0.7, 0.2
MAX_SEQUENCE = 2**31 - 2
LastEventId = Annotated[int, Header(ge=-1, le=MAX_SEQUENCE)]


@router.post("")
async def create_response(
    caller: MayWork,
    request: Request,
    catalog: uses.Catalog,
    harnesses: uses.Harnesses,
    admission: uses.Admission,
    runner: uses.Runner,
    body: Annotated[JsonBody[Task], Depends(Takes(TaskRequest, read_task))],
    attempt: ThisAttempt,
    last_event_id: LastEventId = -1,
) -> JsonResponse[Response] | JsonStream[Response] | EventStream[ResponseFrame]:
    async with attempt.watch(body).read(caller) as task:
        name = Name.read(task.request.model, catalog, caller.tenant)
        if name.harness or name.is_side:
            name.apply(task, await caller.read(lambda tx: name.harness_id(tx, harnesses, caller.tenant)))
        async with attempt.keyed(caller) as key:
            response_id, caller.session_id = await admission.admit(caller, task, key)
        caller.object_id = caller.task_id = response_id
        streams, waits = task.request.stream, not task.request.background
        # No client of the protocol names a harness so, and one that brings tools runs the calls that it is given.
        brings_tools = bool(name.harness and (task.request.model_extra or {}).get("tools"))
        form = task.request.fumehood_output or ("answer" if brings_tools else _usual_form(request))
    del task  # Its attachments are stored, and the wait may be long.
    journal = runner.journals.get(response_id)
    if journal is None:
        await _find(caller, response_id)
    is_answered = False
    try:
        with attempt.attended(caller):
            final = await wait_for_end(caller, runner, response_id) if waits and not streams else None
        is_answered = attempt.number is not None and not await request.is_disconnected()
    finally:
        await attempt.end(caller, is_answered=is_answered)
    if streams:
        return Reader(caller, runner).response_events(response_id, last_event_id + 1 if attempt.given_key else 0, form)
    if journal and not (waits or journal.events.final):
        return JsonResponse(cast(Response, journal.plan.response))
    if final:
        return JsonStream(caller, lambda: _in_form(final, form))
    return await _current(caller, runner, response_id, form)


@router.get("/{response_id}")
async def read_response(
    caller: MayWork,
    request: Request,
    runner: uses.Runner,
    response_id: str,
    stream: bool = False,
    starting_after: Annotated[int, Query(ge=-1, le=MAX_SEQUENCE)] = -1,
    last_event_id: LastEventId = -1,
    fumehood_output: OutputForm | None = None,
) -> JsonStream[Response] | EventStream[ResponseFrame]:
    form = fumehood_output or _usual_form(request)
    if not stream:
        return await _current(caller, runner, response_id, form, to_read=True)
    await _find(caller, response_id, to_read=True)
    return Reader(caller, runner).response_events(response_id, max(starting_after, last_event_id) + 1, form)


@router.get("/{response_id}/input_items")
async def list_input_items(caller: MayWork, response_id: str) -> JsonStream[InputItemList]:
    def listing(tx: Transaction) -> InputItemList:
        items = cast(list[StoredItem], _row(tx, caller, response_id, to_read=True).input_items)
        return {"object": "list", "data": items, "has_more": False, **ends_of([item["id"] for item in items])}

    return JsonStream.of(caller, listing)


@router.post("/{response_id}/cancel")
async def cancel_response(
    caller: MayWork, runner: uses.Runner, claims: uses.Claims, response_id: str
) -> JsonStream[Response]:
    row = await _find(caller, response_id, "continue", to_read=True)
    if row.status == "in_progress":
        await cancel(caller, claims, row.session_id, response_id)
    return await _current(caller, runner, response_id)


@router.delete("/{response_id}")
async def delete_response(caller: MayWork, eraser: uses.Eraser, response_id: str) -> JsonResponse[Deleted]:
    """A running task goes on, and its content goes when it ends."""
    await eraser.delete_response(caller, response_id)
    return JsonResponse({"id": response_id, "object": "response", "deleted": True})


async def cancel(caller: Caller, claims: uses.Claims, session_id: str, response_id: str | None = None) -> None:
    caller.record(200)
    with suppress(TimeoutError, StoreUnavailable):  # Work can always be stopped.
        await asyncio.wait_for(caller.audit.flush(), AUDIT_WAIT_SECONDS)
    with suppress(TimeoutError):
        await asyncio.wait_for(claims.cancel(session_id, response_id), CANCEL_WAIT_SECONDS)


async def wait_for_end(caller: Caller, runner: uses.Runner, response_id: str) -> Json | None:
    """Returns the response if this server has it at hand."""
    journal = runner.journals.get(response_id)
    await caller.visit.wait(runner.wait_for_end, response_id)
    if journal and journal.events.final:
        return journal.events.final
    if (await _find(caller, response_id)).status == "in_progress":
        raise stopped_waiting(response_id)
    return None


def _usual_form(request: Request) -> OutputForm:
    """OpenAI's Agents SDK runs every call that it is shown."""
    return "answer" if request.headers.get("user-agent", "").startswith("Agents/") else "all"


def _in_form(response: Json, form: OutputForm) -> Response:
    return cast(Response, answer_only(response) if form == "answer" else response)


def _row(tx: Transaction, caller: Caller, response_id: str, need: Access = "read", *, to_read: bool) -> ResponseRow:
    """Its content is loaded only if it is used within the transaction."""
    row = find_response(tx, caller.reach, response_id, need, whole=False)
    # Reading is the only way to the result of a task in the background.
    if to_read and row.unstored and row.status != "in_progress" and not row.body.get("background"):
        raise UhpError("response_not_found", "That response was not stored (store: false).")
    return row


async def _find(caller: Caller, response_id: str, need: Access = "read", *, to_read: bool = False) -> ResponseRow:
    row = await caller.read(lambda tx: _row(tx, caller, response_id, need, to_read=to_read))
    caller.session_id, caller.object_id = row.session_id, row.id
    return row


async def _current(
    caller: Caller, runner: uses.Runner, response_id: str, form: OutputForm = "all", *, to_read: bool = False
) -> JsonStream[Response]:
    journal = runner.journals.get(response_id)
    so_far = {"output": await journal.stored_output()} if journal and journal.plan.tenant == caller.tenant else {}

    def body(tx: Transaction) -> Response:
        stored = queue.with_position(tx, _row(tx, caller, response_id, to_read=to_read).body)
        return _in_form(stored | so_far if stored["status"] == "in_progress" else stored, form)

    return JsonStream.of(caller, body)
