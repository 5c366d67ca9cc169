"""A one-shot command's text and calls as events, whether they were printed or overheard at the gateway."""

import re
from itertools import groupby

from pydantic import BaseModel, Field

from orchestrator.adapters import turns
from orchestrator.adapters.interface import Asked, Message, Said
from orchestrator.adapters.refusals import Denial
from orchestrator.protocol.events import AgentEvent, TextAbandoned, TextDelta, TextDone, TextKind, ToolCall, ToolResult

MAX_OPEN_CALLS = 256
_MAX_NAME = 256
_NEVER_ARRIVED = "Fumehood: this call was not run, because its reply did not reach the CLI."


class OpenCall(BaseModel):
    id: str
    name: str
    has_own_id: bool = True  # If the model gave it none, its result is known by its place.


class Shown(BaseModel):
    """A reply's last text stays open until the CLI has gone on from it, since it may ask for that reply again."""

    aside_pattern: str | None = None
    block: int = 0
    kind: TextKind | None = None
    calls: list[OpenCall] = Field(default=[])
    # Of the latest model call that is part of the conversation.
    number: str = ""
    position: str = ""
    tools: str = ""
    is_repeat: bool = False
    has_begun: bool = False
    is_whole: bool = True
    call_count: int = 0

    def printed(self, line: Message) -> list[AgentEvent]:
        if "call" in line:
            arguments = line.get("arguments", {})
            given = arguments if isinstance(arguments, str) else turns.to_json(arguments)
            return self._call(ToolCall(turns.identifier(line["call"]), line["name"], given))
        if "result" in line:
            output = line.get("output", "")
            text = output if isinstance(output, str) else turns.to_json(output)
            return [
                self._result(call, text, failed=bool(line.get("failed")))
                for call in list(self.calls)
                if call.id == line["result"]
            ]
        return self._text("reasoning", line.get("reasoning", "")) + self._text("message", line.get("text", ""))

    def asked(self, request: Asked) -> list[AgentEvent]:
        is_repeat = request.position == self.position
        events = [] if is_repeat else self._results(request)
        if self.aside_pattern and re.match(self.aside_pattern, request.last_message):
            self.position = ""  # After a summary the next request may look like an earlier one, and be no repeat.
            return events
        # A subagent, a command that calls the model itself, or a request for a title.
        is_meanwhile = bool(self.calls) and not events
        if self.tools and request.tools != self.tools and (is_meanwhile or not request.tools):
            return events
        self.number, self.position, self.tools = request.number, request.position, request.tools
        self.is_repeat, self.has_begun = is_repeat, False
        return events + [
            self._result(call, _NEVER_ARRIVED if is_repeat else "", failed=is_repeat) for call in list(self.calls)
        ]

    def said(self, part: Said) -> list[AgentEvent]:
        if part.number != self.number:
            return []
        events: list[AgentEvent] = []
        if not self.has_begun:
            events = self._end_text(is_kept=self.is_whole and not self.is_repeat)
        self.has_begun, self.is_whole, self.call_count = True, part.calls is not None, len(part.calls or ())
        for kind, pieces in groupby(part.texts, lambda each: each[0]):
            events += self._text(kind, "".join(text for _, text in pieces))
        for index, call in enumerate((part.calls or ())[:MAX_OPEN_CALLS]):
            id = call.call_id[:_MAX_NAME] or f"call_{self.number}_{index}"
            if denial := Denial.of(call.call_id, call.name, call.arguments):
                events += self._call(ToolCall(id, denial.tool, denial.arguments))
                events.append(self._result(self.calls[-1], denial.result, failed=True))
            else:
                events += self._call(ToolCall(id, call.name, call.arguments), has_own_id=id == call.call_id)
        return events

    def close(self, *, completed: bool) -> list[AgentEvent]:
        events = self._end_text(is_kept=completed)
        if completed:  # A CLI that ends after a call tells nobody its result.
            events += [ToolResult(call.id, "") for call in self.calls]
        self.calls, self.number, self.position, self.tools, self.is_whole = [], "", "", "", True
        return events

    def _results(self, request: Asked) -> list[AgentEvent]:
        """Only the latest count, since some providers use an id again in each reply."""
        left = list(request.results[-self.call_count :]) if self.calls else []
        events: list[AgentEvent] = []
        for call in list(self.calls):
            fitting = (each for each in left if (each[0] == call.id if call.has_own_id else each[1] == call.name))
            if found := next(fitting, None):
                left.remove(found)
                events.append(self._result(call, found[2]))
        return events

    def _call(self, call: ToolCall, *, has_own_id: bool = True) -> list[AgentEvent]:
        if len(self.calls) >= MAX_OPEN_CALLS:
            raise ValueError("the CLI has too many tool calls open")
        self.calls.append(OpenCall(id=call.call_id, name=call.name[:_MAX_NAME], has_own_id=has_own_id))
        return [*self._end_text(is_kept=True), call]

    def _result(self, call: OpenCall, output: str, *, failed: bool = False) -> AgentEvent:
        self.calls.remove(call)
        return ToolResult(call.id, output, failed)

    def _text(self, kind: TextKind, text: str) -> list[AgentEvent]:
        if not text:
            return []
        events = self._end_text(is_kept=True) if kind != self.kind else []
        self.kind = kind
        return [*events, TextDelta(kind, str(self.block), text)]

    def _end_text(self, *, is_kept: bool) -> list[AgentEvent]:
        if not self.kind:
            return []
        ended = TextDone(self.kind, str(self.block), None) if is_kept else TextAbandoned()
        self.block, self.kind = self.block + 1, None
        return [ended]
