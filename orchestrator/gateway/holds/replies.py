"""Holds a model's reply at its first tool call, so that the CLI sees no call that a person has not allowed."""

import asyncio
import base64
import json
import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from orchestrator.adapters.refusals import Denial
from orchestrator.gateway import sse
from orchestrator.gateway.addresses import mcp_host, mcp_refusal
from orchestrator.gateway.documents import Json, lenient, serialise
from orchestrator.gateway.errors import printable
from orchestrator.gateway.exchange import EVENTS, JSON, Exchange
from orchestrator.gateway.holds import asking, commands, names, positions
from orchestrator.gateway.holds.memory import Memory
from orchestrator.gateway.holds.rules import Rules, tool_use
from orchestrator.gateway.interface import Held, HeldKind, Refusal, Turn, Verdict
from orchestrator.gateway.tools import ToolSet
from orchestrator.gateway.wires import WIRES, calls
from orchestrator.gateway.wires.calls import Call
from orchestrator.settings.section import Wire
from orchestrator.workers.threads import compute


@dataclass(frozen=True)
class ReplyHold:
    exchange: Exchange
    turn: Turn
    memory: Memory
    request: Json
    is_streamed: bool  # As it was asked for.

    def before_call(self, rules: Rules, offered: list[str]) -> None:
        # Only a turn's first request is sure to be no subagent's, which may be offered fewer tools.
        wanted = [] if self.turn.was_answered else rules.mcp_tools
        if wanted and (problem := names.missing(self.exchange.grant(), wanted, offered, self.memory.listed)):
            self.turn.approvals.cannot_enforce(problem)
            raise Refusal(problem)
        if running := self.memory.running.get(self.turn.approvals):
            for call, _ in calls.in_request(self.turn.wire, self.request):
                if verdict := running.pop(call.id or call.name, None):
                    self.turn.approvals.finished(verdict, "completed")

    async def give_again(self) -> bool:
        """If the reply to this request was held when its connection was cut, the model is not asked for another."""
        for stored in self.turn.approvals.replies:
            position, _, packed = stored.partition("\n")
            if positions.is_at(self.turn.wire, self.request, self.is_streamed, position):
                data = await compute(len(packed), partial(zlib.decompress, base64.b64decode(packed)))
                if data.lstrip().startswith(b"{"):
                    await self.exchange.respond(200, await self.release_whole(data), [JSON])
                    return True
                reply = WIRES[self.turn.wire].reply()
                reply.withholds = True
                sent = reply.feed(data.split(b"\n\n")[:-1])
                await self.exchange.start(200, [EVENTS])
                await self.exchange.send(sse.joined(sent))
                await self.exchange.end(await self.release(sent, reply.held))
                return True
        return False

    async def release(self, sent: list[bytes], rest: list[bytes]) -> bytes:
        """The events that the CLI has not seen, as it may see them."""
        wire, size = self.turn.wire, sum(map(len, sent + rest))
        documents = await compute(size, lambda: [lenient(sse.field(raw)) for raw in rest])
        if await self._deny_some(documents, size, lambda: sse.joined(positions.unfinished(wire, sent, rest))):
            return sse.joined(await compute(size, lambda: list(map(sse.with_data, rest, documents))))
        return sse.joined(rest)

    async def release_whole(self, body: bytes) -> bytes:
        document = await compute(len(body), partial(lenient, body))
        return serialise(document) if await self._deny_some([document], len(body), lambda: body) else body

    async def _deny_some(self, documents: list[Json], size: int, to_store: Callable[[], bytes]) -> bool:
        """Waits for each verdict. Whether it has put anything in place of a call."""
        found = [call for call in calls.in_reply(self.turn.wire, documents) if not call.is_hosted]
        rules = Rules(self.turn.approvals.rules, self.exchange.grant())
        asked = await compute(size * rules.patterns, partial(self._requests, rules, found))
        if not any(asked):
            return False
        stored = await compute(size, lambda: self._stored(to_store()))
        async with asking.keeping_alive(self._sign_of_life):
            verdicts = await self._verdicts(asked, stored)
        is_changed = False
        for call, verdict in zip(found, verdicts, strict=True):
            if verdict and not (verdict := await self._used(call, verdict)).allowed:
                # A secret answer in the stand-in would be spelt in ways that a saved transcript is not searched for.
                arguments = self.exchange.sandbox.redact(call.arguments)
                call.become(*Denial(call.id, call.name, call.namespace, arguments, verdict.reason).stand_in)
                is_changed = True
        return is_changed

    def _requests(self, rules: Rules, found: list[Call]) -> list[Held | Verdict | None]:
        if not self.turn.has_tools:  # A model may call one that it was not offered.
            return [Verdict("", False, "this task has no tools")] * len(found)
        requests, seen = [], Counter[tuple[str, str]]()
        for call in found:
            requests.append(_request(self.exchange, rules, call, seen[key := (call.full_name, call.arguments)]))
            seen[key] += 1
        return requests

    async def _verdicts(self, asked: list[Held | Verdict | None], stored: str) -> list[Verdict | None]:
        """A person sees all of a reply's calls at once. The reply is stored with the first."""
        first = next((each for each in asked if isinstance(each, Held)), None)

        async def verdict(request: Held | Verdict | None) -> Verdict | None:
            if not isinstance(request, Held):
                return request
            return await asking.ask(self.turn.approvals, replace(request, reply=stored if request is first else ""))

        async with asyncio.TaskGroup() as group:
            waits = [group.create_task(verdict(request)) for request in asked]
        return [wait.result() for wait in waits]

    async def _used(self, call: Call, verdict: Verdict) -> Verdict:
        if verdict.allowed and ToolSet(self.exchange.grant(), ()).remote(call.full_name):
            return verdict  # The relay uses it, when the CLI makes the call.
        if (verdict := await asking.use(self.turn.approvals, verdict)).allowed:
            self.memory.running.setdefault(self.turn.approvals, {})[call.id or call.name] = verdict
        return verdict

    def _stored(self, reply: bytes) -> str:
        position = positions.of(self.turn.wire, self.request, self.is_streamed)
        return f"{position}\n{base64.b64encode(zlib.compress(reply)).decode()}"

    async def _sign_of_life(self) -> None:
        if self.exchange.answered:
            is_anthropic = self.turn.wire == "anthropic"
            await self.exchange.send(b'event: ping\ndata: {"type": "ping"}\n\n' if is_anthropic else sse.COMMENT)


