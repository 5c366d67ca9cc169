"""A request that a rule allowed, on its way out: who gets the credential, and which redirects are followed."""

from collections.abc import AsyncIterable, AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from urllib.parse import urljoin, urlsplit

import httpx

from orchestrator.gateway.errors import Reject
from orchestrator.gateway.interface import Grant
from orchestrator.gateway.network import Network, basic_auth
from orchestrator.gateway.origins.rules import Origin, Rule

MAX_REDIRECTS = 5
Body = bytes | AsyncIterable[bytes] | None


@dataclass(frozen=True)
class Outbound:
    network: Network
    grant: Grant
    rule: Rule

    @asynccontextmanager
    async def request(
        self,
        method: str,
        link: str,
        headers: Mapping[str, str],
        body: Body = None,
        follows: Callable[[str], bool] = lambda link: False,
    ) -> AsyncIterator[tuple[httpx.Response, str]]:
        """Gives the reply and its URL. The operator named the rule's origin, so it alone may be private."""
        upstream, setting = self.rule.upstream, self.rule.setting
        for _ in range(MAX_REDIRECTS + 1):
            try:
                origin, url = Origin.of(urlsplit(link)), httpx.URL(link)
            except (ValueError, httpx.InvalidURL):
                raise Reject(502, f"{setting} gave a link that is not a web URL") from None
            if (upstream.served_from.origin.scheme, origin.scheme) == ("https", "http"):
                raise Reject(502, f"{setting} gave a link that drops TLS")
            is_home = origin == upstream.served_from.origin
            sent = basic_auth(url) | dict(upstream.headers if is_home else {}) | dict(headers)
            guard = None if is_home else self.grant.policy.private_addresses
            async with self.network.request(method, url, sent, body, guard=guard) as reply:
                if reply.status_code < 200:
                    raise Reject(502, "the gateway does not switch protocols")
                if reply.status_code == 401:  # A tool would ask for a password, which it could not use.
                    problem = "refused its credential" if is_home and upstream.headers else "needs a credential"
                    raise Reject(403, f"the server of {setting} {problem} (HTTP 401)")
                if not (reply.has_redirect_location and follows(target := redirect_target(link, reply))):
                    yield reply, link
                    return
            link, headers = target, {name: value for name, value in headers.items() if name != "authorization"}
        raise Reject(502, f"{setting} redirected more than {MAX_REDIRECTS} times")


def redirect_target(link: str, reply: httpx.Response) -> str:
    try:
        return urljoin(link, reply.headers["location"])
    except ValueError:
        raise Reject(502, "a redirect names no valid URL") from None
