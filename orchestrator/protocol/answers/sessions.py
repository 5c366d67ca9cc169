"""Sessions, their turns and their links."""

from typing import Annotated, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from orchestrator.protocol.answers.common import Count, Many, Page, Seconds, Status
from orchestrator.protocol.answers.files import File
from orchestrator.settings.people import Access

SessionState = Literal[
    "queued", "running", "needs_approval", "needs_answer", "completed", "incomplete", "failed", "cancelled"
]


class BranchPoint(TypedDict):
    response_id: str
    session_id: str
    turn: Count


class SessionRepository(TypedDict, total=False):
    url: str | None
    ref: str | None
    commit: str | None


class SessionOutline(TypedDict):
    """What a link shows of a session."""

    id: str
    object: Literal["session"]
    container_id: str
    title: str
    status: Status
    created_at: Seconds
    updated_at: Seconds


class Session(SessionOutline):
    harness_id: str
    branched_from: NotRequired[BranchPoint]
    environment: NotRequired[str]
    fumehood_repository: NotRequired[SessionRepository]
    fumehood_user: NotRequired[str]
    fumehood_access: Access
    fumehood_state: Annotated[SessionState, Field(description="As `status`, but it says what the session waits for.")]


class SessionList(TypedDict):
    sessions: list[Session]
    next_cursor: str | None


class QueuedTask(TypedDict):
    id: Annotated[str, Field(description="Of its response.")]
    session_id: str
    title: str
    harness_id: str
    user: Annotated[str | None, Field(description="Who sent it.")]
    position: Annotated[int, Field(description="Among its sender's waiting tasks. 1 is their next to start.")]
    queued_at: Seconds
    cancellable: Annotated[bool, Field(description="By the caller.")]


class QueueList(TypedDict):
    object: Literal["list"]
    data: list[QueuedTask]
    next_cursor: str | None


class SessionStatus(TypedDict):
    id: str
    status: Status


class Woken(TypedDict):
    id: str
    ready: bool


class ToolUse(TypedDict):
    call_id: str
    name: str
    arguments: str
    output: NotRequired[str]


class Turn(TypedDict):
    id: str
    status: Status
    user: str
    assistant: str
    tools: list[ToolUse]
    files: list[File]
    created_at: Seconds
    completed_at: Seconds | None
    imported: bool
    branchable: bool
    fumehood_steers: NotRequired[list[str]]
    fumehood_user: NotRequired[str]


class TurnList(TypedDict):
    turns: Many[Turn]


class Share(TypedDict):
    id: str
    object: Literal["session.share"]
    url: str
    enabled: bool
    fumehood_expires_at: Seconds | None
    fumehood_needs_sign_in: bool


class ListedShare(TypedDict):
    """`id` is its session's, so that a link is never part of a query. `user` and `key_id` made it."""

    id: str
    title: str
    user: str | None
    key_id: str | None
    share: Share


class SharePage(Page):
    data: list[ListedShare]


class SharedSession(TypedDict):
    object: Literal["session.shared"]
    session: SessionOutline
    turns: Many[Turn]
    files: Many[File]
