"""Other vendors' endpoints that copy Chat Completions, and refuse the fields that they lack."""

from typing import Any

from orchestrator.scripted_model.conversation import Json
from orchestrator.scripted_model.refusal import Refusal
from orchestrator.scripted_model.vendors import Asked
from orchestrator.scripted_model.vendors.chat import Chat
from orchestrator.scripted_model.vendors.google import Google, unknown_name

# From ChatCompletionRequest and the message types in Mistral's Python SDK.
MISTRAL_FIELDS = {
    *("model", "messages", "temperature", "top_p", "max_tokens", "stream", "stop", "random_seed", "metadata", "n"),
    *("response_format", "tools", "tool_choice", "presence_penalty", "frequency_penalty", "prediction"),
    *("parallel_tool_calls", "prompt_mode", "safe_prompt"),
}
MISTRAL_MESSAGE_FIELDS = {"assistant": ("tool_calls", "prefix"), "tool": ("tool_call_id", "name")}


class Mistral(Chat):
    def error(self, refusal: Refusal) -> Json:
        message = {"detail": refusal.details} if refusal.details else refusal.message
        return {"object": "error", "message": message, "type": "invalid_request_error", "param": None, "code": None}

    def too_long(self, tokens: int, window: int) -> Refusal:
        words = f"Prompt contains {tokens} tokens and 0 draft tokens, too large for model with {window} maximum"
        return Refusal(400, f"{words} context length")

    def check(self, asked: Asked) -> None:
        extra: list[tuple[list[Any], Any]] = [
            ([key], asked.body[key]) for key in asked.body if key not in MISTRAL_FIELDS
        ]
        for index, message in enumerate(asked.body["messages"]):
            known = ("role", "content", *MISTRAL_MESSAGE_FIELDS.get(message["role"], ()))
            extra += [(["messages", index, message["role"], key], message[key]) for key in message if key not in known]
        if extra:
            words = "Extra inputs are not permitted"
            details = [{"type": "extra_forbidden", "loc": ["body", *at], "msg": words, "input": v} for at, v in extra]
            raise Refusal(422, words, details=details)
        self.check_conversation(asked.body)


class GoogleChat(Chat):
    def error(self, refusal: Refusal) -> Any:
        error = Google().error(refusal)
        return error if refusal.in_stream else [error]

    def check(self, asked: Asked) -> None:
        if "store" in asked.body:
            raise Refusal(400, unknown_name(("store",)))
        super().check(asked)
