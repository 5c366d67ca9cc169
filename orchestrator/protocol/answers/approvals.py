"""Requests that wait for a person's decision."""

from typing import Annotated, Literal

from pydantic import Field
from typing_extensions import TypedDict

from orchestrator.protocol.answers.common import Many, Seconds

Decided = Literal["approved", "denied", "expired", "voided"]
Effect = Literal["not_started", "started", "completed", "unknown"]


class Decider(TypedDict):
    user: str | None
    key: str


class ApprovalFacts(TypedDict):
    id: str
    kind: Literal["tool", "command", "mcp", "push", "write", "host"]
    target: str
    preview: Annotated[str, Field(description="All that will happen. It is the agent's text.")]
    rule: str
    other_person: bool
    request_hash: str
    expires_at: Seconds
    decision: Annotated[Decided | None, Field(description="How the wait ended.")]
    decided_by: Decider | None
    reason: str | None


class Approval(ApprovalFacts):
    object: Literal["fumehood.approval"]
    state: Annotated[
        Literal["pending"] | Decided, Field(description="As `decision`, but a yes that was never used is `voided`.")
    ]
    effect: Effect
    session_id: str
    response_id: str
    user: Annotated[str | None, Field(description="Who sent the task.")]
    created_at: Seconds
    decided_at: Seconds | None


class ApprovalList(TypedDict):
    object: Literal["list"]
    data: Many[Approval]
    next_cursor: str | None
