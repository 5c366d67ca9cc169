"""Sessions, their turns and their links."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict

from orchestrator.protocol.answers.common import Count, Many, Page, Seconds, Status
from orchestrator.protocol.answers.files import File
from orchestrator.settings.people import Access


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


class SessionList(TypedDict):
    sessions: list[Session]
    next_cursor: str | None


class SessionStatus(TypedDict):
    id: str
    status: Status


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
