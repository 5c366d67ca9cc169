"""OpenAI Chat Completions."""

import time
from collections.abc import Iterator

from orchestrator.scripted_model.conversation import CONTINUATIONS, Conversation, Json, Result, Tool, texts
from orchestrator.scripted_model.reply import Reply
from orchestrator.scripted_model.wires import Frame, data, new_id, openai_error

error = openai_error

FINISH_REASONS = {"end": "stop", "call": "tool_calls", "cap": "length"}
FIELDS = {"text": "content", "thinking": "reasoning_content"}


def read(body: Json) -> Conversation:
    cap = body.get("max_completion_tokens") or body.get("max_tokens")
    conversation = Conversation(cap, str(body.get("prompt_cache_key")))
    functions = [tool["function"] for tool in body.get("tools") or [] if "function" in tool]
    conversation.tools = [Tool(function["name"], function.get("parameters") or {}) for function in functions]
    for message in body["messages"]:
        content = texts(message.get("content"))
        if message["role"] == "assistant":
            conversation.said += "".join(content)
        elif not "".join(content).startswith(CONTINUATIONS):
            conversation.said = ""
        if message["role"] == "user":
            for text in content:
                conversation.hear(text)
        elif message["role"] == "tool":
            conversation.results.append(Result("\n".join(content)))
    return conversation


def whole(reply: Reply, request: Json, input_tokens: int) -> Json:
    message: Json = {"role": "assistant", "content": None}
    for block in reply.blocks:
        if block.call:
            message["tool_calls"] = [_tool_call(block.call.tool, block.text)]
        else:
            message[FIELDS[block.kind]] = (message.get(FIELDS[block.kind]) or "") + block.text
    choice = {"index": 0, "message": message, "finish_reason": FINISH_REASONS[reply.stop]}
    return _envelope("chat.completion", request) | {"choices": [choice], "usage": _usage(reply, input_tokens)}


def stream(reply: Reply, request: Json, input_tokens: int) -> Iterator[Frame]:
    envelope = _envelope("chat.completion.chunk", request)

    def chunk(delta: Json, finish_reason: str | None = None) -> Json:
        return envelope | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

    yield data(chunk({"role": "assistant", "content": ""}))
    for block in reply.blocks:
        if block.call:
            yield data(chunk({"tool_calls": [{"index": 0, **_tool_call(block.call.tool, "")}]}))
        for text in block.deltas:
            arguments = [{"index": 0, "function": {"arguments": text}}]
            yield data(chunk({"tool_calls": arguments} if block.call else {FIELDS[block.kind]: text}), is_delta=True)
    yield data(chunk({}, FINISH_REASONS[reply.stop]))
    if (request.get("stream_options") or {}).get("include_usage"):
        yield data(envelope | {"choices": [], "usage": _usage(reply, input_tokens)})
    yield Frame("data: [DONE]\n\n")


def _envelope(kind: str, request: Json) -> Json:
    return {"id": new_id("chatcmpl-"), "object": kind, "created": int(time.time()), "model": request["model"]}


def _tool_call(tool: Tool, arguments: str) -> Json:
    return {"id": new_id("call_"), "type": "function", "function": {"name": tool.name, "arguments": arguments}}


def _usage(reply: Reply, input_tokens: int) -> Json:
    total = input_tokens + reply.tokens
    return {"prompt_tokens": input_tokens, "completion_tokens": reply.tokens, "total_tokens": total}
