"""Chat Completions. A request is an ordinary task, and its answer a view of that turn's log."""

import asyncio
import time
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request

from orchestrator.api import uses
from orchestrator.api.bodies import JsonBody, Takes
from orchestrator.api.callers import Caller, MayWork
from orchestrator.api.replies import Parts, Reply
from orchestrator.api.responses import cancel, wait_for_end
from orchestrator.api.retries import BACK_OFF_SECONDS, ThisAttempt
from orchestrator.api.routing import JSON, Content, Route
from orchestrator.api.streams import EventStream, Reader
from orchestrator.chat import view
from orchestrator.chat.names import Name
from orchestrator.chat.request import Chat, ChatRequest, read_chat
from orchestrator.chat.thread import Remembered, Sender, Thread
from orchestrator.protocol.answers.chat import ChatCompletion, ChatFrame, FinishReason, Heading
from orchestrator.protocol.encoding import dumps
from orchestrator.protocol.errors import UhpError, stopped_waiting
from orchestrator.protocol.response import Json
from orchestrator.protocol.task import DEFAULT_MODEL
from orchestrator.store.responses import find_response
from orchestrator.turns.runner import Runner
from orchestrator.workers.threads import compute

router = APIRouter(tags=["chat"], route_class=Route)

_PERSON_HEADERS = ("fumehood-chat-user", "x-openwebui-user-id")
_CHAT_HEADERS = ("fumehood-chat-id", "x-openwebui-chat-id")


@router.post("/v1/chat/completions")
async def create_chat_completion(
    caller: MayWork,
    request: Request,
    store: uses.Store,
    catalog: uses.Catalog,
    harnesses: uses.Harnesses,
    admission: uses.Admission,
    runner: uses.Runner,
    claims: uses.Claims,
    eraser: uses.Eraser,
    attempt: ThisAttempt,
    body: Annotated[JsonBody[Chat], Depends(Takes(ChatRequest, read_chat))],
) -> Annotated[Reply, Content(JSON, ChatCompletion), Content(EventStream.media_type, ChatFrame)]:
    """The headers `Fumehood-Chat-User` and `Fumehood-Chat-Id` say whose chat it is, and which."""
    async with attempt.watch(body).read(caller) as chat:
        sender, name = _sender(request, chat.request), Name.read(chat.request.model, catalog, caller.tenant)
        name = name._replace(is_side=name.is_side or chat.is_about_a_chat)
        async with attempt.keyed(caller, sender) as key:
            session_id, turn = await Thread(store, runner, caller, caller.read, chat, sender).join(
                harnesses, name, lambda task, also: admission.admit(caller, task, key, also), attempt.size
            )
        caller.session_id, caller.object_id, caller.task_id = session_id, turn.response_id, turn.response_id
        heading: Heading = {
            "id": turn.response_id.replace("resp_", "chatcmpl-"),
            "created": int(time.time()),
            "model": chat.request.model or DEFAULT_MODEL,
        }
        streams, options = bool(chat.request.stream), chat.request.stream_options
    answer = _Answer(caller, runner, turn, heading, with_usage=bool(options and options.include_usage))
    may_return = attempt.number is not None

    async def afterwards(*, has_heard: bool) -> None:
        """To leave is to press stop, unless the client is coming back for the answer."""
        is_answered = has_heard and (streams or (answer.has_ended and not caller.visit.ended_by))
        await attempt.end(caller, is_answered=is_answered)
        if not answer.has_ended and not attempt.given_key:
            if may_return and not ((streams and has_heard) or caller.visit.ended_by):
                await asyncio.wait([runner.closed], timeout=BACK_OFF_SECONDS)
            if not (runner.closed.done() or await attempt.is_superseded(caller)):
                await cancel(caller, claims, session_id, turn.response_id)
        if name.is_side and not (key or runner.closed.done()):
            await eraser.delete_session(caller, session_id)

    if streams:
        # LangChain's time limit takes no notice of a comment.
        return Reply(EventStream.media_type, answer.chunks(), answer.chunk({}), _error_frame, afterwards)

    def error_body(error: UhpError) -> bytes:
        if may_return:  # It would take the 200 for a success. After a cut it asks again, and gets the status.
            caller.visit.end(error)
        return dumps({"error": error.to_json()}).encode()

    return Reply(JSON, answer.whole(), b" ", error_body, afterwards)


@dataclass
class _Answer:
    caller: Caller
    runner: Runner
    turn: Remembered
    heading: Heading
    with_usage: bool
    has_ended: bool = False

    async def whole(self) -> Parts:
        def encoded() -> bytes:
            completion: ChatCompletion = {
                **self.heading,
                "object": "chat.completion",
                "choices": [{"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": reason}],
                "usage": view.usage_of(response),
                "fumehood_response": view.facts_of(response),
            }
            self.turn.add(text)
            return dumps(completion).encode()

        caller, response_id = self.caller, self.turn.response_id
        at_hand = await wait_for_end(caller, self.runner, response_id)
        response = at_hand or await caller.read(lambda tx: find_response(tx, caller.reach, response_id).body)
        self.has_ended = True
        reason, text = view.finish_reason(response), view.whole_text(response)
        await caller.allowance.answers.take(caller.visit, len(text))
        whole = await compute(len(text), encoded)
        await self.turn.save()
        yield whole

    async def chunks(self) -> Parts:
        def encoded(lines: list[str]) -> bytes:
            deltas = shown.deltas(lines)
            self.turn.add("".join(text for name, text in deltas if name == "content"))
            return b"".join(self.chunk({name: text}) for name, text in deltas)

        shown = view.View()
        yield self.chunk({"role": "assistant", "content": ""})
        async for part in Reader(self.caller, self.runner).view(self.turn.response_id, encoded):
            yield part
        if not (response := shown.final):
            raise stopped_waiting(self.turn.response_id)
        self.has_ended = True
        last = self.chunk({}, view.finish_reason(response), fumehood_response=view.facts_of(response))
        await self.turn.save()
        usage = self.chunk({}, choices=[], usage=view.usage_of(response)) if self.with_usage else b""
        yield last + usage + b"data: [DONE]\n\n"

    def chunk(self, delta: Json, reason: FinishReason | None = None, **more: Any) -> bytes:
        choices = [{"index": 0, "delta": delta, "finish_reason": reason}]
        return _frame({**self.heading, "object": "chat.completion.chunk", "choices": choices, **more})


def _sender(request: Request, body: ChatRequest) -> Sender:
    def given(names: tuple[str, ...]) -> list[str | None]:
        return [request.headers.get(name, "").strip() or None for name in names]

    people = [*given(_PERSON_HEADERS), body.user or None, body.safety_identifier or None]
    return Sender(people, next(filter(None, given(_CHAT_HEADERS)), None))


def _frame(data: Json) -> bytes:
    return f"data: {dumps(data)}\n\n".encode()


def _error_frame(error: UhpError) -> bytes:
    return _frame({"error": error.to_json()})
