"""What a provider's error says, and what kind of trouble it is. No I/O."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from time import time

from orchestrator.gateway.documents import Json, lenient, table, tables
from orchestrator.gateway.interface import Trouble

MAX_READ = 64 * 1024  # Some errors quote the whole request.

# Waiting does not help with these, whatever their status. Gemini says "exceeded your current quota" of any limit.
_SPENT = re.compile(
    r"insufficient_quota|billing_(error|hard_limit|not_active)|credit balance|(spend|usage)[ _]limit|budget_exceeded"
    r"|quotaId\W+\w*PerDay|limit: 0\b|tokens per day|Request too large for",
    re.IGNORECASE,
)
_OVERLOAD = re.compile(r"overloaded|rate_limit|RESOURCE_EXHAUSTED|UNAVAILABLE|too_many_requests|slow_down")
_SERVER_FAULT = re.compile(r"api_error|server_error|INTERNAL|timeout_error")
_BAD_REQUEST = re.compile(r"invalid_|INVALID_ARGUMENT|context_length|image|_policy")
_OVERFLOW = re.compile(
    r"context[ _](length|window|size|limit)|prompt is too long|input (is too long|token count)", re.I
)
# Google, Anthropic and LiteLLM say these with a 400.
_BAD_KEY = re.compile(r"API_KEY_INVALID|anthropic-workspace-id|No connected db")
_NO_MODEL = re.compile(r"model_not_found|Invalid model name")
# llama.cpp answers 500 to content that its model cannot take.
_CANNOT_TAKE = re.compile(r"(image|audio) input is not supported")


@dataclass(frozen=True, slots=True)
class Complaint:
    status: int
    text: str  # The error as JSON or plain text, without secrets.
    trouble: Trouble
    is_passing: bool = False  # It is worth another try.
    retry_after: float = 0

    @property
    def is_overflow(self) -> bool:
        """The CLI is the one to deal with that: it compacts."""
        return bool(_OVERFLOW.search(self.text))

    @property
    def param(self) -> object:
        return _error_in(self.text).get("param")

    @property
    def words(self) -> str:
        error = _error_in(self.text)
        said = error.get("message") or error.get("Message") or error.get("detail") or error.get("error")
        problems = tables(said) or tables(table(said).get("detail"))  # A server that validates with pydantic.
        listed = "; ".join(f"{each.get('msg')}: {each.get('loc')}" for each in problems[:10])
        return listed or str(said or self.text.strip() or "it gave no reason")


def _error_in(text: str) -> Json:
    body = lenient(text.strip().removeprefix("[").removesuffix("]").encode())  # Google may wrap it in a list.
    return table(body.get("error")) or body


def of_reply(status: int, headers: Mapping[str, str], body: bytes) -> Complaint:
    text = body[:MAX_READ].decode(errors="replace")
    if status < 400:
        return Complaint(status, text, "redirected")
    retry_after = _retry_after(headers, text)
    if status == 402 or (status < 500 and _SPENT.search(text)):
        return Complaint(status, text, "quota_spent")
    if status in (401, 403) or (status == 400 and _BAD_KEY.search(text)):
        return Complaint(status, text, "not_allowed")
    if status == 404 or (status == 400 and _NO_MODEL.search(text)):
        return Complaint(status, text, "not_found")
    if (status < 500 and status not in (408, 409, 429)) or _CANNOT_TAKE.search(text):
        return Complaint(status, text, "request_refused")
    is_busy = status in (408, 409, 429, 502, 503, 504, 529) or retry_after or _OVERLOAD.search(text)
    is_passing = headers.get("x-should-retry") != "false"
    return Complaint(status, text, "busy" if is_busy else "server_error", is_passing, retry_after)


def of_event(error: bytes) -> Complaint:
    """An error inside a 200 has no status of its own, so its type stands in for one."""
    text = error[:MAX_READ].decode(errors="replace")
    fields = _error_in(text)
    code, kind = fields.get("code"), " ".join(str(fields.get(key)) for key in ("type", "code", "status"))
    statuses = ((_OVERLOAD, 429), (_SPENT, 402), (_SERVER_FAULT, 500), (_BAD_REQUEST, 400))
    status = next((status for pattern, status in statuses if pattern.search(kind)), 500)
    return of_reply(int(str(code)) if re.fullmatch(r"[45][0-9][0-9]", str(code)) else status, {}, error)


def _retry_after(headers: Mapping[str, str], text: str) -> float:
    in_body = re.search(r'"retryDelay":\s*"([0-9.]+)s"|try again in ([0-9.]+) ?s', text)
    said = in_body and (in_body[1] or in_body[2])
    for hint, per_second in ((headers.get("retry-after-ms"), 1000), (headers.get("retry-after"), 1), (said, 1)):
        if hint and re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", hint):
            return float(hint) / per_second
    date = parsedate_tz(headers.get("retry-after", ""))
    return max(mktime_tz(date) - time(), 0) if date and date[0] < 9999 else 0
