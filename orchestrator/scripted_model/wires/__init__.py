"""One module for each provider's format. Each reads a request, and renders a reply whole or as a stream."""

import json
import secrets
from collections.abc import Iterator
from typing import NamedTuple, Protocol

from orchestrator.scripted_model.conversation import Conversation, Json
from orchestrator.scripted_model.prompt import Image, Input, Segment
from orchestrator.scripted_model.reply import Reply


class Frame(NamedTuple):
    text: str
    is_delta: bool = False


class Wire(Protocol):
    # How many frames of a stream come before any content.
    OPENING_FRAMES: int

    def segments(self, body: Json) -> Iterator[Segment]: ...

    def read(self, body: Json) -> Conversation: ...

    def whole(self, reply: Reply, request: Json, used: Input) -> Json: ...

    def stream(self, reply: Reply, request: Json, used: Input) -> Iterator[Frame]: ...

    def interrupt(self, sent: list[Frame], error: Json) -> Iterator[Frame]:
        """The frames that end a stream with this error."""


def data(payload: Json, *, is_delta: bool = False) -> Frame:
    return Frame(f"data: {json.dumps(payload)}\n\n", is_delta)


def event(name: str, payload: Json, *, is_delta: bool = False) -> Frame:
    return Frame(f"event: {name}\ndata: {json.dumps({'type': name, **payload})}\n\n", is_delta)


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(12)


def inline_image(place: str, url: str) -> list[Image]:
    """The image in a `data:` URL. Other URLs are never fetched."""
    head, _, encoded = url.partition(",")
    return [Image(place, head[5:].removesuffix(";base64"), encoded)] if head.startswith("data:") else []
