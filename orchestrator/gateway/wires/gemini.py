"""Gemini's generateContent."""

import re
from collections.abc import Mapping

from orchestrator.gateway import sse
from orchestrator.gateway.documents import Json, lenient, table, tables
from orchestrator.gateway.errors import Reject
from orchestrator.gateway.extras import count
from orchestrator.gateway.interface import Usage
from orchestrator.gateway.wires.reply import Reply, Step
from orchestrator.gateway.wires.screen import Route, Screen, many, one, whole_number
from orchestrator.settings.providers import Effort, Provider

SAFE = {
    *("contents", "systemInstruction", "generationConfig", "safetySettings", "labels", "tools", "toolConfig"),
    *("cacheControl", "model"),
}
GUARDED = {"cachedContent": "stored_files", "continuationToken": None}
PRICED = ("candidateCount", "responseModalities", "speechConfig", "imageConfig", "routingConfig")
HOSTED_TOOLS = {"urlContext": "web_fetch", "codeExecution": "code_execution", "mcpServers": "hosted_mcp"}
HOSTED_TOOLS |= {"fileSearch": "stored_files", "googleSearch": "web_search", "googleSearchRetrieval": "web_search"}
PLAIN_PARTS = {"text", "thought", "thoughtSignature", "mediaResolution", "videoMetadata"}
HOSTED_PARTS = {"toolCall", "toolResponse", "executableCode", "codeExecutionResult"}
TOOL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.:-]{0,63}")
OPTIONAL: tuple[str, ...] = ("store", "labels", "generationConfig.thinkingConfig")

_ROUTE = re.compile(r"/v1beta/models/([\w.-]+):(generateContent|countTokens|streamGenerateContent\?alt=sse)")


def route(target: str) -> Route | None:
    match = _ROUTE.fullmatch(target)
    return match and Route(target, "count" if match[2] == "countTokens" else "generate", match[1])


def url(base_url: str, route: Route) -> str:
    return base_url.removesuffix("/v1") + route.target


def headers(sent: Mapping[str, str], key: str, provider: Provider) -> dict[str, str]:
    return {"x-goog-api-key": key}


def _fold(value: object, where: str) -> Json:
    """Google reads snake_case keys too. Done in place, and only on the API's own objects, never on arguments."""
    holder = one(value, where)
    folded = {re.sub(r"_([a-z])", lambda match: match[1].upper(), key): item for key, item in holder.items()}
    if len(folded) < len(holder):
        raise Reject(400, f"{where} has the same key in two spellings")
    holder.clear()
    holder.update(folded)
    return holder


def _each(value: object, where: str) -> list[Json]:
    return [_fold(item, where) for item in many([value] if isinstance(value, dict) else value, where)]


def check(body: Json, route: Route, screen: Screen) -> Json:
    screen.model(route.model)
    if route.kind == "generate":
        return _request(body, screen) | {"store": False}
    if inner := _fold(body, "the body").get("generateContentRequest"):
        return {"generateContentRequest": _request(inner, screen)}
    return _request(body, screen)


def _request(value: object, screen: Screen) -> Json:
    body = screen.fields(_fold(value, "the request"), SAFE, GUARDED)
    if "model" in body:
        screen.model(str(body["model"]).removeprefix("models/"))
    for key in ("contents", "systemInstruction"):
        for content in _each(body.get(key), key):
            _parts(content, screen)
    config = _fold(body.get("generationConfig") or {}, "generationConfig")
    _fold(config.get("thinkingConfig") or {}, "thinkingConfig")
    for name in PRICED:
        config.pop(name, None)

    tools = [kept for tool in _each(body.pop("tools", None), "tools") if (kept := _tool(tool, screen))]
    names = [each.get("name") for tool in tools for each in tool.get("functionDeclarations", ())]
    calling = _fold(body.pop("toolConfig", None) or {}, "toolConfig").get("functionCallingConfig")
    if tools:
        body["tools"] = tools
    if calling and names:
        wanted = _fold(calling, "functionCallingConfig").pop("allowedFunctionNames", None)
        if isinstance(wanted, list) and (left := [name for name in wanted[:256] if name in names]):
            calling["allowedFunctionNames"] = left
        body["toolConfig"] = {"functionCallingConfig": calling}
    return body


