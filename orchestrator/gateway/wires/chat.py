"""OpenAI Chat Completions, and the many servers that copy it."""

import re
from collections.abc import Mapping

from orchestrator.gateway import sse
from orchestrator.gateway.documents import Json, lenient, table, tables
from orchestrator.gateway.extras import count
from orchestrator.gateway.interface import Usage
from orchestrator.gateway.wires import responses
from orchestrator.gateway.wires.reply import Reply, Step
from orchestrator.gateway.wires.screen import Route, Screen, by_prefix, kind_of, many, one, parts, whole_number
from orchestrator.settings.providers import Effort, Provider

CAPS = ("max_completion_tokens", "max_tokens")
SAFE = {
    *("model", "messages", "tools", "tool_choice", "functions", "function_call", "parallel_tool_calls", "stream"),
    *("response_format", "reasoning_effort", "verbosity", "stream_options", "stop", "seed", "metadata", "user"),
    *("safety_identifier", "prompt_cache_key", "temperature", "top_p", "frequency_penalty", "presence_penalty"),
    *("logit_bias", "logprobs", "top_logprobs", "store", *CAPS),
}
GUARDED = {"web_search_options": "web_search", "moderation": None}
PARTS = {"text", "refusal", "input_audio", "image_url", "file"}
RESULT_KEYS = {"role", "content", "tool_call_id", "cache_control"}
TOOL_NAME = responses.TOOL_NAME
OPTIONAL: tuple[str, ...] = (
    *("store", "stream_options", "reasoning_effort", "verbosity", "parallel_tool_calls", "temperature", "top_p"),
    *("frequency_penalty", "presence_penalty", "seed", "user", "safety_identifier", "prompt_cache_key", *CAPS),
)

_NOTABLE = re.compile(rb'"(?:finish_reason":\s*"|usage":\s*\{|name":\s*"|refusal":\s*"[^"]|content":\s*\[|error")')

url = responses.url
error = responses.error


def route(target: str) -> Route | None:
    return Route(target) if target == "/v1/chat/completions" else None


def headers(sent: Mapping[str, str], key: str, provider: Provider) -> dict[str, str]:
    return {"authorization": key and f"Bearer {key}"}


def check(body: Json, route: Route, screen: Screen) -> Json:
    screen.model(body.get("model"))
    body = screen.fields(body, SAFE, GUARDED) | {"store": False}
    body.pop("metadata", None)  # OpenAI takes it only with store.
    if body.get("stream"):
        body["stream_options"] = table(body.get("stream_options")) | {"include_usage": True}
    for message in many(body.get("messages"), "messages"):
        if message.get("audio"):
            screen.require("stored_files")
        message.pop("tools", None)  # Some servers read tools from a developer message.
        for call in tables(message.get("tool_calls")):
            screen.names.fit(_named(call))
        # A CLI that resumes adds keys of its own, or loses some. That voids the provider's cache, or is refused.
        for key in message.keys() - RESULT_KEYS:
            if message.get("role") == "tool" or key.startswith("_"):
                del message[key]
        for part in parts(message.get("content"), "content"):
            if kind_of(part) not in PARTS:
                raise screen.denial(f"content of type '{kind_of(part)}'")
            screen.references(part)
            screen.references(one(part.get("file") or {}, "file"))
            screen.inline(table(part.get("input_audio")).get("data"))
    tools = [tool for tool in many(body.get("tools"), "tools") if _keeps(tool, screen)]
    screen.names.fit(_named(table(body.get("tool_choice"))))
    _offer(body, "tools", "tool_choice", tools)
    functions = [each for each in many(body.get("functions"), "functions") if screen.own_tool(each)]
    _offer(body, "functions", "function_call", functions)
    if not tools:
        body.pop("parallel_tool_calls", None)
    return body


def _named(tool: Json) -> Json:
    inner = table(tool.get(kind_of(tool, "function")))
    return inner if "name" in inner else tool


def _name(tool: Json) -> object:
    return _named(tool).get("name")


def _keeps(tool: Json, screen: Screen) -> bool:
    kind = kind_of(tool, "function")
    if kind in ("function", "custom"):
        return screen.own_tool(_named(tool))
    return screen.hosted_tool(by_prefix(kind, responses.HOSTED_TOOLS))


def _offer(body: Json, key: str, choice_key: str, tools: list[Json]) -> None:
    choice = body.get(choice_key)
    if not tools or (isinstance(choice, dict) and _name(choice) not in [_name(tool) for tool in tools]):
        body.pop(choice_key, None)
    if tools:
        body[key] = tools
    else:
        body.pop(key, None)


def output_cap(body: Json) -> tuple[int | None, int]:
    asked = [cap for name in CAPS if (cap := whole_number(body, name))]
    for name in CAPS:
        # Servers differ in which of the two wins, and some read 0 as no cap.
        if body.pop(name, None):
            body[name] = min(asked)
    return min(asked, default=None), 1


def clamp(body: Json, cap: int) -> None:
    body.update(dict.fromkeys([name for name in CAPS if name in body] or CAPS[:1], cap))


def set_effort(body: Json, effort: Effort) -> None:
    body["reasoning_effort"] = effort


class _Reply(Reply):
    def event(self, raw: bytes) -> Step:
        flows = self.generated(raw, b"content") or self.has_begun
        # Some CLIs run a call once its arguments parse, and forget the whole reply if the stream is then cut.
        step = Step.PASS if flows and not self.tool_calls else Step.HOLD
        if self.tool_calls:
            self.of_a_call(raw, is_own=True)
        if not self.complete and raw.startswith(b"data: {") and not _NOTABLE.search(raw):
            return step
        data = sse.field(raw)
        if data.strip() == b"[DONE]":
            return Step.END
        chunk = lenient(data)
        if chunk.get("error") or chunk.get("object") == "error" or raw.startswith(b"event: error"):
            return self.fail(chunk.get("error") or chunk)
        self._read(chunk, "delta")
        if self.tool_calls and not self.is_calling:
            self.of_a_call(raw, is_own=True)
        return Step.ASIDE if not chunk else Step.HOLD if self.complete or self.tool_calls else step

    def whole(self, body: Json) -> None:
        self._read(body, "message")
        self.complete = bool(tables(body.get("choices")))

    def _read(self, body: Json, key: str) -> None:
        self.extras.of_openai(body)
        for choice in tables(body.get("choices")):
            message = table(choice.get(key))
            for call in tables(message.get("tool_calls")):
                self.called(table(call.get("function") or call.get("custom")).get("name"))
            self.called(table(message.get("function_call")).get("name"))
            self.said(message.get("refusal"))
            self.said(message.get("content") if key == "message" else None)
            for part in tables(message.get("content")):  # Mistral's form, for a model that reasons.
                self.said(part.get("text"))
            if reason := choice.get("finish_reason"):
                self.complete = True
                self.stopped(reason)
        if usage := table(body.get("usage")):
            details = usage.get("prompt_tokens_details")
            cached = count(details, "cached_tokens"), count(details, "cache_write_tokens")
            reasoning = count(usage.get("completion_tokens_details"), "reasoning_tokens")
            input = count(usage, "prompt_tokens")
            # xAI and Google bill reasoning that only the total shows.
            output = max(count(usage, "completion_tokens"), count(usage, "total_tokens") - input)
            self.usage = Usage(input, output, *cached, reasoning)


def reply() -> Reply:
    return _Reply()
