"""Gemini. The model's name comes in the path; the app puts it in the body."""

import json
from collections.abc import Iterator

from orchestrator.scripted_model.conversation import Conversation, Json, Result, Tool
from orchestrator.scripted_model.reply import Block, Reply
from orchestrator.scripted_model.wires import Frame, data, new_id

STATUSES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


def read(body: Json) -> Conversation:
    conversation = Conversation((body.get("generationConfig") or {}).get("maxOutputTokens"))
    conversation.tools = [
        Tool(function["name"], function.get("parametersJsonSchema") or function.get("parameters") or {})
        for tool in body.get("tools") or []
        for function in tool.get("functionDeclarations") or []
    ]
    for content in body["contents"]:
        for part in content["parts"] if content.get("role") != "model" else []:
            if "text" in part:
                conversation.hear(part["text"])
            elif "functionResponse" in part:
                response = part["functionResponse"]["response"]
                output = response.get("output", response)
                conversation.results.append(Result(output if isinstance(output, str) else json.dumps(output)))
    return conversation


def whole(reply: Reply, request: Json, input_tokens: int) -> Json:
    return _ending([_part(block, block.text) for block in reply.blocks], reply, request, input_tokens)


def stream(reply: Reply, request: Json, input_tokens: int) -> Iterator[Frame]:
    for block in reply.blocks:
        for text in [] if block.call else block.deltas:
            yield data(_chunk([_part(block, text)], request), is_delta=True)
    # Gemini sends a call in one piece.
    calls = [_part(block, "") for block in reply.blocks if block.call]
    yield data(_ending(calls or [{"text": ""}], reply, request, input_tokens))


def error(status: int, message: str) -> Json:
    name = STATUSES.get(status, "INTERNAL" if status >= 500 else "INVALID_ARGUMENT")
    return {"error": {"code": status, "message": message, "status": name}}


def _part(block: Block, text: str) -> Json:
    if block.call:
        call = {"id": new_id("call_"), "name": block.call.tool.name, "args": block.call.arguments}
        return {"functionCall": call, "thoughtSignature": "c2NyaXB0ZWQ="}
    return {"text": text, "thought": True} if block.kind == "thinking" else {"text": text}


def _chunk(parts: list[Json], request: Json, **candidate: str) -> Json:
    content = {"role": "model", "parts": parts}
    return {"candidates": [{"index": 0, "content": content, **candidate}], "modelVersion": request["model"]}


def _ending(parts: list[Json], reply: Reply, request: Json, input_tokens: int) -> Json:
    thoughts = sum(len(block.deltas) for block in reply.blocks if block.kind == "thinking")
    usage = {
        "promptTokenCount": input_tokens,
        "candidatesTokenCount": reply.tokens - thoughts,
        "thoughtsTokenCount": thoughts,
        "totalTokenCount": input_tokens + reply.tokens,
    }
    return _chunk(parts, request, finishReason="MAX_TOKENS" if reply.capped else "STOP") | {"usageMetadata": usage}
