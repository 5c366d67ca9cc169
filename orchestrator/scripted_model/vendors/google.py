"""The Gemini API's rules and errors."""

import math
import re
from typing import ClassVar

from orchestrator.scripted_model import images
from orchestrator.scripted_model.conversation import Json
from orchestrator.scripted_model.prompt import Image
from orchestrator.scripted_model.refusal import Refusal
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
        _check_tools(asked.body.get("tools") or [])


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
