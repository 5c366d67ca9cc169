"""Egress policies and the gateway's own limits."""

import ipaddress
import ssl
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt

from orchestrator.settings.origins import Api, GitRemote, RuleName, Source, SourceUrl
from orchestrator.settings.section import GIB, MIB, Section, Size
from orchestrator.settings.web import HostPattern, SecretUrl

ProviderTool = Literal["web_search", "web_fetch", "url_images", "hosted_mcp", "stored_files", "code_execution"]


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


CaFile = Annotated[Path, AfterValidator(_certificates)]
AddressRange = Annotated[str, AfterValidator(lambda text: str(ipaddress.ip_network(text)))]


def _default(value: Any) -> Any:
    return Field(default=value, validate_default=True)


class EgressPolicy(Section):
    """Every way out of a sandbox. The defaults let nothing out."""

    hosts: tuple[HostPattern, ...] = ()
    mcp_hosts: tuple[HostPattern, ...] = ()
    private_addresses: tuple[AddressRange, ...] = ()
    python_index: SourceUrl | None = Field(default=None, repr=False)  # Either may hold credentials.
    npm_registry: SourceUrl | None = Field(default=None, repr=False)
    packages: dict[RuleName, Source] = Field(default={})
    git: dict[RuleName, GitRemote] = Field(default={})
    api: dict[RuleName, Api] = Field(default={})
    provider_tools: tuple[Annotated[str, AfterValidator(_provider_tool)], ...] = ()

    @property
    def inspects(self) -> bool:
        return bool(self.python_index or self.npm_registry or self.packages or self.git or self.api)


class GatewaySettings(Section):
    proxy: SecretUrl | None = None
    no_proxy: tuple[HostPattern, ...] = ()
    proxy_resolves: bool = False
    ca_file: CaFile | None = None

    connect_seconds: PositiveFloat = 10
    silence_seconds: PositiveFloat = 240
    provider_retries: NonNegativeInt | None = None
    retry_delay_seconds: PositiveFloat = 0.5
    retry_seconds: PositiveFloat = 180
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
