"""What an agent does, in the same words for every CLI. Adapters write these and the assembler reads them."""

from dataclasses import dataclass
from typing import Literal

TextKind = Literal["message", "reasoning", "draft"]


@dataclass(frozen=True, slots=True)
class TextDelta:
    kind: TextKind
    key: str  # Tells one open block from another.
    text: str


@dataclass(frozen=True, slots=True)
class TextDone:
    """The CLI confirmed a block. `text` is all of it, whether or not deltas came first; None means "as streamed"."""

    kind: TextKind
    key: str
    text: str | None


@dataclass(frozen=True, slots=True)
class TextAbandoned:
    """The model call behind every open block was cut, so their text is no part of the answer."""


@dataclass(frozen=True, slots=True)
class ToolCall:
    call_id: str
    name: str
    arguments: str  # JSON


@dataclass(frozen=True, slots=True)
class ToolResult:
    call_id: str
    output: str
    failed: bool = False  # As the CLI reports it.


@dataclass(frozen=True, slots=True)
class McpUnavailable:
    server: str
    reason: str


@dataclass(frozen=True, slots=True)
class Joined:
    """The CLI has put a message that it was offered into its conversation."""

    steer_id: str


@dataclass(frozen=True, slots=True)
class TurnEnded:
    """The CLI's own verdict. The gateway's outranks it."""

    outcome: Literal["completed", "interrupted", "failed"]
    error: str = ""


AgentEvent = TextDelta | TextDone | TextAbandoned | ToolCall | ToolResult | McpUnavailable | Joined | TurnEnded
