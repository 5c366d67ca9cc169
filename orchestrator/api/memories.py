"""The tree of memories, its grants, and a harness's memory settings."""

from typing import Annotated

from orchestrator.api import uses
from orchestrator.api.bodies import JsonBody, JsonResponse
from orchestrator.api.callers import MayConfigure, MayWork
from orchestrator.api.listings import JsonStream, PageSize
from orchestrator.api.memory_routing import BODY_LIMIT, Cursor, changing, new_router, reading, takes
from orchestrator.api.routing import IdempotencyKey
from orchestrator.harnesses.registry import find_harness
from orchestrator.memories.reader import PAGE, Reader
from orchestrator.memories.tree import PROVIDER
from orchestrator.protocol.answers.common import Deleted
from orchestrator.protocol.answers.memories import (
    Grant,
    GrantList,
    HarnessMemories,
    MemoriesDeleted,
    Memory,
    MemoryList,
    MemoryProviders,
    RecordTypes,
)
from orchestrator.protocol.memory import GrantWrite, HarnessMemoriesChange, MemoryChange, MemoryWrite, refused

router = new_router("/v1")

_CAPABILITIES = {
    "id": PROVIDER,
    "isolation": "enforced_filter",
    "derivation": "none",
    "observe": {"keeps_episodes": True, "answers": "records"},
    "recall": {"signals": ["text", "filters"], "abstain": True},
    "history": {"content": "versions", "structure": "none"},
    "revise": "native",
    "forget": "native",
    "erase": {"unreachable": "reported"},
    "prime": True,
    "holds": True,
    "types": False,
    "consolidate": False,
    "queries": {"named": False},
    "graph": {"entities": "stated"},
    "content": {"media": ["*/*"], "bytes": "kept", "describes": []},
}
_TYPES = {
    "episode": "Something that happened, such as a turn. It cannot be revised.",
    "fact": "One statement.",
    "note": "A document that someone keeps up to date.",
    "procedure": "How to do something, and when.",
    "link": "The address of something that is kept elsewhere.",
    "entity": "A person, company or thing that other records are about. Its title is its name.",
}


@router.get("/memories/providers")
async def list_memory_providers(_: MayWork) -> JsonResponse[MemoryProviders]:
    return JsonResponse({"data": [_CAPABILITIES]})


@router.get("/memories/types")
async def list_record_types(_: MayWork) -> JsonResponse[RecordTypes]:
    return JsonResponse(
        {
            "data": [
                {"type": name, "core": True, "description": text, "schema": {"type": "object"}, "operations": []}
                for name, text in _TYPES.items()
            ]
        }
    )


@router.get("/memories")
async def list_memories(
    caller: MayWork,
    memories: uses.Memories,
    parent: str = "",
    ancestor: str = "",
    granted: bool = False,
    limit: PageSize = PAGE,
    cursor: Cursor = "",
) -> JsonStream[MemoryList]:
    """Where the caller enters the tree; or a memory's children, its descendants, or what the caller was granted."""
    if bool(parent) + bool(ancestor) + granted > 1:
        raise refused(None, "Give only one of parent, ancestor and granted.")

    def page(reader: Reader) -> MemoryList:
        if parent or ancestor:
            return reader.page_of(reader.below(parent or ancestor, directly=bool(parent)), limit, cursor)
        return reader.page_of(reader.tree.granted() if granted else reader.tree.entries(), limit, cursor)

    return reading(caller, memories, page)


@router.post("/memories")
async def create_memory(
    caller: MayWork,
    memories: uses.Memories,
    body: Annotated[JsonBody[MemoryWrite], takes(MemoryWrite)],
    key: IdempotencyKey,
) -> JsonStream[Memory]:
    async with body.read(caller, BODY_LIMIT) as sent:
        return await changing(caller, memories.keeper(caller, key).create(sent))


@router.get("/memories/{memory_id}")
async def read_memory(caller: MayWork, memories: uses.Memories, memory_id: str) -> JsonStream[Memory]:
    return reading(caller, memories, lambda reader: reader.memory(memory_id))


@router.put("/memories/{memory_id}")
async def update_memory(
    caller: MayWork,
    memories: uses.Memories,
    memory_id: str,
    body: Annotated[JsonBody[MemoryChange], takes(MemoryChange)],
    key: IdempotencyKey,
) -> JsonStream[Memory]:
    """Changes only the fields that are given. A new `parent_id` moves it, with all below it."""
    async with body.read(caller, BODY_LIMIT) as sent:
        return await changing(caller, memories.keeper(caller, key).update(memory_id, sent))


@router.delete("/memories/{memory_id}")
async def delete_memory(
    caller: MayWork, memories: uses.Memories, memory_id: str, key: IdempotencyKey
) -> JsonStream[MemoriesDeleted]:
    """With its records and descendants. One that the caller may not delete becomes a root."""
    return await changing(caller, memories.keeper(caller, key).delete(memory_id))


@router.get("/memories/{memory_id}/grants")
async def list_grants(
    caller: MayWork, memories: uses.Memories, memory_id: str, limit: PageSize = PAGE, cursor: Cursor = ""
) -> JsonStream[GrantList]:
    return reading(caller, memories, lambda reader: reader.grants(memory_id, limit, cursor))


@router.post("/memories/{memory_id}/grants")
async def create_grant(
    caller: MayWork,
    memories: uses.Memories,
    memory_id: str,
    body: Annotated[JsonBody[GrantWrite], takes(GrantWrite)],
    key: IdempotencyKey,
) -> JsonStream[Grant]:
    """Replaces that principal's grant on this memory."""
    async with body.read(caller, BODY_LIMIT) as sent:
        return await changing(caller, memories.keeper(caller, key).grant(memory_id, sent))


@router.delete("/memories/{memory_id}/grants/{grant_id}")
async def revoke_grant(
    caller: MayWork, memories: uses.Memories, memory_id: str, grant_id: str, key: IdempotencyKey
) -> JsonStream[Deleted]:
    return await changing(caller, memories.keeper(caller, key).revoke(memory_id, grant_id))


@router.get("/harnesses/{harness_id}/memories")
async def read_harness_memories(
    caller: MayWork, memories: uses.Memories, harness_id: str
) -> JsonStream[HarnessMemories]:
    """What its agent holds when it works for the caller."""
    return reading(
        caller, memories, lambda reader: reader.harness(find_harness(reader.tx, caller.tenant, harness_id).id)
    )


@router.put("/harnesses/{harness_id}/memories")
async def update_harness_memories(
    caller: MayConfigure,
    memories: uses.Memories,
    harness_id: str,
    body: Annotated[JsonBody[HarnessMemoriesChange], takes(HarnessMemoriesChange)],
    key: IdempotencyKey,
) -> JsonStream[HarnessMemories]:
    """Changes only the fields that are given."""
    async with body.read(caller, BODY_LIMIT) as sent:
        return await changing(caller, memories.keeper(caller, key).configure(harness_id, sent))