def restore_denied(wire: Wire, request: Json) -> None:
    """The model gets its call back as it wrote it, so that signed reasoning stays valid, and then the reason."""
    for call, result in calls.in_request(wire, request):
        if denial := Denial.of(call.id, call.name, call.arguments, serialise(result).decode()):
            call.become(denial.tool, denial.arguments, denial.namespace)
            result.update(calls.failure(wire, denial.result))


def _request(exchange: Exchange, rules: Rules, call: Call, repeats: int) -> Held | Verdict | None:
    """`repeats` counts the same call earlier in its reply. Each needs its own yes."""
    if not (need := rules.for_call(call)):
        return None
    if disabled := rules.disabled_tool(call):
        return Verdict("", False, f"the tool {disabled} is disabled for this harness")
    tools = ToolSet(grant := exchange.grant(), ())
    if remote := tools.remote(call.full_name):
        if repeats or mcp_refusal(grant, remote[0]):
            return None  # The relay asks about it, or refuses it.
        request = asking.held_mcp(grant, need, *remote, {"arguments": commands.parsed(call.arguments)})
        return replace(request, call_id=call.id, host=mcp_host(grant, remote[0]))
    use = tool_use(grant, call)
    kind: HeldKind = "command" if use.command else "mcp" if tools.server_of(use.name) else "tool"
    preview = _preview(use.name, exchange.sandbox.redact(use.arguments))  # A secret of several lines is found only now.
    request = asking.held(grant, need, kind, printable(use.name, 200), preview, use.name, use.arguments, repeats)
    return replace(request, call_id=call.id)


def _preview(tool: str, given: str) -> str:
    """Each argument under its name, and a text as it is, since escapes make a command hard to read."""
    arguments = commands.parsed(given)
    if not arguments:
        return f"{tool}\n{given}"
    lines = [tool]
    for name, value in arguments.items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        lines.append(f"{name}: {text}".replace("\n", "\n    "))  # No line of a value can pass for another argument.
    return "\n".join(lines)
