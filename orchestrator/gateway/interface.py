"""What the gateway needs from the rest of the server, and what it reports back."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

from orchestrator.adapters.interface import Overheard
from orchestrator.gateway.extras import Extras
from orchestrator.gateway.origins.rules import Rules
from orchestrator.settings.approvals import ApprovalRule, ApprovalSettings
from orchestrator.settings.bases import Profile
from orchestrator.settings.gateway import EgressPolicy
from orchestrator.settings.providers import Effort, Model
from orchestrator.settings.section import Wire

if TYPE_CHECKING:
    from orchestrator.gateway.origins.authority import Authority

DecisionKind = Literal["host", "package", "git", "api", "mcp", "provider"]
HeldKind = Literal["tool", "command", "mcp", "push", "write", "host"]
Outcome = Literal["completed", "unknown"]
ItemKind = Literal["image", "file", "reasoning"]
# Why a provider gave no reply, or no whole one.
Trouble = Literal[
    "not_allowed",
    "quota_spent",
    "not_found",
    "redirected",
    "request_refused",
    "busy",
    "server_error",
    "unreachable",
    "silent",
    "cut",
]
# How a whole reply ended.
Stop = Literal["completed", "output_limit", "context_limit", "filtered", "empty", "paused", "garbled", "stopped"]


class Stream(Protocol):
    """A TCP connection tunnelled from a sandbox. Both calls raise `ConnectionError` once it is reset."""

    async def read(self) -> bytes:
        """The next bytes, or b"" at the end."""

    def expect(self, count: int) -> None:
        """There is room for this much more, so the sandbox need not wait for each part to be read."""

    async def write(self, data: bytes) -> None:
        """Waits while the sandbox is not reading."""

    def write_eof(self) -> None: ...


class SealedCredentials(NamedTuple):
    text: str  # Those of all of a harness's servers, as they are stored.
    server: str


@dataclass(frozen=True, slots=True)
class McpRoute:
    url: str
    transport: str  # http or sse
    headers: Mapping[str, str] = field(repr=False)  # From a plugin's files, which its sandbox can read.
    sealed: SealedCredentials | None = None


@dataclass(frozen=True)
class Grant:
    """What a configured sandbox may reach."""

    tenant: str
    policy_name: str
    policy: EgressPolicy
    mcp: Mapping[str, McpRoute]  # By the name that the CLI knows.
    disabled_tools: frozenset[str]
    local_mcp: frozenset[str] = frozenset()  # Names of stdio servers, to recognise their tools under a prefix.
    models: tuple[str, ...] = ()  # What a model list shows between turns.
    authority: "Authority | None" = None  # The one that the sandbox was told to trust, if its policy inspects.
    base: str = ""
    profile: Profile | None = field(default=None, repr=False)  # For the names of its tools.
    memory_access: str = ""  # `read` or `write`. It picks the tools to list; the turn judges each call.

    @property
    def shell_tools(self) -> list[str]:
        return self.profile.tools_named("shell") if self.profile else []

    @property
    def script_tools(self) -> tuple[str, ...]:
        return self.profile.script_tools if self.profile else ()

    @cached_property
    def rules(self) -> Rules:
        return Rules(self.policy)


@dataclass(frozen=True, slots=True)
class Offer:
    """A model, and the name of its provider. The gateway finds the key, by the tenant of the sandbox that calls."""

    provider: str
    model: Model


@dataclass(frozen=True, slots=True)
class Usage:
    input_tokens: int = 0  # Cache reads and writes included.
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0  # Part of the output, where the provider tells it apart.


class Input(NamedTuple):
    """The tokens of a request. Only the provider can count them."""

    likely: int
    most: int
    helper: str | None = None  # The model that counts them, if it is not the turn's.


@dataclass(frozen=True, slots=True)
class Reservation:
    id: int
    max_output_tokens: int | None  # What the call may generate, if anything bounds it.


@dataclass(frozen=True, slots=True)
class ToolUse:
    """A call in a provider's reply."""

    id: str  # The provider's, if it gave one.
    name: str  # The CLI's.
    arguments: str  # JSON, or the free text that some tools take.
    command: str | None = None  # Of a shell tool.


