import json

import httpx
import pytest

from orchestrator.cli.client.connection import Api
from orchestrator.cli.client.downloading import Download
from orchestrator.cli.client.folder import Folder
from tests.support.client import ok, session_of
from tests.support.server import Server

SCHEMA = "https://agent-plugins.org/schemas/1.0.0/plugin.schema.json"


def output(server, *arguments):
    done = server.command(*arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_sessions(server, client, tmp_path):
    harness = client.new_harness("claude-code")
    session = session_of(client.run("write a.txt hi\nsay Written", harness=harness))
    assert [each["id"] for each in json.loads(output(server, "sessions", "--harness", harness, "--json"))] == [session]
    assert output(server, "sessions", "show", session).endswith("Written")
    [saved] = json.loads(output(server, "sessions", "download", session, "--out", tmp_path, "--json"))
    assert (saved["path"], contents(tmp_path)) == (str(tmp_path / "a.txt"), {"a.txt": b"hi"})
    link = output(server, "sessions", "share", session)
    assert ok(httpx.get(link, trust_env=False))["session"]["id"] == session
    assert output(server, "sessions", "cancel", session) == f"{session} is completed."

    assert server.command("sessions", "delete", session, input="n\n").returncode == 1
    ok(client.get(f"/v1/sessions/{session}"))
    assert json.loads(output(server, "sessions", "delete", session, "--yes", "--json"))["deleted"]
    assert client.get(f"/v1/sessions/{session}").status_code == 404


def test_many_files_come_in_one_archive_and_under_their_own_names(server, client, tmp_path):
    odd = {"a:b": b"colon", "a%3Ab": b"spelled", "c\\d": b"backslash"}
    script = "for n in $(seq 30); do printf $n > f$n; done; chmod +x f1"
    script += "".join(f"; printf {data.decode()} > '{name}'" for name, data in odd.items())
    session = session_of(client.run(f"run {script}"))
    asked = []
    with Api(base_url=server.url, headers=client.headers, event_hooks={"request": [asked.append]}) as api:
        assert Download(api, session, Folder(tmp_path, overwrite=False)).save()[1] == 0
    assert contents(tmp_path) == {f"f{n}": str(n).encode() for n in range(1, 31)} | odd
    assert [path.name for path in tmp_path.iterdir() if path.stat().st_mode & 0o100] == ["f1"]
    routes = [request.url.path.rpartition("/")[2] for request in asked]
    assert routes.count("archive") == 1 and routes.count("content") <= len(odd)


@pytest.mark.slow
def test_a_plugin_is_installed_replaced_and_exported(server, client, tmp_path):
    package = tmp_path / "package"
    (package / "skills/greet").mkdir(parents=True)
    (package / "plugin.json").write_text(json.dumps({"$schema": SCHEMA, "name": "greeter"}), "utf-8-sig")
    (package / "skills/greet/SKILL.md").write_bytes(b"---\r\nname: greet\r\ndescription: Greets.\r\n---\r\n")
    harness = output(server, "harnesses", "create", "For plugins", "--base", "codex", "--system-prompt", "Be brief.")
    assert "skills: 1" in output(server, "plugins", "install", package, "--harness", "for plugins")
    (package / "logo.bin").write_bytes(b"\xff\x00")
    expected = contents(package)
    (package / ".git").mkdir()
    (package / ".git/config").touch()
    assert (
        json.loads(output(server, "plugins", "install", package, "--harness", harness, "--json"))["name"] == "greeter"
    )
    [listed] = [each for each in json.loads(output(server, "harnesses", "--json")) if each["id"] == harness]
    assert (len(listed["plugins"]), listed["systemPrompt"]) == (1, "Be brief.")
    output(server, "plugins", "export", tmp_path / "copy", "--harness", harness, "--plugin", "greeter")
    assert contents(tmp_path / "copy") == expected
    output(server, "plugins", "export", tmp_path / "own", "--harness", harness)
    assert json.loads((tmp_path / "own/plugin.json").read_text())["name"] == "for-plugins"

    (package / "stolen").symlink_to(tmp_path / "own/plugin.json")
    assert "is a link" in server.command("plugins", "install", package, "--harness", harness).stderr
    assert "no plugin.json" in server.command("plugins", "install", tmp_path, "--harness", harness).stderr
    output(server, "harnesses", "delete", harness, "-y")
    assert client.get(f"/v1/harnesses/{harness}").status_code == 404


def test_completion_offers_plain_words_only(server, client):
    for name in ("completes", "completes$(id)"):
        client.new_harness("codex", name=name)
    typed = {"_FUMEHOOD_COMPLETE": "complete_bash", "COMP_WORDS": "fumehood run --harness compl", "COMP_CWORD": "3"}
    assert server.command(env=server.environment | typed).stdout.split() == ["completes"]


def test_a_harness_is_created_with_every_field_and_list_is_a_command(server, client, tmp_path):
    (tmp_path / "tidy").mkdir()
    (tmp_path / "tidy/SKILL.md").write_text("---\nname: tidy\ndescription: Tidies.\n---\nTidy up.")
    options = [
        "--egress",
        "default",
        "--timeout",
        60,
        "--max-steps",
        5,
        "--disable-tool",
        "Write",
        "--skill",
        tmp_path / "tidy",
    ]
    options += ["--mcp", "docs=https://mcp.test/?a=b", "--mcp-token", "docs=MINE", "--no-project-instructions"]
    options += ["--git-name", 'A "b" \\c', "--git-email", "a@b.test"]
    done = server.command(
        "harnesses", "create", "Full", "--base", "claude-code", *options, env=server.environment | {"MINE": "made-up"}
    )
    assert done.returncode == 0, done.stderr
    made = ok(client.get(f"/v1/harnesses/{done.stdout.strip()}"))
    fields = ("fumehood_egress", "timeoutSeconds", "maxStep", "disabledTools", "fumehood_project_instructions")
    assert [made[field] for field in fields] == ["default", 60, 5, ["Write"], False]
    assert (made["skills"][0]["name"], made["mcpServers"][0]["fumehood_credentials"]) == ("tidy", ["auth"])
    ran = server.command("run", "--harness", made["id"], "run git var GIT_AUTHOR_IDENT")
    assert ran.stdout.startswith('A "b" \\c <a@b.test>')
    assert made["id"] in server.command("harnesses", "list").stdout
    assert "GIT_AUTHOR_IDENT" in server.command("sessions", "list", "--harness", made["id"]).stdout


@pytest.mark.slow
def test_a_key_for_a_folder_with_no_data_says_that_no_running_server_has_it(tmp_path):
    unstarted = Server(tmp_path)
    first, second = (unstarted.command("keys", "create", check=True) for _ in range(2))
    assert f"{unstarted.data} held no Fumehood data" in first.stderr
    assert first.stdout.startswith("fh_")
    assert "held no" not in second.stderr
