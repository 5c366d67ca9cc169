"""Everything that a sandbox can reach: models, MCP servers, packages and allowed hosts, each under policy."""

from orchestrator.gateway.addresses import ASK_SERVER, environment, mcp_refusal, mcp_url
from orchestrator.gateway.server import Gateway

__all__ = ["ASK_SERVER", "Gateway", "environment", "mcp_refusal", "mcp_url"]
