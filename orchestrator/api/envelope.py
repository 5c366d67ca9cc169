"""What every answer has, whichever route made it: the protocol version, safe headers, and errors in one shape."""

import logging
import secrets
import time
from collections.abc import Callable
from contextvars import ContextVar

import structlog
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.routing import Match
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from orchestrator.api.bodies import JsonResponse
from orchestrator.api.callers import Caller, is_rendering
from orchestrator.api.visits import Visit
from orchestrator.protocol.errors import UhpError, stopped_waiting
from orchestrator.protocol.validation import invalid
from orchestrator.sandbox.engine import EngineError
from orchestrator.store.database import StoreUnavailable

log = structlog.get_logger()

VERSIONS = ("2026-10-19", "2026-10-04", "2026-09-28", "2026-09-12", "2026-08-11")
_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE")
_DEFAULT_HEADERS = {
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
    "content-security-policy": "default-src 'none'; frame-ancestors 'none'; sandbox",
    "referrer-policy": "no-referrer",
    "cache-control": "no-store",
}
_is_cut = ContextVar("is_cut", default=False)


def _refuse(scope: Scope, cause: Exception) -> Response:
    error = _as_refusal(cause, scope["state"]["correlation_id"])
    if isinstance(cause, StoreUnavailable) and (response_id := getattr(scope["state"].get("caller"), "task_id", None)):
        error = stopped_waiting(response_id)  # A client that was told "nothing was changed" would run it again.
    scope["state"]["error_code"] = error.code
    headers = {"www-authenticate": "Bearer"} if error.status == 401 else {}
    return JsonResponse({"error": error.to_json()}, error.status, headers | error.headers)


def handle_errors(app: FastAPI) -> None:
    for kind in (UhpError, HTTPException, RequestValidationError, StoreUnavailable, EngineError, ClientDisconnect):
        app.add_exception_handler(kind, _handle)


async def _handle(request: Request, error: Exception) -> Response:
    response = _refuse(request.scope, error)
    if response.status_code == 405:
        response.headers["allow"] = ", ".join(method for method in _METHODS if _is_served(request, method))
    return response


def _is_served(request: Request, method: str) -> bool:
    """Starlette's own Allow header names only the first route that has the path."""
    return any(route.matches({**request.scope, "method": method})[0] == Match.FULL for route in request.app.routes)


def invalid_parameter(error: RequestValidationError) -> UhpError:
    problem = error.errors()[0]
    return invalid(str(problem["loc"][-1]), f"{problem['loc'][-1]} is not valid: {problem['msg'].lower()}.")


def _as_refusal(error: Exception, correlation_id: str) -> UhpError:
    detail = {"correlation_id": correlation_id}
    match error:
        case UhpError():
            return error
        case RequestValidationError():
            return invalid_parameter(error)
        case HTTPException(status_code=405):
            return UhpError("fumehood_method_not_allowed", "This path does not take that method.")
        case HTTPException():
            return UhpError("fumehood_not_found", "There is no such path.")
        case ClientDisconnect():
            return invalid(None, "The request's body was cut off.")
        case EngineError():
            log.warning("the engine is unavailable", reason=str(error))
            return UhpError("harness_unavailable", str(error), detail=detail, retry_after=5)
        case StoreUnavailable():
            log.error("the store is unavailable", reason=str(error))
            return UhpError("harness_unavailable", f"Nothing was changed: {error}.", detail=detail, retry_after=30)
    log.error("a request failed", exc_info=error)
    return UhpError("fumehood_internal_error", "The server failed; its log has the cause.", detail=detail)


class Envelope:
    def __init__(self, app: ASGIApp, *, secure: bool, on_answer: Callable[[str, int, float], None]) -> None:
        self._app = app
        self._on_answer = on_answer
        self._headers = _DEFAULT_HEADERS | ({"strict-transport-security": "max-age=31536000"} if secure else {})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        correlation_id = scope.setdefault("state", {})["correlation_id"] = secrets.token_hex(8)
        structlog.contextvars.clear_contextvars()
        structlog.contextvars.bind_contextvars(correlation_id=correlation_id)
        version = Headers(scope=scope).get("uhp-version", VERSIONS[0]).strip()
        started, began = False, time.monotonic()
        visit = scope["state"]["visit"] = Visit(receive, send)

        async def send_with_headers(message: Message) -> None:
            nonlocal started
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                await _audit(scope, message["status"], headers)
                if visit.ended_by and message["status"] < 400:
                    raise visit.ended_by
                started = True
                headers["uhp-version"] = version if version in VERSIONS else VERSIONS[0]
                headers["x-request-id"] = correlation_id
                for name, value in self._headers.items():
                    headers.setdefault(name, value)
                self._report(scope, message["status"], time.monotonic() - began)
            await visit.send(message)

        try:
            if version not in VERSIONS:
                message = "This server does not serve that UHP-Version."
                raise UhpError("unsupported_protocol_version", message, detail={"supported": VERSIONS})
            with visit.held:
                await self._app(scope, visit.receive, send_with_headers)
        except Exception as error:
            if not started:
                await _refuse(scope, visit.ended_by or error)(scope, receive, send_with_headers)
            elif visit.ended_by:
                _report_cut(scope, visit.ended_by)
            else:
                raise
        finally:
            scope["state"].clear()  # Both are in cycles with all that the request holds.
            if visit.ended_by:
                visit.ended_by.__traceback__ = None

    def _report(self, scope: Scope, status: int, seconds: float) -> None:
        """By the route's name, because a path can hold a share link."""
        route = scope["route"].name if "route" in scope else "unknown"
        self._on_answer(route, status, seconds)
        if status >= 400 or not (scope["method"] in ("GET", "HEAD") or is_rendering(scope)):
            caller: Caller | None = scope["state"].get("caller")
            facts = {"code": scope["state"].get("error_code"), "tenant": caller and caller.tenant}
            log.info("request", route=route, status=status, ms=round(seconds * 1000), **facts)


def _report_cut(scope: Scope, reason: UhpError) -> None:
    """The connection just closes, so the client can tell that the answer is unfinished."""
    caller: Caller | None = scope["state"].get("caller")
    facts = {"route": scope["route"].name, "code": reason.code, "tenant": caller and caller.tenant}
    log.info("cut without completing response", **facts, reason=reason.message)
    _is_cut.set(True)


def is_not_about_a_cut(_: logging.LogRecord) -> bool:
    """A filter for uvicorn's log. ASGI has no message that aborts an answer, so uvicorn takes a cut for a mistake."""
    return not _is_cut.get()


async def _audit(scope: Scope, status: int, headers: Headers) -> None:
    """Every attempt to change something, and every download. A change that was made has stored its own entry."""
    caller: Caller | None = scope["state"].get("caller")
    is_download = "content-disposition" in headers
    if not caller or not (is_download or scope["method"] not in ("GET", "HEAD")):
        return
    if status != 200 or not caller.is_recorded:
        caller.record(status)
    if is_download:
        try:
            await caller.audit.flush(reserve=0.5)  # The other half is left for deleting.
        except StoreUnavailable as error:
            caller.visit.end(_as_refusal(error, scope["state"]["correlation_id"]))
