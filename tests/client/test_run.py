import json
import os
import re

import pytest

from tests.support.client import ok, tool_output
from tests.support.forge import checkout, write

ESCAPES = "\x1b]0;owned\x07\x1b[2J\x9b31m\x08\u202e"


def session_in(text):
    return re.search(r"hsess_\w+", text)[0]


def test_files_go_in_and_come_out_with_no_flags_for_the_server(server, client, tmp_path):
    (tmp_path / "my input.txt").write_bytes(b"abc")
    task = "\ufeffrun mkdir d; tr a-z A-Z < 'my input.txt' | tee d/out.txt\r\nsay All done\r\n"
    out = tmp_path / "new/out"
    done = server.command("run", "-", "-f", tmp_path / "my input.txt", "--harness", "CODEX", "--out", out, input=task)
    assert (done.returncode, done.stdout) == (0, "All done\n"), done.stderr
    assert "tr a-z A-Z" in done.stderr
    assert "  | ABC" in done.stderr
    assert (out / "d/out.txt").read_bytes() == b"ABC"
    session = session_in(done.stderr)
    assert ok(client.get(f"/v1/sessions/{session}"))["harness_id"] == client.ready_made("codex")
    assert "my input.txt" not in [file["filename"] for file in ok(client.get("/v1/files"))["data"]]

    again = server.command("run", "--session", session, "--json", "--out", out, "write d/out.txt changed")
    assert json.loads(again.stdout)["metadata"]["session_id"] == session
    assert {path.name: path.read_text() for path in (out / "d").iterdir()} == {"out.txt": "ABC", "out-2.txt": "changed"}
    assert "--overwrite" in again.stderr


def test_a_question_ends_a_script_and_continue_answers_it(server, client):
    harness = client.new_harness("claude-code")
    asked = server.command(
        "run", "--harness", harness, 'call ask_user {"kind": "confirm", "prompt": "Go on?"}', input=""
    )
    assert asked.returncode == 3
    assert "Go on?" in asked.stdout
    answered = server.command("run", "--harness", harness, "--continue", "--answer", "yes")
    assert (answered.returncode, answered.stdout) == (0, "ANSWERED yes\n"), answered.stderr


def test_a_terminal_is_asked_and_hides_a_secret(server, terminal):
    running = terminal(server, "run", 'call ask_user {"kind": "secret", "prompt": "Token?"}')
    running.wait_for("Answer (hidden): ")
    running.type("correct-horse-battery\n")
    assert running.finish() == 0
    assert b"RECEIVED" in running.screen
    assert b"correct-horse" not in running.screen


def test_a_failure_exits_with_its_reason(server):
    done = server.command("run", "fail 401")
    assert (done.returncode, done.stdout) == (1, "")
    assert re.search(r"The task failed: .*\(provider_error\)", done.stderr)
    refused = server.command("run", "--model", "nothing", "say hi")
    assert (refused.returncode, "model_unavailable" in refused.stderr) == (1, True)
    assert re.search(r"^Available: .*claude-haiku-4-5", refused.stderr, re.M)


def test_ctrl_c_cancels_the_task(server, client, terminal):
    running = terminal(server, "run", "count 100000 slowly")
    running.wait_for("2\r\n3\r\n")
    running.type("\x03")
    assert running.finish() == 130
    assert ok(client.get(f"/v1/sessions/{session_in(running.screen.decode())}"))["status"] == "cancelled"


def test_escapes_do_not_reach_the_terminal(server, client, terminal, tmp_path):
    (tmp_path / "in\u202e[red].txt").write_bytes(b"x" * 100_000)
    octal = "".join(f"\\{byte:03o}" for byte in ESCAPES.encode())  # Claude Code refuses a command with controls.
    task = f"{ESCAPES}\nrun printf '{octal}' | tee \"a$(printf '{octal}')\"\nsay {ESCAPES} end"
    running = terminal(server, "run", task, "--out", tmp_path / "out", "--file", *tmp_path.iterdir())
    assert running.finish() == 0
    assert b"100.0/100.0 kB" in running.screen
    session = session_in(running.screen.decode())
    assert ESCAPES in ok(client.get(f"/v1/sessions/{session}/turns"))["turns"][0]["assistant"]
    screens = [running.screen.decode(), *(path.name for path in (tmp_path / "out").iterdir())]
    screens += [server.command(*command).stdout for command in (["sessions"], ["sessions", "show", session])]
    assert len(screens) == 4
    for screen in screens:
        assert r"\x1b]0;owned\x07" in screen
        assert not re.search("\x1b]|\x1b\\[2J|[\x07\x08\x9b\u202e]", screen)


@pytest.mark.slow
def test_a_task_is_picked_up_after_a_restart(start_server, terminal):
    server = start_server()
    running = terminal(server, "run", "say before\nrun until [ -e /tmp/go ]; do sleep 0.1; done\nsay after")
    running.wait_for("> Bash")
    server.kill()
    running.wait_for("dropped")
    server.start()
    server.containers()[0].exec_run("touch /tmp/go")
    assert running.finish() == 0
    assert re.findall(rb"before|after", running.screen) == [b"before", b"after"]


def test_out_comes_to_match_the_workspace_or_says_what_differs(server, tmp_path):
    def run(*arguments):
        done = server.command(
            "run", "--config", server.folder / "fumehood.toml", "--out", ".", "--overwrite", *arguments, cwd=tmp_path
        )
        assert done.returncode == 0, done.stderr
        return done.stderr

    write(tmp_path, {"run.sh": "old", "plain.sh": "", "doomed": "input", "src/kept": "kept"})
    (tmp_path / "run.sh").chmod(0o755)
    script = "run echo new > run.sh; chmod +x plain.sh; rm doomed; echo 1 | tee made same"
    script += "; ln -s made link; mkdir venv; touch venv/x"
    said = run("--file", ".", script)
    assert (tmp_path / "run.sh").read_text() == "new\n"
    assert all(os.access(tmp_path / name, os.X_OK) for name in ("run.sh", "plain.sh"))
    for words in ("The agent deleted doomed", "the link link -> made", "tools' files: venv"):
        assert words in said
    assert "kept" not in said
    said = run("--session", session_in(said), "run rm made")
    assert "Removed made" in said and "Saved" not in said and not (tmp_path / "made").exists()


def test_a_folder_goes_in_without_what_git_ignores_and_is_no_artifact(server, client, tmp_path):
    top = checkout(tmp_path / "my project", {".gitignore": ".env", "src/a": "1", "src/b": "2"})
    write(top, {".env": "secret"})
    done = server.command("run", "--json", "-f", top, "-f", top / "src", "run find . -type f | sort; echo 3 > src/a")
    response = json.loads(done.stdout)
    sent = ["my project/.gitignore", "my project/src/a", "my project/src/b", "src/a", "src/b"]
    assert tool_output(response).strip().split("\n") == [f"./{name}" for name in sent]
    assert list(client.files(response)) == ["src/a"] and "git ignores" in done.stderr
    session = f"/v1/sessions/{session_in(done.stderr)}"
    assert client.get(f"{session}/workspace/my project/src/b").text == "2"
    assert sorted(e["path"] for e in ok(client.get(f"{session}/workspace?folder=src"))["entries"]) == sent[3:]
