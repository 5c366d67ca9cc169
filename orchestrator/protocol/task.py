"""Reading the body of `POST /v1/responses`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError

from orchestrator.protocol import encoding, parsing
from orchestrator.protocol.errors import too_large
from orchestrator.protocol.formats import TextOptions
from orchestrator.protocol.ids import new_id
from orchestrator.protocol.repository import RepositorySource
from orchestrator.protocol.validation import DescribedAs, invalid, parse
from orchestrator.settings.approvals import ApprovalRules
from orchestrator.settings.limits import Limits
from orchestrator.settings.money import MAX_USD
from orchestrator.settings.providers import Effort

Json = dict[str, Any]
Count = Annotated[int, Field(ge=1, lt=2**31)]
Spoken = Iterator[tuple[str, str]]  # Role and text.
OutputForm = Literal["all", "answer"]

# The OpenAI SDK will not stream without a model, so this name means "the harness's own".
DEFAULT_MODEL = "default"
MAX_INPUT_ITEMS = 10_000


class Lenient(BaseModel):
    model_config = ConfigDict(strict=True, extra="allow")


class TaskMetadata(Lenient):
    harness_id: str | None = None
    environment: str | None = None
    memory: Annotated[str, StringConstraints(strip_whitespace=True, max_length=200)] | None = Field(
        default=None, description="The default memory of the session that the task starts. Empty: none."
    )


class Reasoning(Lenient):
    effort: Effort | None = None


class InputPart(Lenient):
    """Text needs `text`. A file or an image needs `file_id`, or else a data URL in `file_data` or `image_url`."""

    type: Literal["input_text", "output_text", "input_file", "input_image"]
    text: str | None = None
    filename: str | None = None
    file_id: str | None = None
    file_data: str | None = None
    image_url: str | None = None
    fumehood_executable: bool = False
    fumehood_folder: bool = Field(default=False, description="The file is a tar of a folder's content.")


class InputMessage(Lenient):
    type: Literal["message"] = "message"
    role: Literal["user", "assistant", "system", "developer"]
    content: Annotated[Any, DescribedAs(str | Annotated[list[InputPart], Field(max_length=MAX_INPUT_ITEMS)])]


class Answer(Lenient):
    type: Literal["input_response"]
    input_request_id: str
    answer: str


class Resume(Lenient):
    type: Literal["resume"]
    note: str | None = None


class EarlierOutput(Lenient):
    """Any other item of a response's output. History keeps only its words."""

    type: str = Field(pattern="^(reasoning|function_call|function_call_output|input_request|fumehood_[a-z_]{1,40})$")


_Item = InputMessage | Answer | Resume | EarlierOutput
_Items = Annotated[list[_Item], Field(min_length=1, max_length=MAX_INPUT_ITEMS)]
_Url = Annotated[str, Field(description="A URL.")]


