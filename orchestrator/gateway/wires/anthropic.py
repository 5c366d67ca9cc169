"""Anthropic Messages."""

import re
from collections.abc import Mapping

from orchestrator.gateway import sse
from orchestrator.gateway.documents import Json, lenient, table, tables
from orchestrator.gateway.extras import count
from orchestrator.gateway.interface import Usage
from orchestrator.gateway.wires.reply import Reply, Step
from orchestrator.gateway.wires.screen import Route, Screen, by_prefix, kind_of, many, one, parts, whole_number
from orchestrator.settings.providers import Effort, Provider

SAFE = {
    *("model", "messages", "system", "max_tokens", "stream", "stop_sequences", "thinking", "tools", "tool_choice"),
    *("output_config", "metadata", "cache_control", "temperature", "top_p", "top_k", "context_management"),
}
GUARDED = {"mcp_servers": "hosted_mcp", "container": "code_execution"} | dict.fromkeys(
    ("thread", "diagnostics", "resumption", "fallbacks", "fallback_credit_token", "compaction")
)
OWN_TOOLS = ("bash_", "text_editor_", "memory_", "computer_", "browser_toolset_", "wait_")
HOSTED_TOOLS = {
    "web_search_": "web_search",
    "web_fetch_": "web_fetch",
    "code_execution_": "code_execution",
    "mcp_toolset": "hosted_mcp",
}
PLAIN_BLOCKS = {"text", "thinking", "redacted_thinking", "browser_state"}
# By name, without the date. Betas that change the price, or start more work at the provider, are absent.
BETAS = {
    *("claude-code", "interleaved-thinking", "fine-grained-tool-streaming", "context-management", "effort"),
    *("prompt-caching", "prompt-caching-scope", "structured-outputs", "token-counting", "token-efficient-tools"),
    *("thinking-binding-controls", "redact-thinking", "adaptive-thinking", "advanced-tool-use", "computer-use"),
    *("thinking-token-count", "thinking-display-updates", "per-turn-control"),
    *("mid-conversation-system", "mid-conversation-system-clear-at", "mid-conversation-tool-changes"),
    *("mid-conversation-output-config", "inline-tools", "thinking-display-titles", "dev-full-thinking"),
    *("model-context-window-exceeded", "output-128k", "task-budgets"),
}
BETAS_FOR = {"web-search": "web_search", "web-fetch": "web_fetch", "mcp-client": "hosted_mcp"}
BETAS_FOR |= {"files-api": "stored_files", "code-execution": "code_execution"}
MIN_THINKING = 1024
TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,128}")
OPTIONAL: tuple[str, ...] = ("temperature", "top_p", "top_k", "metadata", "context_management", "output_config.effort")


def route(target: str) -> Route | None:
    path = target.removesuffix("?beta=true")
    return {"/v1/messages": Route(target), "/v1/messages/count_tokens": Route(target, "count")}.get(path)


def url(base_url: str, route: Route) -> str:
    # A provider that also speaks OpenAI's wires has a base URL that ends in /v1.
    return base_url.removesuffix("/v1") + route.target


def headers(sent: Mapping[str, str], key: str, provider: Provider) -> dict[str, str]:
    version = sent.get("anthropic-version", "")
    return {
        "x-api-key": key,
        "anthropic-version": version if re.fullmatch(r"[0-9-]{10}", version) else "2023-06-01",
        "anthropic-beta": ",".join(betas(sent, provider, relayed=True)),
    }


def betas(sent: Mapping[str, str], provider: Provider, *, relayed: bool) -> list[str]:
    known = {*BETAS, *BETAS_FOR, *provider.extra_betas}
    return [
        beta
        for beta in filter(None, map(str.strip, sent.get("anthropic-beta", "").split(",")))
        if relayed == (beta in known or re.sub(r"-[0-9]{4}-?[0-9]{2}-?[0-9]{2}$", "", beta) in known)
    ]


def check(body: Json, route: Route, screen: Screen) -> Json:
    screen.model(body.get("model"))
    body = screen.fields(body, SAFE, GUARDED)
    for edit in many(one(body.get("context_management") or {}, "context_management").get("edits"), "edits"):
        if not kind_of(edit).startswith("clear_"):
            raise screen.denial(f"the context edit '{kind_of(edit)}'")
    _cache(body)
    body["tools"] = [tool for tool in many(body.get("tools"), "tools") if _keeps(tool, screen)]
    _blocks(body, "system", screen)
    for message in many(body.get("messages"), "messages"):
        _blocks(message, "content", screen)
    screen.names.fit(table(body.get("tool_choice")))
    forced = table(body.get("tool_choice")).get("name")
    if not body["tools"] or (forced and all(tool.get("name") != forced for tool in body["tools"])):
        body.pop("tool_choice", None)
    if not body["tools"]:
        del body["tools"]
    return body


def _cache(holder: Json) -> None:
    if "cache_control" in holder:
        table(holder["cache_control"]).pop("ttl", None)  # A longer life costs more.


def _keeps(tool: Json, screen: Screen) -> bool:
    _cache(tool)
    kind = kind_of(tool, "custom")
    if kind == "custom" or kind.startswith(OWN_TOOLS):
        return screen.own_tool(tool)
    return screen.hosted_tool(by_prefix(kind, HOSTED_TOOLS))


