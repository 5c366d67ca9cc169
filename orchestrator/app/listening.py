"""Serving an ASGI app on a socket, with the stop left to the caller."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.config import WS_PROTOCOLS
from uvicorn.importer import import_from_string

from orchestrator.protocol.inside import MAX_MESSAGE_BYTES

GRACE_SECONDS = 5
MAX_HEAD_BYTES = 64 * 1024
# Longer than proxies and SDKs keep an idle connection, so that they never send on one that is closing.
KEEP_ALIVE_SECONDS = 75


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


def _websocket(**arguments: Any) -> asyncio.Protocol:
    """Loads the library at the first handshake, which most servers never see."""
    protocol: asyncio.Protocol = import_from_string(WS_PROTOCOLS["websockets-sansio"])(**arguments)
    return protocol


@asynccontextmanager
async def listening(
    app: ASGIApp, listener: socket.socket, *, websockets: bool = False, **options: Any
) -> AsyncIterator[None]:
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,  # A path can hold a share link.
        lifespan="off",
        ws=_websocket if websockets else "none",  # type: ignore[arg-type]
        ws_max_size=MAX_MESSAGE_BYTES,
        ws_per_message_deflate=False,
        ws_ping_interval=None,  # The answer would wait behind input that a command does not read.
        http="h11",  # The other parser takes a request's head at any size.
        h11_max_incomplete_event_size=MAX_HEAD_BYTES,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=GRACE_SECONDS,
        **options,
    )
    server = _Server(config)
    serving = asyncio.create_task(server.serve([listener]))
    try:
        yield
    finally:
        server.should_exit = True
        await serving
