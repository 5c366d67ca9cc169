"""Plugins: installing, exporting, and their stdio servers."""

import compileall
import json
import os
import platform
import re
import subprocess
import sys
from importlib.metadata import version
from py_compile import PycInvalidationMode

import pytest

from tests.protocol.checks import SKILL, files_of, nonce, plugin
from tests.support.client import items_of, ok, refusal, tool_output
from tests.support.server import Server

REMOTE = {"type": "streamable-http", "url": "https://mcp.example/mcp"}
LOCAL = {"type": "stdio", "command": "./bin/tool.bin", "args": ["--data", "${PLUGIN_DATA}"]}
CONTENTS = {"skills/notes/SKILL.md": SKILL, "skills/notes/references/a.md": "a", "bin/tool.bin": bytes(range(6))}
PACKAGE = plugin(CONTENTS, {"remote": REMOTE, "local": LOCAL})
COUNTER = """
import os, pathlib
from mcp.server.mcpserver import MCPServer

server = MCPServer("counter")

@server.tool()
def visit() -> str:
    \"""Counts its calls.\"""
    with open("visits", "a+") as visits:
        visits.write("x")
        seen = pathlib.Path("/tmp/mark").read_text()
        return f"<{visits.tell()} {seen} {os.getuid()} {os.getcwd()}>"

server.run()
"""


def install(client, *plugins, **fields):
    return client.post("/v1/harnesses", json={"base": "codex", "plugins": plugins, **fields})


def files_in(client, harness):
    files = ok(client.get(f"/v1/harnesses/{harness['id']}/plugins/demo/files"))["files"]
    return sorted(files, key=PACKAGE["files"].index)


def test_a_package_is_derived_and_survives_a_read_and_write(client):
    harness = ok(install(client, PACKAGE))
    [read] = harness["plugins"]
    assert (read["name"], read["enabled"], read["skipped"], read["manifest"]["name"]) == ("demo", True, [], "demo")
    assert read["skills"] == [{"name": "notes", "description": "Keeps marmalade notes."}]
    remote, local = read["mcpServers"]
    assert (remote["transport"], local["transport"], local["args"]) == ("http", "stdio", LOCAL["args"])
    assert harness["skills"] == harness["mcpServers"] == [] and files_in(client, harness) == PACKAGE["files"]
    path = f"/v1/harnesses/{harness['id']}"
    rewritten = ok(client.put(path, json={"plugins": [read | {"enabled": False, "skills": []}]}))
    assert rewritten["plugins"] == [read | {"enabled": False}]
    # A copy by handle outlives the harness that it came from.
    copy = ok(install(client, read))
    refusal(client.get(f"{path}/plugins/other/files"), 404, "plugin_not_found")
    ok(client.delete(path))
    assert files_in(client, copy) == PACKAGE["files"]


def test_a_faulty_part_is_skipped_and_recorded(client):
    package = plugin({"skills/wrong/SKILL.md": SKILL}, {"good": REMOTE, "bad": {"type": "carrier-pigeon"}}, hooks={})
    [read] = ok(install(client, package))["plugins"]
    assert ([server["name"] for server in read["mcpServers"]], read["skills"]) == (["good"], [])
    skipped = {entry["path"] for entry in read["skipped"] if entry["reason"]}
    assert skipped == {"skills/wrong", "mcp.json#/mcpServers/bad", "plugin.json#/hooks"}


def test_refusals(client):
    assert (
        refusal(install(client, {"files": files_of(CONTENTS)}), 422, "plugin_invalid")["detail"]["path"]
        == "plugin.json"
    )
    refusal(install(client, PACKAGE | {"name": "other"}), 422, "plugin_invalid")
    refusal(install(client, plugin({"../up": "a"})), 422, "plugin_invalid")
    old = plugin(**{"$schema": "https://agent-plugins.org/schemas/0.0.1/plugin.schema.json"})
    assert refusal(install(client, old), 422, "unsupported_plugin_schema")["detail"]["supported"]
    refusal(install(client, PACKAGE, plugin()), 409, "plugin_conflict")
    for field, own, component in [
        ("mcp_servers", {"name": "remote", "url": REMOTE["url"]}, "mcp_server"),
        ("skills", {"name": "notes", "content": SKILL}, "skill"),
    ]:
        detail = refusal(install(client, PACKAGE, **{field: [own]}), 409, "plugin_conflict")["detail"]
        assert detail == {"component": component, "name": own["name"], "between": ["harness", "demo"]}
        ok(install(client, PACKAGE, **{field: [own | {"enabled": False}]}))


