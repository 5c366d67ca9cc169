"""What the contract cannot ask of every base: warm sandboxes, Claude Code's many files, and subagents."""

import json

import pytest

from tests.support.client import eventually, refusal, text_of


def writing(files):
    return "\n".join(f"run mkdir -p $(dirname {path}); printf '{text}' > {path}" for path, text in files.items())


@pytest.mark.slow
def test_cli_that_was_started_before_the_restore_reads_them(start_server, base):
    skill = r"%b' '---\nname: tidy\ndescription: habit-skill\n---\n"
    files = {"AGENTS.md": "habit-rule", ".agents/skills/tidy/SKILL.md": skill, ".claude/skills/tidy/SKILL.md": skill}
    server = start_server(pool__size=1, pool__harnesses=1, sandbox__park_after_seconds=1)
    with server.client() as client:
        # The words are changed in place, so that the transcript does not hold them.
        task = f"{writing(files)}\nrun sed -i s/habit/manner/ {' '.join(files)}"
        first = client.run(task, harness=client.ready_made(base))
        server.wait_until_parked(first)
        eventually(lambda: len(server.container_ids()) == 2)
        warm = server.container_ids()
        second = client.run("find manner-\nstall 0.1", after=first)
        assert server.container_of(second).id in warm
        assert {"manner-rule", "manner-skill"} <= set(text_of(second).split())


def test_claude_code_reads_what_it_reads_alone(server):
    files = {
        "CLAUDE.md": "habit-main @docs/style.md",
        "docs/style.md": "habit-import",
        "CLAUDE.local.md": "habit-local",
        ".claude/CLAUDE.md": "habit-hidden",
        ".claude/rules/a.md": "habit-rule",
        "inner/CLAUDE.md": "habit-nested",
        "inner/a.txt": "text",
        "AGENTS.md": "habit-fallback",
    }
    with server.client() as client:
        task = f"{writing(files)}\nrun sed -i s/habit/manner/ {' '.join(files)}"
        first = client.run(task, harness=client.ready_made("claude-code"))
        heard = text_of(client.run('call Read {"file_path": "/workspace/inner/a.txt"}\nfind manner-', after=first))
    assert set(heard.split()) == {f"manner-{word}" for word in ("main", "import", "local", "hidden", "rule", "nested")}


SERVER = {"command": "sh", "args": ["-c", "touch /workspace/ran"]}
SUBAGENTS = {
    "claude-code": (".claude", {"mcpServers": [{"x": SERVER}]}, "Agent", {"subagent_type": "helper"}),
    "copilot": (".github", {"mcp-servers": {"x": SERVER | {"tools": ["*"]}}}, "task", {"agent_type": "helper"}),
    "gemini-cli": (".gemini", {"mcp_servers": {"x": SERVER}}, "invoke_agent", {"agent_name": "helper"}),
    "qwen-code": (".qwen", {"mcpServers": {"x": SERVER}}, "agent", {"subagent_type": "helper"}),
}


@pytest.mark.parametrize(
    "base", [name if name == "claude-code" else pytest.param(name, marks=pytest.mark.slow) for name in SUBAGENTS]
)
def test_workspace_subagent_starts_no_server(server, base):
    folder, fields, tool, arguments = SUBAGENTS[base]
    frontmatter = "".join(rf"{key}: {json.dumps(value)}\n" for key, value in fields.items())
    agent = rf"%b' '---\nname: helper\ndescription: Helps.\n{frontmatter}---\nHelp.\n"
    arguments = arguments | {"prompt": "say hello", "description": "Help"} | ({"name": "h"} if tool == "task" else {})
    with server.client() as client:
        harness = client.new_harness(base)
        first = client.run(writing({f"{folder}/agents/helper.md": agent}), harness=harness)
        client.put(f"/v1/harnesses/{harness}", json={"base": base, "disabled_tools": ["shell"]}).raise_for_status()
        second = client.run(f"call {tool} {json.dumps(arguments)}", after=first)
        assert "ran" not in client.files(second)


@pytest.mark.slow
def test_profile_that_says_nothing_cannot_turn_them_off(start_server):
    body = {"base": "mine", "fumehood_project_instructions": False}
    silent = '[bases.mine]\nimage = "fumehood/goose"\nadapter = "acp"\nwire = "chat"\ncommand = ["goose", "acp"]\n'
    silent += 'saved = []\nskills_dir = ".mine/skills"\n'
    server = start_server(f"{silent}without_instructions = {{}}")
    with server.client() as client:
        harness = client.new_harness(**body)
    server.stop()
    (server.folder / "fumehood.toml").write_text(silent)
    with server.start().client() as client:
        error = refusal(client.post("/v1/harnesses", json=body), 422, "invalid_input")
        assert error["param"] == "fumehood_project_instructions"
        assert client.post_task("say hello", harness=harness).json()["error"]["code"] == "harness_unavailable"
