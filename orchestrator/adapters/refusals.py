"""Tool calls that did not run: those that a person denied, and those that a CLI refused without reporting them."""

import re
from collections.abc import Callable, Iterator
from itertools import takewhile
from typing import Any, NamedTuple, Self

from orchestrator.adapters import turns
from orchestrator.adapters.interface import Message
from orchestrator.protocol import parsing
from orchestrator.protocol.events import AgentEvent, ToolCall, ToolResult
from orchestrator.settings.bases import Profile
from orchestrator.settings.section import Wire

MAX_REFUSALS = 64
_MAX_NAME = 256
DENIED = "fumehood_denied"
_NOT_RUN = "Fumehood: this call was not run"

_Answered = Iterator[tuple[object, object, object, object]]  # Each call's id, name, arguments and result.


class Denial(NamedTuple):
    """The arguments of the call that stands in for a denied one. No CLI has that tool, so each refuses it.

    So it is kept in the CLI's own history, from which the gateway can put the model's call back in any later turn.
    """

    tool: str
    namespace: str
    arguments: str
    reason: str

    @classmethod
    def of(cls, name: str, arguments: str) -> Self | None:
        try:
            denial = cls(**parsing.load_leniently(arguments.encode(errors="replace"))) if name == DENIED else None
        except (ValueError, TypeError):
            return None
        return denial if denial and all(isinstance(value, str) for value in denial) else None

    @property
    def text(self) -> str:
        return turns.to_json(self._asdict())

    @property
    def result(self) -> str:
        return f"{_NOT_RUN}, because it was not approved: {self.reason}"


def as_denied(events: list[AgentEvent], denied: list[str]) -> list[AgentEvent]:
    """Shows the model's own call and the reason, in place of the stand-in. `denied` keeps the ids of open ones."""
    shown: list[AgentEvent] = []
    for event in events:
        if isinstance(event, ToolCall) and (denial := Denial.of(event.name, event.arguments)):
            denied[:] = [*denied[-MAX_REFUSALS:], turns.identifier(event.call_id)]
            shown += [ToolCall(event.call_id, denial.tool, denial.arguments), ToolResult(event.call_id, denial.result)]
        elif isinstance(event, ToolResult) and event.call_id in denied:
            denied.remove(event.call_id)
        else:
            shown.append(event)
    return shown


def unreported(profile: Profile, request: Message) -> list[tuple[ToolCall, ToolResult]]:
    """Only the results that end a model request count. Anything in the sandbox may have sent it."""
    if profile.refusal_pattern is None:
        return []
    found = []
    try:
        for call, name, arguments, result in _WIRES[profile.wire](request):
            if re.match(profile.refusal_pattern, output := _text(result)) or _NOT_RUN in output[:60]:
                call = turns.identifier(call)
                given = arguments if isinstance(arguments, str) else turns.to_json(arguments)
                found.append((ToolCall(call, str(name)[:_MAX_NAME], given), ToolResult(call, output)))
    except (LookupError, TypeError, AttributeError, ValueError):
        return []
    return found


def _text(result: Any) -> str:
    return turns.to_json(result) if isinstance(result, dict) else result if isinstance(result, str) else _joined(result)


def _joined(parts: list[Message]) -> str:
    return "".join(part.get("text", "") for part in parts)


def _last(items: list[Message], is_result: Callable[[Message], bool]) -> list[Message]:
    return list(takewhile(is_result, reversed(items[-MAX_REFUSALS:])))[::-1]


def _responses(request: Message) -> _Answered:
    kinds = ("function_call", "custom_tool_call")
    calls = {item["call_id"]: item for item in request["input"] if item.get("type") in kinds}
    for result in _last(request["input"], lambda item: item.get("type", "").endswith("_output")):
        if call := calls.get(result["call_id"]):
            yield call["call_id"], call["name"], call.get("arguments", {"input": call.get("input")}), result["output"]


def _chat(request: Message) -> _Answered:
    calls = {call["id"]: call for message in request["messages"] for call in message.get("tool_calls") or ()}
    for result in _last(request["messages"], lambda message: message["role"] == "tool"):
        call = calls[result["tool_call_id"]]
        yield call["id"], call["function"]["name"], call["function"]["arguments"], result["content"]


def _anthropic(request: Message) -> _Answered:
    *_, asked, answered = (message["content"] for message in request["messages"] if message["role"] != "system")
    calls = {block["id"]: block for block in asked if block["type"] == "tool_use"}
    for result in answered[:MAX_REFUSALS]:
        if result["type"] == "tool_result":
            call = calls[result["tool_use_id"]]
            yield call["id"], call["name"], call["input"], result.get("content", "")


def _gemini(request: Message) -> _Answered:
    """Its calls need have no ids, and are answered in order."""
    *earlier, asked, answered = request["contents"]
    calls = [part["functionCall"] for part in asked["parts"] if "functionCall" in part]
    results = [part["functionResponse"] for part in answered["parts"] if "functionResponse" in part]
    for number, (call, result) in enumerate(zip(calls[:MAX_REFUSALS], results, strict=False)):
        yield f"refused-{len(earlier)}-{number}", call["name"], call.get("args", {}), result["response"]


_WIRES: dict[Wire, Callable[[Message], _Answered]] = {
    "responses": _responses,
    "chat": _chat,
    "anthropic": _anthropic,
    "gemini": _gemini,
}
