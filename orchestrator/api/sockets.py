"""WebSockets. A handshake is served as the GET that it is, so it meets the same doors, limits and refusals as any."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Annotated, Any

from starlette.responses import Response
from starlette.routing import BaseRoute, Match
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from orchestrator.api.routing import JSON, Content
from orchestrator.api.visits import Visit
from orchestrator.inside.relays import HungUp, together
from orchestrator.inside.stays import explained
from orchestrator.protocol import parsing
from orchestrator.protocol.answers.common import Error, Json
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.validation import invalid

SWITCHING = 101
# Only sending finds out that a client has gone while its input waits. It keeps a proxy from closing, too.
KEEP_ALIVE_SECONDS = 5
FAREWELL_SECONDS = 1
_ENDS = "fumehood.socket"


class Handshakes:
    """Outside the envelope. Only `routes` take one, since any other answer would be held whole in memory."""

    def __init__(self, app: ASGIApp, routes: Sequence[BaseRoute], base_path: str) -> None:
        self._app = app
        self._routes = routes
        self._base_path = base_path

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "websocket":
            return await self._app(scope, receive, send)

        async def answer(message: Message) -> None:
            if message.get("status") == SWITCHING:
                return await send({"type": "websocket.accept", "headers": message["headers"]})
            if "status" in message and (caller := request["state"].get("caller")):
                caller.record(message["status"])
            with suppress(OSError):
                return await send({**message, "type": f"websocket.{message['type']}"})
            return None

        await receive()
        scheme = scope["scheme"].replace("ws", "http")
        request = {**scope, "type": "http", "method": "GET", "scheme": scheme, _ENDS: (receive, send)}
        below_base = request | {"path": scope["path"].removeprefix(self._base_path)}
        if not any(route.matches(below_base)[0] == Match.FULL for route in self._routes):
            return await send({"type": "websocket.close"})
        return await self._app(request, asyncio.Future, answer)  # It has no body to receive.


class Socket:
    def __init__(self, visit: Visit, answer: Send, receive: Receive, send: Send) -> None:
        self._visit = visit
        self._answer = answer
        self._receive = receive
        self._send = send

    async def serve(self, work: Callable[..., Awaitable[None]], *arguments: object) -> None:
        """Accepts it. From then on a refusal is its last message."""

        async def run() -> None:
            with explained():
                await work(self, *arguments)

        with suppress(HungUp, OSError, TimeoutError):
            await self._answer({"type": "http.response.start", "status": SWITCHING, "headers": []})
            try:
                await self._visit.wait(lambda: together(run(), self._keep_alive()))
            except UhpError as error:
                await asyncio.wait_for(self.send({"type": "error", "error": error.to_json()}), FAREWELL_SECONDS)
            await asyncio.wait_for(self._send({"type": "websocket.close"}), FAREWELL_SECONDS)

    async def receive(self) -> bytes | Json:
        if (message := await self._receive())["type"] == "websocket.disconnect":
            raise HungUp
        if message.get("text") is None:
            return bytes(message["bytes"])
        with suppress(ValueError):
            if isinstance(value := parsing.load(message["text"].encode()), dict):
                return value
        raise invalid(None, "A text message should be a JSON object, in valid Unicode.")

    async def send(self, message: bytes | Json) -> None:
        content: dict[str, Any] = {"bytes": message} if isinstance(message, bytes) else {"text": json.dumps(message)}
        try:
            await self._send({"type": "websocket.send", **content})
        except (OSError, RuntimeError):  # The second once the library has closed it, for a message that is too long.
            raise HungUp from None

    async def _keep_alive(self) -> None:
        while True:
            await asyncio.sleep(KEEP_ALIVE_SECONDS)
            await self.send(b"")


class Upgrade(Response):
    """Until `work` serves the socket, what it raises is an ordinary refusal."""

    def __init__(self, work: Callable[[Socket], Awaitable[None]]) -> None:
        super().__init__()
        self._work = work

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if _ENDS not in scope:
            message = "This route needs a WebSocket handshake. If one was sent, a proxy has dropped its Upgrade header."
            raise UhpError("fumehood_upgrade_required", message, status=426, headers={"upgrade": "websocket"})
        await self._work(Socket(scope["state"]["visit"], send, *scope[_ENDS]))


WebSocket = Annotated[
    Upgrade,
    Content("*/*", status=SWITCHING, description="A WebSocket."),
    Content(JSON, Error, status=426, description="The request was no WebSocket handshake."),
]
