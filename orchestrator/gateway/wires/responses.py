"""OpenAI Responses."""

import re
from collections.abc import Mapping

from orchestrator.gateway import sse
from orchestrator.gateway.documents import Json, lenient, serialise, table, tables
from orchestrator.gateway.extras import count
from orchestrator.gateway.interface import Usage
from orchestrator.gateway.wires.calls import OWN_ITEMS
from orchestrator.gateway.wires.reply import Reply, Step
from orchestrator.gateway.wires.screen import Route, Screen, by_prefix, kind_of, many, one, parts, whole_number
from orchestrator.settings.providers import Effort, Provider

SAFE = {
    *("model", "input", "instructions", "tools", "tool_choice", "parallel_tool_calls", "reasoning", "text", "include"),
    *("stream", "stream_options", "max_output_tokens", "temperature", "top_p", "top_logprobs", "truncation", "image"),
    *("metadata", "prompt_cache_key", "safety_identifier", "user", "client_metadata", "store"),
}
GUARDED: dict[str, str | None] = dict.fromkeys(
    (
        *("background", "background_options", "previous_response_id", "conversation", "prompt", "storage_routing"),
        *("moderation", "multi_agent", "context_management"),
    )
)
OWN_TOOLS = {"function", "custom", "apply_patch", "local_shell", "computer", "computer_use_preview"}
HOSTED_TOOLS = {"web_search": "web_search", "mcp": "hosted_mcp", "file_search": "stored_files"}
HOSTED_TOOLS |= dict.fromkeys(("code_interpreter", "shell", "programmatic_tool_calling"), "code_execution")
ITEMS = {
    *("message", "reasoning", "compaction", "compaction_trigger", "agent_message", "additional_tools"),
    *("tool_search_output", "configuration_update", *OWN_ITEMS, *(f"{call}_output" for call in OWN_ITEMS)),
}
HOSTED_ITEMS = ("web_search_call", "file_search_call", "code_interpreter_call", "mcp_", "program")
PARTS = {
    *("input_text", "output_text", "text", "refusal", "summary_text", "reasoning_text", "encrypted_content"),
    *("input_image", "input_file", "input_audio", "computer_screenshot"),
}
LITE = "x-openai-internal-codex-responses-lite"
TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
# Not `store`, which is true here unless it is given.
OPTIONAL: tuple[str, ...] = (
    *("reasoning.summary", "reasoning.effort", "text.verbosity", "include", "temperature", "top_p", "stream_options"),
    *("client_metadata", "user", "safety_identifier", "prompt_cache_key"),
)

_DELTA = re.compile(rb'event: response\.[a-z_.]+\.delta\n|data: \{"type": ?"response\.[a-z_.]+\.delta"')
# In code mode the `exec` tool's description has a section for each nested tool, closed by its declaration.
_HEADING = re.compile(r"^(?=### `?[\w$-]+`?(?: \(`[^`\n]*`\))?$)", re.MULTILINE)
_DECLARATION = re.compile(r"\ndeclare const tools: \{ ([\w$]+)\(")


def route(target: str) -> Route | None:
    return {
        "/v1/responses": Route(target),
        "/v1/responses/compact": Route(target, "compact"),
        "/v1/responses/input_tokens": Route(target, "count"),
    }.get(target)


def url(base_url: str, route: Route) -> str:
    return base_url + route.target.removeprefix("/v1")


def headers(sent: Mapping[str, str], key: str, provider: Provider) -> dict[str, str]:
    lite = sent.get(LITE, "")
    return {"authorization": key and f"Bearer {key}", LITE: lite if re.fullmatch(r"[a-z0-9]{1,8}", lite) else ""}


