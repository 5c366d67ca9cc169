"""The proxy through which a sandbox reaches the hosts that its policy lists."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass
from functools import partial

import httpx

from orchestrator.gateway import tls
from orchestrator.gateway.addresses import endpoint, label, listed, not_listed
from orchestrator.gateway.errors import Reject, printable
from orchestrator.gateway.exchange import Exchange
from orchestrator.gateway.interface import Decision, Grant, Stream
from orchestrator.gateway.limits import Limits
from orchestrator.gateway.network import FAILURES, Network, Pipe, PrivateAddress, failure, literal
from orchestrator.settings.gateway import GatewaySettings, join_authority, split_authority

HOP_BY_HOP = {b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade", b"expect"}
HOP_BY_HOP |= {b"proxy-authorization", b"proxy-authenticate", b"proxy-connection"}
ACCESS_DENIED_ALERT = bytes([21, 3, 3, 0, 2, 2, 49])
MAX_HELLO_READS = 64
CHUNK = 64 * 1024


@dataclass(frozen=True)
class EgressProxy:
    settings: GatewaySettings
    network: Network
    limits: Limits

    async def connect(self, exchange: Exchange) -> None:
        try:
            host, port = split_authority(exchange.target)
        except ValueError:
            port = None
        if port is None:
            raise Reject(400, "CONNECT needs a host name or address, and a port")
        await exchange.no_body()
        async with self._admitted(exchange, host, port, hang_up=False) as grant:
            reader, writer = await self.network.connect(host, port, grant.policy.private_addresses)
            try:
                first = await exchange.accept_tunnel() or await exchange.stream.read()
                if first and not first[:1].isalpha():
                    hello = await self._checked_hello(exchange, grant, host, port, first)
                    exchange.sandbox.decided(Decision("host", label(host, port), True))
                    await _pump(exchange.stream, (reader, writer), hello)
                    return
            finally:
                writer.transport.abort()
        # Node tunnels plain HTTP too. Each request in the tunnel is judged like any other.
        if first:
            with closing(Exchange(exchange.stream, exchange.sandbox, first)) as inner:
                await inner.serve(partial(self.forward, origin=f"http://{join_authority(host, port)}"))

    async def forward(self, exchange: Exchange, origin: str = "") -> None:
        try:
            if origin and not exchange.target.startswith("/"):
                raise ValueError
            host, port = endpoint(origin + exchange.target)
        except ValueError:
            raise Reject(400, "the proxy needs an http or https URL with a valid host") from None
        url = httpx.URL(origin + exchange.target)
        chunked = "transfer-encoding" in exchange.headers
        has_body = chunked or int(exchange.headers.get("content-length", 0)) > 0
        if not has_body:
            await exchange.no_body()
        async with self._admitted(exchange, host, port, hang_up=not has_body) as grant:
            if not _names(exchange.headers.get("host", url.netloc.decode()), host):
                raise _mismatch(exchange, grant, host, port, "Host header")
            # No keep-alive: another tenant's request must never follow this one on a connection.
            headers = [*_end_to_end(exchange.raw_headers, b"host"), (b"connection", b"close")]
            body, guard = exchange.chunks() if has_body else None, grant.policy.private_addresses
            exchange.sandbox.decided(Decision("host", label(host, port), True))
            async with self.network.request(exchange.method, url, headers, body, guard=guard, patient=True) as response:
                if response.status_code < 200:
                    raise Reject(502, "the proxy does not switch protocols")
                await exchange.start(response.status_code, _end_to_end(response.headers.raw))
                async for chunk in response.aiter_raw():
                    await exchange.send(chunk)
        await exchange.end()

    @asynccontextmanager
    async def _admitted(self, exchange: Exchange, host: str, port: int, *, hang_up: bool) -> AsyncIterator[Grant]:
        """Judges the name before anything resolves it, since a look-up is itself a way to send data out."""
        grant, turn, target = exchange.grant(), exchange.running_turn(), label(host, port)
        if not listed(grant.policy.hosts, host, port):
            raise _deny(exchange, target, not_listed(grant, "hosts", host, port))
        if turn is None:
            raise _deny(exchange, target, f"{target} can be reached only while a turn is running")
        try:
            with self.limits.tunnels.hold(exchange.sandbox):
                async with exchange.watch(turn, hang_up=hang_up):
                    yield grant
        except PrivateAddress as private:
            raise _deny(exchange, target, private.reason(grant, target)) from None
        except FAILURES as error:
            raise Reject(502, f"{target} could not be reached: {failure(error)}") from None

    async def _checked_hello(self, exchange: Exchange, grant: Grant, host: str, port: int, data: bytes) -> bytes:
        """Hosts share addresses, so the name in the handshake decides who answers."""
        with suppress(ValueError):
            for _ in range(MAX_HELLO_READS):
                try:
                    name = tls.server_name(data)
                except tls.Incomplete:
                    data += await exchange.stream.read()
                    continue
                if name.lower().removesuffix(".") == host if name is not None else literal(host):
                    return data
                break
        denial = _mismatch(exchange, grant, host, port, "TLS server name")
        await exchange.stream.write(ACCESS_DENIED_ALERT)
        raise denial


def _names(authority: str, host: str) -> bool:
    with suppress(ValueError):
        return split_authority(authority)[0] == host
    return False


def _deny(exchange: Exchange, target: str, reason: str) -> Reject:
    exchange.sandbox.decided(Decision("host", target, False, reason))
    return Reject(403, reason)


def _mismatch(exchange: Exchange, grant: Grant, host: str, port: int, what: str) -> Reject:
    target, policy = label(host, port), printable(grant.policy_name)
    return _deny(exchange, target, f"the egress policy '{policy}' allows {target} only under its own {what}")


def _end_to_end(headers: Iterable[tuple[bytes, bytes]], *also: bytes) -> list[tuple[bytes, bytes]]:
    pairs = list(headers)
    dropped = {*HOP_BY_HOP, *also}
    for name, value in pairs:
        if name.lower() == b"connection":
            dropped |= {token.strip().lower() for token in value.split(b",")}
        elif name.lower() == b"transfer-encoding":
            dropped.add(b"content-length")
    return [(name, value) for name, value in pairs if name.lower() not in dropped]


async def _pump(stream: Stream, pipe: Pipe, first: bytes) -> None:
    reader, writer = pipe

    async def outward() -> None:
        data = first
        # A server may answer and close before it has read everything. Its answer must still get through.
        with suppress(OSError):
            while data and not writer.is_closing():
                writer.write(data)
                await writer.drain()
                try:
                    data = await stream.read()
                except ConnectionError:
                    writer.transport.abort()
            if writer.can_write_eof() and not writer.is_closing():
                writer.write_eof()

    sending = asyncio.create_task(outward())
    try:
        while data := await reader.read(CHUNK):
            await stream.write(data)
        stream.write_eof()
        await sending
    finally:
        sending.cancel()
