"""The items of a response's input and output."""

from typing import Annotated, Literal, NotRequired

from pydantic import Discriminator, Field
from typing_extensions import TypeAliasType, TypedDict

from orchestrator.protocol.answers.approvals import ApprovalFacts
from orchestrator.protocol.answers.common import Count, Milliseconds, Page, Seconds


class StoredPart(TypedDict):
    """Text, or a file by its id. One that came inline has been given an id."""

    type: Literal["input_text", "output_text", "input_file", "input_image"]
    text: NotRequired[str]
    file_id: NotRequired[str]
    filename: NotRequired[str]


class StoredMessage(TypedDict):
    id: str
    type: Literal["message"]
    role: Literal["user", "assistant", "system", "developer"]
    content: list[StoredPart]


class StoredAnswer(TypedDict):
    id: str
    type: Literal["input_response"]
    input_request_id: str
    answer: str


class StoredResume(TypedDict):
    id: str
    type: Literal["resume"]
    note: NotRequired[str]


StoredItem = TypeAliasType("StoredItem", Annotated[StoredMessage | StoredAnswer | StoredResume, Discriminator("type")])


class InputItemList(Page):
    data: list[StoredItem]


class Citation(TypedDict):
    type: Literal["container_file_citation"]
    container_id: str
    file_id: str
    filename: str
    download_url: str
    start_index: Count
    end_index: Count


class TextPart(TypedDict):
    type: Literal["output_text", "summary_text"]
    text: str
    annotations: NotRequired[list[Citation]]


class _Item(TypedDict):
    id: str
    status: Literal["in_progress", "completed", "incomplete"]


class MessageItem(_Item):
    type: Literal["message"]
    role: Literal["assistant"]
    content: list[TextPart]


class ReasoningItem(_Item):
    type: Literal["reasoning"]
    summary: list[TextPart]
    fumehood_draft: NotRequired[bool]


class Denial(TypedDict, total=False):
    kind: str
    target: str
    reason: str
    allow_with: str


class CallItem(_Item):
    type: Literal["function_call"]
    call_id: str
    name: str
    arguments: str
    fumehood_at: NotRequired[Milliseconds]


class CallOutputItem(_Item):
    type: Literal["function_call_output"]
    call_id: str
    output: str
    fumehood_at: NotRequired[Milliseconds]
    fumehood_failed: NotRequired[Annotated[bool, Field(description="The CLI reported an error.")]]
    fumehood_denials: NotRequired[Annotated[list[Denial], Field(description="The turn's, since the last result.")]]


class WaitItem(_Item):
    type: Literal["fumehood_wait"]
    message: str
    retry_at: Seconds


class Violation(TypedDict):
    path: str
    message: str


class CorrectionItem(_Item):
    """A typed answer was refused, and the agent was asked again."""

    type: Literal["fumehood_correction"]
    violations: list[Violation]


class ApprovalItem(ApprovalFacts):
    """It is added when the request is stored, and done when the wait is over."""

    type: Literal["fumehood_approval_request"]
    status: Literal["in_progress", "completed", "incomplete"]


class SteerItem(_Item):
    """A user's message: completed where it joined the task, or incomplete if it was handed back."""

    type: Literal["fumehood_steer"]
    text: str
    user: str | None


class Option(TypedDict):
    id: str
    label: str


class QuestionItem(_Item):
    type: Literal["input_request"]
    kind: Literal["choice", "confirm", "free_text", "secret"]
    prompt: str
    options: NotRequired[list[Option]]


OutputItem = TypeAliasType(
    "OutputItem",
    Annotated[
        MessageItem
        | ReasoningItem
        | CallItem
        | CallOutputItem
        | WaitItem
        | CorrectionItem
        | ApprovalItem
        | SteerItem
        | QuestionItem,
        Discriminator("type"),
    ],
)
