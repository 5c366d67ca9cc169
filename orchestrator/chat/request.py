"""Reading the body of `POST /v1/chat/completions`, and wording it as a task. No I/O."""

import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from orchestrator.chat.history import History, Message, text_of
from orchestrator.protocol.errors import UhpError, too_large
from orchestrator.protocol.task import MAX_INPUT_ITEMS, Count, Json, Lenient, Task, TaskMetadata, TaskRequest, read_task
from orchestrator.protocol.validation import DescribedAs, invalid, parse
from orchestrator.settings.limits import Limits

# A task's own fields that mean the same here, as do all of ours.
_SHARED = ("store", "environment", "max_step", "timeout_seconds")
_CHAT_NAMES = {
    "input": "messages",
    "text.format.schema": "response_format.json_schema.schema",
    "text.format": "response_format",
    "reasoning.effort": "reasoning_effort",
}


class ChatImage(Lenient):
    url: str = Field(description="A data URL.")


class ChatFile(Lenient):
    filename: str | None = None
    file_id: str | None = None
    file_data: str | None = None


class ChatPart(Lenient):
    """It needs the field that its type names."""

    type: Literal["text", "refusal", "image_url", "file"]
    text: str | None = None
    refusal: str | None = None
    image_url: ChatImage | None = None
    file: ChatFile | None = None


class ChatMessage(Lenient):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Annotated[Any, DescribedAs(str | list[ChatPart] | None)] = None


class ChatFormat(Lenient):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: Json | None = None


class StreamOptions(Lenient):
    include_usage: bool | None = None


class ChatRequest(Lenient):
    """A task's `store`, budgets and `fumehood_` fields work too. Others are named as ignored."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"messages": [{"role": "user", "content": "say hi"}]}]})

    messages: list[ChatMessage] = Field(min_length=1, max_length=MAX_INPUT_ITEMS)
    model: str | None = Field(default=None, description="A harness, `HARNESS:MODEL`, a model, or `default`.")
    metadata: TaskMetadata | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    response_format: ChatFormat | None = None
    max_completion_tokens: Count | None = None
    max_tokens: Count | None = None
    reasoning_effort: str | None = None
    n: Literal[1] | None = None
    user: str | None = Field(default=None, description="Whose chat it is, where one key serves several people.")
    safety_identifier: str | None = None


@dataclass(frozen=True, slots=True)
class Chat:
    request: ChatRequest
    limits: Limits
    instructions: list[Message]
    history: History
    fields: Json  # Of its task.
    ignored: list[str]

    @property
    def is_about_a_chat(self) -> bool:
        """Whether Open WebUI asks for a title, tags, questions or queries, which by default only their form shows."""
        first, *others = self.history.messages
        text = text_of(first)
        return not (others or self.request.stream) and text.startswith("### Task:") and "<chat_history>" in text

    def task(self, messages: list[Message], *before: Json, **fields: Any) -> Task:
        """Those messages, after the items `before`."""
        messages = [*self.instructions, *messages]
        items = [{"role": message.role, "content": message.content} for message in messages]
        try:
            task = read_task(self.fields | fields | {"input": [*items, *before]}, self.limits)
        except UhpError as error:
            raise in_chat_terms(error, messages) from None
        if task.history_bytes > self.limits.history_bytes:  # A task would leave it out, and a chat's user not be told.
            raise too_large("A chat that began elsewhere", self.limits.history_bytes, "history_bytes", "messages")
        task.ignored += self.ignored
        return task


def read_chat(body: Any, limits: Limits) -> Chat:
    request = parse(ChatRequest, body)
    others = {name: value for name, value in (request.model_extra or {}).items() if value is not None}
    for name in ("tool_choice", "function_call"):
        if others.get(name, "auto") not in ("auto", "none"):
            raise invalid(name, f"{name} cannot demand a call: the agent runs its own tools, and never the client's.")
    fields, ignored = _fields(request), []
    for name, value in others.items():
        if name in TaskRequest.model_fields and not (name in _SHARED or name.startswith("fumehood_")):
            ignored.append(name)
        else:
            fields[name] = value
    messages = [_message(each, place) for place, each in enumerate(request.messages)]
    spoken = [each for each in messages if each.role in ("user", "assistant")]
    instructions = [each for each in messages if each.role in ("system", "developer")]
    if not spoken or spoken[-1].role != "user":
        raise invalid("messages", "The last of the messages should be the user's.")
    if len(spoken) + len(instructions) < len(messages):
        ignored.append("messages.tool")
    return Chat(request, limits, instructions, History.of(spoken, instructions), fields, ignored)


def in_chat_terms(error: UhpError, messages: list[Message]) -> UhpError:
    """Names the field at fault as the client did. `messages` are the first items of the task's input."""
    if not (param := error.param):
        return error
    if (item := re.match(r"input\.(\d+)", param)) and int(item[1]) < len(messages):
        old, new = item[0], f"messages.{messages[int(item[1])].place}"
    else:
        old, new = next((names for names in _CHAT_NAMES.items() if param.startswith(names[0])), ("", ""))
    error.param = param.replace(old, new, 1)
    error.message = re.sub(rf"^{re.escape(old)}\b", new, error.message)
    return error


def _fields(request: ChatRequest) -> Json:
    fields: Json = {"model": request.model, "max_output_tokens": request.max_completion_tokens or request.max_tokens}
    if request.metadata:
        fields["metadata"] = request.metadata.model_dump(exclude_unset=True)
    if request.reasoning_effort:
        fields["reasoning"] = {"effort": request.reasoning_effort}
    if wanted := request.response_format:
        fields["text"] = {"format": (wanted.json_schema or {}) | {"type": wanted.type}}
    return fields


def _message(message: ChatMessage, place: int) -> Message:
    content = "" if message.content is None else message.content
    if not isinstance(content, str):
        at = f"messages.{place}.content"
        if not isinstance(content, list) or len(content) > MAX_INPUT_ITEMS:
            raise invalid(at, f"{at} should be a string or a list of at most {MAX_INPUT_ITEMS} parts.")
        content = [_part(part, f"{at}.{index}") for index, part in enumerate(content)]
    return Message(place, message.role, content)


def _part(raw: Any, at: str) -> Json:
    part = parse(ChatPart, raw, at)
    match getattr(part, part.type):
        case ChatImage() as image:
            return {"type": "input_image", "image_url": image.url}
        case ChatFile() as file:
            return {"type": "input_file", **file.model_dump(include={*ChatFile.model_fields})}
        case str() as text:
            return {"type": "input_text", "text": text}
    raise invalid(f"{at}.{part.type}", f"{at}.{part.type} is required.")
