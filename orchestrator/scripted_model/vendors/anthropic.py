"""Anthropic's rules and errors."""

import re
from typing import ClassVar

from orchestrator.scripted_model import images
from orchestrator.scripted_model.conversation import Json
from orchestrator.scripted_model.prompt import Image
from orchestrator.scripted_model.refusal import Refusal
from orchestrator.scripted_model.vendors import Asked, Vendor
from orchestrator.scripted_model.wires import new_id

ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    409: "conflict_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}
TOOL_NAME = "^[a-zA-Z0-9_-]{1,128}$"


class Anthropic(Vendor):
    FAILURES: ClassVar = {
        401: ("invalid x-api-key.", None),
        403: ("Your API key does not have permission to use the specified resource.", None),
        413: ("Request exceeds the maximum allowed number of bytes.", None),
        429: ("This request would exceed your organization's rate limit. Please try again later.", None),
        500: ("Internal server error.", None),
        529: ("Overloaded.", None),
    }
    OVERLOADED = 529

    def error(self, refusal: Refusal) -> Json:
        kind = ERROR_TYPES.get(refusal.status, "api_error" if refusal.status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": refusal.message}, "request_id": new_id("req_")}

    def wrong_key(self, key: str) -> Refusal:
        return Refusal(401, "invalid x-api-key")

    def spent_quota(self) -> Refusal:
        return Refusal(
            400,
            "Your credit balance is too low to access the Anthropic API. "
            "Please go to Plans & Billing to upgrade or purchase credits.",
        )

    def too_long(self, tokens: int, window: int) -> Refusal:
        return Refusal(400, f"prompt is too long: {tokens} tokens > {window} maximum")

    def check_image(self, image: Image) -> None:
        found = images.media_type(image.encoded)
        if found is None:
            raise Refusal(400, "Could not process image")
        if found != image.media_type:
            mismatch = f"Image does not match the provided media type {image.media_type}"
            raise Refusal(400, f"{image.place}.image.source.base64.data: {mismatch}")

    def check(self, asked: Asked) -> None:
        _check_tools(asked.body.get("tools") or [])


def _check_tools(tools: list[Json]) -> None:
    names = [tool["name"] for tool in tools if "name" in tool]
    if len(set(names)) < len(names):
        raise Refusal(400, "tools: Tool names must be unique.")
    for index, tool in enumerate(tools):
        if (tool.get("type") or "custom") != "custom":
            continue
        if not re.fullmatch(TOOL_NAME, tool["name"]):
            raise Refusal(400, f"tools.{index}.custom.name: String should match pattern '{TOOL_NAME}'")
