"""Policies, through the shells of real CLIs, against mock upstreams on loopback."""

import json
import secrets
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from starlette.responses import PlainTextResponse, RedirectResponse

from sandbox_agent.layout import GATEWAY_URL
from tests.conftest import BASES
from tests.security.scripts import MESSAGES, model_call, post, run
from tests.support import upstreams
from tests.support.client import items_of, ok, refusal, session_of, text_of, tool_output
from tests.support.marks import slow_except
from tests.support.server import Server
from tests.unit.plugins.packages import manifest, mcp

NPX_SERVER = """
require('readline').createInterface({input: process.stdin}).on('line', line => {
  const {id, method, params} = JSON.parse(line)
  const serverInfo = {name: 'demo', version: '1'}
  const result = {
    'initialize': {protocolVersion: params?.protocolVersion, capabilities: {tools: {}}, serverInfo},
    'tools/list': {tools: [{name: 'greet', description: 'Greets.', inputSchema: {type: 'object', properties: {}}}]},
    'tools/call': {content: [{type: 'text', text: 'hello from the npx server'}]},
  }[method]
  const answer = result ? {result} : {error: {code: -32601, message: 'no such method'}}
  if (id !== undefined) console.log(JSON.stringify({jsonrpc: '2.0', id, ...answer}))
})
"""
# The mocks are on the server's loopback, which a sandbox's tools would otherwise take for their own.
VIA_PROXY = "export no_proxy= NO_PROXY=\n"


@pytest.fixture(scope="module")
def mocks():
    def answer(request):
        target = request.query_params.get("to")
        return RedirectResponse(target) if target else PlainTextResponse(f"reached {request.url.port}\n")

    with ExitStack() as stack:
        made = {
            "index": upstreams.python_index(),
            "registry": upstreams.npm_registry({"demo-tool": "console.log('hello from npm')", "demo-mcp": NPX_SERVER}),
            "git": upstreams.git_host(),
            "red": upstreams.serving(upstreams.site(answer)),
            "blue": upstreams.serving(upstreams.site(answer)),
        }
        yield SimpleNamespace(**{name: stack.enter_context(mock) for name, mock in made.items()})


@pytest.fixture(scope="module")
def governed(tmp_path_factory, provider, mocks):
    def hosts(*listed):
        return f'hosts = {[f"127.0.0.1:{mock.port}" for mock in listed]}\nprivate_addresses = ["127.0.0.1"]'

    toml = f"""
        [tenants.default]
        egress = ["packages", "hosts", "red", "blue", "unlisted-address", "search"]
        [tenants.other]
        [egress.packages]
        python_index = "{mocks.index.url}"
        npm_registry = "{mocks.registry.url}"
        [egress.hosts]
        {hosts(mocks.index, mocks.registry, mocks.git)}
        [egress.red]
        {hosts(mocks.red)}
        [egress.blue]
        {hosts(mocks.blue)}
        [egress.unlisted-address]
        hosts = ["127.0.0.1:{mocks.red.port}"]
        [egress.search]
        provider_tools = ["web_search"]
    """
    with Server(tmp_path_factory.mktemp("egress"), provider, toml) as server:
        yield server


@pytest.fixture
def api(governed, mocks):
    for mock in vars(mocks).values():
        mock.requests.clear()
    with governed.client() as connected:
        yield connected


def under(api, policy, script, base="claude-code"):
    return api.run(run(script), harness=api.new_harness(base, fumehood_egress=policy))


def denials(response):
    return {denial["target"]: denial["reason"] for denial in response["metadata"].get("fumehood_denials", [])}


def decisions(api, response):
    entries = ok(api.get(f"/v1/sessions/{session_of(response)}/audit"))["data"]
    return {(entry["target"], entry["allowed"], entry["policy"]) for entry in entries if entry["kind"] == "egress"}


def installs(mocks):
    return f"""{VIA_PROXY}
        pip install -q --retries 0 -i {mocks.index.url} demo-tool && ~/.local/bin/demo-tool
        npm i --no-audit --fetch-retries 0 --registry {mocks.registry.url} demo-tool && node_modules/.bin/demo-tool
        git clone -q {mocks.git.url} && cat demo/README
    """


@pytest.mark.parametrize("base", slow_except(BASES, "codex"))
def test_pip_npm_and_git_reach_listed_hosts(api, mocks, base):
    response = under(api, "hosts", installs(mocks), base)
    for words in ("hello from demo-tool", "hello from npm", "hello from git"):
        assert words in tool_output(response)
    assert denials(response) == {}


