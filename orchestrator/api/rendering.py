"""Markdown and code as trees of plain nodes, for a client that must not parse an agent's text as HTML."""

import json
from typing import Annotated

from fastapi import APIRouter, Depends, Request
from pydantic import BaseModel, ConfigDict, Field
from starlette.responses import Response

from orchestrator.api import uses
from orchestrator.api.bodies import JsonBody, Takes
from orchestrator.api.callers import RENDERING, AnyRole, Caller
from orchestrator.api.queries import refuse_unknown
from orchestrator.api.routing import JSON, Content, Route
from orchestrator.protocol.answers.markup import RenderedTexts
from orchestrator.workers.lanes import TooCostly, Worker

router = APIRouter(tags=[RENDERING], dependencies=[Depends(refuse_unknown)], route_class=Route)

MAX_TEXTS = 200
# Starting one costs more than most of its jobs, and a stream brings the next soon.
_WORKER = Worker("orchestrator.workers.markup", idle_seconds=60)


class TextToRender(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    text: str
    filename: Annotated[str, Field(max_length=4096, description="With it the text is code, not Markdown.")] | None = (
        None
    )


class RenderRequest(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    texts: Annotated[list[TextToRender], Field(max_length=MAX_TEXTS)]


Body = Annotated[JsonBody[RenderRequest], Depends(Takes(RenderRequest))]
Rendered = Annotated[Response, Content(JSON, RenderedTexts)]


@router.post("/v1/render")
async def render_texts(caller: AnyRole, body: Body) -> Rendered:
    """CommonMark with tables and strikethrough, in which HTML stays text. Nothing is stored or fetched."""
    return await _render(caller, body)


@router.post("/v1/shares/{share_id}/render")
async def render_for_link(doors: uses.Doors, share_id: str, request: Request, body: Body) -> Rendered:
    """The same, for one who has only a link."""
    guest, _ = await doors.by_link(request, share_id)
    return await _render(guest, body)


async def _render(caller: Caller, body: JsonBody[RenderRequest]) -> Response:
    allowance, visit = caller.allowance, caller.visit
    seconds = allowance.limits.render_seconds
    caller.is_recorded = True  # It changes nothing, and tells nothing that the caller did not send.
    # A tenant has one allowance for its keys and one for its links, and so at most two workers.
    async with body.read(caller, "render_bytes") as wanted, allowance.trees.turn(visit):
        job = json.dumps({"seconds": seconds, **wanted.model_dump(exclude_none=True)}).encode()
        try:
            result = await _WORKER.run(allowance, seconds + 1, job)
        except TooCostly:
            result = json.dumps({"object": "list", "data": [{"nodes": None}] * len(wanted.texts)}).encode()
        allowance.trees.hold(visit, len(result))
    return Response(result, media_type=JSON)
