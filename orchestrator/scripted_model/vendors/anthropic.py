"""Anthropic's rules and errors."""

import re
from typing import ClassVar

from orchestrator.scripted_model import images, signatures
from orchestrator.scripted_model.conversation import Json
from orchestrator.scripted_model.prompt import Image
from orchestrator.scripted_model.refusal import Refusal
from orchestrator.scripted_model.shapes import Fault, Shapes, dotted
from orchestrator.scripted_model.vendors import Asked, Vendor, betas, schemas
from orchestrator.scripted_model.wires import new_id
from orchestrator.scripted_model.wires.anthropic import bindings, blocks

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
PROPERTY_NAME = "^[a-zA-Z0-9_.-]{1,64}$"
# The fields that each version has beyond the SDK's types.
VERSIONS = {"2023-06-01": ("temperature", "top_p", "top_k"), "2026-10-21": ()}
MOST_BREAKPOINTS = 4
LEAST_THINKING = 1024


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
        body, version = asked.body, asked.headers.get("anthropic-version", "2023-06-01")
        _check_workspace(asked.account.workspace_id, asked.headers.get("anthropic-workspace-id"))
        if version not in VERSIONS:
            raise Refusal(400, f'anthropic-version: "{version}" is not a valid version')
        shape = "anthropic count" if asked.counts else "anthropic"
        extra = [f"{shape}.{name}" for name in VERSIONS[version]]
        withheld = betas.withheld(asked.headers.get("anthropic-beta", ""))
        for fault in Shapes(extra=extra, withheld=withheld).faults(shape, body):
            raise Refusal(400, _describe(fault))
        _check_model(asked)
        _check_tools(body.get("tools") or [])
        _check_content(body)
        _check_pairs(body["messages"])
        _check_thinking(body)


def _describe(fault: Fault) -> str:
    expected = ", ".join(map(repr, fault.expected))
    if fault.kind == "value" and fault.place[-1] == "type":
        words = f"Input tag {fault.value!r:.100} found using 'type' does not match any of the expected tags: {expected}"
        return f"{dotted(fault.place[:-1])}: {words}"
    words = {
        "unknown": "Extra inputs are not permitted",
        "missing": "Field required",
        "value": f"Input should be {expected}",
        "type": f"Input should be a valid {' or '.join(fault.expected)}",
    }[fault.kind]
    return f"{dotted(fault.place)}: {words}"


def _check_workspace(needed: str | None, sent: str | None) -> None:
    if needed and sent is None:
        raise Refusal(
            400,
            "anthropic-workspace-id is required when authenticating with an identity-linked API key; "
            "send the id of the workspace this request acts in.",
        )
    if needed and sent != needed:
        raise Refusal(400, "anthropic-workspace-id header must be a valid workspace ID.")


def _check_model(asked: Asked) -> None:
    body, cap = asked.body, asked.body.get("max_tokens")
    if most := asked.output_below(cap):
        words = f"which is the maximum allowed number of output tokens for {body['model']}"
        raise Refusal(400, f"max_tokens: {cap} > {most}, {words}")
    budget = (body.get("thinking") or {}).get("budget_tokens")
    if budget is not None and budget < LEAST_THINKING:
        raise Refusal(400, f"thinking.enabled.budget_tokens: Input should be greater than or equal to {LEAST_THINKING}")
    if budget and cap and budget >= cap:
        raise Refusal(400, "`max_tokens` must be greater than `thinking.budget_tokens`.")
    for holder in (body, *body["messages"]):
        effort = (holder.get("output_config") or {}).get("effort")
        if efforts := asked.efforts_without(effort):
            words = f"This model does not support effort level '{effort}'. Supported levels: {', '.join(efforts)}."
            raise Refusal(400, words)
        if efforts is not None:
            raise Refusal(400, "This model does not support the effort parameter.")


def _check_tools(tools: list[Json]) -> None:
    names = [tool["name"] for tool in tools if "name" in tool]
    if len(set(names)) < len(names):
        raise Refusal(400, "tools: Tool names must be unique.")
    for index, tool in enumerate(tools):
        if (tool.get("type") or "custom") == "custom" and (words := _tool_fault(tool)):
            raise Refusal(400, f"tools.{index}.custom.{words}")


