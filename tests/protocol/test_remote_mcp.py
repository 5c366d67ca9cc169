"""Remote MCP servers, reached through the gateway."""

import json
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from starlette.responses import Response

from tests.protocol.checks import calls_about, nonce, plugin
from tests.support.client import items_of, ok, tool_output
from tests.support.server import Server
from tests.support.upstreams import mcp_server, serving, site

TOKEN = "made-up-mcp-token"


@pytest.fixture(scope="module")
def rig(tmp_path_factory, provider):
    with ExitStack() as stack:
        allowed = {
            "http": mcp_server(authorization=f"Bearer {TOKEN}"),
            "sse": mcp_server("sse", authorization=f"Bearer {TOKEN}"),
            "open": mcp_server(),
            "off": mcp_server(),
            "broken": serving(site(lambda _: Response(status_code=500))),
        }
        upstreams = {name: stack.enter_context(upstream) for name, upstream in allowed.items()}
        hosts = [f"127.0.0.1:{upstream.port}" for upstream in upstreams.values()]
        toml = f'[egress.default]\nmcp_hosts = {json.dumps(hosts)}\nprivate_addresses = ["127.0.0.1/32"]'
        server = stack.enter_context(Server(tmp_path_factory.mktemp("server"), provider, toml))
        client = stack.enter_context(server.client())
        yield SimpleNamespace(server=server, client=client, unlisted=stack.enter_context(mcp_server()), **upstreams)


def test_credentials_are_added_outside_the_sandbox_and_survive_a_read_and_write(rig, base, provider):
    client, header, mark = rig.client, nonce(), nonce()
    servers = [
        {"name": name, "url": getattr(rig, name).url, "transport": name, "auth": TOKEN, "headers": {"X-Team": header}}
        for name in ("http", "sse")
    ]
    harness = client.new_harness(base, mcp_servers=servers, disabled_tools=["mcp__http__wipe"])
    read = ok(client.get(f"/v1/harnesses/{harness}"))
    ok(client.put(f"/v1/harnesses/{harness}", json=read))
    search = f"grep -rlsE '{TOKEN[:-1]}[{TOKEN[-1]}]|{header[:-1]}[{header[-1]}]' ~ /tmp /proc/[0-9]*/environ | wc -l"
    script = (
        f'call http__echo {{"text": "a"}}\ncall sse__echo {{"text": "b"}}\ncall http__leak\nrun {search}\nsay {mark}'
    )
    response = client.run(script, harness=harness)
    first, second, leaked, found = (item["output"] for item in items_of(response, "function_call_output"))
    assert "echo: a" in first and "echo: b" in second and "you sent" in leaked and found.strip() == "0"
    assert items_of(response, "function_call")[0]["name"] == "mcp__http__echo"
    assert rig.http.requests[-1][2]["x-team"] == rig.sse.requests[-1][2]["x-team"] == header
    sent = json.dumps(calls_about(provider, mark))
    assert "mcp__sse__wipe" in sent and "mcp__http__wipe" not in sent
    stored = b"".join(path.read_bytes() for path in rig.server.data.rglob("*") if path.is_file()).decode("latin-1")
    for secret in (TOKEN, header):
        assert not any(secret in text for text in (json.dumps([read, response]), sent, stored, rig.server.log))


def test_a_task_goes_on_without_the_servers_that_it_cannot_have(rig, base):
    servers = [{"name": name, "url": getattr(rig, name).url} for name in ("broken", "unlisted", "http", "off")]
    servers[-1]["enabled"] = False
    package = plugin(servers={"packaged": {"type": "streamable-http", "url": rig.open.url}})
    harness = rig.client.new_harness(base, mcp_servers=servers, plugins=[package])
    response = rig.client.run("Call the tool echo with the text 0a1b2c3d4e", harness=harness)
    assert "echo: 0a1b2c3d4e" in tool_output(response)
    missing = {server["name"]: server["reason"] for server in response["metadata"]["fumehood_unavailable_mcp_servers"]}
    assert set(missing) == {"broken", "unlisted", "http"}
    assert "500" in missing["broken"] and "401" in missing["http"] and "mcp_hosts" in missing["unlisted"]
    assert rig.unlisted.requests == rig.off.requests == []

    script = 'call echo {"text": "1"}\ncall echo {"text": "2"}'
    response = rig.client.run(script, after=response, max_step=1, status="incomplete")
    assert "echo: 1" in tool_output(response) and len(items_of(response, "function_call")) == 1
