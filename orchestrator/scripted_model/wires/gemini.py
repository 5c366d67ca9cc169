"""Gemini. The model's name comes in the path; the app puts it in the body."""

import json
from collections.abc import Iterator

from orchestrator.scripted_model import shapes, signatures
from orchestrator.scripted_model.conversation import Conversation, Json, Result, Tool
from orchestrator.scripted_model.prompt import Image, Input, Segment
from orchestrator.scripted_model.reply import Block, Reply
from orchestrator.scripted_model.wires import Frame, data, new_id

OPENING_FRAMES = 0
FINISH_REASONS = {
    "end": "STOP",
    "call": "STOP",
    "length": "MAX_TOKENS",
    "filter": "SAFETY",
    "context": "MAX_TOKENS",
    "other": "OTHER",
}
BLOCKED = "blockReason:"


def segments(body: Json) -> Iterator[Segment]:
    yield Segment(body.get("tools"))
    yield Segment(body.get("systemInstruction"))
    for index, content in enumerate(body["contents"]):
        nested = [inner for part in content["parts"] for inner in part.get("functionResponse", {}).get("parts") or []]
        blobs = [part["inlineData"] for part in content["parts"] + nested if "inlineData" in part]
        images = [Image(f"contents[{index}]", blob["mimeType"], blob["data"]) for blob in blobs]
        yield Segment(content, [image for image in images if image.media_type.startswith("image/")])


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


def whole(reply: Reply, request: Json, used: Input) -> Json:
    return _ending([_part(block, block.text) for block in reply.blocks], reply, request, used)


def stream(reply: Reply, request: Json, used: Input) -> Iterator[Frame]:
    for block in [] if _block_reason(reply) else reply.blocks:
        for text in [] if block.call else block.deltas:
            yield data(_chunk([_part(block, text)], request), is_delta=True)
    # Gemini sends a call in one piece.
    calls = [_part(block, "") for block in reply.blocks if block.call]
    yield data(_ending(calls or [{"text": ""}], reply, request, used))


def interrupt(sent: list[Frame], error: Json) -> Iterator[Frame]:
    yield data(error)


def _block_reason(reply: Reply) -> str | None:
    is_blocked = reply.stop.startswith(BLOCKED) or reply.stop in shapes.table()["prompt blocks"]
    return reply.stop.removeprefix(BLOCKED) if is_blocked else None


def _part(block: Block, text: str) -> Json:
    if block.call:
        call = {"id": new_id("call_"), "name": block.call.tool.name, "args": block.call.arguments}
        return {"functionCall": call, "thoughtSignature": signatures.sealed()}
    return {"text": text, "thought": True} if block.kind == "thinking" else {"text": text}


def _chunk(parts: list[Json], request: Json, **candidate: str) -> Json:
    content = {"role": "model", "parts": parts}
    return {"candidates": [{"index": 0, "content": content, **candidate}], "modelVersion": request["model"]}


def _ending(parts: list[Json], reply: Reply, request: Json, used: Input) -> Json:
    if reason := _block_reason(reply):
        counts = {"promptTokenCount": used.tokens, "totalTokenCount": used.tokens}
        return {"promptFeedback": {"blockReason": reason}, "usageMetadata": counts, "modelVersion": request["model"]}
    thoughts = sum(len(block.deltas) for block in reply.blocks if block.kind == "thinking")
    usage = {
        "promptTokenCount": used.tokens,
        **({"cachedContentTokenCount": used.cache_read} if used.cache_read else {}),
        "candidatesTokenCount": reply.tokens - thoughts,
        "thoughtsTokenCount": thoughts,
        "totalTokenCount": used.tokens + reply.tokens,
    }
    return _chunk(parts, request, finishReason=FINISH_REASONS.get(reply.stop, reply.stop)) | {"usageMetadata": usage}
