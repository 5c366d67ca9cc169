"""Messages to running tasks."""

from typing import Annotated, Literal

from pydantic import Field
from typing_extensions import TypedDict

from orchestrator.protocol.answers.common import Page, Seconds


class Steer(TypedDict):
    id: str
    object: Literal["fumehood.steer"]
    response_id: str
    state: Literal["waiting", "joined", "returned"]
    input: Annotated[str | None, Field(description="Null once a task with `store: false` has ended.")]
    user: str | None
    created_at: Seconds
    joined_at: Seconds | None


class SteerList(Page):
    data: list[Steer]
