"""Everything that a sandbox can reach: models, MCP servers, inspected origins and hosts, each under policy."""

from orchestrator.gateway.addresses import ASK_SERVER, mcp_refusal, mcp_url
from orchestrator.gateway.mcp.ask import answer_inline
from orchestrator.gateway.server import Gateway

__all__ = ["ASK_SERVER", "Gateway", "answer_inline", "mcp_refusal", "mcp_url"]
