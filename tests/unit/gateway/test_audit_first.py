"""Nothing leaves a sandbox before its audit entry is stored."""

import asyncio
from contextlib import suppress

import httpx
import pytest

from orchestrator.gateway.interface import McpRoute
from tests.unit.gateway.rig import PATHS, grant, http, until

pytestmark = pytest.mark.anyio
CALL = {"model": "m", "max_tokens": 10, "messages": [{"role": "user", "content": "data"}]}


def rpc(method):
    return lambda box: box.http.post(
        "/mcp/s", json={"jsonrpc": "2.0", "id": 1, "method": method, "params": {"a": "data"}}
    )


WAYS_OUT = {
    "model call": lambda box: box.http.post(PATHS["anthropic"], json=CALL),
    "token count": lambda box: box.http.post("/model/v1/messages/count_tokens", json=CALL),
    "MCP listing": rpc("tools/list"),
    "MCP ping": rpc("ping"),
    "MCP farewell": lambda box: box.http.delete("/mcp/s", headers={"mcp-session-id": "data"}),
    "listed host": lambda box: box.web.get("http://host.test/data"),
    "tunnel": lambda box: box.web.get("https://host.test/"),
    "package": lambda box: box.web.get("http://index.test/simple/data/"),
}


async def sandbox(rig):
    for name in ("provider.test", "mcp.test", "host.test", "index.test"):
        await rig.upstream(name, [http(400, {}), None])
    routes = {"s": McpRoute("http://mcp.test/", "http", {})}
    return await rig.sandbox(
        grant(routes, hosts=["host.test"], mcp_hosts=["mcp.test"], python_index="http://index.test/simple")
    )


@pytest.mark.parametrize("way", WAYS_OUT)
async def test_not_even_a_name_is_looked_up(rig, way):
    box, asked, stored = await sandbox(rig), asyncio.Event(), asyncio.Event()

    async def audited():
        asked.set()
        await stored.wait()

    box.audited = audited
    request = asyncio.ensure_future(WAYS_OUT[way](box))
    await until(asked.is_set)
    assert (box.decisions or box.turn.sent) and not (rig.resolved or rig.dialled)
    stored.set()
    await until(lambda: rig.dialled)
    request.cancel()
    with suppress(asyncio.CancelledError, httpx.HTTPError):
        await request


async def test_what_the_record_takes_no_more_of_is_refused(rig):
    box = await sandbox(rig)
    box.decided = lambda decision: False
    assert "too many requests" in (await rpc("ping")(box)).json()["error"]["message"]
    assert not rig.resolved
