"""The stored state of an unfinished turn: what it is to do, and how far it has come."""

from typing import Any

from pydantic import AliasChoices, BaseModel, Field

from orchestrator.harnesses.mounting import Mounted
from orchestrator.pool.cli import CliState
from orchestrator.protocol.events import TurnEnded
from orchestrator.protocol.response import Ending
from orchestrator.sessions.attachments import Attached
from orchestrator.sessions.repository import Repository
from orchestrator.settings.approvals import ApprovalRule
from orchestrator.settings.providers import Effort
from orchestrator.workspace.manifest import Snapshot

Json = dict[str, Any]

LEFT_OUT = "fumehood_left_out"


class Plan(BaseModel):
    response: Json  # As it was created.
    tenant: str
    key_id: str | None = None  # Revoking it ends the turn.
    key: str | None = None  # As the audit record names it.
    user: str | None = None
    reaches_all: bool = False  # Its sender is an admin, whose own grants do not narrow the agent's.
    session_id: str
    number: int
    text: str
    notes: list[str]  # What the server has to tell the agent.
    instructions: str
    attachments: list[Attached]
    environment: Mounted | None = None
    repository: Repository | None = None
    check: str = ""
    has_tools: bool = True
    effort: Effort | None = None
    approval_rules: list[ApprovalRule] = []  # The harness's and the task's.
    deadline: float  # If it never waits for a person.
    max_step: int | None
    max_output_tokens: int | None
    max_cost_usd: float | None = None
    queued_at: float | None = None  # If it was accepted without room.
    seconds_queued: float | None = None  # Once it has left the queue, which moves its deadline by as much.
    traceparent: str | None = None
    received_at: float | None = None  # Before it had a sandbox, or a place in the queue.

    @property
    def id(self) -> str:
        return str(self.response["id"])

    @property
    def model(self) -> str:
        return str(self.response["model"])

    @property
    def harness_id(self) -> str:
        return str(self.response["metadata"]["harness_id"])

    @property
    def is_queued(self) -> bool:
        return self.queued_at is not None and self.seconds_queued is None

    @property
    def answer_format(self) -> Json | None:
        return self.response["text"]["format"] if "text" in self.response else None


class Spending(BaseModel):
    steps: int = 0
    tokens: int = 0  # These two include estimates for calls that were cut.
    output_tokens: int = 0
    reported: dict[str, int] = {}  # Only what providers said.
    open_calls: dict[int, int] = {}  # Reservation to its estimated input.
    open_helpers: dict[int, str] = {}  # And to its model, if that is not the turn's.
    cost: int = 0  # In billionths of a dollar.
    unpriced_calls: int = 0
    estimated_calls: int = 0
    answered: bool = False
    effort: Effort | None = None  # What the provider took.
    ending: Ending | None = None  # The turn's, if the latest call on its own model is the last.


class Progress(BaseModel):
    cli: CliState | None = None  # Set in the transaction that stores the prompt.
    open_blocks: dict[str, int] = {}
    held_back: dict[str, tuple[int, int]] = {}
    spending: Spending = Spending()
    attached: dict[str, str] = {}  # Path to SHA-256.
    unpacked: Snapshot | None = None  # The workspace just after folders were attached.
    stand_in_bytes: int | None = None  # How much of the stored turns went with the prompt, if they had to.
    stand_in_room: int | None = None  # The most that may, once a longer stand-in has been refused.
    used_tools: bool = False
    decisions: int = 0
    joined: list[str] = []  # The steering messages that its CLI has taken.
    metadata: Json = {}  # Joins the response's at the end.
    question: Json | None = None
    stop: Ending | None = None
    # The aliases are their names in format 0001.
    # This one takes effect at the next model call, so that tool results still come in.
    pending_stop: Ending | None = Field(default=None, validation_alias=AliasChoices("pending_stop", "due"))
    cli_result: TurnEnded | None = Field(default=None, validation_alias=AliasChoices("cli_result", "verdict"))
