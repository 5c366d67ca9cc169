"""The Gemini API's rules and errors."""

import math
import re
from typing import ClassVar

from orchestrator.scripted_model import images, signatures
from orchestrator.scripted_model.conversation import Json
from orchestrator.scripted_model.prompt import Image
from orchestrator.scripted_model.refusal import Refusal
from orchestrator.scripted_model.shapes import Fault, Place, Shapes, indexed
from orchestrator.scripted_model.vendors import Asked, Vendor

STATUSES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    409: "ABORTED",
    429: "RESOURCE_EXHAUSTED",
    499: "CANCELLED",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}
# A rate limit and a spent quota have the same words. Only the quota's id tells them apart.
EXCEEDED = "You exceeded your current quota, please check your plan and billing details."
RPC = "type.googleapis.com/google.rpc."
SERVICE = "generativelanguage.googleapis.com"
TOOL_NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_.:-]{0,127}")
RETIRED = ("gemini-1.", "gemini-2.")
# It stands in for the signature of a call that another model made.
NO_SIGNATURE = ("skip_thought_signature_validator", "c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I=")


class Google(Vendor):
    FAILURES: ClassVar = {
        401: ("Request had invalid authentication credentials.", None),
        403: ("The caller does not have permission.", None),
        429: (EXCEEDED, "GenerateRequestsPerMinutePerProjectPerModel"),
        500: ("An internal error has occurred.", None),
        503: ("The model is overloaded. Please try again later.", None),
        504: ("Deadline expired before operation could complete.", None),
    }

    def error(self, refusal: Refusal) -> Json:
        details: list[Json] = []
        if refusal.status == 429:
            violation = {"quotaMetric": f"{SERVICE}/generate_content_requests", "quotaId": refusal.code}
            details.append({"@type": f"{RPC}QuotaFailure", "violations": [violation]})
        elif refusal.code:
            details.append({"@type": f"{RPC}ErrorInfo", "reason": refusal.code, "domain": "googleapis.com"})
        if refusal.wait is not None:
            details.append({"@type": f"{RPC}RetryInfo", "retryDelay": f"{math.ceil(refusal.wait)}s"})
        name = STATUSES.get(refusal.status, "INTERNAL" if refusal.status >= 500 else "INVALID_ARGUMENT")
        error = {"code": refusal.status, "message": refusal.message, "status": name}
        return {"error": error | ({"details": details} if details else {})}

    def wait_headers(self, seconds: int) -> dict[str, str]:
        return {}

    def wrong_key(self, key: str) -> Refusal:
        return Refusal(400, "API key not valid. Please pass a valid API key.", "API_KEY_INVALID")

    def spent_quota(self) -> Refusal:
        # It names a short delay even for a quota that lasts the day.
        return Refusal(429, EXCEEDED, "GenerateRequestsPerDayPerProjectPerModel", wait=36)

    def too_long(self, tokens: int, window: int) -> Refusal:
        return Refusal(
            400, f"The input token count ({tokens}) exceeds the maximum number of tokens allowed ({window})."
        )

    def check_image(self, image: Image) -> None:
        if images.media_type(image.encoded) is None:
            raise Refusal(400, "Unable to process input image. Please retry or report the problem.")

    def check(self, asked: Asked) -> None:
        name = asked.body["model"]
        body = {key: value for key, value in asked.body.items() if key not in ("model", "stream")}
        if name.startswith(RETIRED):
            raise Refusal(404, f"This model models/{name} is no longer available to new users.")
        if faults := list(Shapes(spelling=_camel).faults("gemini", body)):
            raise Refusal(400, "\n".join(map(_describe, faults[:20])))
        level = ((body.get("generationConfig") or {}).get("thinkingConfig") or {}).get("thinkingLevel")
        if level and asked.efforts_without(level.lower()) is not None:
            raise Refusal(400, f"Thinking level {level.upper()} is not supported for this model.")
        _check_tools(body.get("tools") or [])
        _check_pairs(body["contents"])
        _check_signatures(body["contents"])


def _camel(key: str) -> str:
    return re.sub(r"_([a-z])", lambda letter: letter[1].upper(), key) if "_" in key else key


def _snake(place: Place) -> str:
    return re.sub(r"[A-Z]", lambda letter: "_" + letter[0].lower(), indexed(place))


def unknown_name(place: Place) -> str:
    holder = f" at '{_snake(place[:-1])}'" if place[:-1] else ""
    return f'Invalid JSON payload received. Unknown name "{place[-1]}"{holder}: Cannot find field.'


def _describe(fault: Fault) -> str:
    if fault.kind == "missing":
        return f"* GenerateContentRequest.{_snake(fault.place)}: {fault.place[-1]} is not specified"
    return unknown_name(fault.place) if fault.kind == "unknown" else f"Invalid value at '{_snake(fault.place)}'"


def _check_pairs(contents: list[Json]) -> None:
    calls = 0
    for index, content in enumerate(contents):
        if not content.get("parts"):
            raise Refusal(400, f"* GenerateContentRequest.contents[{index}].parts: contents.parts must not be empty.")
        results = sum("functionResponse" in part for part in content["parts"])
        if results and not calls:
            raise Refusal(
                400, "Please ensure that function response turn comes immediately after a function call turn."
            )
        if results != calls:
            raise Refusal(
                400,
                "Please ensure that the number of function response parts is equal to the number of function call "
                "parts of the function call turn.",
            )
        calls = sum("functionCall" in part for part in content["parts"])


def _check_signatures(contents: list[Json]) -> None:
    """Since the user last spoke, the first call of each step needs one."""
    unsigned = None
    for content in contents:
        parts = content["parts"]
        for signature in filter(None, (part.get("thoughtSignature") for part in parts)):
            if signature not in NO_SIGNATURE and not signatures.is_sealed(signature):
                raise Refusal(400, "Corrupted thought signature.")
        if content.get("role") != "model" and any("text" in part for part in parts):
            unsigned = None
        elif (first := next((part for part in parts if "functionCall" in part), None)) and not unsigned:
            unsigned = None if first.get("thoughtSignature") else first["functionCall"]
    if unsigned:
        words = "Function call is missing a thought_signature in functionCall parts."
        raise Refusal(400, f"{words} Additional data, function call `default_api:{unsigned['name']}`.")


def _check_tools(tools: list[Json]) -> None:
    names = set()
    for index, tool in enumerate(tools):
        for number, function in enumerate(tool.get("functionDeclarations") or []):
            place = f"* GenerateContentRequest.tools[{index}].function_declarations[{number}]"
            if not TOOL_NAME.fullmatch(function["name"]):
                raise Refusal(
                    400,
                    f"{place}.name: Invalid function name. Must start with a letter or an underscore. Must be "
                    "alphameric (a-z, A-Z, 0-9), underscores (_), dots (.), colons (:), or dashes (-), with a maximum "
                    "length of 128.",
                )
            if function["name"] in names:
                raise Refusal(400, f"Duplicate function declaration found: {function['name']}")
            names.add(function["name"])
