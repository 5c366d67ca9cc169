"""Memories, their grants and their records."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict

from orchestrator.protocol.answers.common import Count, Json, Milliseconds

Privilege = Literal["read", "write", "create", "delete"]
Speaker = Literal["user", "assistant", "system", "tool"]


class Counted(TypedDict):
    count: Count


class MemoryName(TypedDict):
    id: str
    name: str


class Memory(MemoryName):
    object: Literal["memory"]
    description: str
    parent_id: str | None
    ancestors: list[str]
    restricted: bool
    provider: str
    privileges: list[Privilege]
    records: Counted
    children: Counted
    createdAt: Milliseconds
    updatedAt: Milliseconds


class Listing(TypedDict):
    object: Literal["list"]
    next: str | None


class MemoryList(Listing):
    data: list[Memory]


class MemoriesDeleted(TypedDict):
    id: str
    deleted: Literal[True]
    memories: list[str]


class Grant(TypedDict):
    id: str
    object: Literal["memory.grant"]
    memory_id: str
    principal: str
    privileges: list[Privilege]
    inherited: bool


class GrantList(Listing):
    data: list[Grant]


class WrittenBy(TypedDict):
    kind: Literal["member", "provider"]
    id: str
    type: NotRequired[Literal["human", "agent"]]
    on_behalf_of: NotRequired[str]


class RecordTime(TypedDict):
    valid_from: str | None
    valid_to: str | None
    written_at: str
    invalidated_at: str | None


class RecordPlace(TypedDict):
    record_id: str
    memory_id: NotRequired[str]


class Reference(RecordPlace):
    rel: NotRequired[str]
    available: NotRequired[bool]


class Record(TypedDict):
    id: str
    object: Literal["memory.record"]
    memory_id: str
    type: str
    title: NotRequired[str]
    content: list[Json]
    attributes: Json
    version: int
    supersedes: int | None
    status: Literal["active", "superseded", "forgotten"]
    time: RecordTime
    written_by: WrittenBy
    references: list[Reference]
    trust: Literal["untrusted"]
    closed: NotRequired[list[str]]
    conflicts: NotRequired[list[str]]


class RecordList(Listing):
    data: list[Record]


class Erased(TypedDict):
    erased: list[str]
    unreachable: list[str]


class GraphNode(TypedDict):
    record: Record
    memory: MemoryName


class Hit(GraphNode):
    score: float | None
    why: list[str]


class Recalled(TypedDict):
    results: list[Hit]
    parent: NotRequired[Memory]
    children: list[Memory]
    degraded: list[str]
    abstain: bool


Edge = TypedDict("Edge", {"from": RecordPlace, "to": RecordPlace, "rel": NotRequired[str], "available": bool})


class Graph(TypedDict):
    object: Literal["memory.graph"]
    nodes: list[GraphNode]
    edges: list[Edge]
    truncated: bool
    degraded: list[str]


class Primed(TypedDict):
    records: list[Record]
    tokens: Count
    truncated: bool


class GrantedMemory(MemoryName):
    privileges: list[Privilege]
    default: bool


class HarnessMemories(TypedDict):
    object: Literal["harness.memories"]
    principal: str
    default_memory_id: str | None
    observe: bool
    data: list[GrantedMemory]


class MemoryProviders(TypedDict):
    data: list[Json]


class RecordType(TypedDict):
    type: str
    core: bool
    description: str
    schema: Json
    operations: list[Json]


class RecordTypes(TypedDict):
    data: list[RecordType]
