"""A memory's records: writing, reading and searching them."""

from typing import Annotated, NoReturn

from fastapi import Query

from orchestrator.api import uses
from orchestrator.api.bodies import JsonBody
from orchestrator.api.callers import Caller, MayWork
from orchestrator.api.downloads import FileOrRange, download
from orchestrator.api.listings import JsonStream, PageSize
from orchestrator.api.memory_routing import BODY_LIMIT, Cursor, changing, new_router, reading, require_visible, takes
from orchestrator.api.routing import JSON, Content, IdempotencyKey, OptionalHeader
from orchestrator.memories.files import file_of
from orchestrator.memories.members import Member
from orchestrator.memories.reader import PAGE
from orchestrator.memories.writer import Writer
from orchestrator.protocol.answers.common import Error
from orchestrator.protocol.answers.memories import Erased, Graph, Primed, Recalled, Record, RecordList
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.memory import (
    MAX_ITEMS,
    Erasure,
    GraphRequest,
    Include,
    Observation,
    RecallRequest,
    RecordChange,
    RecordWrite,
    instant,
    refused,
)

router = new_router("/v1/memories/{memory_id}")

AsOf = Annotated[str, Query(description="Reads the memory as it stood at this time, in ISO 8601.")]
PRIME_BUDGET = 4000
# The chapter's optional operations. A provider that lacks one has to say so.
UNSUPPORTED = (
    "GET /jobs/{name}",
    "GET /snapshots",
    "POST /snapshots",
    "GET /queries",
    "PUT /queries/{name}",
    "POST /queries/{name}",
    "POST /query",
    "POST /records/{record_id}/operations/{name}",
    "GET /consolidations",
    "POST /consolidations",
    "GET /consolidations/{name}",
    "GET /consolidations/{name}/changes",
    "POST /consolidations/{name}/revert",
)


@router.post("/records")
async def remember(
    caller: MayWork,
    memories: uses.Memories,
    memory_id: str,
    body: Annotated[JsonBody[RecordWrite], takes(RecordWrite)],
    key: IdempotencyKey,
) -> JsonStream[Record]:
    async with body.read(caller, BODY_LIMIT) as sent:
        return await changing(caller, _writer(caller, memories, key).remember(memory_id, sent))


@router.get("/records")
async def list_records(
    caller: MayWork,
    memories: uses.Memories,
    memory_id: str,
    type: Annotated[list[str], Query(default_factory=list, max_length=MAX_ITEMS)],
    include: Include = "active",
    as_of: AsOf = "",
    limit: PageSize = PAGE,
    cursor: Cursor = "",
) -> JsonStream[RecordList]:
    """Of this memory alone, newest first."""
    types, at = [each.strip() for each in type if each.strip()], _instant(as_of)
    return reading(
        caller,
        memories,
        lambda reader: reader.records(memory_id, types=types, include=include, as_of=at, limit=limit, cursor=cursor),
    )


@router.get("/records/{record_id}")
async def read_record(
    caller: MayWork, memories: uses.Memories, memory_id: str, record_id: str, as_of: AsOf = ""
) -> JsonStream[Record]:
    return reading(caller, memories, lambda reader: reader.record(memory_id, record_id, _instant(as_of)))


@router.patch("/records/{record_id}")
async def revise_record(
    caller: MayWork,
    memories: uses.Memories,
    memory_id: str,
    record_id: str,
    body: Annotated[JsonBody[RecordChange], takes(RecordChange)],
    key: IdempotencyKey,
) -> JsonStream[Record]:
    async with body.read(caller, BODY_LIMIT) as sent:
        return await changing(caller, _writer(caller, memories, key).revise(memory_id, record_id, sent))


@router.delete("/records/{record_id}")
async def forget_record(
    caller: MayWork, memories: uses.Memories, memory_id: str, record_id: str, key: IdempotencyKey
) -> JsonStream[Record]:
    """It leaves listings and searches, and keeps its history."""
    return await changing(caller, _writer(caller, memories, key).forget(memory_id, record_id))


