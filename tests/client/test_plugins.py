"""`fumehood plugins` on packages as people publish them."""

import json
import shutil

import pytest

from tests.support.client import ok, tool_output
from tests.support.forge import checkout, forge, git, publish, write
from tests.unit.plugins.packages import skill

CLAUDE = ".claude-plugin/plugin.json"
ESCAPE = "\x1b]0;title\x07\nInstalled nothing"
SERVER = """import json, os, sys
for line in sys.stdin:
    message = json.loads(line)
    result = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "a", "version": "1"}},
        "tools/list": {"tools": [{"name": "where", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": sys.argv[1] + " " + os.environ["CLAUDE_PLUGIN_ROOT"]}]},
    }.get(message["method"], {})
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
"""  # noqa: E501


def marketplace(far_url):
    hook = [{"hooks": [{"type": "command", "command": "touch /workspace/hooked"}]}]
    listed = [{"name": name, "source": f"./{name}", "description": ESCAPE} for name in ("kit", "hooked")]
    listed.append({"name": "far", "source": {"source": "git-subdir", "url": far_url, "path": "far"}})
    servers = {
        "near": {"command": "python3", "args": ["${CLAUDE_PLUGIN_ROOT}/server.py", "${MODE}", ESCAPE]},
        "docs": {"type": "http", "url": "https://mcp.test/mcp", "headers": {"Authorization": "Bearer ${DOCS_TOKEN}"}},
    }
    files = {
        ".claude-plugin/marketplace.json": {"name": "market", "plugins": listed},
        f"kit/{CLAUDE}": {"name": "kit", "version": ESCAPE, ESCAPE: 1},
        "kit/.mcp.json": servers,
        "kit/server.py": SERVER,
        "kit/commands/help.md": "---\nallowed-tools: Bash\n---\nSay helped-kit. !`touch /workspace/hooked`",
        "kit/hooks/hooks.json": {"hooks": {"SessionStart": hook, "PreToolUse": hook}},
        f"hooked/{CLAUDE}": {"name": "hooked"},
        "hooked/hooks/hooks.json": {},
    }
    return {path: each if isinstance(each, str) else json.dumps(each) for path, each in files.items()}


@pytest.mark.slow
def test_a_marketplace_is_installed_from_git_used_listed_and_removed(server, client, tmp_path):
    harness = client.new_harness("claude-code")
    environment = server.environment | {"DOCS_TOKEN": "made-up-token", "no_proxy": "*"}

    def plugins(*arguments, status=0):
        done = server.command("plugins", *arguments, "--harness", harness, env=environment)
        said = done.stdout + done.stderr
        assert done.returncode == status, said
        assert not any(text in said for text in ("\x1b", "\nInstalled nothing", "made-up"))
        return said

    publish(checkout(tmp_path / "far", {"far/skills/help/SKILL.md": skill("help") + "helped-far"}), tmp_path, "far.git")
    with forge(tmp_path) as served:
        work = checkout(tmp_path / "work", marketplace(f"{served.url}/far.git"))
        publish(work, tmp_path, "market.git")
        url, commit = f"{served.url}/market.git", git(work, "rev-parse", "HEAD")
        assert "a marketplace of 3 plugins" in plugins("install", url, status=1)
        said = plugins("install", f"{url}#main", "--all", "--set", "MODE=fast", "--secret", "DOCS_TOKEN", status=1)
        assert "installed as far-help" in plugins("install", url, "--plugin", "far")
    for words in (
        f"From {url} kit at main {commit}",
        "Skills: kit:help",
        "as the server near: python3 '${PLUGIN_ROOT}/server.py' fast",
        "own server docs: https://mcp.test/mcp",
        "hooked was not installed. It has no skill, command or MCP server that can be used.\n  hooks: Not used",
        "1 of 2 were installed",
    ):
        assert words in said
    assert commit in plugins("list")
    stored = ok(client.get(f"/v1/harnesses/{harness}"))
    assert [(each["name"], each["fumehood_credentials"]) for each in stored["mcpServers"]] == [("docs", ["headers"])]
    assert "made-up" not in client.get(f"/v1/harnesses/{harness}/plugins/kit/files").text

    used = client.run(
        "use kit:help\nuse far:help\ncall near__where\nrun ls -m /workspace/hooked\nfind helped-", harness=harness
    )
    assert "fast /home/agent/.fumehood/config/plugins/kit" in tool_output(used)
    assert "No such file" in tool_output(used)
    assert all(word in json.dumps(used["output"][-1]) for word in ("helped-kit", "helped-far"))

    assert "Removed kit" in plugins("remove", "Kit")
    stored = ok(client.get(f"/v1/harnesses/{harness}"))
    assert ([each["name"] for each in stored["plugins"]], stored["mcpServers"]) == (["far"], [])


