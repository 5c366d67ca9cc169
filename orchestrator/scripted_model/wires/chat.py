"""OpenAI Chat Completions."""

import time
from collections.abc import Iterator

from orchestrator.scripted_model.conversation import CONTINUATIONS, Conversation, Json, Result, Tool, texts
from orchestrator.scripted_model.prompt import Input, Segment
from orchestrator.scripted_model.reply import Block, Reply
from orchestrator.scripted_model.wires import Frame, data, inline_image, new_id

OPENING_FRAMES = 1
# OpenAI has no word for any other end; `error` is that of compatible providers.
FINISH_REASONS = {
    "end": "stop",
    "call": "tool_calls",
    "filter": "content_filter",
    "context": "length",
    "other": "error",
}
FIELDS = {"text": "content", "thinking": "reasoning_content"}


def segments(body: Json) -> Iterator[Segment]:
    yield Segment(body.get("tools"))
    for index, message in enumerate(body["messages"]):
        parts = message["content"] if isinstance(message.get("content"), list) else []
        urls = [part["image_url"]["url"] for part in parts if part["type"] == "image_url"]
        said = {key: value for key, value in sorted(message.items()) if value is not None}  # As the model is fed it.
        yield Segment(said, [image for url in urls for image in inline_image(f"messages[{index}]", url)])


def read(body: Json) -> Conversation:
    cap = body.get("max_completion_tokens") or body.get("max_tokens")
    conversation = Conversation(cap, str(body.get("prompt_cache_key")))
    functions = [tool["function"] for tool in body.get("tools") or [] if "function" in tool]
    conversation.tools = [Tool(function["name"], function.get("parameters") or {}) for function in functions]
    for message in body["messages"]:
        content = texts(message.get("content"))
        if message["role"] == "assistant":
            conversation.said += "".join(content)
            conversation.resume("".join(content))
        elif not "".join(content).startswith(CONTINUATIONS):
            conversation.said = ""
        if message["role"] == "user":
            for text in content:
                conversation.hear(text)
        elif message["role"] == "tool":
            conversation.take(Result("\n".join(content)))
    return conversation


def whole(reply: Reply, request: Json, used: Input) -> Json:
    message: Json = {"role": "assistant", "content": None if reply.blocks else ""}
    for block in _shown(reply, request):
        if block.call:
            message["tool_calls"] = [_tool_call(block.call.tool, block.text)]
        else:
            message[FIELDS[block.kind]] = (message.get(FIELDS[block.kind]) or "") + block.text
    choice = {"index": 0, "message": message, "finish_reason": FINISH_REASONS.get(reply.stop, reply.stop)}
    return _envelope("chat.completion", request) | {"choices": [choice], "usage": _usage(reply, used)}


def stream(reply: Reply, request: Json, used: Input) -> Iterator[Frame]:
    envelope = _envelope("chat.completion.chunk", request)

    def chunk(delta: Json, finish_reason: str | None = None) -> Json:
        return envelope | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

    yield data(chunk({"role": "assistant", "content": ""}))
    index = -1
    for block in _shown(reply, request):
        if block.call:
            index += 1
            yield data(chunk({"tool_calls": [{"index": index, **_tool_call(block.call.tool, "")}]}))
        for text in block.deltas:
            arguments = [{"index": index, "function": {"arguments": text}}]
            yield data(chunk({"tool_calls": arguments} if block.call else {FIELDS[block.kind]: text}), is_delta=True)
    ending = chunk({}, FINISH_REASONS.get(reply.stop, reply.stop))
    yield data(ending | {"usage": _usage(reply, used)} if is_mistral(request) else ending)
    if (request.get("stream_options") or {}).get("include_usage"):
        yield data(envelope | {"choices": [], "usage": _usage(reply, used)})
    yield Frame("data: [DONE]\n\n")


def interrupt(sent: list[Frame], error: Json) -> Iterator[Frame]:
    yield data(error)


def is_mistral(request: Json) -> bool:
    return str(request.get("model")).startswith("mistral")


def _shown(reply: Reply, request: Json) -> list[Block]:
    """Mistral refuses `reasoning_content` in the history, so it sends none."""
    return [block for block in reply.blocks if block.kind != "thinking" or not is_mistral(request)]


def _envelope(kind: str, request: Json) -> Json:
    return {"id": new_id("chatcmpl-"), "object": kind, "created": int(time.time()), "model": request["model"]}


def _tool_call(tool: Tool, arguments: str) -> Json:
    return {"id": new_id("call_"), "type": "function", "function": {"name": tool.name, "arguments": arguments}}


def _usage(reply: Reply, used: Input) -> Json:
    return {
        "prompt_tokens": used.tokens,
        "prompt_tokens_details": {"cached_tokens": used.cache_read},
        "completion_tokens": reply.tokens,
        "total_tokens": used.tokens + reply.tokens,
    }
