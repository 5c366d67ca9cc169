"""How Claude differs in a cloud from Anthropic's own API. No I/O."""

import re
from collections.abc import Collection, Mapping

from orchestrator.gateway.documents import Json, serialise, table, tables

FIRST_VERSION = "2023-06-01"  # Each cloud has a name of its own for this one. Later ones keep theirs.
# By name, without the date. A cloud refuses the whole request for one beta that it does not know.
BETAS = {
    *("computer-use", "context-management", "interleaved-thinking", "tool-search-tool"),
    "mid-conversation-system-clear-at",
    *("thinking-binding-controls", "thinking-display-updates", "mid-conversation-tool-changes"),
}
RENAMED = {"advanced-tool-use": "tool-search-tool-2025-10-19"}
ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    408: "timeout_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    529: "overloaded_error",
}


def betas(header: str, known: Collection[str], names: Mapping[str, str] = RENAMED) -> list[str]:
    renamed = (names.get(_undated(beta), beta) for beta in header.split(","))
    return list(dict.fromkeys(beta for beta in renamed if beta in known or _undated(beta) in known))


def _undated(beta: str) -> str:
    return re.sub(r"-[0-9]{4}-?[0-9]{2}-?[0-9]{2}$", "", beta)


def unscoped(body: Json) -> Json:
    """A copy without the `scope` of the prefix's cache marks, which needs a beta that no cloud has."""
    shaped = dict(body)
    for key in ("system", "tools"):
        if isinstance(body.get(key), list):
            shaped[key] = [_unscoped(each) for each in tables(body[key])]
    return shaped


def _unscoped(holder: Json) -> Json:
    mark = table(holder.get("cache_control"))
    return holder | {"cache_control": {key: mark[key] for key in mark if key != "scope"}} if mark else holder


def error(status: int, message: str) -> bytes:
    kind = ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
    return serialise({"type": "error", "error": {"type": kind, "message": message}})
