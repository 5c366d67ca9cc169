"""Anthropic Messages."""

import re
from collections.abc import Iterator

from orchestrator.scripted_model.conversation import Conversation, Json, Result, Tool, texts
from orchestrator.scripted_model.reply import Block, Reply
from orchestrator.scripted_model.wires import Frame, event, new_id

STOP_REASONS = {"end": "end_turn", "call": "tool_use", "cap": "max_tokens"}
DELTAS = {
    "text": ("text_delta", "text"),
    "thinking": ("thinking_delta", "thinking"),
    "call": ("input_json_delta", "partial_json"),
}
ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}
SIGNATURE = "c2NyaXB0ZWQ="
REMINDER = re.compile(r"<system-reminder>.*?(?:</system-reminder>|\Z)", re.DOTALL)


def read(body: Json) -> Conversation:
    conversation = Conversation(body.get("max_tokens"), str(body.get("metadata")))
    conversation.tools = [Tool(tool["name"], tool.get("input_schema") or {}) for tool in body.get("tools") or []]
    for message in body["messages"]:
        if message["role"] != "user":
            continue
        content = message["content"]
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            if block["type"] == "text":
                conversation.hear(block["text"])
            elif block["type"] == "tool_result":
                conversation.results.append(Result(REMINDER.sub("", "\n".join(texts(block.get("content"))))))
    return conversation


def whole(reply: Reply, request: Json, input_tokens: int) -> Json:
    return {
        "id": new_id("msg_"),
        "type": "message",
        "role": "assistant",
        "model": request["model"],
        "content": [_content(block) for block in reply.blocks],
        "stop_reason": STOP_REASONS[reply.stop],
        "stop_sequence": None,
        "usage": {
            "input_tokens": input_tokens,
            "cache_creation_input_tokens": 0,
            "cache_read_input_tokens": 0,
            "output_tokens": reply.tokens,
        },
    }


def stream(reply: Reply, request: Json, input_tokens: int) -> Iterator[Frame]:
    message = whole(reply, request, input_tokens)
    opening: Json = message | {"content": [], "stop_reason": None, "usage": message["usage"] | {"output_tokens": 0}}
    yield event("message_start", {"message": opening})
    empty: Json = {"text": "", "thinking": "", "signature": "", "input": {}}
    for index, (block, content) in enumerate(zip(reply.blocks, message["content"], strict=True)):
        start = {key: empty.get(key, value) for key, value in content.items()}
        yield event("content_block_start", {"index": index, "content_block": start})
        kind, key = DELTAS[block.kind]
        for delta in block.deltas:
            yield event("content_block_delta", {"index": index, "delta": {"type": kind, key: delta}}, is_delta=True)
        if block.kind == "thinking":
            signature = {"type": "signature_delta", "signature": SIGNATURE}
            yield event("content_block_delta", {"index": index, "delta": signature})
        yield event("content_block_stop", {"index": index})
    ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield event("message_delta", {"delta": ending, "usage": message["usage"]})
    yield event("message_stop", {})


def error(status: int, message: str) -> Json:
    kind = ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
    return {"type": "error", "error": {"type": kind, "message": message}}


def _content(block: Block) -> Json:
    if block.call:
        return {"type": "tool_use", "id": new_id("toolu_"), "name": block.call.tool.name, "input": block.call.arguments}
    if block.kind == "thinking":
        return {"type": "thinking", "thinking": block.text, "signature": SIGNATURE}
    return {"type": "text", "text": block.text}
