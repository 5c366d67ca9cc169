"""What is particular to Claude Code's adapter."""

import pytest

from orchestrator.harnesses.interface import McpServer
from tests.unit.harnesses.dialogues import DIALOGUES, Driver

SERVERS_SET = {"type": "control_response", "response": {"request_id": "mcp_set_servers", "subtype": "success"}}
LISTING = {
    "type": "control_request",
    "request_id": "7",
    "request": {"subtype": "mcp_message", "message": {"id": 1, "method": "tools/list"}},
}


@pytest.mark.parametrize("order", [(SERVERS_SET, LISTING), (LISTING, SERVERS_SET)])
def test_it_is_ready_only_once_it_has_asked_for_the_built_in_tools(order):
    """Nobody reads a warm CLI's output, so a request that came later would time out."""
    driver = Driver("claude-code", mcp_servers=(McpServer("fumehood", "http", built_in=True),))
    assert not driver.hear(*DIALOGUES["claude-code"].handshake, order[0]).adapter.ready
    assert driver.hear(order[1]).adapter.ready
