"""OpenAI's rules for Chat Completions."""

from orchestrator.scripted_model import images
from orchestrator.scripted_model.conversation import Json
from orchestrator.scripted_model.prompt import Image
from orchestrator.scripted_model.refusal import Refusal
from orchestrator.scripted_model.shapes import Shapes
from orchestrator.scripted_model.vendors import Asked, openai

REASONING_MODELS = ("gpt-5", "gpt-6")
# Kept apart from what the settings know of models, so that a mistake there shows.
NO_TOOLS = ("gpt-6.2-sol",)
MOST_TOOLS = 128
NEEDS = {"tool_choice": "tools", "parallel_tool_calls": "tools", "stream_options": "stream"}


class Chat(openai.OpenAI):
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
        body = asked.body
        # Unknown fields inside messages and tools are ignored.
        openai.check_shape(Shapes(closed=("chat",)).faults("chat", body))
        for name, needed in NEEDS.items():
            if body.get(name) is not None and not body.get(needed):
                words = f"Invalid value for '{name}': '{name}' is only allowed when '{needed}' is specified."
                raise Refusal(400, words, param=name)
        if len(body.get("tools") or []) > MOST_TOOLS:
            words = f"Invalid 'tools': array too long. Expected an array with maximum length {MOST_TOOLS}."
            raise Refusal(400, words, "array_above_max_length", "tools")
        _check_model(asked)
        self.check_conversation(body)

    def check_conversation(self, body: Json) -> None:
        for index, tool in enumerate(body.get("tools") or []):
            openai.check_tool(tool[tool["type"]], f"tools[{index}].{tool['type']}")
        waiting: set[str] = set()
        messages: list[Json] = [*body["messages"], {"role": "end"}]
        for index, message in enumerate(messages):
            if message["role"] == "tool":
                if message["tool_call_id"] not in waiting:
                    words = "messages with role 'tool' must be a response to a preceeding message with 'tool_calls'."
                    raise Refusal(400, f"Invalid parameter: {words}", param=f"messages.[{index}].role")
                waiting.remove(message["tool_call_id"])
            elif waiting:
                words = (
                    "An assistant message with 'tool_calls' must be followed by tool messages responding to each "
                    "'tool_call_id'. The following tool_call_ids did not have response messages: "
                )
                raise Refusal(400, words + ", ".join(sorted(waiting)), param="messages")
            for number, call in enumerate(message.get("tool_calls") or []):
                place = f"messages[{index}].tool_calls[{number}].{call['type']}.name"
                openai.check_name(call[call["type"]]["name"], place)
                waiting.add(call["id"])


def _check_model(asked: Asked) -> None:
    body, name, effort = asked.body, asked.body["model"], asked.body.get("reasoning_effort")
    if name.startswith(REASONING_MODELS):
        if body.get("tools") and name in NO_TOOLS:
            words = f"Function tools are not supported for {name} in /v1/chat/completions. Please use /v1/responses."
            raise Refusal(400, words, param="tools")
        if body.get("max_tokens") is not None:
            raise openai.unsupported("max_tokens", "Use 'max_completion_tokens' instead.")
        if body.get("tools") and effort not in (None, "none"):
            words = (
                f"Function tools with reasoning_effort are not supported for {name} in /v1/chat/completions. "
                "To use function tools, use /v1/responses or set reasoning_effort to 'none'."
            )
            raise Refusal(400, words, param="reasoning_effort")
    openai.check_effort(asked, effort, "reasoning_effort")
    for field in ("max_tokens", "max_completion_tokens"):
        if most := asked.output_below(body.get(field)):
            words = f"This model supports at most {most} completion tokens, whereas you provided {body[field]}."
            raise Refusal(400, f"max_tokens is too large: {body[field]}. {words}", "invalid_value", field)