@dataclass(frozen=True, slots=True)
class CallReport:
    outcome: Stop | Literal["cut", "rejected", "abandoned"]
    usage: Usage = Usage()
    estimated: bool = False  # The provider did not say. Budgets are charged, but clients are not told a guess.
    tool_calls: tuple[str, ...] = ()  # The names in the provider's reply.
    tool_uses: tuple[ToolUse, ...] = field(default=(), compare=False)  # The same calls, in full.
    error: str = ""  # Why it did not complete. Fit for the client: no key, no private host.
    trouble: Trouble | None = None  # For one that was cut or rejected.
    text: str | None = None  # Of a whole reply that did not complete.
    helper: str | None = None  # The model, if it is not the turn's.
    effort: Effort | None = None  # What the gateway set, if the provider took it.
    extras: Extras = field(default_factory=Extras, compare=False)


class LeftOut(NamedTuple):
    """An item of the conversation that a model's provider refuses."""

    kind: ItemKind
    digest: str
    model: str


@dataclass(frozen=True, slots=True)
class Decision:
    kind: DecisionKind
    target: str  # A host, a package, a rule, an MCP server and tool, or a provider feature. Never content.
    allowed: bool
    reason: str = ""  # For a denial: names the target and the policy or setting.
    advice: str = ""  # For a denial: the lines of fumehood.toml that would allow it, if any can.
    host: str = field(default="", compare=False)  # Without its port.
    content: Mapping[str, str] = field(default_factory=dict, compare=False)  # A `url`, or an MCP call's `arguments`.
    approval: str = ""  # The one that allowed or denied it.


@dataclass(frozen=True, slots=True)
class Held:
    """What waits for a person's yes."""

    kind: HeldKind
    target: str  # A tool, an MCP server and tool, a repository, an API's rule or a host. Never content.
    preview: str  # All that will happen. It holds no credential of the server's.
    digest: str  # SHA-256 of exactly this request, with the configuration that it would run under.
    rule: str  # What matched, such as `commands: git push`.
    other_person: bool
    expire_seconds: int
    host: str = ""
    call_id: str = ""  # Of a call in a model's reply.
    reply: str = field(default="", repr=False)  # That reply, to give again after a restart. No client sees it.


@dataclass(frozen=True, slots=True)
class Verdict:
    id: str
    allowed: bool
    reason: str = ""  # For the agent: why it was denied, or that it expired.


class Approvals(Protocol):
    """A turn's requests for approval. They are stored, so a restart changes nothing here."""

    @property
    def settings(self) -> ApprovalSettings: ...

    @property
    def rules(self) -> Sequence[ApprovalRule]:
        """The operator's and the tenant's as they are now, then the harness's and the task's."""

    @property
    def replies(self) -> Sequence[str]:
        """Each `Held.reply` whose verdict has not been used."""

    async def ask(self, held: Held) -> Verdict:
        """Joins the request with this digest whose verdict is unused, or stores one. Waits for the verdict.

        A cancelled wait leaves the request as it is. Raises `Refusal` if the turn takes no more.
        """

    async def use(self, verdict: Verdict) -> bool:
        """Stores that it is being carried out, or told to the agent. True only once, unless it is for a host."""

    def finished(self, verdict: Verdict, outcome: Outcome) -> None:
        """How an approved one ended. With no such word, it is unknown."""

    def cannot_enforce(self, message: str) -> None:
        """Fails the turn now: a rule names a tool that its MCP server turns out not to have."""


@dataclass(frozen=True, slots=True)
class Question:
    kind: Literal["choice", "confirm", "free_text", "secret"]
    prompt: str
    options: tuple[tuple[str, str], ...] = ()  # (id, label)


