"""Layouts as people publish them, turned into packages that the server's strict reader takes."""

import json

import pytest
import yaml

from orchestrator.plugins import published, read_plugin
from orchestrator.plugins.published import Tree, Unusable
from orchestrator.plugins.record import NAMESPACE, Record
from tests.unit.plugins.packages import REMOTE, from_wire, manifest, mcp, skill

CLAUDE, MARKET = ".claude-plugin/plugin.json", ".claude-plugin/marketplace.json"
KIT = {CLAUDE: {"name": "kit"}, "skills/notes/SKILL.md": skill()}


def tree_of(files):
    contents = {path: json.dumps(each) if isinstance(each, dict) else each for path, each in files.items()}
    contents = {path: each.encode() if isinstance(each, str) else each for path, each in contents.items()}
    return Tree("My Folder", {path: lambda each=each: each for path, each in contents.items()})


class Result:
    def __init__(self, files, wanted=None, **options):
        tree = tree_of(files)
        entry = published.entry_named(tree, wanted) if wanted else published.default_entry(tree)
        self.converted = published.convert(tree, entry, published.Options(2**21, 50, **options))
        self.files = dict(self.converted.bundle.contents)
        self.plugin = read_plugin(from_wire(self.converted.bundle.to_wire()), name=self.converted.name, param="p")
        self.record = Record.of(self.plugin.manifest)
        self.notes = {note.path: note.reason for note in self.record.notes}
        self.skills = [each["name"] for each in self.plugin.skills]
        self.servers = {each["name"]: each for each in self.plugin.mcp_servers}

    def skill(self, name):
        _, head, body = self.files[f"skills/{name}/SKILL.md"].decode().split("---\n", 2)
        return yaml.safe_load(head), body


def reason(files, wanted=None):
    with pytest.raises(Unusable) as caught:
        Result(files, wanted)
    return str(caught.value)


def test_claude_codes_layout_is_converted_and_what_is_not_used_is_named():
    about = {"name": "Kit Box", "version": "1.0", "author": "ci", "hooks": "./h.json", "lspServers": {}, "novel": 1}
    files = KIT | {
        CLAUDE: about,
        ".mcp.json": {"mcpServers": {"docs": {"type": "http", "url": REMOTE["url"]}}},
        "commands/git/clean_up.md": "Removes old branches.\nDo it for $ARGUMENTS.",
        "commands/notes.md": "Has the name of a skill.",
        "commands/old.toml": "",
        "agents/reviewer.md": "x",
        "hooks/hooks.json": {},
        "scripts/go.sh": b"\xff",
        "skills/group/deep/SKILL.md": skill("deep"),
    }
    result = Result(files)
    assert (result.plugin.name, result.plugin.manifest["author"], result.plugin.skipped) == (
        "kit-box",
        {"name": "ci"},
        [],
    )
    assert (result.skills, list(result.servers)) == (["git-clean-up", "notes"], ["docs"])
    assert result.record.renamed == {"git-clean-up": "git-clean_up"}
    assert (result.files["skills/notes/SKILL.md"], result.files["scripts/go.sh"]) == (skill().encode(), b"\xff")
    fields, body = result.skill("git-clean-up")
    assert fields["description"] == "Removes old branches."
    assert body.startswith("Below, the placeholders for arguments")
    assert set(result.notes) == {
        *(f"{CLAUDE}#/{key}" for key in ("name", "hooks", "lspServers", "novel")),
        *("commands/git/clean_up.md", "commands/notes.md", "commands/old.toml"),
        *("agents", "hooks", "skills/group/deep"),
    }
    assert result.notes["hooks"] == "Not used: hooks never run."


