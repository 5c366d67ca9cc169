"""Anthropic Messages."""

import json
import re
from collections.abc import Iterator

from orchestrator.scripted_model import signatures
from orchestrator.scripted_model.conversation import CONTINUATIONS, Conversation, Json, Result, Tool, texts
from orchestrator.scripted_model.prompt import Image, Input, Segment
from orchestrator.scripted_model.reply import Block, Reply
from orchestrator.scripted_model.wires import Frame, event, new_id

OPENING_FRAMES = 1
STOP_REASONS = {
    "end": "end_turn",
    "call": "tool_use",
    "length": "max_tokens",
    "filter": "refusal",
    "context": "model_context_window_exceeded",
    "other": "schema_enforcement_failed",
}
DELTAS = {
    "text": ("text_delta", "text"),
    "thinking": ("thinking_delta", "thinking"),
    "call": ("input_json_delta", "partial_json"),
}
# Claude Code's first system block, which the API takes as a header and not as part of the prompt.
ATTRIBUTION = "x-anthropic-billing-header:"
# From version 5.1, a thinking block is bound to all that came before it.
BINDING_MODELS = re.compile(r"claude-[a-z]+-(5-[1-9]\b|[6-9])")
REMINDER = re.compile(r"<system-reminder>.*?(?:</system-reminder>|\Z)", re.DOTALL)
# Claude Code adds a message that comes in mid-turn to the next tool result, or as a system message after it.
STEER = re.compile(r"The user sent a new message while you were working:\n(.*?)\n\nThis is how", re.DOTALL)


def blocks(content: str | list[Json] | None) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def segments(body: Json) -> Iterator[Segment]:
    found = [_segment("tool", tool, "") for tool in body.get("tools") or []]
    system = blocks(body.get("system"))
    found += [_segment("system", block, "") for block in system if not block["text"].startswith(ATTRIBUTION)]
    for index, message in enumerate(body["messages"]):
        for number, block in enumerate(blocks(message.get("content"))):
            found.append(_segment(message["role"], block, f"messages.{index}.content.{number}"))
    if found and body.get("cache_control"):
        found[-1] = found[-1]._replace(is_breakpoint=True)
    return iter(found)


def _segment(role: str, block: Json, place: str) -> Segment:
    inner = blocks(block.get("content")) if block.get("type") == "tool_result" else []
    placed = {place: block} | {f"{place}.tool_result.content.{index}": part for index, part in enumerate(inner)}
    images = [
        Image(where, part["source"]["media_type"], part["source"]["data"])
        for where, part in placed.items()
        if part.get("type") == "image" and part["source"]["type"] == "base64"
    ]
    # Moving a breakpoint does not change the prompt.
    value = _unmarked(block) | ({"content": [_unmarked(part) for part in inner]} if inner else {})
    return Segment([role, value], images, any(part.get("cache_control") for part in placed.values()))


def _unmarked(block: Json) -> Json:
    return {key: block[key] for key in sorted(block) if key != "cache_control"}


def bindings(body: Json) -> Iterator[str]:
    """What a thinking block is bound to in each message, and then in the reply. Empty if the model binds none."""
    if not BINDING_MODELS.match(body["model"]):
        yield from [""] * (len(body["messages"]) + 1)
        return
    binding = signatures.sign(json.dumps([each.value for each in segments(body | {"messages": []})]))
    for message in body["messages"]:
        yield binding
        for block in blocks(message.get("content")):
            if block["type"] != "thinking":
                binding = signatures.sign(binding + json.dumps(_segment(message["role"], block, "").value))
    yield binding


def read(body: Json) -> Conversation:
    conversation = Conversation(body.get("max_tokens"), str(body.get("metadata")))
    conversation.tools = [Tool(tool["name"], tool.get("input_schema") or {}) for tool in body.get("tools") or []]
    for message in body["messages"]:
        if message["role"] == "assistant":
            conversation.said += "".join(texts(message["content"]))
        if message["role"] == "system":
            _hear_steers(conversation, message["content"])
        if message["role"] != "user":
            continue
        earlier = len(conversation.earlier)
        for block in blocks(message["content"]):
            if block["type"] == "text":
                conversation.hear(block["text"])
            elif block["type"] == "tool_result":
                conversation.results.append(Result(REMINDER.sub("", "\n".join(texts(block.get("content"))))))
                conversation.said = ""
                _hear_steers(conversation, block.get("content"))
        # A request for the rest that got no answer shares its message with the next prompt.
        is_new_prompt = len(conversation.earlier) > earlier
        if is_new_prompt or not any(text.startswith(CONTINUATIONS) for text in texts(message["content"])):
            conversation.said = ""
    return conversation


def _hear_steers(conversation: Conversation, content: str | list[Json] | None) -> None:
    for text in STEER.findall("\n".join(texts(content))):
        conversation.hear(text)


def whole(reply: Reply, request: Json, used: Input) -> Json:
    return {
        "id": new_id("msg_"),
        "type": "message",
        "role": "assistant",
        "model": request["model"],
        "content": [_content(block, request) for block in reply.blocks],
        "stop_reason": STOP_REASONS.get(reply.stop, reply.stop),
        "stop_sequence": None,
        "usage": {
            "input_tokens": used.tokens - used.cache_read - used.cache_written,
            "cache_creation_input_tokens": used.cache_written,
            "cache_read_input_tokens": used.cache_read,
            "output_tokens": reply.tokens,
        },
    }


def stream(reply: Reply, request: Json, used: Input) -> Iterator[Frame]:
    message = whole(reply, request, used)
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
            signature = {"type": "signature_delta", "signature": content["signature"]}
            yield event("content_block_delta", {"index": index, "delta": signature})
        yield event("content_block_stop", {"index": index})
    ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield event("message_delta", {"delta": ending, "usage": message["usage"]})
    yield event("message_stop", {})


def interrupt(sent: list[Frame], error: Json) -> Iterator[Frame]:
    yield event("error", error)


def _content(block: Block, request: Json) -> Json:
    if block.call:
        return {"type": "tool_use", "id": new_id("toolu_"), "name": block.call.tool.name, "input": block.call.arguments}
    if block.kind == "thinking":
        *_, binding = bindings(request)
        return {"type": "thinking", "thinking": block.text, "signature": signatures.sign(block.text) + binding}
    return {"type": "text", "text": block.text}
