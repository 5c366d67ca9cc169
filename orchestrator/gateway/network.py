"""Every connection that the gateway makes: the address guard, the upstream proxy, TLS and pooled HTTP."""

import asyncio
import base64
import socket
import ssl
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from functools import partial
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Any

import httpcore
import httpx

from orchestrator.gateway import advice
from orchestrator.gateway.addresses import endpoint, listed
from orchestrator.gateway.interface import Decision, DecisionKind, Grant
from orchestrator.settings.gateway import GatewaySettings
from orchestrator.settings.web import join_authority

Pipe = tuple[asyncio.StreamReader, asyncio.StreamWriter]
Resolver = Callable[[str], Awaitable[Sequence[str]]]
Dialer = Callable[[str, int], Awaitable[Pipe]]
# The private ranges that may be dialled, or None for a host that the operator named, which may be anywhere.
Guard = tuple[str, ...] | None

FAILURES = (OSError, httpcore.NetworkError, httpcore.ProtocolError, httpx.DecodingError)

_PUBLIC_V6 = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# Python calls these global: protocol assignments, Azure's platform address, and IPv4 wrapped by 6to4.
_SPECIAL = [ip_network(text) for text in ("192.0.0.0/24", "168.63.129.16/32", "2002::/16")]
# A look-up cannot be cut short, and a tenant may choose a name that never answers. uvloop has only a few threads.
_LOOK_UPS = ThreadPoolExecutor(1024, "look-up")


class Unreachable(OSError):
    """No connection was made. The message names no host."""


class PrivateAddress(Exception):
    def __init__(self, address: str) -> None:
        self.address = address

    def denial(self, grant: Grant, kind: DecisionKind, target: str, what: str) -> Decision:
        where = f"private_addresses of the egress policy '{grant.policy_name}'"
        lines = advice.to_list(grant, "private_addresses", self.address)
        return Decision(kind, target, False, f"{what} has a private address that is not in {where}", lines)


def failure(error: Exception) -> str:
    """Libraries quote hosts and headers in their errors, so their own words are never passed on."""
    if isinstance(error, Unreachable):
        return str(error)
    return "it did not answer in time" if isinstance(error, TimeoutError) else "the connection broke"


def is_public(address: IPv4Address | IPv6Address) -> bool:
    if address in _NAT64:
        return is_public(IPv4Address(address.packed[-4:]))
    if address.version == 6 and address not in _PUBLIC_V6:
        return False
    return address.is_global and not address.is_multicast and not any(address in block for block in _SPECIAL)


def basic_auth(url: httpx.URL) -> dict[str, str]:
    pair = base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
    return {"authorization": f"Basic {pair}"} if url.userinfo else {}


async def resolve(host: str) -> list[str]:
    look_up = partial(socket.getaddrinfo, host, None, type=socket.SOCK_STREAM)
    found = await asyncio.get_running_loop().run_in_executor(_LOOK_UPS, look_up)
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


async def dial(address: str, port: int) -> Pipe:
    return await asyncio.open_connection(address, port)


def literal(host: str) -> IPv4Address | IPv6Address | None:
    with suppress(ValueError):
        return ip_address(host)
    return None


