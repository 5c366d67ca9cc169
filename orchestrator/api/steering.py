"""Messages to running tasks. Any replica stores one, and the turn takes it from there."""

import time
from typing import Annotated

from fastapi import APIRouter, Depends
from pydantic import BaseModel, ConfigDict, Field

from orchestrator.api import uses
from orchestrator.api.bodies import JsonBody, Takes
from orchestrator.api.callers import Caller, MayWork
from orchestrator.api.listings import JsonStream, ends_of
from orchestrator.api.queries import refuse_unknown
from orchestrator.api.routing import IdempotencyKey, Route
from orchestrator.protocol.answers.steering import Steer, SteerList
from orchestrator.protocol.errors import UhpError, too_large
from orchestrator.protocol.ids import new_id
from orchestrator.protocol.redaction import Redactor
from orchestrator.protocol.validation import invalid
from orchestrator.settings.limits import Limits
from orchestrator.settings.people import Access
from orchestrator.store import sessions, steering
from orchestrator.store.database import Transaction
from orchestrator.store.responses import find_response
from orchestrator.store.tables import ResponseRow
from orchestrator.store.tables.steering import SteerRow

router = APIRouter(
    prefix="/v1/responses/{response_id}/steers",
    tags=["steering"],
    dependencies=[Depends(refuse_unknown)],
    route_class=Route,
)


class SteerRequest(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    input: str = Field(description="The message, as text.")


@router.post("")
async def steer_response(
    caller: MayWork,
    store: uses.Store,
    settings: uses.Settings,
    response_id: str,
    body: Annotated[JsonBody[SteerRequest], Depends(Takes(SteerRequest))],
    key: IdempotencyKey,
) -> JsonStream[Steer]:
    """Answers once the message is stored. It joins the task at the next safe point, or is returned when that ends."""

    def accept(tx: Transaction, text: str) -> Steer:
        response = _response(tx, caller, response_id, "continue")
        is_running = steering.hold_task(tx, response)
        earlier = steering.of_turn(tx, response_id)
        text = Redactor(store.unseal(sessions.get(tx, response.session_id).sealed_answers).values()).text(text)
        if first := next((each for each in earlier if key and (each.user, each.idempotency_key) == sender), None):
            if first.text != text:
                raise UhpError("idempotency_key_reused", "That Idempotency-Key came with another message.")
            return _record(first, response)
        if not is_running:
            raise UhpError("fumehood_task_ended", "The task has ended: send the message as the session's next task.")
        _require_room(settings.limits, [*(each.text for each in earlier), text])
        row = SteerRow(
            id=new_id("steer"),
            response_id=response_id,
            number=len(earlier),
            text=text,
            user=caller.user,
            key_id=caller.key_id,
            idempotency_key=key,
            created_at=int(time.time()),
        )
        steering.add(tx, row)
        caller.account.require_storage_in(tx)
        caller.append(tx, steer=row.id)
        store.signals.send(tx, steering.signal(response_id))
        return _record(row, response)

    sender = (caller.user, key)
    await caller.read(lambda tx: _response(tx, caller, response_id, "continue"))
    async with body.read(caller) as given:
        _require_room(settings.limits, [given.input])
        if not given.input.strip("\ufeff \t\r\n") or "\0" in given.input:
            raise invalid("input", "input should have some text, and no NUL character.")
        record = await store.db.write(lambda tx: accept(tx, given.input))
    return JsonStream(caller, lambda: record)


@router.get("")
async def list_steers(caller: MayWork, response_id: str) -> JsonStream[SteerList]:
    """All of them, oldest first."""

    def listing(tx: Transaction) -> SteerList:
        response = _response(tx, caller, response_id)
        data = [_record(row, response) for row in steering.of_turn(tx, response_id)]
        return {"object": "list", "data": data, "has_more": False, **ends_of([each["id"] for each in data])}

    return JsonStream.of(caller, listing)


@router.get("/{steer_id}")
async def read_steer(caller: MayWork, response_id: str, steer_id: str) -> JsonStream[Steer]:
    def record(tx: Transaction) -> Steer:
        response = _response(tx, caller, response_id)  # First: if it has ended, the row that follows is final.
        return _record(steering.find(tx, response_id, steer_id), response)

    return JsonStream.of(caller, record)


def _response(tx: Transaction, caller: Caller, response_id: str, need: Access = "read") -> ResponseRow:
    row = find_response(tx, caller.reach, response_id, need, whole=False)
    caller.session_id, caller.object_id = row.session_id, row.id
    return row


def _require_room(limits: Limits, texts: list[str]) -> None:
    if len(texts) > limits.steers:
        raise UhpError("fumehood_too_many_steers", f"A task takes at most {limits.steers} messages (limits.steers).")
    if sum(len(text.encode()) for text in texts) > limits.steering_bytes:
        raise too_large("The messages to one task", limits.steering_bytes, "steering_bytes", "input")


def _record(row: SteerRow, response: ResponseRow) -> Steer:
    has_ended = response.status != "in_progress"
    return {
        "id": row.id,
        "object": "fumehood.steer",
        "response_id": row.response_id,
        "state": "joined" if row.joined_at else "returned" if has_ended else "waiting",
        "input": None if has_ended and response.unstored else row.text,
        "user": row.user,
        "created_at": row.created_at,
        "joined_at": row.joined_at,
    }
