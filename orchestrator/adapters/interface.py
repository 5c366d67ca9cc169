"""What the server asks of a harness CLI, and what an adapter answers.

An adapter does no I/O. The server calls, in order:

1. `launch`, and starts that process;
2. `open`, once the saved transcripts (if any) are back in place;
3. for each turn `prompt`, perhaps before the handshake has finished, and maybe `steer` and `interrupt`;

and `receive` for each JSON object that the CLI prints. If `Profile.is_overheard`, it also calls `overhear` as each
model call goes by. Each prompt leads to exactly one `TurnEnded`. When the `Setup` changes, the server ends the process
and starts again at 1 with a new adapter and the old `conversation`.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from pydantic import BaseModel

from orchestrator.protocol.events import AgentEvent, TextDone, TextKind, ToolCall, ToolResult
from orchestrator.settings.bases import Profile
from orchestrator.settings.providers import Model

Message = dict[str, Any]


@dataclass(frozen=True, slots=True)
class McpServer:
    """Reached at `url` (the gateway) or started as `command`. The name is safe for every CLI."""

    name: str
    transport: str  # http, sse or stdio
    url: str = ""
    command: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Setup:
    """What stays the same from turn to turn."""

    model: str
    models: tuple[str, ...]  # All that a turn may switch to.
    helper_models: tuple[str, ...] = ()  # What the CLI may call besides the turn's model.
    declared: Mapping[str, Model] = field(default_factory=dict)  # What the settings say of each of `models`.
    system_prompt: str = ""
    mcp_servers: tuple[McpServer, ...] = ()
    disabled_tools: tuple[str, ...] = ()
    has_skills: bool = False  # The server puts each skill's folder in `Profile.skills_dir`.
    skill_plugins: tuple[str, ...] = ()  # The names of the plugins that bring some of them.
    project_instructions: bool = True  # The CLI reads the workspace's instruction files and skills.
    provider_tools: tuple[str, ...] = ()  # What policy lets the provider run: web_search, web_fetch.
    env: Mapping[str, str] = field(default_factory=dict)  # The CLI and its tools must see these.


@dataclass(frozen=True, slots=True)
class Image:
    media_type: str
    base64: str


@dataclass(frozen=True, slots=True)
class Prompt:
    text: str  # Must reach the model unchanged.
    model: str
    context: str = ""  # From the server, such as earlier turns or a list of attached files. Goes before the text.
    instructions: str = ""
    images: tuple[Image, ...] = ()


@dataclass(frozen=True, slots=True)
class Launch:
    """The process starts in the workspace, and of `Profile.own_paths` finds only `saved` and these files."""

    argv: tuple[str, ...]
    env: Mapping[str, str]
    files: Mapping[str, str]  # Absolute path to content.
    send: tuple[Message, ...] = ()  # Input to write at once, before that of `open`.


@dataclass(frozen=True, slots=True)
class Asked:
    """A request for a reply of the turn's model. It may yet be refused."""

    number: str  # Tells the facts of this model call from those of any other.
    position: str  # The same if the CLI asks for the same reply again.
    tools: str  # A digest of those that it offers, or nothing.
    last_message: str  # Its start, if it is the user's.
    results: tuple[tuple[str, str, str], ...]  # The latest in its history: each call's id, its name and its output.


@dataclass(frozen=True, slots=True)
class Said:
    """The next part of the reply, as the CLI is about to get it."""

    number: str
    texts: tuple[tuple[TextKind, str], ...]
    calls: tuple[ToolCall, ...] | None = None  # Given with the last part of a whole reply. An id may be empty.


Overheard = Asked | Said


@dataclass(slots=True)
class Step:
    events: list[AgentEvent] = field(default_factory=list)
    send: list[Message] = field(default_factory=list)  # Each becomes one line of the CLI's input.

    def __post_init__(self) -> None:
        """Adapters copy the CLI's values into events, and all that comes after relies on their being text."""
        for event in self.events:
            for name in event.__slots__:
                value = getattr(event, name)
                is_optional = name == "text" and type(event) is TextDone
                if not isinstance(value, bool if name == "failed" else str) and not (value is None and is_optional):
                    raise ValueError(f"the CLI sent a malformed {name}")


class Adapter(BaseModel, ABC):
    """Its fields are its whole state: the server stores them as JSON with each batch of events, so keep them small.

    Any process in the sandbox can write to the CLI's output. `receive` may raise on a message of the wrong shape,
    which fails the turn, but no message may make the state grow without bound.
    """

    # Whether `launch` may run before the transcripts are restored, which lets a warm sandbox wait for a parked session.
    starts_before_restore: ClassVar[bool] = False
    # The longest `Prompt.text` that the CLI takes, if it has a limit.
    max_prompt_chars: ClassVar[int | None] = None

    conversation: str | None = None  # The CLI's name for the conversation, set once there is one to resume.
    ready: bool = False  # The handshake is over.
    broken: str = ""  # Why the handshake failed. Every prompt then fails, so the process is of no further use.
    offered: list[str] = []  # Steering messages that have not joined. The CLI holds none when its turn ends.

    @abstractmethod
    def launch(self, profile: Profile, setup: Setup, *, resume: bool) -> Launch: ...

    @abstractmethod
    def open(self, profile: Profile, setup: Setup, conversation: str | None) -> Step: ...

    @abstractmethod
    def prompt(self, prompt: Prompt) -> Step: ...

    @abstractmethod
    def interrupt(self) -> Step:
        """End the turn and kill its running tools."""

    @property
    def takes_messages(self) -> bool:
        """Whether `steer` may be called now."""
        return False

    def steer(self, steer_id: str, text: str) -> Step:
        """Offer a message to the running turn. It leads to one `Joined`, or to none if the CLI does not take it."""
        raise NotImplementedError

    def retrying(self) -> Step:
        """The gateway got a model call after one that was cut. Some CLIs then repeat their text without a word."""
        return Step()

    def refused(self, call: ToolCall, result: ToolResult) -> Step:
        """The gateway saw that the CLI refused a call, of which it printed nothing."""
        return Step([call, result])

    def overhear(self, fact: Overheard) -> Step:
        return Step()

    @abstractmethod
    def receive(self, message: Message) -> Step: ...