def _tool_fault(tool: Json) -> str | None:
    schema = tool["input_schema"]
    if not re.fullmatch(TOOL_NAME, tool["name"]):
        return f"name: String should match pattern '{TOOL_NAME}'"
    if schema.get("type") != "object":
        return "input_schema.type: " + ("Input should be 'object'" if "type" in schema else "Field required")
    if schemas.invalid(schema):
        return "input_schema: JSON schema is invalid. It must match JSON Schema draft 2020-12."
    if schema.keys() & schemas.COMBINATORS:
        return "input_schema: input_schema does not support oneOf, allOf, or anyOf at the top level"
    if not all(re.fullmatch(PROPERTY_NAME, name) for name in schema.get("properties", {})):
        return f"input_schema.properties: Property keys should match pattern '{PROPERTY_NAME}'"
    return None


def _check_content(body: Json) -> None:
    messages = body["messages"]
    if not messages:
        raise Refusal(400, "messages: at least one message is required")
    for index, message in enumerate(messages):
        is_prefill = message["role"] == "assistant" and index == len(messages) - 1
        if not message.get("content") and message["role"] != "system" and not is_prefill:
            words = "all messages must have non-empty content except for the optional final assistant message"
            raise Refusal(400, f"messages.{index}: {words}")
    content = [block for message in messages for block in blocks(message.get("content") or None)]
    if any(block["type"] == "text" and not block["text"] for block in content):
        raise Refusal(400, "messages: text content blocks must be non-empty")
    marked = [*(body.get("tools") or []), *blocks(body.get("system")), *content]
    if (found := sum(bool(block.get("cache_control")) for block in marked)) > MOST_BREAKPOINTS:
        raise Refusal(400, f"A maximum of {MOST_BREAKPOINTS} blocks with cache_control may be provided. Found {found}.")


def _check_pairs(messages: list[Json]) -> None:
    """Messages of one role in a row count as one, and results come first in it."""
    waiting: set[str] = set()
    called_at, role = 0, "user"

    def check_none_waits() -> None:
        if waiting:
            raise Refusal(
                400,
                f"messages.{called_at}: `tool_use` ids were found without `tool_result` blocks immediately after: "
                f"{', '.join(sorted(waiting))}. Each `tool_use` block must have a corresponding `tool_result` block "
                "in the next message.",
            )

    for index, message in enumerate(messages):
        if message["role"] == "system":
            continue
        if (role, message["role"]) == ("user", "assistant"):
            check_none_waits()
        role = message["role"]
        for number, block in enumerate(blocks(message["content"])):
            if block["type"] == "tool_use":
                waiting.add(block["id"])
                called_at = index
            elif block["type"] == "tool_result":
                if block["tool_use_id"] not in waiting:
                    raise Refusal(
                        400,
                        f"messages.{index}.content.{number}: unexpected `tool_use_id` found in `tool_result` blocks: "
                        f"{block['tool_use_id']}. Each `tool_result` block must have a corresponding `tool_use` block "
                        "in the previous message.",
                    )
                waiting.remove(block["tool_use_id"])
            elif role == "user":
                check_none_waits()
    check_none_waits()


def _check_thinking(body: Json) -> None:
    control = (body.get("thinking") or {}).get("block_binding") or {}
    for index, (message, binding) in enumerate(zip(body["messages"], bindings(body), strict=False)):
        for number, block in enumerate(blocks(message.get("content"))):
            if block["type"] != "thinking":
                continue
            invalid = f"messages.{index}.content.{number}: Invalid `signature` in `thinking` block"
            own, bound = block["signature"][: signatures.LENGTH], block["signature"][signatures.LENGTH :]
            if own != signatures.sign(block["thinking"]):
                raise Refusal(400, invalid)
            if bound and binding and bound != binding and control.get("prefix_mismatch_behavior") != "drop_block":
                raise Refusal(
                    400,
                    f"{invalid}. The block is bound to a different conversation. Remove the block, or set "
                    '`thinking.block_binding.prefix_mismatch_behavior` to "drop_block". That setting requires the '
                    "`thinking-binding-controls-2026-08-01` value in the `anthropic-beta` header.",
                )
