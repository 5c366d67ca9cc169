"""The HTTP face: routes and the key, then a refusal or a reply."""

import json
import math
import re
import secrets
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from orchestrator.scripted_model.attempts import Attempts
from orchestrator.scripted_model.conversation import Json
from orchestrator.scripted_model.delivery import Delivery
from orchestrator.scripted_model.planner import plan
from orchestrator.scripted_model.prompt import Cache, Input, Prompt
from orchestrator.scripted_model.refusal import Refusal
from orchestrator.scripted_model.reply import Reply
from orchestrator.scripted_model.vendors import Account, Asked, Vendor
from orchestrator.scripted_model.vendors.anthropic import Anthropic
from orchestrator.scripted_model.vendors.chat import Chat
from orchestrator.scripted_model.vendors.compatible import GoogleChat, Mistral
from orchestrator.scripted_model.vendors.google import Google
from orchestrator.scripted_model.vendors.responses import Responses
from orchestrator.scripted_model.wires import Frame, Wire, anthropic, chat, gemini, responses
from orchestrator.settings.providers import KNOWN_MODELS, Model

ROUTES: dict[str, tuple[Wire, Vendor]] = {
    "/v1/messages": (anthropic, Anthropic()),
    "/v1/messages/count_tokens": (anthropic, Anthropic()),
    "/v1/responses": (responses, Responses()),
    "/v1/responses/input_tokens": (responses, Responses()),
    "/v1/chat/completions": (chat, Chat()),
}
GEMINI_PATH = re.compile(r"/v1beta/models/(.+):(generateContent|streamGenerateContent|countTokens)")
# It stands for content that a provider will never take.
REFUSED_WORD = b"always-refused"


@dataclass(frozen=True)
class ReceivedRequest:
    path: str
    headers: dict[str, str]
    # The parsed JSON, or None.
    body: Any
    query: str = ""


def create_app(
    *,
    api_key: str,
    pace: float = 0.02,
    observer: Callable[[ReceivedRequest], None] | None = None,
    models: Iterable[Model] = (),
    verified: bool = True,
    workspace_id: str | None = None,
    strict: bool = True,
) -> Starlette:
    """`pace` is the seconds between deltas. `observer` sees every request, refused ones too.

    `models` are laid over the known ones; any other name is answered too, with no limits. `verified` and
    `workspace_id` describe the key's `Account`. Without `strict`, the key and the vendors' rules go unchecked.
    """
    declared = {model.id or model.name: model for model in (*(Model(name=name) for name in KNOWN_MODELS), *models)}
    provider = _Provider(api_key, pace, observer, declared, Account(verified, workspace_id), strict)
    return Starlette(routes=[Route("/{path:path}", provider.handle, methods=["GET", "POST"])])


