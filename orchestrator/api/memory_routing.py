"""What the routes of memories share."""

from collections.abc import Awaitable, Callable, Coroutine
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Depends, Query, Request
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.responses import Response

from orchestrator.api.bodies import Takes
from orchestrator.api.callers import Caller
from orchestrator.api.envelope import invalid_parameter
from orchestrator.api.listings import JsonStream
from orchestrator.api.queries import refuse_unknown
from orchestrator.api.routing import Route
from orchestrator.memories.members import Member
from orchestrator.memories.reader import Reader
from orchestrator.memories.service import Memories
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.memory import read

T = TypeVar("T")
BODY_LIMIT = "memory_request_bytes"
Cursor = Annotated[str, Query(description="The last page's `next`.")]


class _MemoryRoute(Route):
    """The chapter has one code for all bad input. As on other routes, an unknown object is told of first."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_refusals(request: Request) -> Response:
            try:
                return await handle(request)
            except (RequestValidationError, UhpError) as cause:
                error = cause if isinstance(cause, UhpError) else invalid_parameter(cause)
                if error.code not in ("invalid_input", "memory_invalid"):
                    raise
                caller, memory_id = request.scope["state"].get("caller"), request.path_params.get("memory_id")
                if caller and memory_id:
                    await require_visible(caller, request.app.state.memories, memory_id)
                raise UhpError("memory_invalid", error.message, param=error.param, detail=error.detail) from None

        return handle_refusals


def new_router(prefix: str = "") -> APIRouter:
    return APIRouter(prefix=prefix, tags=["memories"], dependencies=[Depends(refuse_unknown)], route_class=_MemoryRoute)


def takes(model: type[BaseModel], *, optional: bool = False) -> Any:
    return Depends(Takes(model, lambda value, _: read(model, value), optional=optional))


async def require_visible(caller: Caller, memories: Memories, memory_id: str) -> None:
    await caller.read(lambda tx: memories.reader(tx, Member.person(caller.actor)).tree.require(memory_id))


def reading(caller: Caller, memories: Memories, query: Callable[[Reader], T]) -> JsonStream[T]:
    caller.is_recorded = True  # A search is a POST, and yet changes nothing.
    return JsonStream.of(caller, lambda tx: query(memories.reader(tx, Member.person(caller.actor))))


async def changing(caller: Caller, change: Awaitable[T]) -> JsonStream[T]:
    """A change makes its own audit entry."""
    answer = await change
    caller.is_recorded = True
    return JsonStream(caller, lambda: answer)