class Network:
    def __init__(self, settings: GatewaySettings, resolver: Resolver, dialer: Dialer) -> None:
        self._settings = settings
        self._resolver = resolver
        self._dialer = dialer
        self._proxy = httpx.URL(settings.proxy.get_secret_value()) if settings.proxy else None
        self._tls = httpx.create_ssl_context(trust_env=False)
        if settings.ca_file:
            self._tls.load_verify_locations(settings.ca_file)
        # A pool for each guard, or one policy could reuse a connection that only another may open.
        self._pools: dict[Guard, httpcore.AsyncConnectionPool] = {}

    async def aclose(self) -> None:
        while self._pools:
            await self._pools.popitem()[1].aclose()

    async def connect(self, host: str, port: int, guard: Guard) -> Pipe:
        """Resolves once and dials what it judged. Raises `PrivateAddress` or `Unreachable`."""
        address = literal(host)
        local = host == "localhost" or (address is not None and address.is_loopback)
        proxy = None if local or listed(self._settings.no_proxy, host, port, any_port=True) else self._proxy
        try:
            async with asyncio.timeout(self._settings.connect_seconds):
                if proxy is None:
                    return await self._first(await self._addresses(host, guard), port, self._dialer)
                by_name = address is None and (guard is None or self._settings.proxy_resolves)
                targets = [host] if by_name else await self._addresses(host, guard)
                return await self._first(targets, port, lambda target, port: self._through(proxy, target, port))
        except Unreachable:
            raise
        except TimeoutError:
            raise Unreachable("no connection was made within gateway.connect_seconds") from None
        except OSError:
            raise Unreachable("the connection was refused") from None

    @asynccontextmanager
    async def request(
        self,
        method: str,
        url: httpx.URL,
        headers: Mapping[str, str] | Sequence[tuple[bytes, bytes]],
        content: bytes | AsyncIterable[bytes] | None = None,
        *,
        guard: Guard,
        may_be_silent: bool = False,
    ) -> AsyncIterator[httpx.Response]:
        """Raises `PrivateAddress` or one of `FAILURES`. Silence is a `TimeoutError`, unless `may_be_silent`.

        This is httpx's pool without its client, whose cookies would be shared between tenants and which logs URLs.
        """
        if guard not in self._pools:
            self._pools[guard] = httpcore.AsyncConnectionPool(
                self._tls,
                max_connections=None,
                max_keepalive_connections=32,
                keepalive_expiry=30,
                network_backend=_Backend(self, guard, self._settings.connect_seconds),
            )
        request = httpx.Request(method, url, headers=headers, content=content)
        request.headers.setdefault("accept-encoding", "identity")
        host, port = endpoint(url)
        silence = None if may_be_silent else self._settings.silence_seconds
        async with self._pools[guard].stream(
            method,
            httpcore.URL(scheme=url.raw_scheme, host=host, port=port, target=url.raw_path),
            headers=request.headers.raw,
            content=content,  # type: ignore[arg-type]
            extensions={"timeout": {"read": silence, "write": self._settings.silence_seconds}},
        ) as reply:
            yield httpx.Response(reply.status, headers=reply.headers, stream=_Body(reply))

    async def _addresses(self, host: str, guard: Guard) -> list[str]:
        try:
            found = [ip_address(text) for text in ([host] if literal(host) else await self._resolver(host))]
        except (OSError, ValueError):
            found = []
        if not found:
            raise Unreachable("its name did not resolve")
        if guard is None:
            return [str(address) for address in found]
        allowed = [str(each) for each in found if is_public(each) or any(each in ip_network(block) for block in guard)]
        if not allowed:
            raise PrivateAddress(str(found[0]))
        return allowed

    async def _first(self, targets: list[str], port: int, dialer: Dialer) -> Pipe:
        for target in targets[:-1]:
            with suppress(OSError):
                async with asyncio.timeout(self._settings.connect_seconds / min(len(targets), 4)):
                    return await dialer(target, port)
        return await dialer(targets[-1], port)

    async def _through(self, proxy: httpx.URL, target: str, port: int) -> Pipe:
        proxy_host, proxy_port = endpoint(proxy)
        reader, writer = await self._first(await self._addresses(proxy_host, None), proxy_port, self._dialer)
        try:
            if proxy.scheme == "https":
                await writer.start_tls(self._tls, server_hostname=proxy_host)
            authority = join_authority(target, port)
            login = "".join(f"proxy-{name}: {value}\r\n" for name, value in basic_auth(proxy).items())
            writer.write(f"CONNECT {authority} HTTP/1.1\r\nhost: {authority}\r\n{login}\r\n".encode())
            status = (await reader.readuntil(b"\r\n\r\n"))[9:12]
            if status != b"200":
                raise Unreachable(f"the upstream proxy answered {int(status)}")
        except BaseException as error:
            writer.transport.abort()
            if isinstance(error, EOFError | ValueError | asyncio.LimitOverrunError):
                raise Unreachable("the upstream proxy gave no valid answer") from None
            raise
        return reader, writer


class _Body(httpx.AsyncByteStream):
    def __init__(self, reply: httpcore.Response) -> None:
        self._reply = reply

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._reply.aiter_stream()


class _Backend(httpcore.AsyncNetworkBackend):
    def __init__(self, network: Network, guard: Guard, handshake_seconds: float) -> None:
        self._network = network
        self._guard = guard
        self._handshake_seconds = handshake_seconds

    async def connect_tcp(self, host: str, port: int, *_: Any, **__: Any) -> httpcore.AsyncNetworkStream:
        return _Connection(await self._network.connect(host, port, self._guard), self._handshake_seconds)


class _Connection(httpcore.AsyncNetworkStream):
    def __init__(self, pipe: Pipe, handshake_seconds: float) -> None:
        self._reader, self._writer = pipe
        self._handshake_seconds = handshake_seconds
        self._loop = asyncio.get_running_loop()
        self._deadline: float | None = None  # Of the read that is waiting.
        self._timer: asyncio.TimerHandle | None = None
        self._timed_out = False

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:  # noqa: ASYNC109
        # A stream is read once for each event, so one timer serves many reads. No timeout is shorter than the last.
        if timeout is not None:
            self._deadline = self._loop.time() + timeout
            self._timer = self._timer or self._loop.call_at(self._deadline, self._check_deadline)
        try:
            data = await self._reader.read(max_bytes)
        finally:
            self._deadline = None
        if self._timed_out:
            raise TimeoutError
        return data

    def _check_deadline(self) -> None:
        self._timer = None
        if self._deadline is None:
            return
        if self._loop.time() < self._deadline:
            self._timer = self._loop.call_at(self._deadline, self._check_deadline)
        else:
            self._timed_out = True
            self._writer.transport.abort()

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:  # noqa: ASYNC109
        # After a WriteError the pool still reads the answer, which may be an early 413.
        if self._writer.is_closing():
            raise httpcore.WriteError
        try:
            self._writer.write(buffer)
            async with asyncio.timeout(timeout):
                await self._writer.drain()
        except ConnectionError:
            raise httpcore.WriteError from None

    async def aclose(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._writer.transport.abort()

    async def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, *_: Any, **__: Any
    ) -> httpcore.AsyncNetworkStream:
        try:
            await self._writer.start_tls(
                ssl_context, server_hostname=server_hostname, ssl_handshake_timeout=self._handshake_seconds
            )
        except ssl.SSLCertVerificationError:
            raise Unreachable("its TLS certificate is not trusted (see gateway.ca_file)") from None
        except OSError:
            raise Unreachable("the TLS handshake failed") from None
        return self

    def get_extra_info(self, info: str) -> Any:
        return (self._reader.at_eof() or self._writer.is_closing()) if info == "is_readable" else None
