"""Turns ACP's `session/update` notifications into events."""

import re
from typing import Any

from pydantic import BaseModel, Field

from orchestrator.adapters import turns
from orchestrator.adapters.interface import Message
from orchestrator.protocol.events import AgentEvent, TextAbandoned, TextDelta, TextDone, TextKind, ToolCall, ToolResult
from orchestrator.settings.bases import AcpDialect

_CHUNKS: dict[str, TextKind] = {"agent_message_chunk": "message", "agent_thought_chunk": "reasoning"}
_MAX_OPEN_CALLS = 256
_MAX_NAME = 256
_MAX_PRINTED = 64_000
_MOST_ASIDES = 16  # Kilo Code writes three summaries at once.


class Updates(BaseModel):
    """ACP confirms no text, so a block ends when something else begins."""

    dialect: AcpDialect = AcpDialect()
    servers: list[str] = Field(default=[])
    error: str = ""  # The CLI reported this as text, and the model has not been heard since.
    # The ids of the newest messages that are not for the user, such as summaries. A profile's plugin names them.
    asides: list[str] = Field(default=[])
    block: int = 0
    kind: TextKind | None = None
    announced: dict[str, str] = Field(default={})  # Call id to name, until the arguments are known.
    titles: dict[str, str] = Field(default={})  # Of those among them that came with nothing else.
    started: list[str] = Field(default=[])
    mcp_calls: list[str] = Field(default=[])  # Those of `started` that went to an MCP server.
    printed: dict[str, str] = Field(default={})  # Call id to output, from CLIs that stream it as a terminal's.

    def read(self, update: Message) -> list[AgentEvent]:
        if update["sessionUpdate"] == "fumehood_aside":
            named = turns.identifier(update["messageId"])
            self.asides = [*(each for each in self.asides if each != named), named][-_MOST_ASIDES:]
        if update.get("messageId") in self.asides:
            return []
        if kind := _CHUNKS.get(update["sessionUpdate"]):
            return self._text(kind, update["content"].get("text", ""))
        return self._tool(update) if update["sessionUpdate"] in ("tool_call", "tool_call_update") else []

    def abandon(self) -> list[AgentEvent]:
        return [TextAbandoned()] if self.end_block() else []

    def close(self, *, completed: bool) -> list[AgentEvent]:
        events = self.end_block() if completed else self.abandon()
        if completed:  # Some CLIs never report the end of a call.
            events += [ToolResult(call, "") for call in self.started]
        self.announced, self.started, self.mcp_calls, self.printed, self.error = {}, [], [], {}, ""
        self.titles = {}
        return events

    def _text(self, kind: TextKind, text: str) -> list[AgentEvent]:
        if _is(self.dialect.error_pattern, text):
            self.error = turns.reason(text)
            return self.abandon()
        if not text or _is(self.dialect.notice_pattern, text):
            return []
        events = []
        if kind != self.kind:
            events, self.kind, self.error = self.end_block(), kind, ""
        return [*events, TextDelta(kind, str(self.block), text)]

    def end_block(self) -> list[AgentEvent]:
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
            name = self.announced.pop(call, "") or self._name(update)
            arguments = update.get("rawInput") or {}
            # A pending call may show only its folder so far.
            known = bool(set(arguments) - {"cwd"}) if status == "pending" else arguments or update.get("title")
            # goose says only with the result which call it has refused.
            if not (finished or (known and (name or arguments))):
                self.announced[call] = name
                self.titles |= {call: str(update["title"])[:_MAX_NAME]} if known and "rawInput" not in update else {}
                return []
            update = ({"title": self.titles.pop(call)} if call in self.titles else {}) | update
            # The model never finished this call. The text before it stays open, since it may be about to start again.
            if status == "failed" and (cut := self.dialect.cut_call_pattern) and re.search(cut, turns.to_json(update)):
                return []
            events += self.end_block()
            if "rawInput" not in update and "title" in update:
                arguments = {"summary": update["title"]}
            self.started.append(call)
            self.mcp_calls += [call] if name.startswith("mcp__") else []
            self.error = ""
            events.append(ToolCall(call, name or "tool", turns.to_json(arguments)))
        if terminal := (update.get("_meta") or {}).get("terminal_output"):
            self._print(call, terminal["data"])
        if finished:
            self.started.remove(call)
            printed = self.printed.pop(call, "")
            output = _output(update) or printed
            if call in self.mcp_calls:
                self.mcp_calls.remove(call)
                output = _mcp_output(update)
            events.append(ToolResult(call, output, status == "failed"))
        return events

    def _print(self, call: str, data: str) -> None:
        text = self.printed.pop(call, "") + data
        room = max(1, _MAX_PRINTED - sum(map(len, self.printed.values())))
        self.printed[call] = text if len(text) <= room else f"[earlier output left out]\n{text[-room:]}"

    def _name(self, update: Message) -> str:
        if name := self.dialect.tool_name_by_kind.get(update.get("kind", "")):
            return name
        field: Any = update
        for key in self.dialect.tool_name_field.split("."):
            field = (field or {}).get(key)
        found = re.match(self.dialect.tool_name_pattern, str(field or "")[:_MAX_NAME])
        name = found[0] if found else ""
        for server in sorted(self.servers, key=len, reverse=True):
            before, _, after = self.dialect.mcp_tool_name.replace("${server}", server).partition("${tool}")
            if name.startswith(before) and name.endswith(after):
                return f"mcp__{server}__{name.removeprefix(before).removesuffix(after)}"
        return name


def _is(pattern: str | None, text: str) -> bool:
    return bool(pattern and re.match(pattern, text))


def _output(update: Message) -> str:
    if blocks := [part["content"] for part in update.get("content") or () if part["type"] == "content"]:
        return turns.text_of(blocks)
    raw = update.get("rawOutput") or ""
    return raw if isinstance(raw, str) else turns.to_json(raw)


def _mcp_output(update: Message) -> str:
    """Copilot names a result's media only in the server's own blocks, which it passes on under `contents`."""
    raw, output = update.get("rawOutput"), _output(update)
    if isinstance(raw, dict) and isinstance(blocks := raw.get("contents"), list):
        media = turns.text_of([block for block in blocks if block["type"] in ("image", "audio", "resource_link")])
        output = "\n".join(filter(None, (output, media)))
    return turns.as_failure(output) if update["status"] == "failed" else output
