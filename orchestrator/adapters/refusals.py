"""Tool calls that did not run: those that a person denied, and those that a CLI refused without reporting them."""

import base64
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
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
_IN_NAME = re.compile(rf"{DENIED}_([a-z2-7]+)")
_MAX_IN_NAME = 1000
_MAX_QUOTE = 64_000
_NOT_RUN = "Fumehood: this call was not run"

_Answered = Iterator[tuple[object, object, object, object]]  # Each call's id, name, arguments and result.


class Denial(NamedTuple):
    """Travels in the call that stands in for a denied one. No CLI has a tool of that name, so each refuses it.

    It so enters the CLI's own history, from which the gateway can put the model's call back in any later turn. Some
    CLIs drop the call and only quote its name in their error, so the name holds a short copy.
    """

    call_id: str
    tool: str
    namespace: str
    arguments: str
    reason: str

    @property
    def stand_in(self) -> tuple[str, str]:
        """Its name and its arguments."""
        is_long = len(self.arguments) > _MAX_IN_NAME
        short = self._replace(arguments=turns.to_json({"start": self.arguments[:_MAX_IN_NAME]})) if is_long else self
        packed = base64.b32encode(turns.to_json(short._asdict()).encode()).decode().rstrip("=").lower()
        return f"{DENIED}_{packed}", turns.to_json(self._asdict())

    @classmethod
    def of(cls, call_id: str, name: str, arguments: str, result: str = "") -> Self | None:
        """A result may be anyone's text, so a copy in it counts only for the call that it names."""
        if name.startswith(DENIED) and (whole := cls._read(arguments.encode(errors="replace"))):
            return whole
        if quoted := _IN_NAME.search(f"{name} {result[:_MAX_QUOTE]}"):
            with suppress(ValueError):
                short = cls._read(base64.b32decode(quoted[1] + "=" * (-len(quoted[1]) % 8), casefold=True))
                return short if short and short.call_id == call_id else None
        return None

    @classmethod
    def _read(cls, raw: bytes) -> Self | None:
        try:
            denial = cls(**parsing.load_leniently(raw))
        except (ValueError, TypeError):
            return None
        return denial if all(isinstance(value, str) for value in denial) else None

    @property
    def result(self) -> str:
        return f"{_NOT_RUN}, because it was not approved: {self.reason}"


def as_denied(events: list[AgentEvent], denied: list[str]) -> list[AgentEvent]:
    """Shows the model's own call and the reason, in place of the stand-in. `denied` keeps the ids of open ones."""
    shown: list[AgentEvent] = []
    results = {event.call_id: event.output for event in events if isinstance(event, ToolResult)}
    for event in events:
        match event:
            case ToolCall(id, name, arguments) if denial := Denial.of(id, name, arguments, results.get(id, "")):
                denied[:] = [*denied[-MAX_REFUSALS:], turns.identifier(id)]
                shown += [ToolCall(id, denial.tool, denial.arguments), ToolResult(id, denial.result, True)]
            case ToolResult(id) if id in denied:
                denied.remove(id)
            case ToolResult(id, output) if denial := Denial.of(id, "", "", output):
                shown.append(ToolResult(id, denial.result, True))
            case _:
                shown.append(event)
    return shown


def unreported(profile: Profile, request: Message) -> list[tuple[ToolCall, ToolResult]]:
    """Only the results that end a model request count. Anything in the sandbox may have sent it."""
    if profile.refusal_pattern is None or profile.wire is None:
        return []
    found = []
    try:
        for call, name, arguments, result in _WIRES[profile.wire](request):
            if re.match(profile.refusal_pattern, output := _text(result)) or _NOT_RUN in output[:60]:
                call = turns.identifier(call)
                given = arguments if isinstance(arguments, str) else turns.to_json(arguments)
                found.append((ToolCall(call, str(name)[:_MAX_NAME], given), ToolResult(call, output, True)))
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
