"""For each wire, a small request and a streamed reply with some text and a call of the tool `run`."""

from orchestrator.gateway.interface import Usage

USAGE = Usage(input_tokens=30, output_tokens=7, cache_read_tokens=20)
REQUESTS = {
    "anthropic": {"model": "m", "max_tokens": 5000, "stream": True, "messages": [{"role": "user", "content": "hi"}]},
    "responses": {"model": "m", "stream": True, "input": [{"role": "user", "content": "hi"}]},
    "chat": {"model": "m", "stream": True, "messages": [{"role": "user", "content": "hi"}]},
    "gemini": {"contents": [{"role": "user", "parts": [{"text": "hi"}]}]},
}
EVENTS = {
    "anthropic": [
        {"type": "message_start", "message": {"usage": {"input_tokens": 10, "cache_read_input_tokens": 20}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "hello " * 20}},
        {"type": "content_block_stop", "index": 0},
        {"type": "content_block_start", "index": 1, "content_block": {"type": "tool_use", "name": "run"}},
        {"type": "content_block_stop", "index": 1},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "STOP"},
            "usage": {"output_tokens": 7, "input_tokens": None},
        },
        {"type": "message_stop"},
    ],
    "responses": [
        {"type": "response.created", "response": {}},
        {"type": "response.output_item.added", "item": {"type": "message"}},
        {"type": "response.output_text.delta", "delta": "hello " * 20},
        {"type": "response.output_item.done", "item": {"type": "message"}},
        {"type": "response.output_item.done", "item": {"type": "function_call", "name": "run"}},
        {
            "type": "response.completed",
            "response": {
                "incomplete_details": {"reason": "STOP"},
                "usage": {"input_tokens": 30, "output_tokens": 7, "input_tokens_details": {"cached_tokens": 20}},
            },
        },
    ],
    "chat": [
        {"choices": [{"delta": {"role": "assistant"}, "finish_reason": None}], "usage": None},
        {"choices": [{"delta": {"content": ""}}]},
        {"choices": [{"delta": {"content": "hello " * 20}}]},
        {"choices": [{"delta": {"tool_calls": [{"index": 0, "function": {"name": "run"}}]}}]},
        {"choices": [{"delta": {}, "finish_reason": "STOP"}]},
        {
            "choices": [],
            "usage": {"prompt_tokens": 30, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 20}},
        },
        "[DONE]",
    ],
    "gemini": [
        {"candidates": [{"content": {"parts": [{"text": "", "thought": True}]}}]},
        {"candidates": [{"content": {"parts": [{"text": ""}]}}], "usageMetadata": {"promptTokenCount": 30}},
        {"candidates": [{"content": {"parts": [{"text": "hello " * 20}]}}]},
        {
            "candidates": [{"content": {"parts": [{"functionCall": {"name": "run"}}]}, "finishReason": "STOP"}],
            "usageMetadata": {
                "promptTokenCount": 30,
                "candidatesTokenCount": 4,
                "thoughtsTokenCount": 3,
                "cachedContentTokenCount": 20,
            },
        },
    ],
}
LIMIT_REASONS = {"anthropic": "max_tokens", "responses": "max_output_tokens", "chat": "length", "gemini": "MAX_TOKENS"}