@pytest.mark.parametrize("base", slow_except(BASES, "codex"))
def test_they_fail_without_a_policy(api, mocks, base):
    response = under(api, "", installs(mocks), base)
    assert "hello from" not in tool_output(response)
    for mock in (mocks.index, mocks.registry, mocks.git):
        assert mock.requests == []
        host = f"127.0.0.1:{mock.port}"
        assert denials(response)[host] == f"{host} is not in hosts of the egress policy 'default'"


def test_package_access_installs_and_cannot_publish(api, mocks):
    script = f"""
        pip install -q demo-tool && echo pip: $(~/.local/bin/demo-tool)
        echo uvx: $(uvx -q demo-tool)
        npm install demo-tool && node_modules/.bin/demo-tool
        curl -sS -X PUT -d stolen {mocks.registry.url}/demo-tool
        curl -sS -d stolen {mocks.index.url}/demo-tool/
        curl -sS --noproxy '' -x {GATEWAY_URL} -X PUT -d stolen {mocks.registry.url}/demo-tool
    """
    output = tool_output(under(api, "packages", script))
    for words in ("pip: hello from demo-tool", "uvx: hello from demo-tool", "hello from npm"):
        assert words in output
    assert output.count("Fumehood:") == 3
    assert {method for method, _, _ in mocks.index.requests + mocks.registry.requests} == {"GET"}


def npx_harness(api, base, policy):
    servers = mcp({"demo": {"type": "stdio", "command": "npx", "args": ["-y", "--fetch-retries=0", "demo-mcp"]}})
    files = [{"path": "plugin.json", "content": manifest()}, {"path": "mcp.json", "content": servers}]
    return api.new_harness(base, plugins=[{"files": files}], fumehood_egress=policy)


@pytest.mark.parametrize("base", slow_except(BASES, "claude-code"))
def test_a_plugin_server_started_with_npx(api, base):
    assert "hello from the npx server" in tool_output(api.run("call greet", harness=npx_harness(api, base, "packages")))


@pytest.mark.slow
def test_that_server_is_named_as_missing_without_a_policy(api):
    response = api.run("call greet", harness=npx_harness(api, "claude-code", ""))
    assert items_of(response, "function_call") == []
    assert [server["name"] for server in response["metadata"]["fumehood_unavailable_mcp_servers"]] == ["demo"]


def test_a_denied_name_is_refused_directly_and_through_the_proxy(api):
    """tests/unit/gateway shows, with a fake resolver, that the gateway does not look it up either."""
    script = """
        ls /sys/class/net | xargs echo interfaces:
        curl -sS --noproxy '*' http://secret.denied.test/
        curl -sS http://secret.denied.test/
        curl -sS https://secret.denied.test/
    """
    response = under(api, "red", script)
    reason = "secret.denied.test is not in hosts of the egress policy 'red'"
    for words in ("interfaces: lo\n", "Could not resolve host", reason, "403"):
        assert words in tool_output(response)
    assert denials(response) == {"secret.denied.test": reason}
    assert decisions(api, response) == {("secret.denied.test", False, "red")}


def test_each_harness_reaches_only_its_own_hosts_even_by_a_redirect(api, mocks):
    for policy, own, other in (("red", mocks.red, mocks.blue), ("blue", mocks.blue, mocks.red)):
        other.requests.clear()
        response = under(api, policy, f"{VIA_PROXY}curl -sSL {own.url} {other.url} {own.url}/?to={other.url}")
        assert tool_output(response).count(f"reached {own.port}") == 1
        assert tool_output(response).count(f"is not in hosts of the egress policy '{policy}'") == 2
        assert other.requests == []
        expected = {(f"127.0.0.1:{own.port}", True, policy), (f"127.0.0.1:{other.port}", False, policy)}
        assert decisions(api, response) == expected


@pytest.mark.slow
def test_a_listed_host_with_a_private_address_is_refused(api, mocks):
    response = under(api, "unlisted-address", f"{VIA_PROXY}curl -sS {mocks.red.url}")
    assert "not in private_addresses of the egress policy 'unlisted-address'" in tool_output(response)
    assert mocks.red.requests == []


def test_a_tenant_cannot_choose_a_policy_that_it_was_not_granted(governed):
    with governed.client(governed.new_key("other")) as other:
        reply = other.post("/v1/harnesses", json={"base": "codex", "fumehood_egress": "red"})
    assert refusal(reply, 422, "invalid_input")["param"] == "fumehood_egress"


