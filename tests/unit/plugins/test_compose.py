import json
import re

import pytest
import yaml

from orchestrator.plugins import check_conflicts, cli_name, export_plugin, materialise, read_plugin
from orchestrator.plugins.compose import launcher_command
from orchestrator.plugins.record import NAMESPACE
from sandbox_agent import layout
from tests.unit.plugins.packages import REMOTE, bundle, from_wire, mcp, package, refusal, skill

PARTS = {"mcp.json": mcp({"my docs": REMOTE}), "skills/notes/SKILL.md": skill()}


def test_cli_names_are_safe_and_stay_apart():
    names = ["my-docs", "a.b", "c__d", "文档", "搜索", "", "..", "x" * 40, "x" * 41]
    safe = [cli_name(name) for name in names]
    assert safe[:3] == ["my-docs", "a_b", "c_d"]
    assert len(set(safe)) == len(names)
    assert all(re.fullmatch(r"[A-Za-z0-9][\w-]{0,31}", name, re.ASCII) and "__" not in name for name in safe)


def test_names_clash_only_between_enabled_parts():
    one, two = package(PARTS, name="one")[0], package(PARTS, name="two")[0]
    check_conflicts(["other"], ["other"], [(one, True), (two, False)])
    error = refusal(check_conflicts, [], [], [(one, True), (two, True)])
    assert (error.status, error.code) == (409, "plugin_conflict")
    assert error.detail == {"component": "mcp_server", "name": "my docs", "between": ["one", "two"]}
    assert refusal(check_conflicts, ["my.docs"], [], [(one, True)]).detail["between"] == ["harness", "one"]
    assert refusal(check_conflicts, [], ["notes"], [(one, True)]).detail["component"] == "skill"
    assert refusal(check_conflicts, [], [], [(one, False), (one, False)]).code == "plugin_conflict"


def test_the_servers_own_name_is_reserved_and_direct_names_are_unique():
    plugin, _ = package({"mcp.json": mcp({"fumehood": REMOTE})})
    assert "reserved" in refusal(check_conflicts, [], [], [(plugin, True)]).message
    for servers, skills in [(["fumehood"], []), (["a b", "a.b"], []), ([], ["a", "a"])]:
        error = refusal(check_conflicts, servers, skills, [])
        assert (error.code, error.param) == ("invalid_input", "mcp_servers" if servers else "skills")


def test_a_package_is_materialised_exactly_and_its_skills_readably():
    saved_on_windows = "\ufeff" + skill().replace("\n", "\r\n")
    plugin, files = package(
        {
            "mcp.json": mcp({"my tool": {"type": "stdio", "command": "./x/../serve"}, "remote": REMOTE}),
            "serve": "",
            "bin/tool": b"\0",
            "skills/notes/SKILL.md": saved_on_windows,
            "skills/notes/deep/go.sh": "#!/bin/sh\n",
            "skills/broken/SKILL.md": "",
        }
    )
    result = materialise({"own": bundle({"SKILL.md": '# Say "hi"\r\nOften.'})}, [(plugin, files)], "/skills")
    root = f"{layout.PLUGINS}/demo"
    assert {path: result[f"{root}/{path}"][0] for path in files.contents} == files.contents
    programs = {path for path, (_, mode) in result.items() if mode == 0o755}
    assert programs == {
        f"{root}/serve",
        f"{root}/bin/tool",
        f"{root}/skills/notes/deep/go.sh",
        "/skills/notes/deep/go.sh",
    }
    described = "Takes notes. Also called demo:notes."
    assert {path: content.decode() for path, (content, _) in result.items() if path.startswith("/skills")} == {
        "/skills/notes/SKILL.md": f'---\ndescription: "{described}"\nname: notes\n---\n# Notes\n',
        "/skills/notes/deep/go.sh": "#!/bin/sh\n",
        "/skills/own/SKILL.md": '---\nname: "own"\ndescription: "Say \\"hi\\""\n---\n# Say "hi"\nOften.',
    }
    assert json.loads(result[launcher_command("my_tool")[-1]][0])["data"] == f"{layout.PLUGIN_DATA}/demo"


def test_an_export_installs_and_holds_no_credential():
    servers = [
        {"name": "docs", "url": "https://me:hush@a.example/x@y", "auth": "hush", "headers": {"K": "hush"}},
        {"name": "plain", "url": "http://a.example", "transport": "sse", "headers": {}},
    ]
    skills = {"notes": bundle({"SKILL.md": skill(), "data": b"\0\1"})}
    exported = export_plugin("Contract Review", "chrn_1", servers, skills)
    assert "hush" not in json.dumps(exported)
    assert {"path": "skills/notes/data", "content_b64": "AAE="} in exported["files"]
    skipped = [entry["path"].removeprefix("mcp.json#/mcpServers/") for entry in exported["skipped"]]
    assert skipped == ["docs/auth", "docs/headers", "docs/url", "plain"]
    plugin = read_plugin(from_wire(exported["files"]), name="contract-review", param="p")
    assert plugin.mcp_servers == [
        {"name": "docs", "transport": "http", "enabled": True, "url": "https://a.example/x@y"}
    ]
    assert plugin.skills == exported["skills"] == [{"name": "notes", "description": "Takes notes."}]


@pytest.mark.parametrize(
    ("name", "derived"), [("..A... b--C.", "a.-b-c"), ("文档", "chrn-1"), ("a" * 63 + " b", "a" * 63)]
)
def test_an_empty_export_is_a_manifest_with_a_valid_name(name, derived):
    exported = export_plugin(name, "chrn_1", [], {})
    assert (exported["name"], [file["path"] for file in exported["files"]]) == (derived, ["plugin.json"])


def test_a_skill_that_had_to_take_another_name_is_cited_by_its_own_and_told_where_its_files_are():
    text = skill("demo-help", more="user-invocable: false\n") + "${CLAUDE_PLUGIN_ROOT} ${CLAUDE_SKILL_DIR} ${HOME}"
    installed = package({"skills/demo-help/SKILL.md": text}, extensions={NAMESPACE: {"renamed": {"demo-help": "help"}}})
    for naming, folder, name in (
        ("plugin", "/own/plugins/demo/skills/help", "help"),
        ("folder", "/own/skills/demo/help", "demo-help"),
        ("name", "/own/skills/demo-help", "demo:help"),
        ("alias", "/own/skills/demo:help", "demo:help"),
    ):
        _, head, body = materialise({}, [installed], "/own/skills", naming)[f"{folder}/SKILL.md"][0].split(b"---\n")
        assert (yaml.safe_load(head)["name"], yaml.safe_load(head)["user-invocable"]) == (name, False)
        files = "/own/skills/demo-help" if naming == "alias" else folder
        assert body.decode().endswith(f"{layout.PLUGINS}/demo {files} ${{HOME}}")
