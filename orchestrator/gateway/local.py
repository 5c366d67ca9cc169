"""A tool may ask the proxy for a server in its own sandbox, under a name that `no_proxy` cannot list."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress

from orchestrator.gateway.errors import Ended
from orchestrator.gateway.exchange import Exchange
from orchestrator.gateway.interface import Stream
from sandbox_agent.layout import GATEWAY_PORT


async def tunnel(exchange: Exchange, host: str, port: int) -> None:
    """Returns only if nothing listens there. Otherwise the connection is used up."""
    await _join(exchange, host, port, exchange.accept_tunnel)


async def request(exchange: Exchange, host: str, port: int, target: str) -> None:
    """As `tunnel`. The tool's next request may be for another host, so the server is asked to close after this one."""

    async def head() -> bytes:
        is_upgrade = "upgrade" in exchange.headers
        kept = [each for each in exchange.raw_headers if is_upgrade or each[0].lower() != b"connection"]
        lines = [f"{exchange.method} {target} HTTP/1.1".encode(), *(b"%s: %s" % each for each in kept)]
        return b"\r\n".join([*lines, *([] if is_upgrade else [b"Connection: close"]), b"", await exchange.unread()])

    await _join(exchange, host, port, head)


async def _join(exchange: Exchange, host: str, port: int, start: Callable[[], Awaitable[bytes]]) -> None:
    if port == GATEWAY_PORT:
        return
    async with AsyncExitStack() as stack:
        try:
            server = await stack.enter_async_context(exchange.sandbox.dial(host, port))
        except ConnectionError:
            return
        sending = asyncio.create_task(_copy(exchange.stream, server, await start()))
        stack.callback(sending.cancel)
        await _copy(server, exchange.stream)
    raise Ended


async def _copy(source: Stream, sink: Stream, first: bytes = b"") -> None:
    with suppress(ConnectionError):
        await sink.write(first)
        while data := await source.read():
            await sink.write(data)
    sink.write_eof()
