import pytest

from orchestrator.plugins import PLUGIN_SCHEMAS, check_skill, read_plugin
from tests.unit.plugins.packages import REMOTE, bundle, manifest, mcp, package, refusal, skill

STDIO = {"type": "stdio", "command": "./bin/a b", "args": ["", "${PLUGIN_DATA}"], "cwd": "${PLUGIN_DATA}/x/../y"}


@pytest.mark.parametrize("save", [str, lambda text: "\ufeff" + text.replace("\n", " \r\n")], ids=["clean", "windows"])
def test_a_package_is_derived(save):
    files = {
        "plugin.json": manifest(description="Заметки"),
        "mcp.json": mcp({"文档": REMOTE, "local": STDIO}),
        "skills/notes/SKILL.md": skill(description="中 --- café"),
        "skills/notes/inner/SKILL.md": "only a file",
        "skills/no-skill/README.md": "",
    }
    plugin, _ = package({path: save(text) for path, text in files.items()})
    assert plugin.model_dump(by_alias=True) == {
        "name": "demo",
        "manifest": {"$schema": PLUGIN_SCHEMAS[0], "name": "demo", "description": "Заметки"},
        "mcpServers": [
            {"name": "文档", "transport": "http", "enabled": True, "url": REMOTE["url"]},
            {"name": "local", "transport": "stdio", "enabled": True}
            | {key: STDIO[key] for key in ("command", "args", "cwd")},
        ],
        "skills": [{"name": "notes", "description": "中 --- café"}],
        "skipped": [],
    }


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("{", "not valid JSON"),
        ("[]", "not a JSON object"),
        ('{"name": "demo"}', "lacks the field '$schema'"),
        ('{"name": "a", "name": "b"}', "'name' twice"),
        ('{"name": "\\ud800"}', "not valid JSON"),
        (manifest(extensions={"a": {"b": float("nan")}}), "not valid JSON"),
        ("[" * 100 + "]" * 100, "nested"),
        pytest.param("[" * 100000, "not valid JSON", id="endless nesting"),
        pytest.param(manifest(description="x" * 2**20), "larger than", id="large"),
        (manifest(description="café").encode("cp1252"), "not UTF-8"),
        (manifest(author="me"), "'author' that should be an object"),
        (manifest(author={"handle": "me"}), "'author.handle'"),
        (manifest(version=1), "'version'"),
        (manifest(extensions={"a": 1}), "'extensions.a'"),
        *[(manifest(name=name), "has the name") for name in ("", "Demo", "a\n", "a--b", "a..b", "-a", "a" * 65)],
    ],
)
def test_a_faulty_manifest_refuses_the_package(content, cause):
    error = refusal(package, {"plugin.json": content})
    assert (error.code, error.param, error.detail["path"]) == ("plugin_invalid", "plugins[0]", "plugin.json")
    assert cause in error.message


def test_a_misplaced_manifest_another_name_and_another_schema_are_named():
    misplaced = bundle({"demo/Plugin.json": manifest()})
    assert "'demo/Plugin.json'" in refusal(read_plugin, misplaced, name=None, param="p").message
    assert "'other'" in refusal(read_plugin, package({})[1], name="other", param="p").message
    error = refusal(package, {}, **{"$schema": "0.0.1", "name": "Not checked"})
    assert (error.code, error.detail) == ("unsupported_plugin_schema", {"supported": PLUGIN_SCHEMAS})


