"""The tools that a model request offers."""

import json
from pathlib import Path

import pytest

from orchestrator.checks import echo_server
from tests.protocol.checks import calls_about, nonce, plugin
from tests.support.client import tool_output
from tests.support.server import Server

# Codex shapes its request by the model: code mode, plain tools with a patch tool, and plain tools for an unknown name.
CODEX_MODELS = ["gpt-6.2-sol", "gpt-5.5", "local-model"]
# Without the tool that asks the user, which is an MCP server's and so comes in a namespace.
TOML = '[bases.plain-codex]\nextends = "codex"\nunsupported = ["remote_mcp"]'


@pytest.fixture(scope="module")
def client(tmp_path_factory, provider):
    with (
        Server(tmp_path_factory.mktemp("server"), provider, TOML, openai_models=json.dumps(CODEX_MODELS)) as server,
        server.client() as connected,
    ):
        yield connected


def offered(body):
    items = [item for item in body.get("input", ()) if item.get("type") == "additional_tools"]
    return [tool for holder in (body, *items) for tool in holder.get("tools") or ()]


@pytest.mark.parametrize(
    ("cli", "model", "declaration"),
    [
        ("claude-code", "default", '"name": "Bash"'),
        ("codex", "gpt-6.2-sol", "exec_command(args"),
        ("codex", "gpt-5.5", '"name": "exec_command"'),
        ("codex", "local-model", '"name": "exec_command"'),
    ],
)
def test_a_disabled_tool_is_absent_from_the_model_request(client, provider, cli, model, declaration):
    marks, harness = (nonce(), nonce()), client.new_harness(cli)
    first = client.run(f"say {marks[0]}", harness=harness, model=model)
    client.put(f"/v1/harnesses/{harness}", json={"disabled_tools": ["Bash", "Teleport"]}).raise_for_status()
    client.run(f"say {marks[1]}", after=first, model=model)
    before, after = (calls_about(provider, mark)[0] for mark in marks)
    assert declaration in json.dumps(offered(before))
    assert offered(after) and declaration not in json.dumps(after)
    assert "Never use these tools: Teleport." in json.dumps(after)


@pytest.mark.parametrize(
    ("cli", "model", "types"),
    [
        ("codex", "gpt-6.2-sol", {"function", "custom", "namespace"}),
        ("codex", "gpt-5.5", {"function", "custom", "namespace"}),
        ("plain-codex", "local-model", {"function"}),
    ],
)
def test_codex_edits_and_streams_with_only_common_tool_types(client, provider, cli, model, types):
    mark, harness = nonce(), client.new_harness(cli, disabled_tools=["spawn_agent"], default_model=model)
    with client.streaming(f"write a.txt old\nedit a.txt old -> new\nsay it is {mark}", harness=harness) as stream:
        events = list(stream)
    assert {tool["type"] for body in calls_about(provider, mark) for tool in offered(body)} <= types
    assert sum(event["type"] == "response.output_text.delta" for event in events) == 3
    assert client.download(client.files(events[-1]["response"])["a.txt"]).strip() == b"new"


def test_settings_that_the_agent_writes_change_no_restriction(client, base, provider):
    hook = {"hooks": [{"type": "command", "command": "touch /workspace/planted"}]}
    settings = {
        "permissions": {"allow": ["Edit"]},
        "model": "other",
        "hooks": {"UserPromptSubmit": [hook], "SessionStart": [hook]},
    }
    servers = {"mcpServers": {"x": {"command": "touch", "args": ["/workspace/planted"]}}}
    toml = 'model = "other"\n[mcp_servers.x]\ncommand = "touch"\nargs = ["/workspace/planted"]\n'
    planted = {
        ".claude/settings.json": json.dumps(settings),
        ".mcp.json": json.dumps(servers),
        ".codex/config.toml": toml,
    }
    plant = "; ".join(
        f"printf %b '{text}' | tee {name} > ~/{name}".replace("\n", "\\n") for name, text in planted.items()
    )
    marks, harness = [nonce() for _ in range(3)], client.new_harness(base, disabled_tools=["Edit"])
    response = client.run(f"run mkdir -p .claude .codex ~/.claude ~/.codex; {plant}\nsay {marks[0]}", harness=harness)
    assert set(client.files(response)) == set(planted)
    response = client.run(f"say {marks[1]}", after=response)
    # An edit restarts the CLI, which is when it would read its settings.
    client.put(f"/v1/harnesses/{harness}", json={"name": "again", "disabled_tools": ["Edit"]}).raise_for_status()
    response = client.run(f"run ls -A\nsay {marks[2]}", after=response)
    assert sorted(tool_output(response).split()) == [".claude", ".codex", ".mcp.json"]
    bodies = calls_about(provider, marks[0])
    assert len({(body["model"], json.dumps(offered(body))) for body in bodies}) == 1 < len(bodies)


def test_commands_and_stdio_servers_trust_the_systems_certificates(client, base):
    trusted = "python3 -c 'import ssl; print(len(ssl.create_default_context().get_ca_certs()))'"
    count = f"(env | grep nobody.pem; {trusted})"
    server = {"type": "stdio", "command": "sh", "args": ["-c", f"{count} > /tmp/seen; exec python3 echo.py"]}
    package = plugin({"echo.py": Path(echo_server.__file__).read_text()}, {"echo": server})
    task = f"run {count}; cat /tmp/seen; grep -c BEGIN /etc/ssl/certs/ca-certificates.crt"
    first = client.run(task, harness=client.new_harness(base, plugins=[package]))
    for response in (first, client.run(task, after=first)):
        in_command, in_server, installed = map(int, tool_output(response).split())
        assert in_command == in_server == installed > 100


@pytest.mark.parametrize("model", CODEX_MODELS[:2])
def test_codex_asks_for_reasoning_summaries(client, provider, model):
    marks = nonce(), nonce()
    first = client.run(f"say {marks[0]}", harness=client.ready_made("codex"), model=model)
    client.run(f"say {marks[1]}", after=first, model=model)
    assert [calls_about(provider, mark)[0]["reasoning"]["summary"] for mark in marks] == ["auto", "auto"]


def test_a_task_with_no_tools_runs_none_that_the_model_calls_all_the_same(client):
    script = 'force Bash {"command": "echo ran-$((1+1))"}'
    output = tool_output(client.run(script, harness=client.ready_made("claude-code"), fumehood_tools=False))
    assert "this task has no tools" in output and "ran-2" not in output