class _Provider:
    def __init__(
        self,
        api_key: str,
        pace: float,
        observer: Callable[[ReceivedRequest], None] | None,
        models: dict[str, Model],
        account: Account,
        strict: bool,
    ) -> None:
        self._api_key = api_key.encode()
        self._pace = pace
        self._observer = observer
        self._models = models
        self._account = account
        self._strict = strict
        self._attempts = Attempts()
        self._cache = Cache()

    async def handle(self, request: Request) -> Response:
        path = "/" + request.path_params["path"]
        raw = await request.body()
        try:
            body = json.loads(raw)
        except (ValueError, RecursionError):
            body = None
        if self._observer:
            self._observer(ReceivedRequest(path, dict(request.headers), body, request.url.query))

        gemini_path = GEMINI_PATH.fullmatch(path)
        route = (gemini, Google()) if gemini_path else ROUTES.get(path)
        if route is None or request.method != "POST":
            return _refuse(Responses(), Refusal(404, "The scripted model has no such route."))
        wire, vendor = route
        if wire is chat and isinstance(body, dict):
            vendor = _chat_vendor(body)
        try:
            if self._strict:
                self._check_key(request, vendor)
            if not isinstance(body, dict):
                raise Refusal(400, "The body must be a JSON object.")
            if gemini_path:
                body = body.get("generateContentRequest", body) if gemini_path[2] == "countTokens" else body
                body = body | {"model": gemini_path[1], "stream": gemini_path[2] == "streamGenerateContent"}
            counts = path.lower().endswith("tokens")
            asked = Asked(body, request.headers, self._models.get(body["model"]), self._account, counts)
            if self._strict:
                vendor.check(asked)
            prompt = Prompt(body["model"], wire.segments(body))
            for image in prompt.images:
                vendor.check_image(image)
            if counts:
                return _json({"totalTokens" if gemini_path else "input_tokens": prompt.tokens})
            if REFUSED_WORD in raw:
                raise Refusal(400, "The request holds a word that the scripted model always refuses.")
            return self._answer(wire, vendor, asked, prompt)
        except Refusal as refusal:
            return _refuse(vendor, refusal)
        except (KeyError, TypeError, AttributeError, RecursionError) as error:
            return _refuse(vendor, Refusal(400, f"The request has a missing or mistyped field: {error}."))

    def _check_key(self, request: Request, vendor: Vendor) -> None:
        keys = (
            request.headers.get("authorization", "").removeprefix("Bearer "),
            request.headers.get("x-api-key"),
            request.headers.get("x-goog-api-key"),
            request.query_params.get("key"),
        )
        if not any(key and secrets.compare_digest(key.encode(), self._api_key) for key in keys):
            raise vendor.wrong_key(next(filter(None, keys), ""))

    def _answer(self, wire: Wire, vendor: Vendor, asked: Asked, prompt: Prompt) -> Response:
        body, used = asked.body, Input(prompt.tokens)
        if (window := asked.model and asked.model.context_window) and prompt.tokens > window:
            return self._fail(wire, vendor, vendor.too_long(prompt.tokens, window), Reply(), body, used)
        conversation = wire.read(body)
        conversation.request = body
        reply = plan(conversation)
        fate, wait = self._attempts.judge(conversation, reply)
        if reply.failure and fate == "fail":
            return self._fail(wire, vendor, _scripted_error(vendor, reply.failure.kind, wait), reply, body, used)
        used = self._cache.use(prompt, automatic=wire is not anthropic)
        if body.get("stream"):
            return self._stream(wire.stream(reply, body, used), reply, reply.cut_point if fate == "cut" else None)
        text = json.dumps(wire.whole(reply, body, used))
        halves = [Frame(text[: len(text) // 2], is_delta=True), Frame(text[len(text) // 2 :])]
        return Delivery(halves, stalls={0: sum(reply.stalls.values())}, cut_after=1 if fate == "cut" else None)

    def _fail(self, wire: Wire, vendor: Vendor, refusal: Refusal, reply: Reply, body: Json, used: Input) -> Response:
        if not (refusal.in_stream and body.get("stream")):
            return _refuse(vendor, refusal, sum(reply.stalls.values()))
        deltas = reply.cut_point if reply.failure and reply.failure.kind == "midstream" else 0
        frames = wire.stream(reply, body, used)
        sent = [next(frames) for _ in range(wire.OPENING_FRAMES)]
        # The last frame ends the reply, so it is never sent.
        for frame in list(frames)[:-1]:
            if not deltas:
                break
            sent.append(frame)
            deltas -= frame.is_delta
        return self._stream([*sent, *wire.interrupt(sent, vendor.error(refusal))], reply)

    def _stream(self, frames: Iterable[Frame], reply: Reply, cut_after: int | None = None) -> Response:
        pace = max(self._pace, reply.slowest_pace)
        return Delivery(frames, media_type="text/event-stream", pace=pace, stalls=reply.stalls, cut_after=cut_after)


def _chat_vendor(body: Json) -> Vendor:
    if chat.is_mistral(body):
        return Mistral()
    return GoogleChat() if str(body.get("model")).startswith("gemini-") else Chat()


def _scripted_error(vendor: Vendor, kind: str, wait: float | None) -> Refusal:
    if kind == "quota":
        return vendor.spent_quota()
    if kind in ("stream", "midstream"):
        return replace(vendor.failure(vendor.OVERLOADED), in_stream=True)
    return replace(vendor.failure(int(kind)), wait=wait)


def _refuse(vendor: Vendor, refusal: Refusal, stall: float = 0) -> Response:
    headers = {} if refusal.wait is None else vendor.wait_headers(math.ceil(refusal.wait))
    frames = [Frame(json.dumps(vendor.error(refusal)))]
    return Delivery(frames, status=refusal.status, headers=headers, stalls={0: stall})


def _json(body: Json) -> Response:
    return Delivery([Frame(json.dumps(body))], stalls={})