def check(body: Json, route: Route, screen: Screen) -> Json:
    screen.model(body.get("model"))
    body = screen.fields(body, SAFE, GUARDED)
    body.pop("store", None)
    if route.kind == "generate":
        body["store"] = False
    for price in ("mode", "experimental"):
        table(body.get("reasoning")).pop(price, None)
    offered: list[Json] = []
    _tools(body, "tools", screen, offered)
    for key in ("instructions", "input"):
        if items := parts(body.get(key), key):
            body[key] = [item for item in items if _item(item, screen, offered)]
    screen.names.fit(table(body.get("tool_choice")))
    _mend_choice(body, offered)
    return body


def _tools(holder: Json, key: str, screen: Screen, offered: list[Json], namespace: str = "") -> None:
    if tools := many(holder.get(key), key):
        holder[key] = [tool for tool in tools if _keeps(tool, screen, offered, namespace)]
        offered += holder[key]


def _keeps(tool: Json, screen: Screen, offered: list[Json], namespace: str) -> bool:
    kind = kind_of(tool)
    if kind == "namespace":
        name = str(tool.get("name"))
        if not screen.own_tool(tool):
            return False
        _tools(tool, "tools", screen, offered, name)
        return bool(tool.get("tools"))
    runs_here = (
        kind in OWN_TOOLS
        or (kind in ("tool_search", "video_read") and tool.get("execution") == "client")
        or (kind == "shell" and table(tool.get("environment")).get("type") == "local")
    )
    if not runs_here:
        if table(tool.get("container")).get("file_ids") or isinstance(tool.get("container"), str):
            screen.require("stored_files")
        return screen.hosted_tool(by_prefix(kind, HOSTED_TOOLS))
    if kind == "custom" and isinstance(described := tool.get("description"), str):
        screen.offered += _DECLARATION.findall(described)
        if screen.disabled:
            tool["description"] = "".join(_unless_disabled(text, screen) for text in _HEADING.split(described))
    return screen.own_tool(tool, namespace, kind)


def _unless_disabled(section: str, screen: Screen) -> str:
    declared = _DECLARATION.search(section)
    if not section.startswith("### ") or not declared or not screen.disabled.covers(declared[1]):
        return section
    return section[declared.end() :].partition("\n```")[2].lstrip("\n")


def _item(item: Json, screen: Screen, offered: list[Json]) -> bool:
    kind = kind_of(item, "message" if "role" in item and "content" in item else "item_reference")
    if kind.startswith(HOSTED_ITEMS):
        screen.hosted_history(kind)
        return True
    if kind not in ITEMS:
        raise screen.denial(f"an item of type '{kind}'")
    if kind.startswith(("function_call", "custom_tool_call")):
        screen.names.fit(item)
        if item.get("namespace"):
            screen.names.fit(item, "namespace")
    if kind == "configuration_update":
        for change in ("add", "replace"):
            _tools(one(item.get("tools") or {}, "tools"), change, screen, offered)
        for price in ("mode", "experimental"):
            table(item.get("reasoning")).pop(price, None)
        if item.get("model") is not None:
            screen.model(item["model"])
        item.pop("service_tier", None)
    else:
        _tools(item, "tools", screen, offered)
    for key in ("content", "output"):
        value = item.get(key)
        for part in [value] if isinstance(value, dict) else parts(value, key):
            # A shell's output is the one part that has no type.
            if kind_of(part) not in PARTS and kind != "shell_call_output":
                raise screen.denial(f"content of type '{kind_of(part)}'")
            screen.references(part)
    if kind == "reasoning" and item.get("id") and not item.get("encrypted_content"):
        # The provider would look the id up in what it stores. Compatible servers carry the text itself.
        return bool(item.get("content"))
    return kind != "additional_tools" or bool(item.get("tools"))


