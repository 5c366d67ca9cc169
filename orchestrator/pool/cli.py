"""A harness CLI that runs in a sandbox: its adapter, joined to its durable input and output."""

import asyncio
import json
import math
import secrets
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Self

from pydantic import BaseModel

from orchestrator.adapters import load_adapter, new_adapter
from orchestrator.adapters.interface import Message, Prompt, Step
from orchestrator.protocol import parsing
from orchestrator.protocol.events import AgentEvent
from orchestrator.sandbox.client import Sandbox, SandboxLost, Status
from orchestrator.sandbox.connection import DETACHED
from orchestrator.settings.bases import Profile
from sandbox_agent.channels import Channel
from sandbox_agent.durable import DurableStream
from sandbox_agent.link import Violation

# Small enough that one sandbox's output cannot hold up the event loop.
DRAIN_BYTES = 128 * 1024
BACKLOG_BYTES = 16 * 1024
THREAD_BYTES = 1 << 20  # A longer line is parsed off the event loop.
# Reading a line costs about as much as this many bytes, so a flood of tiny lines uses up its allowance too.
LINE_COST_BYTES = 256
MAX_STRAY_LINES = 10_000
UNSTORED_BYTES = 1 << 20
ACKNOWLEDGE_BYTES = 64 * 1024  # That only frees the agent's copy, and is not worth a frame for each event.
# The agent takes input at once, even if the CLI does not read it. Until then it is held here, and stored each round.
MAX_WAITING_ANSWER_BYTES = 8 << 20


class CliError(Exception):
    """The CLI cannot go on. The message is fit for the client."""


class CliExited(Exception):
    def __init__(self, status: Status) -> None:
        self.status = status


class CliState(BaseModel):
    """With the unsent input, all that a later server needs to carry on."""

    name: str
    fingerprint: str
    adapter: dict[str, Any]
    instructions: str = ""  # A digest of the project's instruction files, as the CLI found them.
    consumed: int = 0
    input_start: int = 0

    @classmethod
    def new(cls, profile: Profile, fingerprint: str) -> Self:
        return cls(name=secrets.token_hex(8), fingerprint=fingerprint, adapter=new_adapter(profile).model_dump())


