"""JSON in and out, within the limits on size and depth."""

import asyncio
import codecs
import math
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any, Generic, TypeVar

from fastapi import Request
from pydantic import BaseModel
from starlette.responses import JSONResponse

from orchestrator.api.allowances import SMALL_BYTES
from orchestrator.api.callers import Caller
from orchestrator.api.routing import JSON, Content
from orchestrator.protocol import encoding, parsing, validation
from orchestrator.protocol.errors import UhpError, too_large
from orchestrator.protocol.validation import invalid
from orchestrator.settings.limits import Limits
from orchestrator.store.blobs import CHUNK_BYTES

T = TypeVar("T")
PARSED_PER_BYTE = 24  # A body of empty objects takes this much, and it cannot be weighed before it has come.


class JsonResponse(JSONResponse, Generic[T]):
    """For what is small. `JsonStream` is for the rest."""

    def __init__(self, content: T, status: int = 200, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(content, status, headers)

    def render(self, content: Any) -> bytes:
        return encoding.dumps(content).encode()


async def bounded(request: Request, max_bytes: int, refusal: UhpError) -> AsyncIterator[bytes]:
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise refusal
    size = 0
    async for chunk in request.stream():
        if (size := size + len(chunk)) > max_bytes:
            raise refusal
        yield chunk


async def take_room_for_chunks(caller: Caller, request: Request) -> None:
    """For a body that is stored as it comes."""
    size = min(int(request.headers.get("content-length", CHUNK_BYTES)), CHUNK_BYTES)
    await caller.allowance.uploads.take(caller.visit, size)


@dataclass(frozen=True, slots=True)
class JsonBody(Generic[T]):
    """A body that has not been read yet, so that a route can refuse the request first."""

    request: Request
    convert: Callable[[Any, Limits], T]
    optional: bool

    @asynccontextmanager
    async def read(self, caller: Caller, setting: str = "request_bytes") -> AsyncIterator[T]:
        """Off the event loop if it is large. Within the block, it counts against what the tenant may have in memory."""
        limits = caller.allowance.limits
        refusal = too_large("A request", most := getattr(limits, setting), setting)
        body = parsing.Gathered(size := int(self.request.headers.get("content-length", most)))

        def parse() -> Any:
            raw = body.take().removeprefix(codecs.BOM_UTF8)
            return {} if self.optional and not raw.strip() else _parse(raw, limits.json_depth)

        def load() -> T:
            return self.convert(parse(), limits)

        try:
            async for chunk in bounded(self.request, most, refusal):
                if len(body) <= SMALL_BYTES < len(body) + len(chunk):
                    await caller.allowance.bodies.take(caller.visit, size * PARSED_PER_BYTE)
                body.add(chunk)
            yield load() if len(body) <= SMALL_BYTES else await asyncio.to_thread(load)
        finally:
            caller.allowance.bodies.release(caller.visit)


class Takes(Content):
    """The dependency for a `JsonBody`. FastAPI's own bodies are read whole, and before the caller is known.

    The body is validated as `model`, unless `convert` does that. `refusal` is the status and code for one that fails.
    """

    def __init__(
        self,
        model: type[BaseModel],
        convert: Callable[[Any, Limits], object] | None = None,
        *,
        optional: bool = False,
        **refusal: Any,
    ) -> None:
        super().__init__(JSON, model, optional)
        self._convert = convert or (lambda value, _: validation.parse(model, value, **refusal))

    async def __call__(self, request: Request) -> JsonBody[object]:
        return JsonBody(request, self._convert, self.optional)


def _parse(raw: bytes, max_depth: int) -> Any:
    too_deep = invalid(None, f"The body is nested more than {max_depth} deep (limits.json_depth).")
    try:
        parsing.weigh(raw)
        value = parsing.load(raw, finite=True)
    except parsing.TooHeavy as error:
        raise UhpError("file_too_large", f"The body {error}.", detail={"max_values": parsing.MAX_VALUES}) from None
    except ValueError as error:
        raise (
            too_deep if "recursion" in str(error) else invalid(None, f"The body is not UTF-8 JSON: {error}.")
        ) from None
    level = [value]
    for _ in range(max_depth + 1):
        if math.inf in level or -math.inf in level:
            raise invalid(None, "The body holds a number that is too large.")
        if not (containers := [item for item in level if isinstance(item, (dict, list))]):
            return value
        level = list(chain.from_iterable(item.values() if isinstance(item, dict) else item for item in containers))
    raise too_deep