def _mend_choice(body: Json, offered: list[Json]) -> None:
    def is_offered(choice: Json) -> bool:
        return any((tool["type"], tool.get("name")) == (choice.get("type"), choice.get("name")) for tool in offered)

    choice = body.get("tool_choice")
    if isinstance(choice, dict) and choice.get("type") == "allowed_tools":
        choice["tools"] = [tool for tool in many(choice.get("tools"), "tool_choice.tools")[:256] if is_offered(tool)]
        fits = bool(choice["tools"])
    elif isinstance(choice, dict):
        fits = is_offered(choice)
    else:
        fits = choice in (None, "auto", "none") or (choice == "required" and bool(offered))
    if not fits:
        del body["tool_choice"]


def output_cap(body: Json) -> tuple[int | None, int]:
    asked = whole_number(body, "max_output_tokens") or None  # Some servers read 0 as no cap.
    return asked, 16 if asked is None else min(16, asked)


def clamp(body: Json, cap: int) -> None:
    body["max_output_tokens"] = cap


def set_effort(body: Json, effort: Effort) -> None:
    body["reasoning"] = table(body.get("reasoning")) | {"effort": effort}
    for item in tables(body.get("input")):  # An item can change it for what follows.
        if "effort" in (reasoning := table(item.get("reasoning"))):
            reasoning["effort"] = effort


def error(status: int, message: str) -> Json:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": None}}


class _Reply(Reply):
    def event(self, raw: bytes) -> Step:
        if delta := _DELTA.match(raw):
            self._delta(raw, delta[0])
            return Step.PASS
        event = lenient(sse.field(raw))
        kind = str(event.get("type"))
        self.is_calling |= str(table(event.get("item")).get("type")) in OWN_ITEMS
        if kind == "response.output_item.done":
            return Step.PASS if self._tool(table(event.get("item"))) else Step.HOLD
        if kind in ("response.completed", "response.incomplete", "response.failed"):
            response = table(event.get("response"))
            self._ended(response)
            return self.fail(response.get("error")) if kind == "response.failed" else Step.END
        if kind == "error" or event.get("error") or raw.startswith(b"event: error"):
            return self.fail(event.get("error") or event)
        if kind.endswith(".delta"):
            self._delta(raw, kind.encode())
        if kind in ("response.created", "response.queued", "response.in_progress") and not self.has_begun:
            return Step.HOLD
        return Step.PASS if kind.startswith("response.") else Step.ASIDE

    def whole(self, body: Json) -> None:
        self._ended(body)
        self.complete = isinstance(body.get("output"), list) and body.get("status") != "failed"

    def _delta(self, raw: bytes, kind: bytes) -> None:
        self.generated(raw, b"delta" if b".output_text." in kind or b".refusal." in kind else b"")

    def _tool(self, item: Json) -> bool:
        self.extras.of_openai_item(item)
        kind = str(item.get("type"))
        if kind == "message" and not self.has_content:  # It came with no deltas.
            for part in tables(item.get("content")):
                self.said(part.get("text") or part.get("refusal"))
        self.has_content |= kind == "compaction"
        if is_call := kind.endswith("_call"):
            self.of_a_call(b"data: " + serialise({"item": item}), is_own=kind in OWN_ITEMS)
            name, namespace = item.get("name") or kind.removesuffix("_call"), item.get("namespace")
            self.called(f"{str(namespace).rstrip('_')}__{name}" if namespace not in (None, "", "functions") else name)
        return is_call

    def _ended(self, response: Json) -> None:
        self.extras.of_openai(response)
        self.complete = True
        unexplained = "incomplete" if response.get("status") == "incomplete" else ""
        self.stopped(table(response.get("incomplete_details")).get("reason") or unexplained)
        if not self.tool_calls:
            for item in tables(response.get("output")):
                self._tool(item)
        if usage := table(response.get("usage")):
            details = usage.get("input_tokens_details")
            cached = count(details, "cached_tokens"), count(details, "cache_write_tokens")
            reasoning = count(usage.get("output_tokens_details"), "reasoning_tokens")
            self.usage = Usage(count(usage, "input_tokens"), count(usage, "output_tokens"), *cached, reasoning)


def reply() -> Reply:
    return _Reply()
