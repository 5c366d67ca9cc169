"""OpenAI's rules and errors, on both of its wires."""

import re
from typing import ClassVar

from orchestrator.scripted_model import images
from orchestrator.scripted_model.conversation import Json
from orchestrator.scripted_model.prompt import Image
from orchestrator.scripted_model.refusal import Refusal
from orchestrator.scripted_model.vendors import Asked, Vendor

ERROR_TYPES = {
    "insufficient_quota": "insufficient_quota",
    "rate_limit_exceeded": "requests",
    "unsupported_country_region_territory": "request_forbidden",
}
NAME = "^[a-zA-Z0-9_-]+$"
LONGEST_NAME = 64


class OpenAI(Vendor):
    FAILURES: ClassVar = {
        401: ("Incorrect API key provided.", "invalid_api_key"),
        403: ("Country, region, or territory not supported.", "unsupported_country_region_territory"),
        404: ("The model does not exist or you do not have access to it.", "model_not_found"),
        429: ("Rate limit reached on requests per min (RPM).", "rate_limit_exceeded"),
        500: ("The server had an error while processing your request. Sorry about that!", None),
        503: ("Our servers are currently overloaded. Please try again later.", "server_is_overloaded"),
    }

    def error(self, refusal: Refusal) -> Json:
        kind = ERROR_TYPES.get(refusal.code or "", "server_error" if refusal.status >= 500 else "invalid_request_error")
        return {"error": {"message": refusal.message, "type": kind, "param": refusal.param, "code": refusal.code}}

    def wrong_key(self, key: str) -> Refusal:
        shown = f"{key[:8]}{'*' * (len(key) - 12)}{key[-4:]}" if len(key) > 12 else key
        return Refusal(401, f"Incorrect API key provided: {shown}.", "invalid_api_key")

    def spent_quota(self) -> Refusal:
        words = "You exceeded your current quota, please check your plan and billing details."
        return Refusal(429, words, "insufficient_quota")


class Responses(OpenAI):
    def too_long(self, tokens: int, window: int) -> Refusal:
        words = "Your input exceeds the context window of this model. Please adjust your input and try again."
        return Refusal(400, words, "context_length_exceeded", "input", in_stream=True)

    def check_image(self, image: Image) -> None:
        if images.media_type(image.encoded) is None:
            words = (
                "The image data you provided does not represent a valid image. Please check your input and try again."
            )
            raise Refusal(400, words, "invalid_value", "input")

    def check(self, asked: Asked) -> None:
        items = asked.body["input"]
        self._check_tools(asked.body, "")
        for index, item in enumerate([] if isinstance(items, str) else items):
            self._check_tools(item, f"input[{index}].")
            if item.get("type") in ("function_call", "custom_tool_call"):
                _check_name(item["name"], f"input[{index}].name")

    def _check_tools(self, holder: Json, place: str) -> None:
        for index, tool in enumerate(holder.get("tools") or []):
            if tool["type"] in ("function", "custom", "namespace"):
                _check_name(tool["name"], f"{place}tools[{index}].name")
                self._check_tools(tool, f"{place}tools[{index}].")


class Chat(OpenAI):
    def too_long(self, tokens: int, window: int) -> Refusal:
        words = (
            f"This model's maximum context length is {window} tokens. However, your messages resulted in {tokens} "
            "tokens. Please reduce the length of the messages."
        )
        return Refusal(400, words, "context_length_exceeded", "messages")

    def check_image(self, image: Image) -> None:
        if images.media_type(image.encoded) is None:
            words = "You uploaded an unsupported image. Please make sure your image is valid."
            raise Refusal(400, words, "image_parse_error")

    def check(self, asked: Asked) -> None:
        for index, tool in enumerate(asked.body.get("tools") or []):
            _check_name(tool[tool["type"]]["name"], f"tools[{index}].{tool['type']}.name")
        for index, message in enumerate(asked.body["messages"]):
            for number, call in enumerate(message.get("tool_calls") or []):
                place = f"messages[{index}].tool_calls[{number}].{call['type']}.name"
                _check_name(call[call["type"]]["name"], place)


def _check_name(name: str, place: str) -> None:
    if not re.fullmatch(NAME, name):
        words = f"string does not match pattern. Expected a string that matches the pattern '{NAME}'."
        raise Refusal(400, f"Invalid '{place}': {words}", "invalid_value", place)
    if len(name) > LONGEST_NAME:
        words = (
            f"Expected a string with maximum length {LONGEST_NAME}, but got a string with length {len(name)} instead."
        )
        raise Refusal(400, f"Invalid '{place}': string too long. {words}", "string_above_max_length", place)
