"""A turn's spans, by the GenAI conventions, from what it announces and from its log. Each is made when it ends."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import structlog
from opentelemetry.trace import SpanKind

from orchestrator.protocol.assembler import event_type
from orchestrator.protocol.money import COST
from orchestrator.protocol.response import answer_text
from orchestrator.settings.server import Settings
from orchestrator.traces.export import Exporter, Place, Span
from orchestrator.turns.journal import Journal
from orchestrator.turns.plan import Json
from orchestrator.turns.states import Event, State

log = structlog.get_logger()

MAX_NAME, MAX_CONTENT = 200, 8192
_PARTS = {
    State.PREPARING: "start_sandbox",
    State.WAITING: "approval",
    State.VALIDATING: "validate_answer",
    State.CHECKING: "check",
}
_VENDORS = {"gemini": "gcp.gemini", "bedrock": "aws.bedrock", "vertex": "gcp.vertex_ai", "azure": "azure.ai.openai"}
_TOKENS = {
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "cache_read_tokens": "gen_ai.usage.cache_read.input_tokens",
    "cache_write_tokens": "gen_ai.usage.cache_creation.input_tokens",
    "reasoning_tokens": "gen_ai.usage.reasoning.output_tokens",
}


class Traces:
    def __init__(self, settings: Settings, exporter: Exporter) -> None:
        self._settings = settings
        self._exporter = exporter
        self._turns: dict[str, _Turn] = {}

    def observe(self, kind: str, facts: Json) -> None:
        with _harmlessly():
            if kind == "turn_loaded":
                vendors = {model: self._vendor(offer.provider) for model, offer in facts["offers"].items()}
                turn = _Turn(self._exporter, facts["journal"], facts["redact"], vendors, self._settings.traces.content)
                self._turns[facts["response"]] = turn
            elif kind == "turn_step":
                self._turns[facts["response"]].step(facts["state"], facts["event"])
            elif kind == "turn_unloaded":
                self._turns.pop(facts["response"]).end()
            elif kind == "model_time" and facts["response"] in self._turns:  # A call may outlast its turn.
                self._turns[facts["response"]].model_call(facts)

    def _vendor(self, name: str) -> str:
        provider = self._settings.providers.get(name)
        name = provider.cloud.NAME if provider and provider.cloud else name
        return _VENDORS.get(name, name)


class _Turn:
    def __init__(
        self, exporter: Exporter, journal: Journal, redact: Callable[[str], str], vendors: Json, content: bool
    ) -> None:
        self._plan = plan = journal.plan
        self._exporter, self._journal, self._redact, self._vendors = exporter, journal, redact, vendors
        self._with_content = content and plan.response["store"]
        self._place = Place(plan.id, plan.traceparent)
        self._received_at = plan.received_at or plan.response["created_at"]
        self._state_began_at = time.time() if journal.recovered or plan.queued_at else self._received_at
        self._prompt = ""
        self._calls: dict[str, tuple[float, Json]] = {}  # Those that have no result yet.
        answered = {item["call_id"] for item in journal.assembler.output() if item["type"] == "function_call_output"}
        for item in journal.assembler.output():
            if item["type"] == "function_call" and item["call_id"] not in answered:
                self._calls[item["call_id"]] = time.time(), item
        journal.events.watcher = self._read

    def step(self, state: State, event: Event) -> None:
        plan, began_at, self._state_began_at = self._plan, self._state_began_at, time.time()
        if state is State.QUEUED and plan.queued_at and event not in (Event.NO_ROOM, Event.FENCED):
            # Once called, it has had its sandbox started since it was loaded.
            self._state_began_at = began_at
            self._send(Span("queue", plan.queued_at, began_at))
        elif name := _PARTS.get(state):
            self._send(Span(name, began_at, time.time(), error="failed" if event is Event.FAILED else None))
        if state is State.PREPARING and event is Event.PROMPTED and self._with_content:
            self._prompt = self._redact(plan.text)  # Only now are the session's secrets known.

    def model_call(self, call: Json) -> None:
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": self._vendors.get(call["model"]),
            "gen_ai.request.model": call["model"],
            "gen_ai.response.finish_reasons": [call["outcome"]],
            "fumehood.cost_usd": call["cost_usd"],
            **({} if call["estimated"] else {name: call[key] for key, name in _TOKENS.items()}),
        }
        error = call["outcome"] if call["outcome"] in ("cut", "rejected", "garbled") else None
        self._send(Span(f"chat {call['model']}", call["began_at"], time.time(), attributes, error, SpanKind.CLIENT))

    def end(self) -> None:
        """A turn that is left for another server has no end yet."""
        if not (body := self._journal.events.final):
            return
        for call_id in list(self._calls):
            self._tool_call(call_id, None)
        plan, usage = self._plan, body["usage"] or {}
        attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.provider.name": self._vendors.get(plan.model),
            "gen_ai.agent.id": plan.harness_id,
            "gen_ai.conversation.id": plan.session_id,
            "gen_ai.request.model": plan.model,
            "gen_ai.response.id": plan.id,
            "gen_ai.response.finish_reasons": [(body["incomplete_details"] or {}).get("reason", body["status"])],
            "gen_ai.output.type": "json" if plan.answer_format else "text",
            "gen_ai.input.messages": self._messages("user", self._prompt),
            "gen_ai.output.messages": self._messages("assistant", answer_text(body), finish_reason=body["status"]),
            "fumehood.tenant": plan.tenant,
            "fumehood.status": body["status"],
            "fumehood.cost_usd": body[COST]["usd"],
            **{name: usage.get(key) for key, name in _TOKENS.items()},
        }
        error = body["error"] and body["error"]["code"]
        self._exporter.send_task(self._place, Span("invoke_agent", self._received_at, time.time(), attributes, error))

    def _read(self, lines: list[str]) -> None:
        with _harmlessly():
            for item in (json.loads(line)["item"] for line in lines if event_type(line) == "response.output_item.done"):
                if item["type"] == "function_call":
                    self._calls[item["call_id"]] = time.time(), item
                elif item["type"] == "function_call_output" and item["call_id"] in self._calls:
                    self._tool_call(item["call_id"], item["output"])

    def _tool_call(self, call_id: str, result: str | None) -> None:
        began_at, call = self._calls.pop(call_id)
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": (name := call["name"][:MAX_NAME]),
            "gen_ai.tool.call.id": call_id[:MAX_NAME],
            "gen_ai.tool.call.arguments": self._content(call["arguments"]),
            "gen_ai.tool.call.result": self._content(result),
        }
        error = "no_result" if result is None else None
        self._send(Span(f"execute_tool {name}", began_at, time.time(), attributes, error))

    def _content(self, text: str | None) -> str | None:
        if not (self._with_content and text):
            return None
        return text if len(text) <= MAX_CONTENT else f"{text[:MAX_CONTENT]} [{len(text) - MAX_CONTENT} more characters]"

    def _messages(self, role: str, text: str, **facts: str) -> str | None:
        content = self._content(text)
        return content and json.dumps([{"role": role, "parts": [{"type": "text", "content": content}], **facts}])

    def _send(self, span: Span) -> None:
        self._exporter.send_part(self._place, span)


@contextmanager
def _harmlessly() -> Iterator[None]:
    """This runs inside a turn, which a fault here must not end."""
    try:
        yield
    except Exception:
        log.exception("a span was lost")
