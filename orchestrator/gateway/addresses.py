"""Which names policy lets a sandbox reach. No I/O."""

from urllib.parse import quote

import httpx

from orchestrator.gateway import advice
from orchestrator.gateway.interface import Grant
from orchestrator.gateway.origins.rules import WEB_PORTS
from orchestrator.settings.web import join_authority, split_authority
from sandbox_agent.layout import GATEWAY_URL

ASK_SERVER = "fumehood"


def mcp_url(name: str) -> str:
    """Streamable HTTP, whichever transport the server itself speaks."""
    return f"{GATEWAY_URL}/mcp/{quote(name, safe='')}"


def mcp_refusal(grant: Grant, name: str) -> str | None:
    """Why policy will not dial this server, judged by its name alone."""
    if name == ASK_SERVER:
        return None
    if name not in grant.mcp:
        return "this harness has no such remote MCP server"
    try:
        host, port = endpoint(grant.mcp[name].url)
    except ValueError:
        return "its URL is not a valid http or https URL"
    if listed(grant.policy.mcp_hosts, host, port):
        return None
    return not_listed(grant, "mcp_hosts", host, port)


def mcp_host(grant: Grant, name: str) -> str:
    """Empty for the built-in server, and for a URL that is not valid."""
    try:
        return endpoint(grant.mcp[name].url)[0]
    except (KeyError, ValueError):
        return ""


def mcp_advice(grant: Grant, name: str) -> str:
    """For a server that `mcp_refusal` refuses."""
    try:
        return advice.to_list(grant, "mcp_hosts", label(*endpoint(grant.mcp[name].url)))
    except (KeyError, ValueError):
        return ""


def endpoint(url: str | httpx.URL) -> tuple[str, int]:
    """The host and port of a web URL. Raises `ValueError`."""
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL:
        raise ValueError("not a valid URL") from None
    if parsed.scheme not in WEB_PORTS:
        raise ValueError("not an http or https URL")
    host, port = split_authority(parsed.netloc.decode())
    return host, port or WEB_PORTS[parsed.scheme]


def same_origin(one: httpx.URL, other: httpx.URL) -> bool:
    return (one.scheme, one.netloc) == (other.scheme, other.netloc)


def listed(patterns: tuple[str, ...], host: str, port: int, *, any_port: bool = False) -> bool:
    """An entry without a port covers 80 and 443, or with `any_port` all of them."""
    for pattern in patterns:
        name, wanted = split_authority(pattern.removeprefix("*."))
        named = host.endswith("." + name) if pattern.startswith("*.") else host == name
        if named and (port == wanted if wanted else any_port or port in WEB_PORTS.values()):
            return True
    return False


def label(host: str, port: int) -> str:
    return join_authority(host, None if port in WEB_PORTS.values() else port)


def not_listed(grant: Grant, setting: str, host: str, port: int) -> str:
    return f"{label(host, port)} is not in {setting} of the egress policy '{grant.policy_name}'"