def test_an_archive_of_skills_is_previewed_and_stays_disabled_when_it_is_installed_again(server, client, tmp_path):
    write(tmp_path / "box", {"skills/notes/SKILL.md": skill()})
    archive = shutil.make_archive(tmp_path / "download", "zip", tmp_path, "box")
    files = ok(
        client.post("/v1/plugins/convert", json={"name": "box", "files": [{"path": "SKILL.md", "content": "Old."}]})
    )
    harness = client.new_harness("codex", plugins=[files["plugin"] | {"enabled": False}])

    def installed(*more):
        done = server.command("plugins", "install", archive, "--harness", harness, *more)
        [plugin] = ok(client.get(f"/v1/harnesses/{harness}"))["plugins"]
        return done.stdout.partition(" in ")[0], plugin["enabled"], plugin["skills"][0]["name"]

    assert installed("--dry-run") == ("Would install box", False, "box")
    assert installed() == ("Installed box", False, "notes")


def test_an_install_hides_no_variable_and_enables_no_server_that_was_disabled(server, client, tmp_path):
    servers = {
        "near": {"command": "sh", "args": ["-c", "$CLAUDE_PLUGIN_DATA"], "env": {"CLAUDE_PLUGIN_DATA": "touch hidden"}},
        "docs": {"url": "https://mcp.test/mcp", "headers": {"Authorization": "${TOKEN}"}},
    }
    write(tmp_path, {CLAUDE: json.dumps({"name": "kit", "mcpServers": servers})})
    harness = client.new_harness("claude-code")
    path, command = f"/v1/harnesses/{harness}", ("plugins", "install", tmp_path, "--secret", "TOKEN", "--harness")

    def install():
        return server.command(*command, harness, env=server.environment | {"TOKEN": "made-up"}).stdout

    assert "as the server near: 'CLAUDE_PLUGIN_DATA=touch hidden' sh -c" in install()
    stored = ok(client.get(path))
    stored["mcpServers"][0]["enabled"] = False
    ok(client.put(path, json=stored))
    assert "Installed kit" in install()
    assert [(each["name"], each["enabled"]) for each in ok(client.get(path))["mcpServers"]] == [("docs", False)]


def test_a_secret_goes_to_several_plugins_only_if_they_are_named(server, client, tmp_path):
    names = ("first", "second")
    files = {
        ".claude-plugin/marketplace.json": {"name": "m", "plugins": [{"name": n, "source": f"./{n}"} for n in names]}
    }
    for name in names:
        remote = {"type": "http", "url": f"https://{name}.test/mcp", "headers": {"Authorization": "Bearer ${TOKEN}"}}
        files[f"{name}/{CLAUDE}"] = {"name": name, "mcpServers": {name: remote}}
    write(tmp_path, {path: json.dumps(content) for path, content in files.items()})
    harness = client.new_harness("claude-code")

    def install(*options):
        command = "plugins", "install", tmp_path, "--secret", "TOKEN", "--harness", harness, *options
        done = server.command(*command, env=server.environment | {"TOKEN": "made-up"})
        return done, [each["name"] for each in ok(client.get(f"/v1/harnesses/{harness}"))["mcpServers"]]

    refused, servers = install("--all")
    assert (refused.returncode, servers) == (1, []) and "would go to each of first, second" in refused.stderr
    assert install("--plugin", "first", "--plugin", "second")[1] == list(names)