def _blocks(holder: Json, key: str, screen: Screen) -> None:
    if blocks := parts(holder.get(key), key):
        kept = [block for block in blocks if _block(block, screen)]
        holder[key] = kept or [{"type": "text", "text": "(A tool that is not available was left out.)"}]


def _block(block: Json, screen: Screen) -> bool:
    _cache(block)
    kind = kind_of(block)
    if kind in ("tool_result", "search_result"):
        _blocks(block, "content", screen)
    elif kind in ("image", "document"):
        _source(one(block.get("source"), "source"), screen)
    elif kind in ("tool_addition", "tool_removal"):
        tool = one(block.get("tool"), "tool")
        if tool.get("definition") is not None:
            return _keeps(one(tool["definition"], "definition"), screen)
        return _refers(tool, "name", screen)
    elif kind == "tool_reference":
        return _refers(block, "tool_name", screen)
    elif kind == "tool_use":
        screen.names.fit(block)
    elif kind == "container_upload":
        screen.require("stored_files")
    elif kind in ("server_tool_use", "mcp_tool_use") or kind.endswith("_tool_result"):
        screen.hosted_history(kind)
        fetched = table(table(block.get("content")).get("content"))
        if "source" in fetched:
            _source(one(fetched["source"], "source"), screen)
    elif kind not in PLAIN_BLOCKS:
        raise screen.denial(f"content of type '{kind}'")
    return True


def _refers(holder: Json, key: str, screen: Screen) -> bool:
    is_disabled = screen.disabled.covers(holder.get(key))
    screen.names.fit(holder, key)
    return not is_disabled


def _source(source: Json, screen: Screen) -> None:
    kind = kind_of(source)
    if kind == "base64":
        screen.inline(source.get("data"))
    elif kind == "content":
        _blocks(source, "content", screen)
    elif kind != "text":
        screen.require({"url": "url_images", "file": "stored_files"}.get(kind, f"a source of type '{kind}'"))


def output_cap(body: Json) -> tuple[int | None, int]:
    asked = whole_number(body, "max_tokens")
    least = MIN_THINKING + 1 if whole_number(table(body.get("thinking")), "budget_tokens") else 1
    return asked, least if asked is None else min(least, asked)


def clamp(body: Json, cap: int) -> None:
    body["max_tokens"] = cap
    thinking = table(body.get("thinking"))
    if (thinking.get("budget_tokens") or 0) >= cap:
        thinking["budget_tokens"] = cap - 1


def set_effort(body: Json, effort: Effort) -> None:
    body["output_config"] = table(body.get("output_config")) | {"effort": effort}
    for message in tables(body.get("messages")):  # A message can change it for what follows.
        if "effort" in (config := table(message.get("output_config"))):
            config["effort"] = effort


def error(status: int, message: str) -> Json:
    kind = "api_error" if status >= 500 else "invalid_request_error"
    return {"type": "error", "error": {"type": kind, "message": message}}


class _Reply(Reply):
    def __init__(self) -> None:
        super().__init__()
        self._counts: Json = {}
        self._open: Json = {}
        self._is_call = False

    def event(self, raw: bytes) -> Step:
        if raw.startswith(b"event: content_block_delta\n"):
            return self._delta(raw)
        event = lenient(sse.field(raw))
        match event.get("type"):
            case "message_start":
                self._count(table(event.get("message")).get("usage"))
                return Step.HOLD
            case "content_block_start":
                self._open = table(event.get("content_block"))
                self._is_call = str(self._open.get("type")).endswith("tool_use")
                if self._is_call:
                    self.of_a_call(raw, is_own=self._open["type"] == "tool_use")
                self.said(self._open.get("text"))
                return Step.PASS if self.has_begun else Step.HOLD
            case "content_block_delta":
                return self._delta(raw)
            case "content_block_stop":
                return Step.PASS if self._tool(self._open) else Step.HOLD
            case "message_delta":
                self._count(event.get("usage"))
                self.stopped(table(event.get("delta")).get("stop_reason") or self.reason)
                return Step.HOLD
            case "message_stop":
                self.complete = True
                return Step.END
            case _ if event.get("type") == "error" or event.get("error") or raw.startswith(b"event: error"):
                return self.fail(event.get("error"))
            case _:
                return Step.ASIDE

    def _delta(self, raw: bytes) -> Step:
        self.generated(raw, b"text")
        if self._is_call:
            self.of_a_call(raw)
        return Step.PASS

    def whole(self, body: Json) -> None:
        self.complete = isinstance(body.get("content"), list)
        self._count(body.get("usage"))
        self.stopped(body.get("stop_reason"))
        for block in tables(body.get("content")):
            self._tool(block)
            self.said(block.get("text"))

    def _tool(self, block: Json) -> bool:
        self.extras.of_anthropic_block(block)
        if is_tool := str(block.get("type")).endswith("tool_use"):
            self.called(block.get("name"))
        return is_tool

    def _count(self, usage: object) -> None:
        # Later counts replace earlier ones, except where they are null.
        self._counts |= {name: value for name, value in table(usage).items() if value}
        if self._counts:
            self.extras.of_anthropic_usage(self._counts)
            read, written = (count(self._counts, f"cache_{way}_input_tokens") for way in ("read", "creation"))
            fresh, output = count(self._counts, "input_tokens"), count(self._counts, "output_tokens")
            self.usage = Usage(fresh + read + written, output, read, written)


def reply() -> Reply:
    return _Reply()