def test_an_agent_plugin_stays_as_it_is_but_for_parts_in_the_other_layout():
    files = {"plugin.json": manifest(), "mcp.json": mcp({"a": REMOTE}), "skills/wrong/SKILL.md": skill(), "bin/x": ""}
    result = Result(files)
    assert result.files == {path: text.encode() for path, text in files.items()}
    assert [each["path"] for each in result.plugin.skipped] == ["skills/wrong"]

    more = {".mcp.json": {"b": {"command": "b"}}, "commands/go.md": "Go.", "agents/a.md": "", "hooks/hooks.json": {}}
    both = Result(files | more)
    assert (list(both.servers), both.skills, set(both.notes)) == (["a"], ["go"], {".mcp.json", "agents", "hooks"})
    assert list(Result({"plugin.json": manifest()} | more).servers) == ["b"]
    assert Result(both.files).files == both.files


def test_a_package_cannot_forge_where_it_came_from():
    forged = {"extensions": {NAMESPACE: {"source": {"commit": "0" * 40}, "sealed_servers": {"a": "b"}}}}
    assert Result({"plugin.json": manifest(**forged)}).record == Record()
    assert Result(KIT | {CLAUDE: {"name": "kit"} | forged}, source={"url": "u"}).record.source == {"url": "u"}
    assert Record.of({"extensions": {NAMESPACE: {"renamed": {"a": "../b"}}}}) == Record()


@pytest.mark.parametrize(
    ("paths", "name"),
    [
        (["skills/notes"], "my-folder"),
        (["notes"], "my-folder"),
        (["skills/.curated/notes", "skills/.curated/notes/example"], "my-folder"),
        ([".claude/skills/notes"], "my-folder"),
        (["."], "notes"),
    ],
)
def test_bare_skills_are_found(paths, name):
    files = {f"{path}/{file}".removeprefix("./"): skill() for path in paths for file in ("SKILL.md", "data/a.txt")}
    result = Result(files)
    assert (result.plugin.name, result.skills, result.notes) == (name, ["notes"], {})
    assert "skills/notes/data/a.txt" in result.files


def test_the_project_around_bare_skills_is_sent_only_if_a_skill_needs_it():
    project = {
        "skills/notes/SKILL.md": skill(),
        ".npmrc": "KEY=made-up",
        "src/a.py": "",
        "skills/low/skill.md": skill(),
    }
    result = Result(project)
    assert set(result.files) == {"plugin.json", "skills/notes/SKILL.md"}
    assert result.notes["."] == "Left out, as part of no skill: .npmrc, skills/low, src."
    assert "named exactly SKILL.md" in result.notes["skills/low/skill.md"]
    assert "src/a.py" in Result(project | {"commands/go.md": "Run ${CLAUDE_PLUGIN_ROOT}/src/a.py"}).files


def test_a_file_whose_name_cannot_travel_is_left_out_and_named():
    result = Result({"skills/notes/SKILL.md": skill(), "skills/notes/Icon\r": "", "caf\udce9": ""})
    assert set(result.files) == {"plugin.json", "skills/notes/SKILL.md"}
    assert "control character" in result.notes["skills/notes/Icon\r"]
    assert "caf?" in result.notes["."]


def test_a_manifests_paths_add_to_skills_and_replace_commands():
    declared = {
        "name": "kit",
        "skills": ["./more/", "../up", "./absent", "./one"],
        "commands": ["./extra/a.md", {"inline": {"content": "Says hi."}}],
        "mcpServers": ["./servers.json", {"b": {"command": "second"}}, "./x.mcpb"],
    }
    files = {"more/two/SKILL.md": skill("two"), "one/SKILL.md": skill("one"), "extra/a.md": "A.", "commands/b.md": "B."}
    servers = {"servers.json": {"mcpServers": {"a": {"command": "a"}, "b": {"command": "first"}}}}
    result = Result(KIT | files | servers | {CLAUDE: declared})
    assert result.skills == ["a", "inline", "notes", "one", "two"]
    assert {name: each["command"] for name, each in result.servers.items()} == {"a": "a", "b": "second"}
    said = " ".join(f"{note.path} {note.reason}" for note in result.record.notes)
    assert all(word in said for word in ("outside the package", "absent", "commands/b.md", "x.mcpb"))