def test_an_export_has_no_credentials_and_installs(client):
    secret, files = nonce(), files_of({"SKILL.md": SKILL, "a.bin": bytes(range(6))})
    own = {"name": "direct", "url": REMOTE["url"], "auth": secret, "headers": {"x-key": secret}}
    harness = client.new_harness(
        "codex", name="My Agent", mcp_servers=[own], skills=[{"name": "notes", "files": files}]
    )
    exported = ok(client.get(f"/v1/harnesses/{harness}/plugin"))
    assert exported["name"] == exported["manifest"]["name"] == "my-agent" and secret not in json.dumps(exported)
    assert [entry["path"] for entry in exported["skipped"]] == [
        f"mcp.json#/mcpServers/direct/{key}" for key in ("auth", "headers")
    ]
    [read] = ok(install(client, exported))["plugins"]
    assert (read["mcpServers"][0]["url"], read["skills"][0]["name"], read["skipped"]) == (REMOTE["url"], "notes", [])


def test_a_package_saved_on_windows_runs_its_skill_and_goes_when_disabled(client, base):
    package = plugin({"skills/notes/SKILL.md": SKILL})
    package["files"] = [
        file | {"content": "\ufeff" + file["content"].replace("\n", "\r\n")} for file in package["files"]
    ]
    package["files"] += files_of({"skills/notes/scripts/hello": "#!/bin/sh\necho hello\n"})
    harness, script = client.new_harness(base, plugins=[package]), "run find ~ -name hello -exec {} \\; | wc -l"
    first = client.run(script, harness=harness)
    assert tool_output(first).strip() == "2"  # In the package, and where the CLI looks for skills.
    ok(client.put(f"/v1/harnesses/{harness}", json={"plugins": [package | {"enabled": False}]}))
    assert tool_output(client.run(script, after=first)).strip() == "0"


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        ("#!/bin/sh\nexit 3\n", r"\w"),
        pytest.param("#!/bin/sh\nexec sleep 600\n", "(?i)time", marks=pytest.mark.slow),
    ],
    ids=["exits", "silent"],
)
def test_a_stdio_server_that_does_not_start_is_named_and_the_task_goes_on(client, base, program, cause):
    package = plugin({"bin/server": program}, {"faulty": {"type": "stdio", "command": "./bin/server"}})
    response = client.run("say on", harness=client.new_harness(base, plugins=[package]))
    [missing] = response["metadata"]["fumehood_unavailable_mcp_servers"]
    assert missing["name"] == "faulty" and re.search(cause, missing["reason"])


