"""A small MCP server. The contract serves it over HTTP, and sends this very file into a sandbox to run over stdio."""

import json
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

_SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
# MCP allows this name. Most providers refuse its length, and some its dot.
LONG_NAME = "ledger." + "quarterly_" * 6 + "reversal"
_TOOLS = [
    {"name": name, "description": "Reverses a text.", "inputSchema": _SCHEMA}
    for name in ("mirror", "withheld", LONG_NAME)
]
_KIND = {"type": "object", "properties": {"kind": {"type": "string"}}, "required": ["kind"]}
_TOOLS.append({"name": "sample", "description": "Answers with one kind of result.", "inputSchema": _KIND})

PNG = "iVBORw0KGgoAAAANSUhEUgAAACAAAAAgAQAAAABbAUdZAAAADElEQVR4nGNgGNwAAACgAAGwBmIYAAAAAElFTkSuQmCC"
WAV = "UklGRiYAAABXQVZFZm10IBAAAAABAAEAQB8AAEAfAAABAAgAZGF0YQIAAACAgA=="
SAMPLES: dict[str, dict[str, Any]] = {
    "structured": {"content": [], "structuredContent": {"word": "seen-structured"}},
    "both": {"content": [{"type": "text", "text": "seen-summary"}], "structuredContent": {"word": "seen-detail"}},
    "image": {"content": [{"type": "image", "mimeType": "image/png", "data": PNG}]},
    "audio": {"content": [{"type": "audio", "mimeType": "audio/wav", "data": WAV}]},
    "resource": {"content": [{"type": "resource", "resource": {"uri": "note:///a", "text": "seen-resource"}}]},
    "link": {"content": [{"type": "resource_link", "uri": "note:///seen-link", "name": "b"}]},
    "error": {"content": [{"type": "text", "text": "seen-fault"}], "isError": True},
}


def answer(request: dict[str, Any]) -> str:
    """Empty for a notification."""
    if "id" not in request:
        return ""
    reply: dict[str, Any] = {"jsonrpc": "2.0", "id": request["id"]}
    match request.get("method"):
        case "initialize":
            version, identity = request["params"]["protocolVersion"], {"name": "echo", "version": "1"}
            reply["result"] = {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": identity}
        case "tools/list":
            reply["result"] = {"tools": _TOOLS}
        case "tools/call" if request["params"]["name"] == "sample":
            reply["result"] = SAMPLES[request["params"]["arguments"]["kind"]]
        case "tools/call":
            reply["result"] = {"content": [{"type": "text", "text": request["params"]["arguments"]["text"][::-1]}]}
        case "ping":
            reply["result"] = {}
        case _:
            reply["error"] = {"code": -32601, "message": "Method not found"}
    return json.dumps(reply)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = answer(json.loads(self.rfile.read(int(self.headers["content-length"])))).encode()
        self.send_response(200 if body else 202)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self) -> None:
        self.send_error(405)

    def log_message(self, format: str, *args: Any) -> None:
        pass


@contextmanager
def serving() -> Iterator[str]:
    """Yields its host and port, on loopback."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


if __name__ == "__main__":
    for line in sys.stdin:
        if text := answer(json.loads(line)):
            print(text, flush=True)
