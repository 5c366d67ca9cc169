"""JSON in and out, within the limits on size and depth."""

import asyncio
import codecs
import json
import math
from collections.abc import AsyncIterator, Callable
from typing import Any, TypeVar

import pydantic_core
from fastapi import Request
from starlette.responses import JSONResponse

from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.validation import invalid
from orchestrator.settings.limits import Limits

T = TypeVar("T")
# Below this, a thread would cost more than the parsing.
INLINE_BYTES = 64 * 1024


class JsonResponse(JSONResponse):
    def render(self, content: Any) -> bytes:
        """In ASCII, because an agent's text may hold half a surrogate pair, which UTF-8 cannot."""
        return json.dumps(content, separators=(",", ":")).encode()


def too_large(what: str, max_bytes: int, setting: str) -> UhpError:
    message = f"{what} may have at most {max_bytes} bytes (limits.{setting})."
    return UhpError("file_too_large", message, detail={"max_bytes": max_bytes})


async def bounded(request: Request, max_bytes: int, refusal: UhpError) -> AsyncIterator[bytes]:
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise refusal
    size = 0
    async for chunk in request.stream():
        if (size := size + len(chunk)) > max_bytes:
            raise refusal
        yield chunk


async def read_json(request: Request, limits: Limits, then: Callable[[Any], T], *, optional: bool = False) -> T:
    """`then` turns the parsed body into what the route wants, off the event loop if the body is large."""
    refusal = too_large("A request", limits.request_bytes, "request_bytes")
    raw = b"".join([chunk async for chunk in bounded(request, limits.request_bytes, refusal)])

    def parse() -> T:
        return then({} if optional and not raw.strip() else _parse(raw, limits.json_depth))

    return parse() if len(raw) < INLINE_BYTES else await asyncio.to_thread(parse)


def _parse(raw: bytes, max_depth: int) -> Any:
    too_deep = invalid(None, f"The body is nested more than {max_depth} deep (limits.json_depth).")
    try:
        value = pydantic_core.from_json(raw.removeprefix(codecs.BOM_UTF8), allow_inf_nan=False)
    except ValueError as error:
        raise (
            too_deep if "recursion" in str(error) else invalid(None, f"The body is not UTF-8 JSON: {error}.")
        ) from None
    level = [value]
    for _ in range(max_depth + 1):
        if any(isinstance(item, float) and math.isinf(item) for item in level):
            raise invalid(None, "The body holds a number that is too large.")
        containers = [
            item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list)
        ]
        if not containers:
            return value
        level = [child for container in containers for child in container]
    raise too_deep
