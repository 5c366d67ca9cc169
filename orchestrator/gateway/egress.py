"""The sandbox's proxy. A connection goes to an inspected origin, to a listed host, or back into the sandbox."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

import httpx

from orchestrator.gateway import advice, local, tls
from orchestrator.gateway.addresses import endpoint, label, listed, not_listed
from orchestrator.gateway.errors import Reject, printable
from orchestrator.gateway.exchange import Exchange, end_to_end
from orchestrator.gateway.holds import asking
from orchestrator.gateway.holds.rules import Need, Rules
from orchestrator.gateway.interface import Decision, Grant, Stream
from orchestrator.gateway.limits import Limits
from orchestrator.gateway.network import FAILURES, Network, Pipe, PrivateAddress, failure, literal
from orchestrator.gateway.origins.relay import OriginRelay
from orchestrator.gateway.origins.rules import WEB_PORTS, Origin, is_local
from orchestrator.gateway.origins.tls_stream import TlsStream
from orchestrator.settings.web import split_authority

ACCESS_DENIED_ALERT = bytes([21, 3, 3, 0, 2, 2, 49])
MAX_HELLO_READS = 64
CHUNK = 64 * 1024


@dataclass(frozen=True)
class EgressProxy:
    network: Network
    limits: Limits
    origins: OriginRelay

    async def connect(self, exchange: Exchange) -> None:
        try:
            host, port = split_authority(exchange.target)
        except ValueError:
            port = None
        if port is None:
            raise Reject(400, "CONNECT needs a host name or address, and a port")
        await exchange.no_body()
        grant = exchange.grant()
        is_inspected, is_listed = grant.rules.inspects(host, port), listed(grant.policy.hosts, host, port)
        if not (is_inspected or is_listed) and is_local(host):
            await local.tunnel(exchange, host, port)
        # An index may keep its files on any host, and only the request shows whether it is for one of those.
        # A sandbox whose policy inspects and lists no host trusts only our authority, for an approved host too.
        trusts_only_us = grant.authority and not grant.policy.hosts and _need(exchange, host, port)
        if is_inspected or (grant.rules.indexes and not is_listed) or trusts_only_us:
            exchange.turn_to_reach(label(host, port))
            await self._inspect(exchange, (host,), port, await exchange.accept_tunnel())
        else:
            await self._tunnel(exchange, host, port)

    async def on_loopback(self, exchange: Exchange, port: int) -> None:
        """For a connection to one of the sandbox's ports that stand for the server's."""
        named = [origin.host for origin in sorted(exchange.grant().rules.origins) if origin.port == port]
        await self._inspect(exchange, (*filter(is_local, named), "127.0.0.1", "localhost"), port, b"")

    async def forward(self, exchange: Exchange) -> None:
        """For a request with a whole URL."""
        try:
            endpoint(exchange.target)
            url = urlsplit(exchange.target)
            origin = Origin.of(url)
        except ValueError:
            raise Reject(400, "the proxy needs an http or https URL with a valid host") from None
        grant, host, port = exchange.grant(), origin.host, origin.port
        target = (url.path or "/") + (f"?{url.query}" if url.query else "")
        is_known = grant.rules.inspects(host, port) or listed(grant.policy.hosts, host, port)
        if not is_known and is_local(host):
            await local.request(exchange, host, port, target)
        await self._request(exchange, origin, target)

    async def _tunnel(self, exchange: Exchange, host: str, port: int) -> None:
        async with self._admitted(exchange, host, port, hang_up=False) as (grant, decision):
            await exchange.allow(decision)  # The look-up already carries data out.
            reader, writer = await self.network.connect(host, port, grant.policy.private_addresses)
            try:
                first = await exchange.accept_tunnel() or await exchange.stream.read()
                if first and not first[:1].isalpha():
                    _, hello = await self._checked_hello(exchange, (host,), port, first)
                    await _pump(exchange.stream, (reader, writer), hello)
                    return
            finally:
                writer.transport.abort()
        # Node tunnels plain HTTP too. Each request in the tunnel is judged like any other.
        if first:
            await self._serve(exchange, exchange.stream, "http", (host,), port, first)

    async def _inspect(self, exchange: Exchange, hosts: tuple[str, ...], port: int, first: bytes) -> None:
        """`hosts` are the names that the connection may be for. Nothing is resolved or dialled before a request."""
        with suppress(ConnectionError):
            first = first or await exchange.stream.read()
        if not first or first[:1].isalpha():
            return await self._serve(exchange, exchange.stream, "http", hosts, port, first)
        host, hello = await self._checked_hello(exchange, hosts, port, first)
        if not (authority := exchange.grant().authority):
            return None
        # The sandbox may choose the name, and a new one takes a key and a certificate.
        secured = TlsStream(exchange.stream, await asyncio.to_thread(authority.context, host), hello)
        await self._serve(exchange, secured, "https", (host,), port, b"")
        if secured.has_failed:
            reason = f"TLS to {label(host, port)} failed: the tool has to trust the authority in $SSL_CERT_FILE"
            exchange.deny(Decision("host", label(host, port), False, reason))
        return await secured.close()

    async def _serve(
        self, outer: Exchange, stream: Stream, scheme: str, hosts: tuple[str, ...], port: int, first: bytes
    ) -> None:
        async def handle(exchange: Exchange) -> None:
            if not exchange.target.startswith("/"):
                raise Reject(400, "a request in a tunnel needs a path")
            host = next((host for host in hosts if _names(exchange.headers.get("host", ""), host)), hosts[0])
            await self._request(exchange, Origin(scheme, host, port), exchange.target)

        with closing(Exchange(stream, outer.sandbox, first)) as inner:
            await inner.serve(handle)

    async def _request(self, exchange: Exchange, origin: Origin, target: str) -> None:
        grant, host, port = exchange.grant(), origin.host, origin.port
        is_inspected, named = grant.rules.inspects(host, port), exchange.headers.get("host", origin.authority)
        if not is_inspected and listed(grant.policy.hosts, host, port):
            return await self._pass_on(exchange, origin, target)
        if _need(exchange, host, port) and not await self.origins.is_listed_file(exchange, origin, target):
            return await self._pass_on(exchange, origin, target)
        if is_inspected and not (
            _names(named, host) and (split_authority(named)[1] or WEB_PORTS[origin.scheme]) == port
        ):
            raise _mismatch(exchange, host, port, "Host header")
        return await self.origins.handle(exchange, origin, target)

    async def _pass_on(self, exchange: Exchange, origin: Origin, target: str) -> None:
        host, port, has_body = origin.host, origin.port, exchange.has_body
        try:
            url = httpx.URL(f"{origin}{target}")
        except httpx.InvalidURL:
            raise Reject(400, "the proxy needs a valid URL") from None
        if not has_body:
            await exchange.no_body()
        async with self._admitted(exchange, host, port, hang_up=not has_body) as (grant, decision):
            if not _names(exchange.headers.get("host", origin.authority), host):
                raise _mismatch(exchange, host, port, "Host header")
            # No keep-alive: another tenant's request must never follow this one on a connection.
            headers = [*end_to_end(exchange.raw_headers, b"host"), (b"connection", b"close")]
            body, guard = exchange.chunks() if has_body else None, grant.policy.private_addresses
            await exchange.allow(replace(decision, content={"url": f"{exchange.method} {origin}{target}"}))
            async with self.network.request(
                exchange.method, url, headers, body, guard=guard, may_be_silent=True
            ) as response:
                if response.status_code < 200:
                    raise Reject(502, "the proxy does not switch protocols")
                await exchange.start(response.status_code, end_to_end(response.headers.raw))
                async for chunk in response.aiter_raw():
                    await exchange.send(chunk)
        await exchange.end()

    @asynccontextmanager
    async def _admitted(
        self, exchange: Exchange, host: str, port: int, *, hang_up: bool
    ) -> AsyncIterator[tuple[Grant, Decision]]:
        """Judges the name before anything resolves it, since a look-up is itself a way to send data out."""
        grant, target = exchange.grant(), label(host, port)
        decision = Decision("host", target, True, host=host)
        if not listed(grant.policy.hosts, host, port):
            decision = replace(decision, approval=await _approval(exchange, decision, port))
        turn = exchange.turn_to_reach(target)
        try:
            with self.limits.tunnels.hold(exchange.sandbox):
                async with exchange.watch(turn, hang_up=hang_up):
                    yield grant, decision
        except PrivateAddress as private:
            raise exchange.deny(private.denial(grant, "host", target, target)) from None
        except FAILURES as error:
            raise Reject(502, f"{target} could not be reached: {failure(error)}") from None

    async def _checked_hello(
        self, exchange: Exchange, hosts: tuple[str, ...], port: int, data: bytes
    ) -> tuple[str, bytes]:
        """Hosts share addresses, so the name in the handshake decides who answers. Returns it, and what was read."""
        with suppress(ValueError, ConnectionError):
            for _ in range(MAX_HELLO_READS):
                try:
                    name = tls.server_name(data)
                except tls.Incomplete:
                    data += await exchange.stream.read()
                    continue
                for host in hosts:
                    if name.lower().removesuffix(".") == host if name is not None else literal(host):
                        return host, data
                break
        denial = _mismatch(exchange, hosts[0], port, "TLS server name")
        with suppress(ConnectionError):
            await exchange.stream.write(ACCESS_DENIED_ALERT)
        raise denial


def _need(exchange: Exchange, host: str, port: int) -> Need | None:
    turn = exchange.running_turn()
    return Rules(turn.approvals.rules, exchange.grant()).for_host(host, port) if turn else None


async def _approval(exchange: Exchange, decision: Decision, port: int) -> str:
    """For a host that is not listed. Raises `Reject`."""
    grant, host, target = exchange.grant(), decision.host, decision.target
    if not (need := _need(exchange, host, port)):
        reason, lines = not_listed(grant, "hosts", host, port), advice.to_list(grant, "hosts", target)
        raise exchange.deny(replace(decision, allowed=False, reason=reason, advice=lines))
    turn, preview = exchange.turn_to_reach(target), f"Connect to {target} and send it anything, until the task ends"
    approval = await asking.approved(
        exchange, turn, asking.held(grant, need, "host", target, preview, target), decision
    )
    with asking.carrying_out(turn.approvals, approval):  # It is open now, whatever becomes of this connection.
        return approval


def _names(authority: str, host: str) -> bool:
    with suppress(ValueError):
        return split_authority(authority)[0] == host
    return False


def _mismatch(exchange: Exchange, host: str, port: int, what: str) -> Reject:
    target, policy = label(host, port), printable(exchange.grant().policy_name)
    reason = f"the egress policy '{policy}' allows {target} only under its own {what}"
    return exchange.deny(Decision("host", target, False, reason, host=host))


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
