"""JSON-RPC messages. No I/O."""

from orchestrator.gateway.documents import Json
from orchestrator.gateway.errors import Reject

VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
IDENTITY = {"name": "fumehood", "version": "1"}
NO_SUCH_METHOD = -32601
REFUSED = -32000


def checked(sent: Json) -> Json:
    """One message, with nothing in it that a server could read differently from the gateway."""
    keys = ("id", "method", "params") if "method" in sent else ("id", "result", "error")
    message = {"jsonrpc": "2.0"} | {key: sent[key] for key in keys if sent.get(key) is not None}
    method, params = message.get("method", ""), message.get("params", {})
    if not (isinstance(method, str) and method.isascii() and method.isprintable() and isinstance(params, dict)):
        raise Reject(400, "method must be a name, and params an object")
    if type(message.get("id", 0 if method else None)) not in (str, int) or method != method.strip():
        raise Reject(400, "the body is not a JSON-RPC message")
    if len({key.casefold() for key in params}) < len(params):  # Go's JSON decoder ignores letter case.
        raise Reject(400, "params has the same key in two spellings")
    return message


def is_request(message: Json) -> bool:
    return "method" in message and "id" in message


def answers(reply: Json, request: Json) -> bool:
    return "method" not in reply and reply.get("id") == request.get("id")


def result(request: Json, value: Json) -> Json:
    return {"jsonrpc": "2.0", "id": request["id"], "result": value}


def tool_result(text: str, *, is_error: bool = False) -> Json:
    return {"content": [{"type": "text", "text": text}], "isError": is_error}


def error(request: Json, text: str, code: int = REFUSED) -> Json:
    return {"jsonrpc": "2.0", "id": request.get("id"), "error": {"code": code, "message": text}}
