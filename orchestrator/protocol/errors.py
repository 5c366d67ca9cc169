"""The protocol's errors, and ours under the prefix `fumehood_`."""

from typing import Any

STATUS_BY_CODE = {
    code: status
    for status, codes in {
        400: "invalid_input unsupported_protocol_version",
        401: "missing_credential invalid_credential",
        403: "insufficient_scope fumehood_repository_refused fumehood_other_person_required fumehood_webhook_refused "
        "memory_forbidden",
        404: "harness_not_found response_not_found session_not_found file_not_found session_expired plugin_not_found "
        "environment_not_found memory_not_found memory_record_not_found fumehood_not_found fumehood_links_off "
        "memories_not_attached",
        405: "fumehood_method_not_allowed",
        409: "harness_mismatch session_busy idempotency_key_reused input_not_pending resume_not_pending "
        "branch_unavailable plugin_conflict environment_not_ready environment_busy environment_exists "
        "fumehood_diff_unavailable fumehood_repository_missing fumehood_approval_not_pending "
        "fumehood_approval_changed fumehood_task_ended fumehood_too_many_steers fumehood_retry_unclear",
        410: "fumehood_approval_expired",
        412: "precondition_failed",
        413: "file_too_large",
        416: "fumehood_range_not_satisfiable",
        422: "model_unavailable model_not_available unsupported_base input_response_invalid plugin_invalid "
        "unsupported_plugin_schema unsupported_transport environment_invalid fumehood_price_unknown "
        "fumehood_unenforceable "
        "memory_invalid memory_unsupported",
        424: "fumehood_webhook_failed",
        429: "rate_limited quota_exhausted",
        500: "fumehood_internal_error",
        501: "preview_unavailable",
        503: "harness_unavailable environment_unavailable fumehood_sign_in_unavailable",
    }.items()
    for code in codes.split()
}
TYPE_BY_STATUS = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class UhpError(Exception):
    """A refused request. The message is one sentence, fit for an end user."""

    def __init__(
        self,
        code: str,
        message: str,
        *,
        param: str | None = None,
        detail: dict[str, Any] | None = None,
        status: int | None = None,
        retry_after: int | None = None,
        headers: dict[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.param = param
        self.detail = detail
        self.status = status or STATUS_BY_CODE[code]
        self.headers = (headers or {}) | ({"retry-after": str(retry_after)} if retry_after else {})

    def to_json(self) -> dict[str, Any]:
        kind = TYPE_BY_STATUS.get(self.status, "server_error" if self.status >= 500 else "invalid_request_error")
        return {"type": kind, "code": self.code, "message": self.message, "param": self.param, "detail": self.detail}


def too_large(what: str, max_bytes: int, setting: str, param: str | None = None) -> UhpError:
    message = f"{what} may have at most {max_bytes} bytes (limits.{setting})."
    return UhpError("file_too_large", message, param=param, detail={"max_bytes": max_bytes})


def rate_limited(message: str, limit: str, retry_after: int) -> UhpError:
    return UhpError("rate_limited", f"{message} ({limit}).", detail={"limit": limit}, retry_after=retry_after)


def stopped_waiting(response_id: str) -> UhpError:
    message = "The server stopped waiting for the task: read the response later."
    return UhpError("harness_unavailable", message, detail={"response_id": response_id}, retry_after=5)
