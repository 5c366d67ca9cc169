"""Everything that a sandbox can reach: models, MCP servers, packages and allowed hosts, each under policy."""

from orchestrator.gateway.addresses import ASK_SERVER, environment, mcp_refusal, mcp_url
from orchestrator.gateway.mcp.ask import answer_inline
from orchestrator.gateway.server import Gateway

__all__ = ["ASK_SERVER", "Gateway", "answer_inline", "environment", "mcp_refusal", "mcp_url"]