class TaskRequest(Lenient):
    """Other fields are accepted, and named in the response's `metadata.ignored_fields`."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"input": "say hello"}]})

    input: Annotated[Any, DescribedAs(Annotated[str, Field(min_length=1)] | _Items)]
    model: str | None = Field(default=None, description="Unset or `default`: the harness's own.")
    metadata: TaskMetadata | None = None
    stream: bool | None = None
    background: bool | None = None
    previous_response_id: str | None = None
    branch: bool | None = None
    instructions: str | None = None
    # One table of the specification has it here.
    environment: str | None = Field(default=None, description="The same as `metadata.environment`.")
    store: bool | None = None
    max_output_tokens: Count | None = None
    reasoning: Reasoning | None = None
    text: TextOptions | None = None
    max_step: Count | None = None
    timeout_seconds: Count | None = None
    fumehood_max_cost_usd: Annotated[float, Field(gt=0, le=MAX_USD, allow_inf_nan=False)] | None = Field(
        default=None, description="The task's budget. The operator's budgets hold too."
    )
    fumehood_repository: Annotated[RepositorySource | None, DescribedAs(_Url | RepositorySource | None)] = None
    # Linux takes an argument of up to 128 KiB.
    fumehood_check: Annotated[str, Field(max_length=30_000, pattern=r"^[^\x00]*$")] | None = Field(
        default=None, description="A shell command to run after the agent."
    )
    fumehood_output: OutputForm | None = Field(
        default=None, description="`answer` leaves out of this reply all items but messages and reasoning."
    )
    fumehood_tools: bool | None = Field(default=None, description="With `false`, the model is offered no tool.")
    fumehood_approvals: ApprovalRules | None = Field(
        default=None, description="What needs a person's yes in this task, besides what the other rules hold."
    )


@dataclass(slots=True)
class Attachment:
    param: str
    is_image: bool
    filename: str | None
    file_id: str  # Made up here for inline data, which is stored under it.
    data: bytes | None
    is_executable: bool = False
    is_folder: bool = False


@dataclass(slots=True)
class Task:
    request: TaskRequest
    text: str = ""
    instructions: list[str] = field(default_factory=list)
    attachments: list[Attachment] = field(default_factory=list)
    history: list[tuple[str, str]] = field(default_factory=list)  # (user, assistant)
    answer: Answer | None = None
    resume: Resume | None = None
    items: list[Json] = field(default_factory=list)  # What `input_items` returns.
    ignored: list[str] = field(default_factory=list)
    follows_latest: bool = False  # Its sender must not see a turn that came after the one that it names.

    @property
    def history_bytes(self) -> int:
        return sum(len(text.encode()) for turn in self.history for text in turn)

    @property
    def harness_id(self) -> str | None:
        return self.request.metadata.harness_id if self.request.metadata else None

    @property
    def environment(self) -> str | None:
        """None leaves it to the harness, and an empty id asks for none."""
        named = self.request.metadata.environment if self.request.metadata else None
        return self.request.environment if named is None else named

    @property
    def memory(self) -> str | None:
        """As `environment`."""
        return self.request.metadata.memory if self.request.metadata else None

    @property
    def model(self) -> str | None:
        return None if self.request.model == DEFAULT_MODEL else self.request.model or None


def read_task(body: Any, limits: Limits) -> Task:
    request = parse(TaskRequest, body)
    nested = {"reasoning": request.reasoning, "text": request.text}
    names = [*(request.model_extra or ())]
    names += [f"{name}.{key}" for name, value in nested.items() for key in (value and value.model_extra) or ()]
    # All of this is echoed in the response, and so in several of its events.
    if _exceeds([body.get("metadata"), names, request.model], limits.metadata_bytes):
        raise too_large("A task's metadata", limits.metadata_bytes, "metadata_bytes", "metadata")
    task = Task(request, ignored=names)
    if request.instructions:
        task.instructions.append(request.instructions)
    items = [{"role": "user", "content": request.input}] if isinstance(request.input, str) else request.input
    if not isinstance(items, list) or len(items) > MAX_INPUT_ITEMS:
        raise invalid("input", f"input should be a string or a list of at most {MAX_INPUT_ITEMS} items.")
    messages = [message for index, item in enumerate(items) for message in _read_item(task, item, f"input.{index}")]
    task.ignored = list(dict.fromkeys(task.ignored))
    request.input = None  # Its inline files are decoded by now.
    if _exceeds([task.items, request.instructions], limits.input_text_bytes):
        raise too_large("A task's text", limits.input_text_bytes, "input_text_bytes", "input")
    _split_history(task, messages)
    _check_combination(task, len(items))
    return task


def _exceeds(value: object, max_bytes: int) -> bool:
    """As it would be stored."""
    return any(size > max_bytes for size in accumulate(map(len, encoding.pieces(value))))


def _read_item(task: Task, item: Any, at: str) -> Spoken:
    kind = item.get("type", "message") if isinstance(item, dict) else "message"
    if kind == "input_response":
        if task.answer:
            raise invalid(at, "A task can answer only one question.")
        task.answer = parse(Answer, item, at)
        task.items.append({"id": new_id("inres"), **task.answer.model_dump(include={*Answer.model_fields})})
    elif kind == "resume":
        task.resume = parse(Resume, item, at)
        task.items.append(
            {"id": new_id("resume"), "type": kind} | ({"note": task.resume.note} if task.resume.note else {})
        )
    elif kind == "message":
        yield from _read_message(task, parse(InputMessage, item, at), at)
    else:
        yield from _read_output(task, item, at)


def _read_output(task: Task, item: Json, at: str) -> Spoken:
    """Even without words it shows that what came before has been run."""
    try:
        kind = EarlierOutput.model_validate(item).type
    except ValidationError:
        message = f"{at}.type should be message, input_response, resume, or that of an item of a response's output."
        raise invalid(f"{at}.type", message) from None
    if kind == "fumehood_steer" and item.get("status") == "completed" and isinstance(text := item.get("text"), str):
        yield from _read_message(task, InputMessage(role="user", content=text), at)
    else:
        task.ignored.append(f"input.{kind}")
    yield "assistant", ""


def _read_message(task: Task, message: InputMessage, at: str) -> Spoken:
    text_type = "output_text" if message.role == "assistant" else "input_text"
    content = [{"type": text_type, "text": message.content}] if isinstance(message.content, str) else message.content
    if not isinstance(content, list) or len(content) > MAX_INPUT_ITEMS:
        raise invalid(f"{at}.content", f"{at}.content should be a string or a list of at most {MAX_INPUT_ITEMS} parts.")
    parts = [_read_part(task, part, f"{at}.content.{index}") for index, part in enumerate(content)]
    task.items.append({"id": new_id("msg"), "type": "message", "role": message.role, "content": parts})
    text = "\n\n".join(part["text"] for part in parts if "text" in part)
    if message.role in ("user", "assistant"):
        yield message.role, text
    else:
        task.instructions.append(text)


def _read_part(task: Task, raw: Any, at: str) -> Json:
    part = parse(InputPart, raw, at)
    if part.type in ("input_text", "output_text"):
        if part.text is None:
            raise invalid(f"{at}.text", f"{at}.text is required.")
        return {"type": part.type, "text": part.text}
    is_image = part.type == "input_image"
    source = "image_url" if is_image and part.file_data is None else "file_data"
    inline = getattr(part, source)
    if (inline is None) == (part.file_id is None):
        raise invalid(at, f"{at} needs either file_id or {source}, as a data URL; other URLs are not fetched.")
    if inline is not None and not is_image and not part.filename:
        raise invalid(f"{at}.filename", f"{at}.filename is required with file_data.")
    data = None if inline is None else _decode_data_url(inline, f"{at}.{source}")
    file_id = new_id("file") if part.file_id is None else part.file_id
    task.attachments.append(
        Attachment(at, is_image, part.filename, file_id, data, part.fumehood_executable, part.fumehood_folder)
    )
    return {"type": part.type, "file_id": file_id} | ({"filename": part.filename} if part.filename else {})


def _decode_data_url(url: str, at: str) -> bytes:
    header = re.match(r"\s*data:[^,]{0,500}?(;base64)?,", url, re.IGNORECASE)
    if not header:
        raise invalid(
            at, f"{at} should be a data URL, such as data:text/plain;base64,aGk=; other URLs are not fetched."
        )
    if not header[1]:
        return parsing.from_percents(url, header.end())
    try:
        return parsing.from_base64(url, header.end(), ignoring=parsing.WHITE_SPACE)
    except ValueError:
        raise invalid(at, f"{at} is not valid base64.") from None


def _split_history(task: Task, messages: list[tuple[str, str]]) -> None:
    """The user messages at the end are the task; whatever came before an assistant message is history."""
    if messages and messages[-1][0] == "assistant" and not task.answer:
        raise invalid("input", "The last message of input should be the user's.")
    asked: list[str] = []
    for role, text in messages:
        if role == "user":
            asked.append(text)
        elif asked or not task.history:
            task.history.append(("\n\n".join(asked), text))
            asked = []
        elif text:
            task.history[-1] = (task.history[-1][0], "\n\n".join(filter(None, (task.history[-1][1], text))))
    task.text = "\n\n".join(asked)


def _check_combination(task: Task, item_count: int) -> None:
    request = task.request
    if request.branch and (not request.previous_response_id or task.answer or task.resume):
        raise invalid("branch", "branch needs previous_response_id, and cannot go with an answer or a resume.")
    if (task.answer or task.resume) and not request.previous_response_id:
        raise invalid("previous_response_id", "An answer or a resume needs previous_response_id.")
    if request.fumehood_repository and request.previous_response_id:
        raise invalid("fumehood_repository", "A repository comes in with a session's first task, and then stays.")
    if request.fumehood_check is not None and not request.fumehood_check.strip():
        raise invalid("fumehood_check", "fumehood_check is empty, and so would always pass.")
    if task.resume and item_count > 1:
        raise invalid("input", "A resume must be the only item of input.")
    if not (task.text.strip() or task.attachments or task.answer or task.resume):
        raise invalid("input", "input holds no task: give a user message with some text or a file.")