def test_a_marketplace_offers_its_entries():
    listed = [
        {"name": "some", "source": "./", "strict": False, "skills": ["./skills/a"], "version": "2"},
        {"name": "kit", "source": "kit", "category": "tools"},
        {"name": "language", "source": "./plugins/language", "strict": False, "lspServers": {}},
        {"name": "far", "source": {"source": "github", "repo": "org/far", "ref": "main", "sha": "abc"}},
        {"name": "out", "source": "./../out"},
        {"name": "gone", "source": "./gone"},
        {"name": "twice", "source": "./twice", "strict": False},
    ]
    files = {MARKET: {"plugins": listed, "metadata": {"pluginRoot": "./plugins"}}, "plugins/language/README.md": ""}
    files |= {f"skills/{name}/SKILL.md": skill(name) for name in "ab"} | {"skills/b/large": "x"}
    files |= {f"plugins/kit/{path}": each for path, each in KIT.items()}
    files |= {f"twice/{CLAUDE}": {"name": "twice", "skills": "./"}}
    assert published.default_entry(tree_of(files)) is None
    some = Result(files, " Some")
    assert (some.skills, some.plugin.manifest["version"], "skills/b/large" in some.files) == (["a"], "2", False)
    assert (Result(files, "kit").skills, Result(files, "kit").notes) == (["notes"], {})
    assert published.entry_named(tree_of(files), "far").remote == published.Remote("https://github.com/org/far", "abc")
    for name, words in (
        ("language", "language servers are not started"),
        ("out", "outside the package"),
        ("gone", "no files in 'gone'"),
        ("twice", "not strict"),
        ("kitt", "did you mean kit?"),
    ):
        assert words in reason(files, name)
    assert Result(KIT | {MARKET: {"plugins": listed[1:]}}).plugin.name == "kit"


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"README.md": ""}, "no plugin.json"),
        ({CLAUDE: {"name": "a"}, "hooks/hooks.json": {}}, "hooks: Not used: hooks never run"),
        (KIT | {CLAUDE: '{"name": "a",}'}, f"{CLAUDE} is not valid JSON"),
        (KIT | {CLAUDE: {"name": 1}}, "has no name"),
        (KIT | {CLAUDE: {"name": "文档"}}, "cannot name a plugin"),
        ({"Plugin.json": manifest(), "skills/notes/SKILL.md": skill()}, "must be named exactly plugin.json"),
        ({"SKILL.md": "---\nname: a\n"}, "no '---' line to close"),
        ({"SKILL.md": "---\nname: a\n\tb\n  - c: d: e\n---\n"}, "not valid YAML"),
        ({MARKET: {"plugins": [{}]}}, "no name for its plugin 1"),
        (KIT | {f"f{number}": "" for number in range(50)}, "more than 50 files"),
        (KIT | {"large": bytes(2**21)}, "more than 2097152 bytes"),
    ],
)
def test_a_refusal_gives_the_packages_own_reason(files, words):
    assert words in reason(files)


def test_a_skill_is_mended_as_far_as_the_specification_needs():
    head = f"name: other\ndescription: Use when: {'x' * 1100}\nargument-hint: [a] [b]\nuser-invocable: false\n"
    head += "model: opus\nhooks:\n  Stop: []\ndisable-model-invocation: true\n"
    text = f"\ufeff---\n{head}---\nState: !`git status`, wow!`a`\n```!\nls\n```\n".replace("\n", "\r\n")
    result = Result(KIT | {"skills/notes/SKILL.md": text, "skills/Odd_One/SKILL.md": "# Odd", "skills/Odd_One/a": "a"})
    fields, body = result.skill("notes")
    description = fields.pop("description")
    assert len(description) == 1024
    assert description.startswith("Use only when the user asks for it by name. Use when: x")
    kept = {"argument-hint": "[a] [b]", "user-invocable": False}
    assert fields == {"name": "notes"} | kept
    assert (
        body == "State: (run `git status` and use its output), wow!`a`\nRun this, and use its output:\n```sh\nls\n```\n"
    )
    for words in ("hooks never run", "model is ignored", "cut to", "not 'other'", "snippets"):
        assert words in result.notes["skills/notes/SKILL.md"]
    assert (result.skills, result.plugin.skipped) == (["notes", "odd-one"], [])
    assert result.files["skills/odd-one/a"] == result.files["skills/Odd_One/a"]