class ToolReply(NamedTuple):
    text: str
    is_error: bool = False


class Refusal(Exception):
    """The turn will not allow this call. The message goes to the caller inside the sandbox."""


class Turn(Protocol):
    """The running turn of a sandbox."""

    @property
    def stopped(self) -> asyncio.Event:
        """Once set, its model calls, MCP tool calls, downloads and tunnels must end at once."""

    @property
    def offers(self) -> Mapping[str, Offer]:
        """The models that it may call, by name: its own, and its harness's helpers."""

    @property
    def wire(self) -> Wire: ...

    @property
    def model(self) -> str: ...

    @property
    def effort(self) -> Effort | None: ...

    @property
    def has_tools(self) -> bool: ...

    @property
    def deadline(self) -> float:
        """In seconds since the epoch."""

    @property
    def was_answered(self) -> bool:
        """The provider has replied in this turn."""

    @property
    def approvals(self) -> Approvals: ...

    @property
    def left_out(self) -> Sequence[LeftOut]: ...

    def leave_out(self, items: Iterable[LeftOut], reason: str) -> None: ...

    def waiting(self, reservation: Reservation, message: str | None, seconds: float) -> None:
        """A call waits this long for its next attempt. With no message, it waits no more."""

    async def stop_stored(self) -> None:
        """Awaited before a model call is refused. A CLI gives up on a refusal, so a crash must not lose the reason."""

    async def catch_up(self) -> None:
        """Called before a reply that did not complete is settled, and the CLI sees its end."""

    async def requested(self, body: dict[str, Any]) -> None:
        """Shows it each request for a reply that has passed the policy, before `reserve`."""

    async def overheard(self, fact: Overheard) -> None:
        """For a CLI that reports nothing itself. With a reply's last part, it returns once that is stored."""

    async def reserve(self, input: Input, output_tokens: int | None, minimum_output: int) -> Reservation:
        """Called before each model call is forwarded, with the cap that it asks for. Raises `Refusal`."""

    def sending(self, model: str, route: str) -> None:
        """Called before any request goes to the provider, a count of tokens too."""

    def settle(self, reservation: Reservation, report: CallReport) -> None:
        """Called exactly once for each reservation, on cancellation too, and before the reply's last bytes go out."""

    def provider_failed(self, message: str, trouble: Trouble) -> None:
        """Fails the turn now: the key was refused, retries ran out, or the provider went silent."""

    def ask(self, question: Question) -> None:
        """The agent called `ask_user`, which ends the turn."""

    async def use_memory(self, tool: str, arguments: dict[str, Any]) -> ToolReply:
        """Carries out a memory tool, under the grants as they are now. Raises `Refusal` for what they do not allow."""


class Sandbox(Protocol):
    """Whose connection this is. Its properties change over time, so read them for each request."""

    @property
    def grant(self) -> Grant | None: ...

    @property
    def turn(self) -> Turn | None: ...

    @property
    def guest(self) -> Turn | None:
        """A person who is in it. With no turn running, it reaches hosts and origins as that, and nothing else."""

    def decided(self, decision: Decision) -> bool:
        """False if the audit record takes no more from it."""

    async def audited(self) -> None:
        """Waits until all that has been recorded is stored."""

    def redact(self, text: str) -> str:
        """Masks its session's secret answers."""

    def mcp_unavailable(self, server: str, reason: str) -> None: ...

    def dial(self, host: str, port: int) -> AbstractAsyncContextManager[Stream]:
        """A connection to a server inside the sandbox. Raises `ConnectionError` if none listens."""

    async def listen(self, address: str, port: int) -> None:
        """Leads that loopback port of the sandbox to the gateway. Raises `ConnectionError` if it is taken."""


def running_turn(sandbox: Sandbox) -> Turn | None:
    turn = sandbox.turn
    return None if turn is None or turn.stopped.is_set() else turn
