"""Read-only access to the operator's Python index and npm registry."""

import re
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from urllib.parse import unquote

import httpx

from orchestrator.gateway import indexes
from orchestrator.gateway.addresses import endpoint, same_origin
from orchestrator.gateway.documents import Secrets, compute
from orchestrator.gateway.errors import Reject
from orchestrator.gateway.exchange import Exchange
from orchestrator.gateway.indexes import FILE_NAME, SIMPLE_JSON, Page
from orchestrator.gateway.interface import Decision
from orchestrator.gateway.limits import Limits, gather
from orchestrator.gateway.network import FAILURES, Guard, Network, PrivateAddress, basic_auth, failure
from orchestrator.settings.gateway import GatewaySettings
from sandbox_agent.layout import GATEWAY_URL

_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,213}"
_PATHS = [
    re.compile(rf"/pypi/simple/(?P<name>{_NAME})/?"),
    re.compile(rf"/pypi/files/(?P<name>{_NAME})/(?P<file>{FILE_NAME})"),
    re.compile(rf"/npm/(?P<name>(?:@{_NAME}/_?)?{_NAME})(?:/-/(?P<file>{FILE_NAME}))?"),
]
NPM_SHORT = "application/vnd.npm.install-v1+json"
MAX_REDIRECTS = 5
MAX_REMEMBERED_LINKS = 100_000
LINK_SECONDS = 120  # Some indexes sign their links for a few minutes.


@dataclass(frozen=True)
class _Package:
    is_python: bool
    name: str
    index: httpx.URL
    guard: Guard