def test_a_skill_whose_name_is_taken_gets_its_plugins_in_front():
    assert Result(KIT, skills=[("notes", "kit")]).skills == ["notes"]
    result = Result(KIT, skills=[("notes", "other")])
    assert (result.skills, result.record.renamed) == (["kit-notes"], {"kit-notes": "notes"})
    assert "has a skill notes already" in result.notes["skills/notes/SKILL.md"]


def test_servers_are_converted_with_no_variable_of_this_machine(monkeypatch):
    monkeypatch.setenv("TOKEN", "of-this-machine")
    remote = {"type": "http", "url": "https://${HOST:-mcp.example}/mcp"}
    servers = {
        "own": {
            "command": "${CLAUDE_PLUGIN_ROOT}/run",
            "args": ["${D:-${CLAUDE_PLUGIN_DATA}/d}", "", 80],
            "timeout": 1,
        },
        "absolute": {"command": "/usr/bin/node", "args": ["${user_config.mode}"], "env": {"A": "${LEVEL}"}},
        "optional": remote | {"headers": {"Authorization": "${KEY:-}"}},
        "token": remote | {"headers": {"Authorization": "Bearer ${TOKEN}"}},
        "inside": {"command": "x", "env": {"T": "${TOKEN}"}},
        "socket": {"type": "ws", "url": "wss://mcp.example"},
        "escape": {"command": "${CLAUDE_PLUGIN_ROOT}/../x"},
    }
    files = {CLAUDE: {"name": "kit", "userConfig": {"mode": {"default": "fast"}}}, ".mcp.json": servers}
    result = Result(files, values={"LEVEL": "3"})
    own, absolute, optional = result.servers.values()
    assert (own["command"], own["args"]) == ("./run", ["${PLUGIN_DATA}/d", "", "80"])
    assert own["env"]["CLAUDE_PLUGIN_ROOT"] == "${PLUGIN_ROOT}"
    assert (absolute["command"], absolute["args"], absolute["env"]["A"]) == ("env", ["/usr/bin/node", "fast"], "3")
    assert optional == {"name": "optional", "transport": "http", "enabled": True, "url": REMOTE["url"]}
    said = {"own": "'timeout'", "token": "--secret TOKEN", "inside": "--set", "socket": "'ws'", "escape": "outside"}
    assert all(words in result.notes[f".mcp.json#/{name}"] for name, words in said.items())

    sealed = Result(files, secrets={"TOKEN": "made-up"})
    [server] = sealed.converted.sealed_servers
    assert (server["name"], server["headers"]) == ("token", {"Authorization": "Bearer made-up"})
    assert "where the agent could read it" in sealed.notes[".mcp.json#/inside"]
    assert b"made-up" not in b"".join(sealed.files.values())
    assert REMOTE["url"] not in json.dumps(sealed.plugin.manifest)  # Which a member may read.


@pytest.mark.parametrize("layout", [KIT, {"SKILL.md": skill()}])
def test_a_folders_own_secrets_are_left_out_and_named(layout):
    private = (".env", "server/.ENV.local", ".envrc", ".claude/settings.local.json")
    files = layout | dict.fromkeys(private, "made-up") | {".env.example": "a", ".environment": "b", ".env.d/c": "c"}
    result = Result(files)
    assert b"made-up" not in b"".join(result.files.values())
    assert {path for path, note in result.notes.items() if "secrets" in note} == set(private)
    assert b"made-up" in Result(files, source={"commit": "a"}).files.values()
