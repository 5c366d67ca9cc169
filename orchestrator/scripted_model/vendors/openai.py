"""What OpenAI's two wires share: errors, and the rules for fields, tools and efforts."""

import re
from collections.abc import Iterator
from typing import ClassVar

from orchestrator.scripted_model.conversation import Json
from orchestrator.scripted_model.refusal import Refusal
from orchestrator.scripted_model.shapes import Fault, indexed
from orchestrator.scripted_model.vendors import Asked, Vendor, schemas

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


def check_shape(faults: Iterator[Fault]) -> None:
    for fault in faults:
        place, expected = indexed(fault.place), ", ".join(map(repr, fault.expected))
        words, code = {
            "unknown": (f"Unknown parameter: '{place}'.", "unknown_parameter"),
            "missing": (f"Missing required parameter: '{place}'.", "missing_required_parameter"),
            "value": (f"Invalid value: {fault.value!r:.100}. Supported values are: {expected}.", "invalid_value"),
            "type": (f"Invalid type for '{place}': expected one of {expected}.", "invalid_type"),
        }[fault.kind]
        raise Refusal(400, words, code, place)


def unsupported(place: str, advice: str = "") -> Refusal:
    words = f"Unsupported parameter: '{place}' is not supported with this model. {advice}"
    return Refusal(400, words.strip(), "unsupported_parameter", place)


def check_effort(asked: Asked, effort: str | None, place: str) -> None:
    if (efforts := asked.efforts_without(effort)) is None:
        return
    if not efforts:
        raise unsupported(place)
    words = f"Unsupported value: '{effort}' is not supported with the '{asked.body['model']}' model."
    raise Refusal(400, f"{words} Supported values are: {', '.join(map(repr, efforts))}.", "unsupported_value", place)


def check_name(name: str, place: str) -> None:
    if not re.fullmatch(NAME, name):
        words = f"string does not match pattern. Expected a string that matches the pattern '{NAME}'."
        raise Refusal(400, f"Invalid '{place}': {words}", "invalid_value", place)
    if len(name) > LONGEST_NAME:
        words = f"Expected a string with maximum length {LONGEST_NAME}, but got a string with length {len(name)}"
        raise Refusal(400, f"Invalid '{place}': string too long. {words} instead.", "string_above_max_length", place)


def check_tool(tool: Json, place: str) -> None:
    check_name(tool["name"], f"{place}.name")
    if tool.get("parameters") and (words := _schema_fault(tool["parameters"], strict=bool(tool.get("strict")))):
        words = f"Invalid schema for function '{tool['name']}': {words}."
        raise Refusal(400, words, "invalid_function_parameters", f"{place}.parameters")


def _schema_fault(schema: Json, *, strict: bool) -> str | None:
    if words := schemas.invalid(schema):
        return words
    if schema.get("type") != "object":
        return f"schema must be a JSON Schema of 'type: \"object\"', got 'type: \"{schema.get('type')}\"'"
    if schema.keys() & {*schemas.COMBINATORS, "enum", "not"}:
        return "schema must have type 'object' and not have 'oneOf'/'anyOf'/'allOf'/'enum'/'not' at the top level"
    for context, each in schemas.walk(schema):
        if "array" in schemas.types(each) and "items" not in each:
            return f"In context={context}, array schema missing items"
        if strict and "object" in schemas.types(each):
            if each.get("additionalProperties") is not False:
                return f"In context={context}, 'additionalProperties' is required to be supplied and to be false"
            if each.get("properties", {}).keys() - set(each.get("required", ())):
                words = "'required' is required to be supplied and to be an array including every key in properties"
                return f"In context={context}, {words}"
    return None
