"""Providers, egress policies and the gateway's own limits."""

from pydantic import SecretStr

from orchestrator.settings.section import Section, Wire


class Provider(Section):
    wires: tuple[Wire, ...]
    base_url: str  # In the form that the vendor's SDK takes.
    models: tuple[str, ...]
    api_key: SecretStr | None = None


class EgressPolicy(Section):
    """Every way out of a sandbox. The defaults let nothing out."""

    hosts: tuple[str, ...] = ()
    mcp_hosts: tuple[str, ...] = ()
    private_addresses: tuple[str, ...] = ()
    python_index: str | None = None
    npm_registry: str | None = None
    provider_tools: tuple[str, ...] = ()


class GatewaySettings(Section):
    pass
