"""What the adapters share: a prompt waits for the handshake, and each prompt ends exactly once."""

import hashlib
import json
import re
from abc import abstractmethod
from contextlib import suppress
from typing import Any, Literal

from pydantic import Field

from orchestrator.adapters.interface import Adapter, Message, Prompt, Step
from orchestrator.protocol import parsing
from orchestrator.protocol.events import Joined, McpUnavailable, TurnEnded

NO_CONTEXT = "<fumehood-context></fumehood-context>"  # Before a prompt that a CLI would take for a command of its own.
MCP_START_SECONDS = 20
MCP_CALL_SECONDS = 24 * 60 * 60  # The longest turn: `ask_user` waits for a person.
_MAX_ID = 256
_MAX_REASON = 2000


class TurnTaker(Adapter):
    waiting: Prompt | None = None
    running: bool = False
    interrupting: bool = False
    missing: dict[str, str] = Field(default={})  # MCP server to the reason.
    denied: list[str] = Field(default=[])  # Calls that have been shown with their reason.

    @abstractmethod
    def _start(self, prompt: Prompt) -> Step: ...

    @abstractmethod
    def _stop(self) -> Step: ...

    def prompt(self, prompt: Prompt) -> Step:
        if self.broken:
            return self._end("failed", self.broken)
        if not self.ready:
            self.waiting = prompt
            return Step()
        self.running = True
        step = self._start(prompt)
        step.events += [McpUnavailable(server, reason) for server, reason in self.missing.items()]
        return step

    def interrupt(self) -> Step:
        if self.waiting:
            return self._end("interrupted")
        if not self.running or self.interrupting:
            return Step()
        self.interrupting = True
        return self._stop()

    def _handshake_over(self, failure: str = "") -> Step:
        self.ready, self.broken = True, reason(failure)
        prompt, self.waiting = self.waiting, None
        return self.prompt(prompt) if prompt else Step()

    def _unavailable(self, report: Message, servers: list[str]) -> Step:
        """`report` comes from `stdio_watch`."""
        server, why = report["server"], reason(report["reason"])
        if server in self.missing or server not in servers:
            return Step()
        self.missing[server] = why
        return Step([McpUnavailable(server, why)] if self.running else [])

    def _join(self, steer_id: str) -> Step:
        if steer_id not in self.offered:
            return Step()
        self.offered.remove(steer_id)
        return Step([Joined(steer_id)])

    def _end(self, outcome: Literal["completed", "interrupted", "failed"], error: str = "") -> Step:
        self.waiting, self.running, self.interrupting, self.offered = None, False, False, []
        return Step([TurnEnded(outcome, reason(error))])


def identifier(value: object) -> str:
    """An id from the CLI that is safe to keep in the state."""
    if not isinstance(value, str) or not 0 < len(value) <= _MAX_ID:
        raise ValueError("the CLI sent a malformed id")
    return value


def reason(value: object) -> str:
    return str(value)[:_MAX_REASON]


def to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def text_of(content: Any) -> str:
    """A tool's output, given as a string or as MCP-style blocks."""
    if isinstance(content, str):
        return content
    return "\n".join(map(_block, content or ()))


def _block(block: Message) -> str:
    """Bytes are named and not copied: a result is text."""
    if block["type"] == "text":
        return block["text"]  # type: ignore[no-any-return]
    inner = block.get("resource") or block.get("source") or block
    facts = [inner[key] for key in ("name", "uri", "mimeType", "media_type") if inner.get(key)]
    label = f"[{block['type']}: {' '.join(facts)}]" if facts else f"[{block['type']}]"
    return f"{label}\n{inner['text']}" if inner.get("text") else label


def mcp_text(result: Message) -> str:
    """Servers are asked to repeat their structured content as text, and not all do."""
    text, structured = text_of(result.get("content")), result.get("structuredContent")
    if structured is None:
        return text
    with suppress(ValueError):
        if parsing.load_leniently(text.encode()) == structured:
            return text
    return "\n".join(filter(None, (text, to_json(structured))))


def as_failure(output: str) -> str:
    """A result has no field that says it is an error, so its text has to."""
    return output if re.search("error|fail|^exit code", output[:200], re.IGNORECASE) else f"Error: {output}"


def turn_instructions(prompt: Prompt) -> str:
    """No CLI can take a message out of its history, so the message states its own scope."""
    return f"Instructions for the next user message only; they lapse once it is answered:\n{prompt.instructions}"


def reminder(note: str) -> str:
    return f"<system-reminder>\n{note}\n</system-reminder>\n"


def digest(system_prompt: str) -> str:
    """Kept in `conversation` by adapters whose CLI holds on to its first system prompt, to notice a change."""
    return hashlib.sha256(system_prompt.encode()).hexdigest()[:16]


def replacement(system_prompt: str) -> str:
    withdrawn = "The operator's standing instructions given earlier in this conversation are withdrawn."
    return f"{withdrawn} These replace them:\n{system_prompt}" if system_prompt else withdrawn
