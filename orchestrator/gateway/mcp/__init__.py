"""MCP as a sandbox sees it: every server speaks Streamable HTTP, at the gateway."""
