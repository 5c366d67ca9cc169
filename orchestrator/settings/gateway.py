"""Providers, egress policies and the gateway's own limits."""

import ipaddress
import re
import ssl
from pathlib import Path
from typing import Annotated, Any, Literal, get_args
from urllib.parse import urlsplit

import idna
from pydantic import AfterValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt, SecretStr

from orchestrator.settings.section import GIB, MIB, Section, Size, Wire

ProviderTool = Literal["web_search", "web_fetch", "url_images", "hosted_mcp", "stored_files", "code_execution"]

# A last label that starts with a digit is refused: resolvers read 2130706433 and 0x7f.1 as addresses.
_NAME = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*[a-z_][a-z0-9_-]{0,62}")
_AUTHORITY = re.compile(r"(\[[0-9a-fA-F:.]+\]|[^:\[\]]+)(?::([0-9]{1,5}))?")


def split_authority(text: str) -> tuple[str, int | None]:
    """The one spelling of `host[:port]` that policy compares and the gateway dials. Raises `ValueError`."""
    match = _AUTHORITY.fullmatch(text.strip())
    if not match or len(text) > 300 or (match[2] and not 0 < int(match[2]) < 65536):
        raise ValueError("expected a host name or address with an optional port, such as example.com:8443")
    host, port = match[1], int(match[2]) if match[2] else None
    if host.startswith("["):
        return str(ipaddress.IPv6Address(host[1:-1])), port
    host = (host if host.isascii() else idna.encode(host, uts46=True).decode()).lower().removesuffix(".")
    if not _NAME.fullmatch(host):
        try:
            ipaddress.IPv4Address(host)
        except ValueError:
            raise ValueError("expected a host name or address, with no scheme, path or inner wildcard") from None
    return host, port


def join_authority(host: str, port: int | None) -> str:
    return (f"[{host}]" if ":" in host else host) + (f":{port}" if port else "")


def _host_pattern(text: str) -> str:
    rest = text.strip().removeprefix("*.")
    host, port = split_authority(rest)
    if rest == text.strip():
        return join_authority(host, port)
    if not _NAME.fullmatch(host):
        raise ValueError("a wildcard needs a domain name after it")
    return "*." + join_authority(host, port)


def _url(text: str) -> str:
    try:
        parts = urlsplit(text)
        split_authority(parts.netloc.rpartition("@")[2])
    except ValueError:
        raise ValueError("expected an http or https URL with a valid host") from None
    if parts.scheme not in ("http", "https") or re.search(r"[?#\x00-\x20\x7f]", text):
        raise ValueError("expected an http or https URL with no query, fragment or space")
    return text.rstrip("/")


def _secret_url(url: SecretStr) -> SecretStr:
    return SecretStr(_url(url.get_secret_value().strip()))


def _header_value(value: SecretStr) -> SecretStr:
    text = value.get_secret_value().strip()
    if not (text.isascii() and text.isprintable()):
        raise ValueError("expected one line of printable ASCII")
    return SecretStr(text)


def _provider_tool(name: str) -> str:
    if name.lower() not in get_args(ProviderTool):
        raise ValueError(f"expected one of {', '.join(get_args(ProviderTool))}")
    return name.lower()


def _certificates(path: Path) -> Path:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
    except OSError:
        raise ValueError("expected a readable file of PEM certificates") from None
    return path


def _default(value: Any) -> Any:
    return Field(default=value, validate_default=True)


HostPattern = Annotated[str, AfterValidator(_host_pattern)]
Url = Annotated[str, AfterValidator(_url)]
HeaderValue = Annotated[SecretStr, AfterValidator(_header_value)]


class Provider(Section):
    wires: tuple[Wire, ...]
    base_url: Url = Field(repr=False)  # In the form that the vendor's SDK takes.
    models: tuple[str, ...]
    api_key: HeaderValue | None = None
    headers: dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")], HeaderValue] = Field(default={})
    extra_fields: tuple[str, ...] = ()
    extra_betas: tuple[str, ...] = ()


class EgressPolicy(Section):
    """Every way out of a sandbox. The defaults let nothing out."""

    hosts: tuple[HostPattern, ...] = ()
    mcp_hosts: tuple[HostPattern, ...] = ()
    private_addresses: tuple[Annotated[str, AfterValidator(lambda text: str(ipaddress.ip_network(text)))], ...] = ()
    python_index: Url | None = Field(default=None, repr=False)  # Either may hold credentials.
    npm_registry: Url | None = Field(default=None, repr=False)
    provider_tools: tuple[Annotated[str, AfterValidator(_provider_tool)], ...] = ()


class GatewaySettings(Section):
    proxy: Annotated[SecretStr, AfterValidator(_secret_url)] | None = None
    no_proxy: tuple[HostPattern, ...] = ()
    proxy_resolves: bool = False
    ca_file: Annotated[Path, AfterValidator(_certificates)] | None = None

    connect_seconds: PositiveFloat = 10
    silence_seconds: PositiveFloat = 240  # The CLIs give up, and ask again, at 300.
    provider_retries: NonNegativeInt = 4
    retry_delay_seconds: PositiveFloat = 0.5
    retry_seconds: PositiveFloat = 60
    mcp_handshake_seconds: PositiveFloat = 10
    mcp_idle_seconds: PositiveFloat = 600

    max_body: Size = _default(64 * MIB)
    connections_per_sandbox: PositiveInt = 256
    connections_per_tenant: PositiveInt = 2048
    connections_overall: PositiveInt = 8192
    tunnels_per_sandbox: PositiveInt = 128
    tunnels_per_tenant: PositiveInt = 512
    tunnels_overall: PositiveInt = 2048
    model_calls_per_sandbox: PositiveInt = 16
    model_calls_per_tenant: PositiveInt = 256
    model_calls_overall: PositiveInt = 1024
    buffered_per_sandbox: Size = _default(256 * MIB)
    buffered_per_tenant: Size = _default(512 * MIB)
    buffered_overall: Size = _default(2 * GIB)
