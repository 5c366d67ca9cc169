"""An index may keep its files anywhere. Such a file is fetched only if the index lists it, and only from that link."""

from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

from cachetools import TTLCache

from orchestrator.gateway import clients
from orchestrator.gateway.errors import Reject
from orchestrator.gateway.exchange import Exchange
from orchestrator.gateway.interface import Decision
from orchestrator.gateway.limits import Limits, gather
from orchestrator.gateway.network import Network
from orchestrator.gateway.origins import indexes
from orchestrator.gateway.origins.outbound import Outbound
from orchestrator.gateway.origins.rules import Match, Origin, Place, is_local
from orchestrator.workers.threads import compute

MAX_REMEMBERED_LINKS = 100_000
MAX_PORTS = 8
LINK_SECONDS = 120  # Some indexes sign their links for a few minutes.


class _Page(NamedTuple):
    url: str  # Where it was found, after mirrors and redirects.
    links: indexes.Links


class ListedFiles:
    def __init__(self, network: Network, limits: Limits, max_page: int) -> None:
        self._network = network
        self._limits = limits
        self._max_page = max_page
        self._pages: TTLCache[object, _Page] = TTLCache(
            MAX_REMEMBERED_LINKS, LINK_SECONDS, getsizeof=lambda page: 100 + len(page.links)
        )

    async def find(self, exchange: Exchange, file: Place) -> tuple[Match, str] | None:
        """The rule of the page that lists it, and the link. Nothing else of the sandbox's URL is sent on."""
        rules = exchange.grant().rules
        for setting, index in rules.indexes.items():
            below = indexes.page_for(setting, file.path)
            if below and (match := rules.match("GET", place := index.joined(below))):
                page = await self._page(exchange, setting, place, match)
                # PEP 658 puts a wheel's metadata beside it.
                suffix = ".metadata" if file.path.endswith(".metadata") else ""
                wanted = Place(file.origin, file.path.removesuffix(suffix))
                for written in page.links.get(indexes.file_name(wanted.path), ()):
                    with suppress(ValueError):
                        if wanted in (Place.of(urljoin(base, written)) for base in (page.url, str(place))):
                            link, mark, query = urldefrag(urljoin(page.url, written)).url.partition("?")
                            return match, link + suffix + mark + query
        return None

    async def open_ports(self, exchange: Exchange, place: Place, match: Match) -> None:
        """An index on the server's loopback may link to another port there, at which the sandbox must then listen."""
        grant, setting = exchange.grant(), match.rule.setting
        if setting not in indexes.ACCEPT or not (is_local(place.origin.host) and grant.policy.private_addresses):
            return
        if unquote(place.below(grant.rules.indexes[setting]) or "").strip("/") != unquote(match.parts["name"] or ""):
            return  # It is a file, not a page.
        found = set()
        for links in (await self._page(exchange, setting, place, match)).links.values():
            with suppress(ValueError):
                found.add(Origin.of(urlsplit(links[0])))
        for address, port in clients.loopback_ports(found - grant.rules.origins)[:MAX_PORTS]:
            with suppress(ConnectionError):  # The agent has a server of its own there.
                await exchange.sandbox.listen(address, port)

    async def _page(self, exchange: Exchange, setting: str, place: Place, match: Match) -> _Page:
        upstream = match.rule.upstream
        key = (link := str(upstream.outward(place)), *upstream.headers.values())
        if page := self._pages.get(key):
            return page
        await exchange.allow(
            Decision("package", match.target, True, host=place.origin.host, content={"url": f"GET {place}"})
        )
        headers = {"accept": indexes.ACCEPT[setting], "accept-encoding": "gzip", "user-agent": "fumehood"}
        outbound = Outbound(self._network, exchange.grant(), match.rule)
        with self._limits.buffered.hold(exchange.sandbox, 0) as memory:
            async with outbound.request("GET", link, headers, follows=lambda _: True) as (reply, url):
                if reply.status_code in (404, 410):
                    return _Page(url, {})
                if reply.status_code != 200:
                    raise Reject(502, f"{setting} answered HTTP {reply.status_code}")
                raw = await gather(reply.aiter_bytes(), self._max_page, memory)
            page = _Page(url, await compute(len(raw), lambda: indexes.links_in(raw)))
        with suppress(ValueError):  # Larger than the whole cache.
            self._pages[key] = page
        return page
