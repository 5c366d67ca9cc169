"""An answer of Chat Completions, and the chunks of its stream."""

from typing import Annotated, Literal, NotRequired

from pydantic import Field, Json
from typing_extensions import TypedDict

from orchestrator.protocol.answers.common import Count, Error, Seconds, Status
from orchestrator.protocol.answers.responses import Cost, IncompleteDetails, OutputTokens, ResponseMetadata

FinishReason = Literal["stop", "length", "content_filter"]


class TaskFacts(TypedDict):
    """Of the response that the answer is a view of."""

    id: str
    status: Status
    incomplete_details: IncompleteDetails | None
    previous_response_id: str | None
    model: str
    metadata: ResponseMetadata
    fumehood_cost: Cost | None


class PromptTokens(TypedDict):
    cached_tokens: Count


class ChatUsage(TypedDict):
    prompt_tokens: Count
    completion_tokens: Count
    total_tokens: Count
    prompt_tokens_details: PromptTokens
    completion_tokens_details: OutputTokens


class Said(TypedDict, total=False):
    role: Literal["assistant"]
    content: str
    reasoning_content: Annotated[str, Field(description="In a stream: reasoning, and the agent's calls.")]


class Choice(TypedDict):
    index: Literal[0]
    message: Said
    finish_reason: FinishReason


class ChunkChoice(TypedDict):
    index: Literal[0]
    delta: Said
    finish_reason: FinishReason | None


class Heading(TypedDict):
    id: str
    created: Seconds
    model: str


class ChatCompletion(Heading):
    object: Literal["chat.completion"]
    choices: list[Choice]
    usage: ChatUsage | None
    fumehood_response: TaskFacts


class ChatChunk(Heading):
    object: Literal["chat.completion.chunk"]
    choices: list[ChunkChoice]
    usage: NotRequired[ChatUsage | None]
    fumehood_response: NotRequired[TaskFacts]


class ChatFrame(TypedDict, total=False):
    """One server-sent event. The last is an error, or else has `[DONE]` for its data."""

    data: Json[ChatChunk | Error] | Literal["[DONE]"]