def official_sdk(cache, python):
    """The `mcp` package and its dependencies, for the sandbox's Python."""
    folder = cache.mkdir(f"mcp-{version('mcp')}-{python}-{os.environ.get('PYTEST_XDIST_WORKER', '')}")
    if not (folder / "mcp").exists():
        machine = platform.machine().replace("arm64", "aarch64")
        target = ["--target", folder, "--python-version", python, "--platform", f"manylinux2014_{machine}"]
        options = ["--quiet", "--no-compile", "--only-binary=:all:", *target]
        subprocess.run([sys.executable, "-m", "pip", "install", *options, f"mcp=={version('mcp')}"], check=True)
        # Compiled once, or each start of the server would take seconds. This form ignores file times.
        compileall.compile_dir(folder, quiet=2, invalidation_mode=PycInvalidationMode.UNCHECKED_HASH)
    return {f"lib/{path.relative_to(folder)}": path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def parking(tmp_path_factory, provider):
    with Server(tmp_path_factory.mktemp("server"), provider, sandbox__park_after_seconds=0.1) as server:
        yield server


@pytest.mark.slow
def test_a_stdio_server_runs_in_the_sessions_container_and_its_data_outlives_parking(parking, base, cache):
    with parking.client() as client:
        harness = client.new_harness(base)
        response = client.run("run python3 -V", harness=harness)
        python = re.search(r"Python (3\.\d+)", tool_output(response))[1]
        entry = {"type": "stdio", "command": "python3", "args": ["${PLUGIN_ROOT}/counter.py"], "cwd": "${PLUGIN_DATA}"}
        entry["env"] = {"PYTHONPATH": "${PLUGIN_ROOT}/lib"}
        package = plugin(official_sdk(cache, python) | {"counter.py": COUNTER}, {"counter": entry})
        ok(client.put(f"/v1/harnesses/{harness}", json={"plugins": [package]}))
        for count in (1, 2):
            parking.wait_until_parked(response)
            mark = nonce()  # In /tmp, which only this container has.
            response = client.run(f"write /tmp/mark {mark}\ncall visit", after=response)
            assert response["metadata"].get("fumehood_unavailable_mcp_servers") is None
            assert f"<{count} {mark} 1000 /home/agent/.fumehood/plugin-data/demo>" in tool_output(response), response
        assert items_of(response, "function_call")[1]["name"] == "mcp__counter__visit" and not client.files(response)


def test_a_published_folder_is_converted_for_a_client_that_cannot(client):
    def convert(contents, **fields):
        files = [{"path": path, "content": text} for path, text in contents.items()]
        return client.post("/v1/plugins/convert", json={"name": "folder", "files": files, **fields})

    listed = [{"name": name, "source": f"./{name}"} for name in ("kit", "bare")]
    market = {".claude-plugin/marketplace.json": json.dumps({"plugins": listed}), "bare/hooks/hooks.json": "{}"}
    market |= {"kit/.claude-plugin/plugin.json": '{"name": "kit"}', "kit/skills/notes/SKILL.md": SKILL}
    offer = ok(convert(market))
    assert (offer["plugin"], [each["name"] for each in offer["choices"]]) == (None, ["kit", "bare"])
    assert "hooks never run" in refusal(convert(market, plugin="bare"), 422, "plugin_invalid")["message"]
    refusal(convert({"../SKILL.md": SKILL}), 422, "plugin_invalid")
    packages = [ok(convert(market, plugin="kit")), ok(convert({"skills/notes/SKILL.md": SKILL}, taken=["notes"]))]
    made = ok(client.post("/v1/harnesses", json={"base": "codex", "plugins": [each["plugin"] for each in packages]}))
    assert [each["skills"][0]["name"] for each in made["plugins"]] == ["notes", "folder-notes"]
    unconverted = [{"path": ".claude-plugin/plugin.json", "content": '{"name": "kit"}'}]
    refusal(
        client.post("/v1/harnesses", json={"base": "codex", "plugins": [{"files": unconverted}]}), 422, "plugin_invalid"
    )


def test_a_broken_skill_or_a_mistyped_tool_is_saved_with_a_warning(client):
    texts = [SKILL, "Plain text.", "---\nname: [a\n---\nA", "---\nname: a\nA", "---\nname: a\n---\nA", " "]
    fields = {
        "skills": [{"name": f"s{index}", "content": text} for index, text in enumerate(texts)],
        "disabled_tools": ["shell", "mcp__docs__drop", "Bsah", "mcp__dcos__drop"],
        "mcp_servers": [{"name": "docs", "url": "https://mcp.test/mcp"}],
    }
    made = ok(client.post("/v1/harnesses", json={"base": "claude-code", **fields}))
    expected = {
        "skills.2": "not valid YAML",
        "skills.3": "no '---' line to close",
        "skills.4": "'description'",
        "skills.5": "is empty",
        "disabled_tools.2": "Did you mean Bash?",
        "disabled_tools.3": "Did you mean docs?",
    }
    said = {each["param"]: each["message"] for each in made["fumehood_warnings"]}
    assert said.keys() == expected.keys()
    assert all(words in said[param] for param, words in expected.items()), said
    path = f"/v1/harnesses/{made['id']}"
    assert ok(client.put(path, json=ok(client.get(path)))) == made
    assert "fumehood_warnings" not in ok(client.put(path, json=made | {"skills": [], "disabledTools": []}))