class Cli:
    """Use it in rounds: `drain`, store `state` if it has to outlive the server, `release`, `next_round`."""

    def __init__(self, sandbox: Sandbox, profile: Profile, state: CliState, unsent: bytes, line_limit: int) -> None:
        self.name = state.name
        self.fingerprint = state.fingerprint
        self.instructions = state.instructions
        self.adapter = load_adapter(profile, state.adapter)
        self.consumed = state.consumed
        self._changed = asyncio.Event()
        self._sandbox = sandbox
        self._line_limit = line_limit
        self._stream = DurableStream(state.consumed, state.input_start, unsent)
        self._stored = state.consumed
        self._released = self._stream.spool_end
        self._partial = parsing.Gathered(line_limit)
        self._lines: deque[bytes] = deque()
        self._parsing: asyncio.Future[object] | None = None  # The first of them, if it is long.
        self._allowance = math.inf
        self._stray_lines = 0
        self._answer_bytes = 0  # Never less than what still waits.
        self._channel: Channel | None = None
        self._new_channel: Channel | None = None
        self._connector: asyncio.Task[None] | None = None

    def connect(self) -> None:
        self._connector = asyncio.create_task(self._stay_connected())

    def close(self) -> None:
        if self._connector:
            self._connector.cancel()
        for channel in (self._channel, self._new_channel):
            if channel:
                channel.close()

    @property
    def exited(self) -> bool:
        channel = self._channel
        if channel is None or self.has_output or channel.closed == DETACHED:
            return False
        return channel.peer_ended or channel.closed is not None

    @property
    def has_output(self) -> bool:
        return bool(self._lines or (self._channel and self._channel.received))

    @property
    def has_backlog(self) -> bool:
        return bool(self._lines or (self._channel and len(self._channel.received) >= BACKLOG_BYTES))

    @property
    def is_parsing(self) -> bool:
        return self._parsing is not None

    @property
    def all_sent(self) -> bool:
        return self._stream.all_sent

    @property
    def must_be_stored(self) -> bool:
        """Output that gave no event can wait: after a crash it is read again, to the same effect."""
        waiting = self.consumed - self._stored
        return self._stream.spool_end > self._released or waiting > (0 if self._new_channel else UNSTORED_BYTES)

    def wake(self) -> None:
        self._changed.set()

    async def next_round(self) -> bool:
        """Waits for a change since the last round began. False if it has exited. Raises `SandboxLost`."""
        if self.exited:
            return False
        if self._sandbox.lost and not self.has_output:
            raise self._sandbox.lost
        await self._changed.wait()
        self._changed.clear()
        return True

    def state(self) -> tuple[CliState, bytes]:
        state = CliState(
            name=self.name,
            fingerprint=self.fingerprint,
            instructions=self.instructions,
            adapter=self.adapter.model_dump(mode="json"),
            consumed=self.consumed,
            input_start=self._stream.spool_start,
        )
        return state, bytes(self._stream.spool)

    def allow(self, output_bytes: int) -> None:
        """How much more it may print."""
        self._allowance, self._stray_lines = output_bytes, 0

    async def catch_up(self) -> None:
        """Returns once all that it printed before the call has been drained, by whoever does the rounds."""
        with suppress(TimeoutError, ConnectionError):
            async with asyncio.timeout(5):
                await self._sandbox.request("ping")
                await self._sandbox.request("ping")  # A channel that was opened with the first has its data by now.
                while self.has_output or self._new_channel:  # noqa: ASYNC110
                    await asyncio.sleep(0.002)

    def send(self, messages: Iterable[Message]) -> None:
        for message in messages:
            self._stream.spool += json.dumps(message, separators=(",", ":")).encode() + b"\n"

    def prompt(self, prompt: Prompt) -> list[AgentEvent]:
        return self.apply(self.adapter.prompt(prompt))

    def interrupt(self) -> list[AgentEvent]:
        return self.apply(self.adapter.interrupt())

    def apply(self, step: Step) -> list[AgentEvent]:
        self.send(step.send)
        return step.events

    def drain(self) -> list[AgentEvent]:
        # A new channel starts at the stored offset, so it has to wait until all that was consumed is stored.
        if self._new_channel and self.consumed == self._stored:
            self._stream.mark_stored(self._stored)
            self._channel, self._new_channel = self._new_channel, None
            self._partial, self._lines, self._parsing = parsing.Gathered(self._line_limit), deque(), None
            self._stream.attach(self._channel)
        if not self._channel or not self.has_output:
            return []
        if not self._lines:
            self._split(self._channel.take(DRAIN_BYTES))
        events: list[AgentEvent] = []
        while self._lines:
            if len(self._lines[0]) > THREAD_BYTES and not self._parsing:
                self._parsing = asyncio.get_running_loop().run_in_executor(None, _parse, self._lines[0])
                self._parsing.add_done_callback(lambda _: self.wake())
            if self._parsing and not self._parsing.done():
                return events
            line, parsed, self._parsing = self._lines.popleft(), self._parsing, None
            self.consumed += len(line) + 1
            self._allowance -= len(line) + LINE_COST_BYTES
            if self._allowance < 0 or self._stray_lines > MAX_STRAY_LINES:
                raise CliError("The harness flooded its output (limits.turn_event_bytes).")
            events += self._receive(parsed.result() if parsed else _parse(line))
        if self._channel.received or self._channel.peer_ended:
            self.wake()
        return events

    def _split(self, data: bytes) -> None:
        first, *others = data.split(b"\n")
        if len(self._partial) + len(first) > self._line_limit:
            raise CliError(f"The harness printed a line of more than {self._line_limit} bytes (limits.line_bytes).")
        self._partial.add(first)
        if others:
            self._lines += [self._partial.take(), *others[:-1]]
            self._partial.add(others[-1])

    def release(self) -> None:
        """Acknowledges the output and lets the input go."""
        self._stored, self._released = self.consumed, self._stream.spool_end
        if self._stored - self._stream.stored >= ACKNOWLEDGE_BYTES:
            self._stream.mark_stored(self._stored)
        self.flush()

    def flush(self) -> None:
        """Sends what credit allows of the input that was released."""
        try:
            self._stream.flush(self._released)
        except Violation as violation:
            raise self._sandbox.misbehaved(str(violation)) from None
        if self._new_channel:
            self.wake()

    def _receive(self, message: object) -> list[AgentEvent]:
        if isinstance(message, parsing.TooHeavy):
            raise CliError(f"The harness printed a line that {message}.")
        if isinstance(message, ValueError):
            self._stray_lines += 1  # CLIs and their children print notices too.
            return []
        before = self._stream.spool_end
        try:
            events = self.apply(self.adapter.receive(message)) if isinstance(message, dict) else []
        except Exception as error:
            raise CliError("The harness printed a message that does not fit its protocol.") from error
        if added := self._stream.spool_end - before:
            self._count_answer(added)
        return events

    def _count_answer(self, size: int) -> None:
        """Only earlier answers count against it, since one answer may be a whole prompt."""
        if self._answer_bytes > MAX_WAITING_ANSWER_BYTES:
            self.flush()  # Lets go of those that were taken.
            self._answer_bytes = min(self._answer_bytes, len(self._stream.spool) - size)
            if self._answer_bytes > MAX_WAITING_ANSWER_BYTES:
                raise CliError("The harness went on asking, and did not take the answers.")
        self._answer_bytes += size

    async def _stay_connected(self) -> None:
        with suppress(SandboxLost):
            while True:
                channel = (await self._sandbox.open("stdio", name=self.name)).channel
                await self._follow(channel)
                if channel.closed != DETACHED:
                    return
                await asyncio.sleep(0.01)

    async def _follow(self, channel: Channel) -> None:
        closed = asyncio.Event()

        def changed() -> None:
            self.wake()
            if channel.closed is not None:
                closed.set()

        channel.on_change = changed
        self._new_channel = channel
        changed()
        await closed.wait()


def _parse(line: bytes) -> object:
    """Its value, or why it has none."""
    try:
        return parsing.load_leniently(parsing.as_utf8(line))
    except ValueError as error:
        return type(error)(*error.args)  # Without the traceback, which holds the line.