@router.get("/records/{record_id}/history")
async def read_record_history(
    caller: MayWork,
    memories: uses.Memories,
    memory_id: str,
    record_id: str,
    limit: PageSize = PAGE,
    cursor: Cursor = "",
) -> JsonStream[RecordList]:
    """Oldest first."""
    return reading(caller, memories, lambda reader: reader.history(memory_id, record_id, limit, cursor))


@router.get("/records/{record_id}/content/{index}")
async def download_record_file(
    caller: MayWork,
    memories: uses.Memories,
    blobs: uses.Blobs,
    memory_id: str,
    record_id: str,
    index: int,
    as_of: AsOf = "",
    range: OptionalHeader = None,
    if_range: OptionalHeader = None,
) -> FileOrRange:
    member, at = Member.person(caller.actor), _instant(as_of)
    row = await caller.read(lambda tx: memories.reader(tx, member).version(memory_id, record_id, at))
    caller.object_id, file = row.record_id, file_of(row, index)
    answer = download(caller, blobs, file, range, if_range)
    answer.headers["content-type"] = row.content[index]["file"]["media_type"]
    return answer


@router.post("/observe")
async def observe(
    caller: MayWork,
    memories: uses.Memories,
    memory_id: str,
    body: Annotated[JsonBody[Observation], takes(Observation)],
    key: IdempotencyKey,
) -> JsonStream[RecordList]:
    """Keeps each episode once, and derives nothing from it."""
    async with body.read(caller, BODY_LIMIT) as sent:
        return await changing(caller, _writer(caller, memories, key).observe(memory_id, sent))


@router.post("/erase")
async def erase_records(
    caller: MayWork,
    memories: uses.Memories,
    memory_id: str,
    body: Annotated[JsonBody[Erasure], takes(Erasure)],
    key: IdempotencyKey,
) -> JsonStream[Erased]:
    """All their versions and files. The answer names those that were in this memory."""
    async with body.read(caller, BODY_LIMIT) as sent:
        return await changing(caller, memories.keeper(caller, key).erase(memory_id, sent))


@router.post("/recall")
async def recall(
    caller: MayWork,
    memories: uses.Memories,
    memory_id: str,
    body: Annotated[JsonBody[RecallRequest], takes(RecallRequest)],
) -> JsonStream[Recalled]:
    """Searches this memory, and those below it that the caller may read."""
    async with body.read(caller, BODY_LIMIT) as sent:
        return reading(caller, memories, lambda reader: reader.recall(memory_id, sent))


@router.post("/graph")
async def read_graph(
    caller: MayWork,
    memories: uses.Memories,
    memory_id: str,
    body: Annotated[JsonBody[GraphRequest], takes(GraphRequest, optional=True)],
) -> JsonStream[Graph]:
    async with body.read(caller, BODY_LIMIT) as sent:
        return reading(caller, memories, lambda reader: reader.graph(memory_id, sent))


@router.get("/prime")
async def prime(
    caller: MayWork,
    memories: uses.Memories,
    memory_id: str,
    budget: Annotated[int, Query(ge=0)] = PRIME_BUDGET,
    depth: Annotated[int, Query(ge=0)] = 0,
) -> JsonStream[Primed]:
    """The standing records, newest first, within a budget of tokens."""
    return reading(caller, memories, lambda reader: reader.prime(memory_id, budget, depth))


async def refuse_unsupported(
    caller: MayWork, memories: uses.Memories, memory_id: str
) -> Annotated[NoReturn, Content(JSON, Error, status=422)]:
    await require_visible(caller, memories, memory_id)
    message = "This provider has no jobs, snapshots, named or free queries, operations or consolidation."
    raise UhpError("memory_unsupported", message)


for _method, _path in map(str.split, UNSUPPORTED):
    router.add_api_route(_path, refuse_unsupported, methods=[_method], include_in_schema=False)


def _writer(caller: Caller, memories: uses.Memories, key: str | None) -> Writer:
    return memories.writer(Member.person(caller.actor), caller.recorder, key)


def _instant(as_of: str) -> int | None:
    try:
        return instant(as_of) if as_of else None
    except ValueError as error:
        raise refused("as_of", f"as_of is not valid: {error}.") from None
