"""A WebSocket to the server, with the client's key and trust, and its refusals as messages."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import httpx
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.frames import CloseCode

from orchestrator.cli.client.connection import TIMEOUT, Api, Json, Refused, v1
from orchestrator.cli.terminal import Failure
from orchestrator.settings.sandbox import is_loopback

CHUNK_BYTES = 64 * 1024
EOF = json.dumps({"type": "eof"})
# Each try may reach another replica, and only one of them holds the sandbox.
REPLICA_TRIES, REPLICA_PAUSE_SECONDS = 60, 0.02


class Ended(Failure):
    def __init__(self, error: Json) -> None:
        super().__init__(f"{error['message']} ({error['code']})")
        self.code = error["code"]


@asynccontextmanager
async def opened(api: Api, session: str, *route: str) -> AsyncIterator[ClientConnection]:
    socket = await _connect(api, api.build_request("GET", v1("sessions", session, *route)))
    try:
        yield socket
    except ConnectionClosed as closed:
        is_stopping = closed.rcvd and closed.rcvd.code == CloseCode.SERVICE_RESTART
        raise Failure("The server is stopping." if is_stopping else "The connection to the server was lost.") from None
    finally:
        await socket.close()


async def messages(socket: ClientConnection) -> AsyncIterator[bytes | Json]:
    """Until the server closes it. Raises `Ended` if it gives a reason."""
    async for message in socket:
        if isinstance(message, str):
            if (said := json.loads(message))["type"] == "error":
                raise Ended(said["error"])
            yield said
        elif message:
            yield message


async def _connect(api: Api, request: httpx.Request) -> ClientConnection:
    url = request.url
    options: dict[str, Any] = {
        "additional_headers": {"authorization": request.headers["authorization"]},
        "proxy": True if api.trust_env and not is_loopback(url.host) else None,
        "ssl": (api.tls or httpx.create_ssl_context()) if url.scheme == "https" else None,
        "open_timeout": TIMEOUT.read,
        "close_timeout": 1,
        "ping_interval": None,  # An answer would wait behind input that the command does not read.
        "compression": None,
    }
    for _ in range(REPLICA_TRIES):
        try:
            return await connect(str(url).replace("http", "ws", 1), **options)
        except InvalidStatus as error:
            reply = httpx.Response(error.response.status_code, content=bytes(error.response.body), request=request)
        except (WebSocketException, OSError) as error:
            raise Failure(f"The connection to {url.host} failed: {str(error) or 'it timed out'}.") from None
        if b'"fumehood_other_replica"' not in reply.content:
            break
        await asyncio.sleep(REPLICA_PAUSE_SECONDS)
    raise Refused(reply)