class PackageRelay:
    def __init__(self, settings: GatewaySettings, network: Network, limits: Limits) -> None:
        self._settings = settings
        self._network = network
        self._limits = limits
        self._links: dict[_Package, tuple[float, dict[str, str]]] = {}

    async def handle(self, exchange: Exchange, target: str) -> None:
        grant, turn, is_python = exchange.grant(), exchange.running_turn(), target.startswith("/pypi/")
        setting = "python_index" if is_python else "npm_registry"
        policy = f"the egress policy '{grant.policy_name}'"
        match = next(filter(None, (path.fullmatch(unquote(target)) for path in _PATHS)), None)
        name = match["name"] if match else ""
        name = re.sub(r"[-_.]+", "-", name).lower() if is_python else name
        subject = ("pypi:" if is_python else "npm:") + name

        def deny(status: int, reason: str) -> Reject:
            exchange.sandbox.decided(Decision("package", subject.removesuffix(":"), False, reason))
            return Reject(status, reason)

        if (index := getattr(grant.policy, setting)) is None:
            raise deny(403, f"{name or 'a package'} cannot be fetched: {policy} has no {setting}")
        if exchange.method not in ("GET", "HEAD"):
            raise deny(405, f"{setting} of {policy} is read-only")
        if match is None:
            raise Reject(404, "only a package's page and its files are relayed")
        if turn is None:
            raise deny(403, f"{name} can be fetched only while a turn is running")
        await exchange.no_body()
        package = _Package(is_python, name, httpx.URL(index + "/"), grant.policy.private_addresses)
        try:
            with self._limits.tunnels.hold(exchange.sandbox):
                async with exchange.watch(turn):
                    exchange.sandbox.decided(Decision("package", subject, True))
                    if file := match.groupdict().get("file"):
                        await self._download(exchange, package, file)
                        return
                    page = await self._page(exchange, package, exchange.headers.get("accept", ""))
                    with self._limits.buffered.hold(exchange.sandbox, len(page.body)):
                        await exchange.respond(200, page.body, [("content-type", page.content_type)])
        except PrivateAddress as private:
            raise deny(403, private.reason(grant, f"the host that serves {name}")) from None
        except FAILURES as error:
            raise Reject(502, f"{name} could not be fetched from {setting}: {failure(error)}") from None

    async def _download(self, exchange: Exchange, package: _Package, file: str) -> None:
        # PEP 658 puts a wheel's metadata beside it.
        listed = file.removesuffix(".metadata") if package.is_python else file
        expires, links = self._links.get(package, (0, {}))
        if listed not in links or expires < time.monotonic():
            links = (await self._page(exchange, package, SIMPLE_JSON + NPM_SHORT)).links
        if listed not in links:
            raise Reject(404, f"the index lists no such file of {package.name}")
        link, mark, query = links[listed].partition("?")
        async with self._get(package, link + file.removeprefix(listed) + mark + query, {}) as (response, _):
            names = ("content-encoding", *(() if "transfer-encoding" in response.headers else ("content-length",)))
            kept = [(name, response.headers[name]) for name in names if name in response.headers]
            await exchange.start(200, [("content-type", "application/octet-stream"), *kept])
            if exchange.method == "GET":
                async for chunk in response.aiter_raw():
                    await exchange.send(chunk)
        await exchange.end()

    async def _page(self, exchange: Exchange, package: _Package, accept: str) -> Page:
        if package.is_python:
            path, wanted = (
                f"{package.name}/",
                f"{SIMPLE_JSON}, text/html;q=0.1" if SIMPLE_JSON in accept else "text/html",
            )
        else:
            path = package.name.replace("/", "%2f")
            wanted = f"{NPM_SHORT}, application/json;q=0.8" if NPM_SHORT in accept else "application/json"
        host = exchange.headers.get("host", "")
        gateway = f"http://{host}" if re.fullmatch(r"127\.0\.0\.1:[0-9]{1,5}", host) else GATEWAY_URL
        secrets = Secrets([package.index.password, *basic_auth(package.index).values()])
        with self._limits.buffered.hold(exchange.sandbox, 0) as memory:
            async with self._get(package, path, {"accept": wanted, "accept-encoding": "gzip"}) as (response, url):
                raw = await gather(response.aiter_bytes(), self._settings.max_body, memory)

            def rewrite() -> Page:
                if package.is_python:
                    return indexes.python_page(raw, str(url), package.name)
                return indexes.npm_page(raw, package.name, gateway)

            try:
                page = await compute(len(raw), rewrite)
            except (ValueError, RecursionError):
                raise Reject(502, f"the index gave no valid page for {package.name}") from None
        self._remember(package, page.links)
        return Page(secrets.from_content(page.body), page.content_type, page.links)

    def _remember(self, package: _Package, links: dict[str, str]) -> None:
        self._links.pop(package, None)
        self._links[package] = time.monotonic() + LINK_SECONDS, links
        while len(self._links) > 1000 or sum(len(each) for _, each in self._links.values()) > MAX_REMEMBERED_LINKS:
            del self._links[next(iter(self._links))]

    @asynccontextmanager
    async def _get(
        self, package: _Package, link: str, headers: dict[str, str]
    ) -> AsyncIterator[tuple[httpx.Response, httpx.URL]]:
        """The operator named the index, so it may be private and gets the credentials. No other origin does."""
        url = package.index.copy_with(userinfo=b"")
        for _ in range(MAX_REDIRECTS + 1):
            try:
                url = url.join(link)
                endpoint(url)
            except (ValueError, httpx.InvalidURL):
                raise Reject(502, f"the index gave a link for {package.name} that is not a web URL") from None
            if (package.index.scheme, url.scheme) == ("https", "http"):
                raise Reject(502, f"the index gave a link for {package.name} that drops TLS")
            home = same_origin(url, package.index)
            sent = {"user-agent": "fumehood"} | headers | basic_auth(package.index if home else url)
            async with self._network.request("GET", url, sent, guard=None if home else package.guard) as response:
                if response.status_code == 200:
                    yield response, url
                    return
                if not response.has_redirect_location:
                    status = 404 if response.status_code in (404, 410) else 502
                    raise Reject(status, f"the index answered HTTP {response.status_code} for {package.name}")
                link = response.headers["location"]
        raise Reject(502, f"the index redirected {package.name} more than {MAX_REDIRECTS} times")