def _tool(tool: Json, screen: Screen) -> Json:
    kept: Json = {}
    for kind, value in tool.items():
        if kind == "functionDeclarations":
            if functions := [each for each in _each(value, kind) if screen.own_tool(each)]:
                kept[kind] = functions
        elif kind == "computerUse":
            kept |= {kind: value} if screen.own_tool({}, unnamed=kind) else {}
        elif value is not None and screen.hosted_tool(HOSTED_TOOLS.get(kind, f"tools of type '{kind}'")):
            kept[kind] = value
    return kept


def _parts(holder: Json, screen: Screen) -> None:
    for part in _each(holder.get("parts"), "parts"):
        for kind, value in part.items():
            if value is None or kind in PLAIN_PARTS:
                continue
            if kind == "inlineData":
                screen.inline(one(value, kind).get("data"))
            elif kind == "functionCall":
                screen.names.fit(one(value, kind))
            elif kind == "functionResponse":
                _parts(_fold(value, kind), screen)
                screen.names.fit(value)
            elif kind == "fileData":
                # One field names both public URLs and the account's files.
                screen.require("url_images")
                screen.require("stored_files")
            elif kind in HOSTED_PARTS:
                screen.hosted_history(kind)
            else:
                raise screen.denial(f"content of type '{kind}'")


def output_cap(body: Json) -> tuple[int | None, int]:
    return whole_number(table(body.get("generationConfig")), "maxOutputTokens") or None, 1


def clamp(body: Json, cap: int) -> None:
    # Thinking spends the same cap. Its budget is left alone, because each model has its own least value.
    body["generationConfig"] = table(body.get("generationConfig")) | {"maxOutputTokens": cap}


def set_effort(body: Json, effort: Effort) -> None:
    config = body["generationConfig"] = table(body.get("generationConfig"))
    config["thinkingConfig"] = table(config.get("thinkingConfig")) | {"thinkingLevel": effort.upper()}
    config["thinkingConfig"].pop("thinkingBudget", None)  # The two together are refused.


def error(status: int, message: str) -> Json:
    return {
        "error": {"code": status, "message": message, "status": "UNAVAILABLE" if status >= 500 else "INVALID_ARGUMENT"}
    }


class _Reply(Reply):
    def event(self, raw: bytes) -> Step:
        chunk = lenient(sse.field(raw) or raw)  # An error may come as bare JSON.
        if chunk.get("error"):
            return self.fail(chunk["error"])
        self.generated(raw)
        before = len(self.tool_calls)
        self.whole(chunk)
        if len(self.tool_calls) > before:
            self.of_a_call(raw, is_own=True)
        return Step.ASIDE if not chunk else Step.HOLD if self.complete else Step.PASS

    def whole(self, body: Json) -> None:
        self.extras.of_gemini(body)
        if blocked := table(body.get("promptFeedback")).get("blockReason"):
            self.complete = True
            self.stopped(blocked)
        for candidate in tables(body.get("candidates")):
            for part in tables(table(candidate.get("content")).get("parts")):
                self.called(table(part.get("functionCall")).get("name"))
                self.said(None if part.get("thought") else part.get("text"))
            if reason := candidate.get("finishReason"):
                self.complete = True
                self.stopped(reason)
        if usage := table(body.get("usageMetadata")):
            self.usage = Usage(
                count(usage, "promptTokenCount") + count(usage, "toolUsePromptTokenCount"),
                count(usage, "candidatesTokenCount") + count(usage, "thoughtsTokenCount"),
                count(usage, "cachedContentTokenCount"),
                reasoning_tokens=count(usage, "thoughtsTokenCount"),
            )


def reply() -> Reply:
    return _Reply()
