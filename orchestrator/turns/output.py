"""Reads a turn's CLI: its lines become the response's events, which are stored before they are acknowledged."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from orchestrator.adapters import refusals
from orchestrator.adapters.interface import Message, Overheard, Prompt, Said
from orchestrator.pool.cli import Cli, CliError
from orchestrator.pool.live import LiveSandbox
from orchestrator.protocol.assembler import DENIALS, STEER, message_text
from orchestrator.protocol.events import (
    AgentEvent,
    Joined,
    McpUnavailable,
    TextAbandoned,
    TextDelta,
    TextDone,
    ToolCall,
    ToolResult,
    TurnEnded,
)
from orchestrator.protocol.response import CANCELLED
from orchestrator.sandbox.client import SandboxLost
from orchestrator.settings.bases import Profile
from orchestrator.store.database import Transaction
from orchestrator.turns.journal import Journal
from orchestrator.turns.last_words import LastWords
from orchestrator.turns.seat import Seat

# A CLI prints each text twice, in a wordier form than events have.
OUTPUT_PER_EVENT_BYTE = 4


class Output:
    def __init__(self, journal: Journal, seat: Seat, max_bytes: int, on_tool_result: Callable[[], None]) -> None:
        self.last_words: LastWords | None = None  # Until the next model call.
        self._journal = journal
        self._progress = journal.progress
        self._seat = seat
        self._max_bytes = max_bytes
        self._on_tool_result = on_tool_result
        self._allowed: Cli | None = None
        self._kept_cut_text = False
        self._shown_calls: set[str] = set()  # A request that is tried again holds the same refusals.

    @property
    def cli(self) -> Cli | None:
        """Once it has the prompt."""
        return self._seat.live.cli if self._seat.live and self._progress.cli else None

    @property
    def profile(self) -> Profile:
        return self._seat.blueprint.profile

    def redact(self, text: str) -> str:
        assert self._seat.access
        return self._seat.access.redactor.text(text)

    def wake(self) -> None:
        self._journal.hurry()
        if cli := self.cli:
            cli.wake()

    async def send(self, cli: Cli, prompt: Prompt) -> None:
        """The prompt goes out once it is stored, together with the sandbox that gets it."""
        if not self.profile.wire:  # Its model calls are not seen, so the CLI's word stands and the cost is unknown.
            self._progress.spending.answered, self._progress.spending.unpriced_calls = True, 1
        self.feed(cli.prompt(prompt))
        await self.store(cli, self._live.record)

    async def read(self, cli: Cli, is_done: Callable[[], object]) -> None:
        """Until the CLI ends its turn or exits, or `is_done` after a round. Raises `CliError` or `SandboxLost`."""
        journal, progress = self._journal, self._progress
        if cli is not self._allowed:  # Once, however often the turn goes to waiting and back.
            self._allowed = cli
            cli.allow(OUTPUT_PER_EVENT_BYTE * self._max_bytes)
        while True:
            self.feed(cli.drain())
            if progress.cli_result and progress.stop == CANCELLED and not journal.urgent:
                return  # The cancel is stored. Its processes are about to be killed, and concluding stores the rest.
            if (
                journal.assembler.count > journal.events.count
                or cli.must_be_stored
                or journal.urgent
                or progress.cli_result
            ):
                await self.store(cli)
                await asyncio.sleep(0)  # Readers send these events on before the next round is worked out.
            else:
                cli.flush()
            if progress.cli_result or is_done() or not await cli.next_round():
                return
            if progress.spending.open_calls and not (journal.urgent or progress.stop or cli.has_backlog):
                await journal.pause()

    async def store(self, cli: Cli, also: Callable[[Transaction], None] | None = None) -> None:
        self._progress.cli, unsent = cli.state()
        await self._journal.advance(unsent, also)
        cli.release()

    def feed(self, events: list[AgentEvent]) -> None:
        assembler, progress, access = self._journal.assembler, self._progress, self._live.access
        for event in events:
            if progress.cli_result:
                return
            if self._kept_cut_text and isinstance(event, TextDelta):  # The call had been made again before the stop.
                self._kept_cut_text = False
                self._show(TextAbandoned())
            match event:
                case TurnEnded():
                    progress.cli_result = event
                case Joined(steer_id):
                    self.show_steer(steer_id, has_joined=True)
                case McpUnavailable(server, reason):
                    access.mcp_unavailable(server, reason)
                case TextAbandoned() if progress.stop:
                    self._kept_cut_text = True  # We cut it ourselves, and partial output is kept.
                case _ if self.last_words and not self.last_words.admits(event):
                    pass
                case _:
                    self._show(event)
                    if isinstance(event, ToolCall):
                        progress.used_tools = True
                        self._shown_calls.add(event.call_id)
                    if isinstance(event, ToolResult):
                        self._on_tool_result()
            if assembler.size > self._max_bytes:
                raise CliError(f"The turn gave more than {self._max_bytes} bytes of events (limits.turn_event_bytes).")

    def _show(self, event: TextDelta | TextDone | TextAbandoned | ToolCall | ToolResult) -> None:
        for redacted in self._live.access.redactor.event(event):
            self._journal.assembler.feed(redacted, time.time(), self._progress.metadata.get(DENIALS, ()))

    def show_steer(self, steer_id: str, *, has_joined: bool) -> None:
        row = self._journal.steers[steer_id]
        item = {"id": row.id, "type": STEER, "text": row.text, "user": row.user}
        self._journal.assembler.add_whole(item, "completed" if has_joined else "incomplete")
        if has_joined:
            self._progress.joined.append(row.id)

    def show_last_words(self) -> None:
        if self.last_words and self._seat.live:
            assembler = self._journal.assembler
            shown = [message_text(item) for item in assembler.output() if item["type"] == "message"]
            assembler.go_on(self.last_words.missing(shown, self._live.access.redactor))

    async def catch_up(self) -> None:
        if cli := self.cli:
            self._journal.hurry()
            with suppress(SandboxLost):
                await cli.catch_up()

    async def before_retry(self) -> None:
        """The adapter has to have seen all that was printed before the cut, which comes by another channel."""
        await self.catch_up()
        if cli := self.cli:
            with suppress(CliError):
                self.feed(cli.apply(cli.adapter.retrying()))

    async def show_refusals(self, request: Message) -> None:
        if not (self.cli and self._progress.used_tools and (found := refusals.unreported(self.profile, request))):
            return
        await self.catch_up()
        with suppress(CliError):
            for call, result in found:
                if (cli := self.cli) and call.call_id not in self._shown_calls and not self._progress.stop:
                    self.feed(cli.apply(cli.adapter.refused(call, result)))

    async def overhear(self, fact: Overheard) -> None:
        """A reply cannot be read again after a crash, so the CLI gets its end only once it is stored."""
        if not (cli := self.cli) or self._progress.stop:
            return
        self.feed(cli.apply(cli.adapter.overhear(fact)))
        cli.wake()
        if isinstance(fact, Said) and fact.calls is not None:
            events, count = self._journal.events, self._journal.assembler.count
            self._journal.hurry()
            while events.count < count and not events.closed:
                await events.changed()

    @property
    def _live(self) -> LiveSandbox:
        assert self._seat.live
        return self._seat.live
