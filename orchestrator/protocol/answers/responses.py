"""A response, and the events of its stream."""

from typing import Annotated, Any, Literal, NotRequired, Required

from pydantic import ConfigDict, Field, Json, with_config
from typing_extensions import TypedDict

from orchestrator.protocol.answers.common import Count, Problem, Seconds, Status
from orchestrator.protocol.answers.items import Citation, Denial, OutputItem, TextPart
from orchestrator.settings.providers import Effort

Empty = Annotated[list[Any], Field(max_length=0)]


class Check(TypedDict):
    command: str
    status: Literal["passed", "failed", "stopped", "not_run"]
    exit_code: int | None
    output: str
    output_truncated: bool


class LeftOut(TypedDict, total=False):
    kind: Literal["image", "file", "reasoning"]
    digest: str
    model: str
    reason: str
    response_id: str


class Cost(TypedDict):
    usd: Annotated[float | None, Field(description="In US dollars. Null if the price of any call is unknown.")]
    estimated: Annotated[bool, Field(description="A call was cut, or its provider gave no counts.")]
    counted_usd: NotRequired[Annotated[float, Field(description="If `usd` is null, the part that budgets count.")]]


class MemoryUse(TypedDict, total=False):
    primed: Annotated[dict[str, int], Field(description="The tokens placed before the task, by memory.")]
    observed: Annotated[str, Field(description="The memory that holds the turn as an episode.")]
    not_observed: Annotated[str, Field(description="Why the default memory does not.")]


class RenamedFile(TypedDict):
    filename: str
    path: Annotated[str, Field(description="Its name in the workspace, where `filename` was taken.")]


class UnavailableServer(TypedDict):
    name: str
    reason: str


@with_config(ConfigDict(extra="allow"))
class ResponseMetadata(TypedDict, total=False):
    """The client's own keys come back too."""

    session_id: Required[str]
    harness_id: str
    environment: str
    environment_version: int
    ignored_fields: list[str]
    branched_from: str
    voided_input_requests: list[str]
    fumehood_scripted_model: bool
    fumehood_limit: Annotated[str, Field(description="The setting that stopped the task.")]
    fumehood_queue_position: Annotated[Count, Field(description="While it waits for room. 1 is its sender's next.")]
    fumehood_queued_seconds: Annotated[float, Field(description="How long it waited for room, if it had to.")]
    fumehood_denials: list[Denial]
    fumehood_check: Check
    fumehood_left_out: list[LeftOut]
    fumehood_renamed_files: list[RenamedFile]
    fumehood_unavailable_mcp_servers: list[UnavailableServer]
    fumehood_key_revoked: bool
    fumehood_checkpoint_error: str
    fumehood_uncited_files: Count
    fumehood_new_conversation: str
    fumehood_turns_left_out: Count
    memory: str
    fumehood_memory: MemoryUse


class InputTokens(TypedDict, total=False):
    cached_tokens: Count
    cache_write_tokens: Count


class OutputTokens(TypedDict, total=False):
    reasoning_tokens: Count


class Usage(TypedDict):
    input_tokens: Count
    output_tokens: Count
    total_tokens: Count
    cache_read_tokens: NotRequired[Count]
    cache_write_tokens: NotRequired[Count]
    input_tokens_details: NotRequired[InputTokens]
    output_tokens_details: NotRequired[OutputTokens]


class IncompleteDetails(TypedDict):
    reason: str


class AppliedReasoning(TypedDict, total=False):
    effort: Effort | None
    applied: Annotated[str, Field(description="An effort, or `default`.")]


class Response(TypedDict):
    id: str
    object: Literal["response"]
    created_at: Seconds
    status: Status
    error: Problem | None
    incomplete_details: IncompleteDetails | None
    previous_response_id: str | None
    model: str
    output: list[OutputItem]
    store: bool
    background: NotRequired[bool]
    usage: Usage | None
    reasoning: NotRequired[AppliedReasoning]
    text: NotRequired[Annotated[dict[str, Any], Field(description="Holds the task's `format`, if it asked for JSON.")]]
    metadata: ResponseMetadata
    fumehood_cost: NotRequired[Annotated[Cost, Field(description="Once it has ended. Absent then, it is unknown.")]]
    parallel_tool_calls: NotRequired[bool]
    tool_choice: NotRequired[str]
    tools: NotRequired[Empty]


class Event(TypedDict, total=False):
    """`response.created` is first, and `response.completed`, `.incomplete` or `.failed` last."""

    type: Required[str]
    sequence_number: Required[Count]
    response: Response
    output_index: Count
    item: OutputItem
    item_id: str
    content_index: Count
    summary_index: Count
    part: TextPart
    delta: str
    text: str
    logprobs: Empty
    name: str
    arguments: str
    annotation_index: Count
    annotation: Citation


class ResponseFrame(TypedDict, total=False):
    """One server-sent event. Its `id` is the sequence number, for `Last-Event-ID`."""

    id: str
    event: str
    data: Json[Event]


class FeedEvent(TypedDict):
    session_id: str
    response_id: str
    replay: bool
    event: Event


class FeedFrame(TypedDict, total=False):
    """One server-sent event. The stream has no end."""

    data: Json[FeedEvent]