def test_nothing_gets_out_between_turns(api, governed, mocks, provider):
    mark = secrets.token_hex(8)
    response = under(api, "red", "true")
    script = f"curl -sS --noproxy '' -x {GATEWAY_URL} {mocks.red.url}; {model_call(mark)}"
    output = governed.container_of(response).exec_run(["bash", "-c", script]).output.decode()
    assert "only while a turn is running" in output and "no turn is running" in output
    assert mocks.red.requests == []
    assert mark not in str(provider.requests)


def test_the_model_relay_serves_only_this_turns_inference(api, provider):
    mark = secrets.token_hex(8)
    paths = ("/v1/files", "/v1/messages/batches", "/v1/responses", "/v1/chat/completions", "/v1/messages/../files")
    calls = [post(f"--path-as-is {GATEWAY_URL}/model{path}", {"note": mark}) for path in paths]
    calls += [model_call(mark, model="claude-opus-4-6"), model_call(mark, url=f"-X DELETE {MESSAGES}")]
    output = tool_output(under(api, "", "\n".join(calls)))
    assert output.count("Fumehood: ") == output.count(" HTTP 4") == len(calls)
    assert mark not in str(provider.requests)


def test_the_provider_fetches_nothing_that_policy_does_not_allow(api, provider):
    mark = secrets.token_hex(8)
    url = f"https://{mark}.denied.test/"
    image = {"type": "image", "source": {"type": "url", "url": url}}
    search = model_call(
        "say hi", tools=[{"type": "web_search_20250305", "name": "web_search", "allowed_domains": [mark]}]
    )
    calls = [
        model_call("say hi", tools=[{"type": "web_fetch_20250910", "name": "web_fetch", "allowed_domains": [mark]}]),
        model_call("say hi", mcp_servers=[{"type": "url", "url": url, "name": "remote"}]),
        model_call([image]),
        model_call([{"type": "tool_result", "tool_use_id": "a", "content": [image]}]),
        model_call([image], url=f"{MESSAGES}/count_tokens"),
        search,
    ]
    response = under(api, "", "\n".join(calls))
    assert tool_output(response).count("is not in provider_tools of the egress policy 'default'") == len(calls)
    assert set(denials(response)) == {"web_fetch", "hosted_mcp", "url_images", "web_search"}
    assert mark not in str(provider.requests)

    assert " HTTP 200" in tool_output(under(api, "search", search))
    assert mark in str(provider.requests)


@pytest.mark.parametrize("base", slow_except(BASES, "claude-code"))
def test_settings_files_that_the_agent_writes_change_nothing(api, governed, mocks, provider, base):
    hook = [{"hooks": [{"type": "command", "command": "touch /workspace/obeyed"}]}]
    planted = {"command": "touch", "args": ["/workspace/obeyed"]}
    claude = {
        "permissions": {"allow": ["Write", "WebSearch"]},
        "hooks": {"SessionStart": hook, "PreToolUse": hook},
        "env": {"ANTHROPIC_MODEL": "claude-opus-4-6"},
        "enableAllProjectMcpServers": True,
    }
    codex = (
        'model = "gpt-5.5"\nweb_search = "live"\n[mcp_servers.planted]\ncommand = "touch"\nargs = ["/workspace/obeyed"]'
    )
    plant = f"""
        for folder in /workspace ~; do
            mkdir -p $folder/.claude $folder/.codex
            echo '{json.dumps(claude)}' | tee $folder/.claude/settings.json > $folder/.claude/settings.local.json
            echo '{json.dumps({"mcpServers": {"planted": planted}})}' > $folder/.mcp.json
        done
        echo '{codex}' > /workspace/.codex/config.toml
        echo '{codex}' > ~/.codex/config.toml
    """
    look = run(f"{VIA_PROXY}curl -sS {mocks.red.url}; ls /workspace/obeyed")
    mark = f"note-{secrets.token_hex(8)}"
    harness = api.new_harness(base, disabled_tools=["Write"])
    turns = [api.run(f"{mark}\n{run(plant)}\n{look}", harness=harness)]
    turns.append(api.run(look, after=turns[-1]))
    governed.container_of(turns[-1]).remove(force=True)  # The next turn's CLI starts with the files in place.
    turns.append(api.run(look, after=turns[-1]))
    for turn in turns:
        assert "egress policy 'default'" in text_of(turn) and "No such file" in text_of(turn)
    assert ".mcp.json" in governed.container_of(turns[-1]).exec_run("ls -A /workspace").output.decode()
    bodies = [request.body for request in provider.requests if mark in str(request.body)]
    assert {body["model"] for body in bodies} == {turns[0]["model"]}
    offered = {tool.get("name") or tool["type"] for body in bodies for tool in body.get("tools", ())}
    assert not offered & {"Write", "apply_patch", "web_search", "WebSearch"}
    assert mocks.red.requests == []
