"""One module for each provider's format. Each reads a request, and renders a reply whole or as a stream."""

import json
import secrets
from collections.abc import Iterator
from typing import NamedTuple, Protocol

from orchestrator.scripted_model.conversation import Conversation, Json
from orchestrator.scripted_model.reply import Reply


class Frame(NamedTuple):
    text: str
    is_delta: bool = False


class Wire(Protocol):
    def read(self, body: Json) -> Conversation: ...

    def whole(self, reply: Reply, request: Json, input_tokens: int) -> Json: ...

    def stream(self, reply: Reply, request: Json, input_tokens: int) -> Iterator[Frame]: ...

    def error(self, status: int, message: str) -> Json: ...


def data(payload: Json, *, is_delta: bool = False) -> Frame:
    return Frame(f"data: {json.dumps(payload)}\n\n", is_delta)


def event(name: str, payload: Json, *, is_delta: bool = False) -> Frame:
    return Frame(f"event: {name}\ndata: {json.dumps({'type': name, **payload})}\n\n", is_delta)


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(12)


def openai_error(status: int, message: str) -> Json:
    code = {401: "invalid_api_key", 429: "rate_limit_exceeded"}.get(status)
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}
