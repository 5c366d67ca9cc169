"""Derives the scripted model's shapes.json from the vendors' SDK types. Run it as a module to renew the file."""

import collections.abc
import enum
import json
import types
import typing
from collections import deque

import pydantic
import typing_extensions
from anthropic.types import AnthropicBetaParam
from anthropic.types.beta import message_count_tokens_params, message_create_params
from google.genai import types as google
from openai.types.beta.beta_response_input_param import AgentMessage
from openai.types.chat import completion_create_params
from openai.types.responses import ResponseError, input_token_count_params, response_create_params

from orchestrator.scripted_model import shapes

# Anything deeper below a request is only known to be an object.
DEPTH = 3
SCALARS = {str: "string", bytes: "string", bool: "boolean", int: "integer", float: "number"}
# The SDKs take these with the body's fields, and send them as headers.
HEADERS = ("betas", "user_profile_id", "workspace_id")
# Google's SDK has no type for the request. It moves these from its configuration to the top.
GOOGLE_TOP = ("safety_settings", "tool_config", "labels", "cached_content", "service_tier", "continuation_token")
GOOGLE_TOP += ("store", "cache_control")
REQUESTS = {
    "anthropic": message_create_params.MessageCreateParamsNonStreaming,
    "anthropic count": message_count_tokens_params.MessageCountTokensParams,
    "responses": response_create_params.ResponseCreateParamsNonStreaming,
    "responses count": input_token_count_params.InputTokenCountParams,
    "chat": completion_create_params.CompletionCreateParamsNonStreaming,
    "gemini": pydantic.create_model(
        "GenerateContentRequest",
        __base__=pydantic.BaseModel,
        contents=(list[google.Content], ...),
        systemInstruction=(google.Content, None),
        generationConfig=(google.GenerationConfig, None),
        tools=(list[google.Tool], None),
        **{
            field.alias: (field.annotation, None)
            for field in map(google.GenerateContentConfig.model_fields.get, GOOGLE_TOP)
        },
    ),
}


def literals(hint):
    if typing.get_origin(hint) in (typing.Literal, typing_extensions.Literal):
        return sorted(typing.get_args(hint))
    return [value for argument in typing.get_args(hint) for value in literals(argument)]


def _fields(kind):
    """Each field's name, type, and whether it is required."""
    if typing_extensions.is_typeddict(kind):
        for name, hint in typing_extensions.get_type_hints(kind, include_extras=True).items():
            if name not in HEADERS:
                yield name, hint, typing.get_origin(hint) is typing_extensions.Required
        return
    for name, field in kind.model_fields.items():
        if "not supported in Gemini API" not in (field.description or ""):
            yield field.alias or name, field.annotation, field.is_required()


def _name(kind):
    package, *_, module = kind.__module__.split(".")
    # Only OpenAI's SDK uses one name for several types.
    return f"{module}.{kind.__name__}" if package == "openai" else kind.__name__


def _forms(hint, named):
    """Sorted, since `typing` caches a union in the order in which any module first wrote it."""
    distinct = {json.dumps(form): form for form in _unsorted_forms(hint, named)}
    return [distinct[key] for key in sorted(distinct)]


def _unsorted_forms(hint, named):
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Literal, typing_extensions.Literal):
        return [f"={value}" if isinstance(value, str) else SCALARS[type(value)] for value in arguments]
    if origin in (typing_extensions.Required, typing.Annotated):
        return _forms(arguments[0], named)
    if origin in (typing.Union, types.UnionType):
        forms = [form for argument in arguments if argument is not types.NoneType for form in _forms(argument, named)]
        if "string" in forms:
            forms = [form for form in forms if form[0] != "="]
        return forms
    if origin in (dict, collections.abc.Mapping):
        return [{"*": _forms(arguments[1], named)}]
    if arguments:
        return [_forms(arguments[0], named)]
    if hint in SCALARS:
        return [SCALARS[hint]]
    if isinstance(hint, enum.EnumMeta):
        return ["string"]  # Google's ignore case.
    if typing_extensions.is_typeddict(hint) or (hasattr(hint, "model_fields") and "google" in hint.__module__):
        return [named(hint)]
    # Anthropic's SDK also takes its own replies' objects, which have the shapes of the request's.
    return [] if hasattr(hint, "model_fields") else ["any"]


def derive():
    table, waiting = {}, deque((name, kind, 0) for name, kind in REQUESTS.items())
    seen = set()
    while waiting:
        name, kind, depth = waiting.popleft()

        def named(inner, depth=depth):
            if inner not in seen and depth < DEPTH:
                seen.add(inner)
                waiting.append((_name(inner), inner, depth + 1))
            return _name(inner) if inner in seen else {"*": ["any"]}

        assert name not in table, name
        table[name] = {field + "!" * needed: _forms(hint, named) for field, hint, needed in _fields(kind)}
        if name.startswith("responses") and not depth:
            # Codex's subagents talk in these, which the SDK has only among its beta types.
            table[name]["input"][-1].append(named(AgentMessage))
    words = {
        "betas": literals(AnthropicBetaParam),
        "response errors": literals(ResponseError.model_fields["code"].annotation),
        "prompt blocks": sorted(set(google.BlockedReason.__members__) - set(google.FinishReason.__members__)),
    }
    entries = sorted((table | words).items())
    lines = (f"{json.dumps(name)}:{json.dumps(entry, separators=(',', ':'))}" for name, entry in entries)
    return "{\n" + ",\n".join(lines) + "\n}\n"


if __name__ == "__main__":
    shapes.FILE.write_text(derive())
