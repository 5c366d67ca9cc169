"""Turns ACP's `session/update` notifications into events."""

from typing import Any, Self

from pydantic import BaseModel, Field

from orchestrator.harnesses import templates, turns
from orchestrator.harnesses.interface import Message, Setup
from orchestrator.protocol.events import AgentEvent, TextAbandoned, TextDelta, TextDone, TextKind, ToolCall, ToolResult
from orchestrator.settings.bases import Profile

_CHUNKS: dict[str, TextKind] = {"agent_message_chunk": "message", "agent_thought_chunk": "reasoning"}
_MAX_OPEN_CALLS = 256


class Updates(BaseModel):
    """ACP confirms no text, so a block ends when something else begins."""

    name_path: list[str] = Field(default=[])
    mcp_names: dict[str, tuple[str, str]] = Field(default={})  # Server to what surrounds a tool's name.
    block: int = 0
    kind: TextKind | None = None
    announced: dict[str, str] = Field(default={})  # Call id to name, until the arguments are known.
    started: list[str] = Field(default=[])

    @classmethod
    def of(cls, profile: Profile, setup: Setup) -> Self:
        before, _, after = profile.acp.mcp_tool_name.partition("${tool}")
        servers = sorted((server.name for server in setup.mcp_servers), key=len, reverse=True)
        names = {name: tuple(templates.fill([before, after], {"server": name})) for name in servers}
        return cls(name_path=profile.acp.tool_name.split("."), mcp_names=names)

    def read(self, update: Message) -> list[AgentEvent]:
        if kind := _CHUNKS.get(update["sessionUpdate"]):
            if not (text := update["content"].get("text")):
                return []
            events = []
            if kind != self.kind:
                events, self.kind = self._end_block(), kind
            return [*events, TextDelta(kind, str(self.block), text)]
        return self._tool(update) if update["sessionUpdate"] in ("tool_call", "tool_call_update") else []

    def close(self, *, completed: bool) -> list[AgentEvent]:
        events = self._end_block()
        if completed:
            events += [ToolResult(call, "") for call in self.started]
        elif events:
            events = [TextAbandoned()]
        self.announced, self.started = {}, []
        return events

    def _end_block(self) -> list[AgentEvent]:
        if not self.kind:
            return []
        done = TextDone(self.kind, str(self.block), None)
        self.block, self.kind = self.block + 1, None
        return [done]

    def _tool(self, update: Message) -> list[AgentEvent]:
        call, status = turns.identifier(update["toolCallId"]), update.get("status")
        finished = status in ("completed", "failed")
        events: list[AgentEvent] = []
        if call not in self.started:
            if len(self.announced) + len(self.started) >= _MAX_OPEN_CALLS:
                raise ValueError("the CLI has too many tool calls open")
            events += self._end_block()
            name = self.announced.pop(call, "") or self._name(update)
            if not (finished or update.get("rawInput")):
                self.announced[call] = name
                return events
            self.started.append(call)
            events.append(ToolCall(call, name or "tool", turns.to_json(update.get("rawInput") or {})))
        if finished:
            self.started.remove(call)
            events.append(ToolResult(call, _output(update)))
        return events

    def _name(self, update: Message) -> str:
        found: Any = update
        for key in self.name_path:
            found = (found or {}).get(key)
        name = str(found or "")[:200]
        for server, (before, after) in self.mcp_names.items():
            if name.startswith(before) and name.endswith(after):
                return f"mcp__{server}__{name.removeprefix(before).removesuffix(after)}"
        return name


def _output(update: Message) -> str:
    if blocks := [part["content"] for part in update.get("content") or () if part["type"] == "content"]:
        return turns.text_of(blocks)
    raw = update.get("rawOutput") or ""
    return raw if isinstance(raw, str) else turns.to_json(raw)
