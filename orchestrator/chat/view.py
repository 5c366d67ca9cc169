"""A turn's events, and its response, as a chat shows them. No I/O."""

import json
import re
from collections.abc import Iterator
from itertools import groupby
from typing import Literal

from orchestrator.chat.history import SECRET_FOLLOWS
from orchestrator.protocol.answers.chat import ChatUsage, FinishReason, TaskFacts
from orchestrator.protocol.assembler import APPROVAL, TERMINAL, WAIT, event_type, message_text
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.response import Json, answer_text, citations_of

Field = Literal["content", "reasoning_content"]

ARGUMENTS_SHOWN = 200
WITHDRAWN = "[The model's reply was cut off. Disregard the text above, back to the last break.]"
WITHHELD = "messages.withheld"  # Among the ignored fields.
_DELTAS: dict[str, Field] = {
    "response.output_text.delta": "content",
    "response.reasoning_summary_text.delta": "reasoning_content",
}
_READ = {*TERMINAL, *_DELTAS, "response.created", "response.output_item.added", "response.output_item.done"}
# The incomplete endings that the format has a word for.
_PLAIN: dict[str, FinishReason] = {"max_output_tokens": "length", "content_filter": "content_filter"}


class View:
    """The agent's own calls are progress, never `tool_calls`, which a client would run."""

    def __init__(self) -> None:
        self.final: Json | None = None
        self._is_typed = False
        self._last: dict[Field, str] = {}  # The item that each field's text last came from.
        self._shown: set[str] = set()

    def deltas(self, lines: list[str]) -> list[tuple[Field, str]]:
        pieces = (piece for line in lines if event_type(line) in _READ for piece in self._pieces(json.loads(line)))
        return [(field, "".join(text for _, text in run)) for field, run in groupby(pieces, lambda piece: piece[0])]

    def _pieces(self, event: Json) -> Iterator[tuple[Field, str]]:
        kind, item = event["type"], event.get("item", {})
        if field := _DELTAS.get(kind):
            self._shown.add(event["item_id"])
            yield self._piece(field, event["item_id"], event["delta"])
        elif kind == "response.created":
            self._is_typed = _is_typed(event["response"])
        elif kind in TERMINAL:
            self.final = event["response"]
            if closing := _closing(event["response"]):
                yield self._piece("content", "closing", closing)
        elif kind == "response.output_item.added":
            if item["type"] == APPROVAL:
                notice = (
                    f"[Waiting for a person's approval: see the console, or `fumehood approvals show {item['id']}`.]"
                )
                yield self._piece("reasoning_content" if self._is_typed else "content", item["id"], notice)
            elif item["type"] == WAIT:
                yield self._piece("reasoning_content", item["id"], _code(item["message"]))
        elif item["type"] == "function_call":
            call = f"{item['name'][:ARGUMENTS_SHOWN]} {item['arguments'][:ARGUMENTS_SHOWN]}"
            yield self._piece(
                "reasoning_content", item["id"], _code(call + "..." * (len(item["arguments"]) > ARGUMENTS_SHOWN))
            )
        elif item["type"] == "message" and item["id"] in self._shown and not message_text(item):
            yield self._piece("content", "withdrawn", WITHDRAWN)  # A chunk cannot be taken back.

    def _piece(self, field: Field, source: str, text: str) -> tuple[Field, str]:
        is_new = self._last.setdefault(field, source) != source
        self._last[field] = source
        return field, "\n\n" * is_new + text


def whole_text(response: Json) -> str:
    return "\n\n".join(filter(None, (answer_text(response), _closing(response))))


def finish_reason(response: Json) -> FinishReason:
    """Raises if the turn gave no answer: clients take any reason, even `error`, for a success."""
    reason = _reason(response)
    if response["status"] == "completed":
        return "stop"
    if reason in _PLAIN:
        return _PLAIN[reason]
    if reason and not _is_typed(response):
        return "stop" if reason == "input_required" else "length"
    error = response["error"] or {
        "code": f"fumehood_{response['status']}",
        "message": f"The task stopped before it had an answer: {reason}." if reason else "The task was cancelled.",
    }
    detail = (error.get("detail") or {}) | {"response_id": response["id"]}
    # Clients and their routers send a request again after a 409 or a 5xx.
    raise UhpError(error["code"], error["message"], detail=detail, status=424, headers={"x-should-retry": "false"})


def usage_of(response: Json) -> ChatUsage | None:
    if not (usage := response["usage"]):
        return None
    return {
        "prompt_tokens": usage["input_tokens"],
        "completion_tokens": usage["output_tokens"],
        "total_tokens": usage["total_tokens"],
        "prompt_tokens_details": {"cached_tokens": usage["input_tokens_details"]["cached_tokens"]},
        "completion_tokens_details": usage["output_tokens_details"],
    }


def facts_of(response: Json) -> TaskFacts:
    return {
        "id": response["id"],
        "status": response["status"],
        "incomplete_details": response["incomplete_details"],
        "previous_response_id": response["previous_response_id"],
        "model": response["model"],
        "metadata": response["metadata"],
        "fumehood_cost": response.get("fumehood_cost"),
    }


def _closing(response: Json) -> str:
    """What the format has no place for. With the session's id, chats that made files never look alike."""
    reason, metadata, notes = _reason(response), response["metadata"], []
    if _is_typed(response) or response["status"] not in ("completed", "incomplete"):
        return ""
    if WITHHELD in metadata.get("ignored_fields", ()):
        notes.append("[Your last message was kept from the agent, since it may hold the secret that was asked for.]")
    if reason and reason not in (*_PLAIN, "input_required"):
        notes.append(f"[The task stopped early: {reason}.]")
    if names := [_code(citation["filename"]) for citation in citations_of(response)]:
        more = [f"and {count} more"] if (count := metadata.get("fumehood_uncited_files")) else []
        notes.append("\n- ".join([f"Files in the session `{metadata['session_id']}`:", *names, *more]))
    if any(item["type"] == "input_request" and item["kind"] == "secret" for item in response["output"]):
        notes.append(SECRET_FOLLOWS)
    return "\n\n".join(notes)


def _reason(response: Json) -> str:
    return str((response["incomplete_details"] or {}).get("reason", ""))


def _is_typed(response: Json) -> bool:
    return "text" in response


def _code(text: str) -> str:
    """Applications show Markdown, and would load an image that a file's name spelled out."""
    text = "".join(each if each.isprintable() else " " for each in text)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if len(fence) > 1 else f"`{text}`"
