"""A session's turns with all that happened in them, in order."""

from typing import Annotated, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from orchestrator.protocol.answers.common import Json, Many, Seconds, Status
from orchestrator.protocol.answers.files import File
from orchestrator.protocol.answers.responses import Response
from orchestrator.protocol.answers.sessions import SessionOutline


class TurnOutline(TypedDict):
    id: str
    user: Annotated[str, Field(description="The prompt.")]
    begun_by: Literal["task", "answer", "resume"]
    created_at: Seconds
    completed_at: Seconds | None


class WholeTurn(TurnOutline):
    sender: str | None
    attachments: list[str]
    imported: bool
    branchable: bool
    response: Annotated[Response, Field(description="While it runs, its output is in its stream.")]


class Transcript(TypedDict):
    object: Literal["fumehood.transcript"]
    ids: Annotated[list[str], Field(description="Of all the session's turns, in order.")]
    turns: Many[WholeTurn]


class SharedResponse(TypedDict):
    status: Status
    output: Annotated[list[Json], Field(description="Items, with the fields that a link shows.")]
    error: NotRequired[Json]
    incomplete_details: NotRequired[Json]


class SharedTurn(TurnOutline):
    response: SharedResponse


class SharedTranscript(TypedDict):
    object: Literal["fumehood.transcript"]
    session: SessionOutline
    turns: Many[SharedTurn]
    files: Many[File]
