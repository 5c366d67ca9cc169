"""The HTTP face: routes, the key, and the count of attempts that `fail` and `cut` need."""

import json
import re
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from orchestrator.scripted_model.conversation import Conversation, Json
from orchestrator.scripted_model.delivery import Delivery
from orchestrator.scripted_model.planner import plan
from orchestrator.scripted_model.wires import Frame, Wire, anthropic, chat, gemini, responses

WIRES: dict[str, Wire] = {
    "/v1/messages": anthropic,
    "/v1/messages/count_tokens": anthropic,
    "/v1/responses": responses,
    "/v1/responses/input_tokens": responses,
    "/v1/chat/completions": chat,
}
GEMINI_PATH = re.compile(r"/v1beta/models/(.+):(generateContent|streamGenerateContent|countTokens)")
BYTES_PER_TOKEN = 4
REMEMBERED_ATTEMPTS = 4096


@dataclass(frozen=True)
class ReceivedRequest:
    path: str
    headers: dict[str, str]
    # The parsed JSON, or None.
    body: Any


def create_app(
    *, api_key: str, pace: float = 0.02, observer: Callable[[ReceivedRequest], None] | None = None
) -> Starlette:
    """`pace` is the seconds between deltas. `observer` sees every request, refused ones too."""
    model = _Model(api_key, pace, observer)
    return Starlette(routes=[Route("/{path:path}", model.handle, methods=["GET", "POST"])])


class _Model:
    def __init__(self, api_key: str, pace: float, observer: Callable[[ReceivedRequest], None] | None) -> None:
        self._api_key = api_key.encode()
        self._pace = pace
        self._observer = observer
        self._spoiled_attempts: dict[int, int] = {}

    async def handle(self, request: Request) -> Response:
        path = "/" + request.path_params["path"]
        raw = await request.body()
        try:
            body = json.loads(raw)
        except (ValueError, RecursionError):
            body = None
        if self._observer:
            self._observer(ReceivedRequest(path, dict(request.headers), body))

        gemini_path = GEMINI_PATH.fullmatch(path)
        wire = gemini if gemini_path else WIRES.get(path)
        if wire is None or request.method != "POST":
            return _refusal(responses, 404, "The scripted model has no such route.")
        if not self._is_authorised(request):
            return _refusal(wire, 401, "Invalid API key.")
        if not isinstance(body, dict):
            return _refusal(wire, 400, "The body must be a JSON object.")
        input_tokens = len(raw) // BYTES_PER_TOKEN
        if path.lower().endswith("tokens"):
            return JSONResponse({"totalTokens" if gemini_path else "input_tokens": input_tokens})
        if gemini_path:
            body = body | {"model": gemini_path[1], "stream": gemini_path[2] == "streamGenerateContent"}
        if "model" not in body:
            return _refusal(wire, 400, "The request names no model.")
        try:
            return self._answer(wire, body, input_tokens)
        except (KeyError, TypeError, AttributeError, RecursionError) as error:
            return _refusal(wire, 400, f"The request has a missing or mistyped field: {error}.")

    def _is_authorised(self, request: Request) -> bool:
        keys = (
            request.headers.get("authorization", "").removeprefix("Bearer "),
            request.headers.get("x-api-key"),
            request.headers.get("x-goog-api-key"),
            request.query_params.get("key"),
        )
        return any(key and secrets.compare_digest(key.encode(), self._api_key) for key in keys)

    def _answer(self, wire: Wire, body: Json, input_tokens: int) -> Response:
        conversation = wire.read(body)
        conversation.request = body
        reply = plan(conversation)
        attempt = self._count_attempt(conversation, reply.errors + reply.cuts)
        whole_stall = {0: sum(reply.stalls.values())}
        if attempt < reply.errors:
            failure = wire.error(reply.error_status, f"The scripted model was told to fail with {reply.error_status}.")
            frames = [Frame(json.dumps(failure))]
            return Delivery(frames, media_type="application/json", status=reply.error_status, stalls=whole_stall)
        cut = attempt < reply.errors + reply.cuts
        if body.get("stream"):
            return Delivery(
                wire.stream(reply, body, input_tokens),
                media_type="text/event-stream",
                pace=max(self._pace, reply.slowest_pace),
                stalls=reply.stalls,
                cut_after=reply.cut_point if cut else None,
            )
        text = json.dumps(wire.whole(reply, body, input_tokens))
        halves = [Frame(text[: len(text) // 2], is_delta=True), Frame(text[len(text) // 2 :])]
        return Delivery(halves, media_type="application/json", stalls=whole_stall, cut_after=1 if cut else None)

    def _count_attempt(self, conversation: Conversation, to_spoil: float) -> int:
        """How often this request was spoiled before. An answered one is forgotten, so a script can be run again."""
        if not to_spoil:
            return 0
        key = hash((conversation.session, conversation.instruction, len(conversation.results)))
        attempt = self._spoiled_attempts.pop(key, 0)
        if attempt < to_spoil:
            self._spoiled_attempts[key] = attempt + 1
        if len(self._spoiled_attempts) > REMEMBERED_ATTEMPTS:
            del self._spoiled_attempts[next(iter(self._spoiled_attempts))]
        return attempt


def _refusal(wire: Wire, status: int, message: str) -> Response:
    return JSONResponse(wire.error(status, message), status)
