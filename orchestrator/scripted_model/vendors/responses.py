"""OpenAI's rules for Responses."""

from orchestrator.scripted_model import images, signatures
from orchestrator.scripted_model.conversation import Json
from orchestrator.scripted_model.prompt import Image
from orchestrator.scripted_model.refusal import Refusal
from orchestrator.scripted_model.shapes import Shapes
from orchestrator.scripted_model.vendors import Asked, openai
from orchestrator.scripted_model.wires.responses import items

# Codex sends these to OpenAI itself: see codex-api/src/common.rs and protocol/src/models.rs in its source.
CODEX_FIELDS = (
    *("client_metadata", "internal_chat_message_metadata_passthrough"),
    "easy_input_message_param.EasyInputMessageParam.id",
    "response_custom_tool_call_param.ResponseCustomToolCallParam.status",
)
# The SDK uses its replies' types for the history, where these are always set.
OPTIONAL = ("id", "status", "annotations", "detail", "strict", "parameters")
CALLS = {"function_call": "function call", "custom_tool_call": "custom tool call"}
LEAST_OUTPUT = 16


class Responses(openai.OpenAI):
    def too_long(self, tokens: int, window: int) -> Refusal:
        words = "Your input exceeds the context window of this model. Please adjust your input and try again."
        return Refusal(400, words, "context_length_exceeded", "input", in_stream=True)

    def check_image(self, image: Image) -> None:
        if images.media_type(image.encoded) is None:
            words = "The image data you provided does not represent a valid image."
            raise Refusal(400, f"{words} Please check your input and try again.", "invalid_value", "input")

    def check(self, asked: Asked) -> None:
        body = asked.body
        shape = "responses count" if asked.counts else "responses"
        openai.check_shape(Shapes(extra=CODEX_FIELDS, optional=OPTIONAL).faults(shape, body))
        if (cap := body.get("max_output_tokens")) is not None and cap < LEAST_OUTPUT:
            words = f"integer below minimum value. Expected a value >= {LEAST_OUTPUT}, but got {cap} instead."
            raise Refusal(400, f"Invalid 'max_output_tokens': {words}", "integer_below_min_value", "max_output_tokens")
        reasoning = body.get("reasoning") or {}
        openai.check_effort(asked, reasoning.get("effort"), "reasoning.effort")
        if reasoning.get("summary") and not asked.account.verified:
            words = "Your organization must be verified to generate reasoning summaries."
            raise Refusal(400, words, "unsupported_value", "reasoning.summary")
        _check_tools(body, "")
        history = items(body)
        for index, item in enumerate(history):
            _check_tools(item, f"input[{index}].")
            if item.get("type") in CALLS:
                openai.check_name(item["name"], f"input[{index}].name")
            elif item.get("type") == "reasoning":
                _check_reasoning(item)
        _check_pairs(history)


def _check_tools(holder: Json, place: str) -> None:
    for index, tool in enumerate(holder.get("tools") or []):
        if tool["type"] in ("function", "custom", "namespace"):
            openai.check_tool(tool, f"{place}tools[{index}]")
            _check_tools(tool, f"{place}tools[{index}].")


def _check_reasoning(item: Json) -> None:
    if content := item.get("encrypted_content"):
        if not signatures.is_sealed(content):
            words = f"The encrypted content for item {item.get('id', 'rs')} could not be verified."
            raise Refusal(400, words, "invalid_encrypted_content")
    elif item.get("id"):
        words = f"Item with id '{item['id']}' not found. Items are not persisted when `store` is set to false."
        raise Refusal(404, words, param="input")


def _check_pairs(history: list[Json]) -> None:
    for kind, label in CALLS.items():
        answered: dict[str, bool] = {}
        for item in history:
            if item.get("type") == kind:
                answered[item["call_id"]] = False
            elif item.get("type") == f"{kind}_output":
                if item["call_id"] not in answered:
                    words = f"No tool call found for {label} output with call_id {item['call_id']}."
                    raise Refusal(400, words, param="input")
                answered[item["call_id"]] = True
        for call in (call for call, has_output in answered.items() if not has_output):
            raise Refusal(400, f"No tool output found for {label} {call}.", param="input")
