"""Tells a turn what passes between its CLI and the model, for a CLI that reports nothing itself."""

import hashlib
import secrets
from collections import deque
from collections.abc import Iterator

from orchestrator.adapters.interface import Asked, Said
from orchestrator.adapters.turns import text_of, to_json
from orchestrator.gateway import sse
from orchestrator.gateway.documents import Json, lenient, serialise, table, tables
from orchestrator.gateway.exchange import Exchange
from orchestrator.gateway.holds import positions
from orchestrator.gateway.interface import Grant, Turn
from orchestrator.gateway.tools import ToolSet
from orchestrator.gateway.wires import WIRES, calls
from orchestrator.protocol.events import TextKind, ToolCall
from orchestrator.settings.section import Wire
from orchestrator.workers.threads import compute

MAX_RESULTS = 256
MAX_QUOTE = 4000
_Texts = Iterator[tuple[TextKind, object]]


async def overhear(exchange: Exchange, turn: Turn, request: Json, offered: list[str], size: int) -> None:
    """The reply is read as it goes to the CLI: without the provider's key, and after any approval."""
    wire, grant, number = turn.wire, exchange.grant(), secrets.token_hex(8)
    reply = WIRES[wire].reply()

    def read(data: bytes, is_last: bool) -> Said:
        if data.lstrip().startswith(b"{"):
            reply.whole(body := lenient(data))
            documents = of_calls = [body]
        else:
            reply.feed(events := [event for event in data.split(b"\n\n") if event])
            documents = [lenient(sse.field(event)) for event in events]
            of_calls = [lenient(sse.field(event)) for event in reply.call_events] if is_last else []
        found = (each for document in documents for each in _TEXTS[wire](document))
        texts = tuple((kind, text) for kind, text in found if text and isinstance(text, str))
        if not (is_last and reply.complete):
            return Said(number, texts)
        own = (call for call in calls.in_reply(wire, of_calls) if not call.is_hosted)
        return Said(number, texts, tuple(ToolCall(call.id, _name(grant, call), call.arguments) for call in own))

    async def tap(data: bytes, is_last: bool) -> None:
        await turn.overheard(await compute(len(data) + is_last * reply.call_bytes, lambda: read(data, is_last)))

    await turn.overheard(await compute(size, lambda: _asked(number, wire, grant, request, offered)))
    exchange.tap = tap


def _asked(number: str, wire: Wire, grant: Grant, request: Json, offered: list[str]) -> Asked:
    latest = deque(calls.in_request(wire, request), MAX_RESULTS)
    results = tuple((call.id, _name(grant, call), _output(result)) for call, result in latest)
    tools = hashlib.sha256(serialise(offered)).hexdigest()[:16] if offered else ""
    last = "".join(text for entry in calls.conversation(request)[-1:] for text in positions.words(entry))
    return Asked(number, positions.of(wire, request, True), tools, last[:MAX_QUOTE], results)


def _name(grant: Grant, call: calls.Call) -> str:
    """Clients see an MCP tool under one name, whatever the CLI calls it."""
    name = call.full_name
    if name.startswith("mcp__") or not (split := ToolSet(grant, ()).server_of(name)):
        return name
    return f"mcp__{split[0]}__{name[len(name) - len(split[1]) :]}"


def _output(result: Json) -> str:
    output = next((result[key] for key in ("content", "output", "response") if result.get(key)), "")
    try:
        return to_json(output) if isinstance(output, dict) else text_of(output)
    except (LookupError, TypeError, AttributeError):
        return to_json(output)


def _anthropic(document: Json) -> _Texts:
    for part in tables(document.get("content") or [document.get("content_block"), document.get("delta")]):
        yield "reasoning", part.get("thinking")
        yield "message", part.get("text")


def _responses(document: Json) -> _Texts:
    kind = str(document.get("type"))
    if kind.endswith(("_text.delta", "refusal.delta")):
        yield "reasoning" if "reasoning" in kind else "message", document.get("delta")
    for item in tables(document.get("output")):
        for part in tables(item.get("summary") or item.get("content")):
            yield "message" if item.get("type") == "message" else "reasoning", part.get("text") or part.get("refusal")


def _chat(document: Json) -> _Texts:
    for choice in tables(document.get("choices")):
        message = table(choice.get("delta") or choice.get("message"))
        yield "reasoning", message.get("reasoning_content") or message.get("reasoning")
        yield "message", message.get("content") or message.get("refusal")
        yield from (("message", part.get("text")) for part in tables(message.get("content")))


def _gemini(document: Json) -> _Texts:
    for candidate in tables(document.get("candidates")):
        for part in tables(table(candidate.get("content")).get("parts")):
            yield "reasoning" if part.get("thought") else "message", part.get("text")


_TEXTS = {"anthropic": _anthropic, "responses": _responses, "chat": _chat, "gemini": _gemini}