def test_unknown_manifest_fields_are_dropped_and_recorded():
    plugin, _ = package({}, skills="./x", extensions=[])
    assert list(plugin.manifest) == ["$schema", "name"]
    assert [entry["path"] for entry in plugin.skipped] == ["plugin.json#/skills", "plugin.json#/extensions"]


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ([], "not an object"),
        ({"url": "https://a.example"}, "no type"),
        (REMOTE | {"type": "http"}, "'http'"),
        (REMOTE | {"type": []}, "the type"),
        (REMOTE | {"auth": "x"}, "'auth'"),
        (REMOTE | {"url": "/mcp"}, "absolute"),
        (REMOTE | {"url": "https://a.example:x"}, "port"),
        (REMOTE | {"url": "https://u@a.example"}, "user name"),
        (REMOTE | {"url": "https://a.example/#"}, "fragment"),
        (REMOTE | {"url": " https://a.example"}, "space"),
        (REMOTE | {"url": "http://localhost.example"}, "plain http"),
        (REMOTE | {"headers": {"A": "1\r\nB: 2"}}, "not legal"),
        (REMOTE | {"headers": {"A": "1", "a": "2"}}, "case"),
        *[(STDIO | {"command": bad}, "bare name") for bad in ("", "..", "/bin/x", "bin/x", "${PLUGIN_ROOT}/x", "a -b")],
        (STDIO | {"command": "./a/../../x"}, "outside"),
        (STDIO | {"args": [1]}, "'args.0'"),
        (STDIO | {"args": ["\0"]}, "NUL"),
        (STDIO | {"env": {"PLUGIN_DATA": "x"}}, "PLUGIN_DATA"),
        *[(STDIO | {"cwd": bad}, "does not start") for bad in ("", ".", "data", "/tmp", "${PLUGIN_ROOT}x")],
        *[(STDIO | {"cwd": bad}, "leaves") for bad in ("./..", "${PLUGIN_DATA}//../x")],
    ],
)
def test_a_faulty_server_is_skipped_alone(entry, cause):
    plugin, _ = package({"mcp.json": mcp({"bad": entry, "good": {"type": "sse", "url": "http://[::1]:9/sse"}})})
    assert [server["name"] for server in plugin.mcp_servers] == ["good"]
    [skipped] = plugin.skipped
    assert skipped["path"] == "mcp.json#/mcpServers/bad"
    assert cause in skipped["reason"]


@pytest.mark.parametrize(
    ("files", "path"),
    [
        ({"mcp.json": "{"}, "mcp.json"),
        ({"mcp.json": mcp({"a": REMOTE}, extra=1)}, "mcp.json#/mcpServers/a"),
        ({"mcp.json": mcp({"a/b": REMOTE}, **{"$schema": "other"})}, "mcp.json#/mcpServers/a~1b"),
        ({"mcp.json/a": ""}, "mcp.json"),
        ({"MCP.json": mcp({"a": REMOTE})}, "MCP.json"),
        ({"skills": ""}, "skills"),
        ({"skills/notes/skill.md": skill()}, "skills/notes"),
    ],
)
def test_an_unusable_component_is_recorded(files, path):
    plugin, _ = package(files)
    assert plugin.mcp_servers == plugin.skills == []
    assert [entry["path"] for entry in plugin.skipped] == [path]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("# Notes", "does not start with"),
        ("---\nname: notes\n", "line to close"),
        ("---\n- a\n---\n", "mapping"),
        (skill(name="other"), "differs"),
        (skill(name="Notes"), "a-z"),
        (skill(description=""), "'description'"),
        (skill(description="[a]"), "'description'"),
        (skill(description="x" * 1025), "1025"),
        (skill(description="Use when: asked"), "line 2"),
        (skill(description="\x01"), "control character"),
        (skill(more=f"compatibility: {'x' * 501}\n"), "501"),
        pytest.param(skill(more="a: " + "[" * 60000 + "\n"), "nest", id="deep"),
        pytest.param(skill(more="#" * 70000 + "\n"), "65536", id="long"),
        (skill().encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_faulty_skill_is_skipped_alone(content, cause):
    plugin, _ = package({"skills/notes/SKILL.md": content, "skills/no/SKILL.md": skill(name="no")})
    assert [found["name"] for found in plugin.skills] == ["no"]
    [skipped] = plugin.skipped
    assert skipped["path"] == "skills/notes"
    assert cause in skipped["reason"]


def test_folded_text_extra_keys_and_multiplying_aliases_are_accepted():
    aliases = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))
    plugin, _ = package({"skills/notes/SKILL.md": skill(description=">\n  one \n  two", more=aliases)})
    assert plugin.skills == [{"name": "notes", "description": "one two"}]


@pytest.mark.parametrize(
    ("name", "files", "cause"),
    [
        *[(name, {"SKILL.md": ""}, "cannot name a folder") for name in ("", "..", "a/b", "a\n", "\ud800", "é" * 128)],
        ("notes", {"skill.md": ""}, "'skill.md' does not count"),
        ("notes", {"SKILL.md": b"\xff"}, "not UTF-8"),
    ],
)
def test_a_direct_skill_needs_a_safe_name_and_a_readable_file(name, files, cause):
    check_skill("Мои notes 1.0", bundle({"SKILL.md": "No frontmatter."}), param="skills[0]")
    error = refusal(check_skill, name, bundle(files), param="skills[0]")
    assert (error.status, error.code, error.param) == (422, "invalid_input", "skills[0]")
    assert cause in error.message
