"""A checkout in, and its changes back: --repo, --apply, --check and the diff."""

import json
import random
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.protocol.checks import upload
from tests.security.scripts import run
from tests.support import trees
from tests.support.client import eventually, ok, refusal, session_of, text_of, tool_output
from tests.support.forge import checkout, git, write
from tests.support.marks import slow_except


@pytest.fixture
def top(tmp_path):
    return checkout(tmp_path / "top", {"a.txt": "one\n", ".gitignore": ".env\nbuild/\n"})


@pytest.fixture
def fumehood(world, top):
    def command(*arguments, code=0, cwd=top):
        done = world.server.command(*arguments, "--config", world.server.folder / "fumehood.toml", cwd=cwd)
        assert done.returncode == code, done.stdout + done.stderr
        return done

    return command


def response_of(done):
    return json.loads(done.stdout)


def names_in(patch):
    return re.findall(r"^diff --git a/\S+ b/(\S+)$", patch, re.M)


def bundled(api, top):
    git(top, "bundle", "create", "-q", top.parent / "top.bundle", "--all")
    return {"file_id": ok(upload(api, "top.bundle", (top.parent / "top.bundle").read_bytes()))["id"]}


def own_files(top):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in top.glob(".git/**/*") if path.is_file()}


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 12))])
def test_after_apply_the_checkout_equals_the_workspace(world, fumehood, top, tmp_path, seed):
    rng = random.Random(seed)
    shutil.rmtree(top)
    top.mkdir()
    trees.change(top, rng, 40)
    shutil.copy(trees.__file__, top / "trees.py")
    checkout(top, {})
    trees.change(top, rng, 10)  # Uncommitted work.
    shutil.copy(trees.__file__, tmp_path / "changer.py")
    before, git_before = trees.state(top), own_files(top)
    script = f"mv changer.py /tmp; python3 /tmp/changer.py {seed}; git add -A; git commit -qm x"
    script += f"; python3 /tmp/changer.py 9{seed}"
    done = fumehood("run", "--repo", ".", "--apply", "--json", "-f", tmp_path / "changer.py", run(script))
    shown = "import sys; sys.path.insert(0, '/tmp'); import changer; print(ascii(changer.state('/workspace')))"
    workspace = world.server.container_of(response_of(done)).exec_run(["python3", "-B", "-c", shown]).output
    assert ascii(trees.state(top)) == workspace.decode().strip() != ascii(before)
    assert own_files(top) == git_before


def test_history_and_uncommitted_work_go_in_and_secrets_stay_behind(world, fumehood, top, tmp_path):
    library = checkout(tmp_path / "library", {"lib.txt": "library\n", ".gitignore": "lib.key\n"})
    git(top, "-c", "protocol.file.allow=always", "submodule", "-q", "add", library, "lib")
    write(top, {"gone.txt": "", "linked/file": "tracked"})
    git(top, "add", ".")
    git(top, "commit", "-qm", "second")
    git(top, "tag", "v1")
    write(top, {"a.txt": "planted-stash"})
    git(top, "stash", "-q")
    git(top, "remote", "add", "origin", "https://me:planted-url@git.test/app.git")
    git(top, "config", "http.extraHeader", "Authorization: planted-header")
    git(top, "config", "url.https://planted-rewrite@git.test/.insteadOf", "https://git.test/")
    git(top / "lib", "config", "credential.helper", "!echo password=planted-helper")
    write(top, {".env": "planted-env", "lib/lib.key": "planted-key", ".git/hooks/pre-commit": "planted-hook"})
    write(top, {"staged.txt": "1", "new.txt": "2", "a.txt": "edited\n", "../outside/file": "planted-outside"})
    git(top, "add", "staged.txt")
    (top / "gone.txt").unlink()
    shutil.rmtree(top / "linked")
    (top / "linked").symlink_to("../outside")
    look = (
        "git status --short --branch; git log --format='%s %d'; git remote get-url origin; git -C lib log --format=%s"
    )
    script = f"({look}) > /tmp/seen; git cat-file --batch-all-objects --batch > /tmp/objects; echo more >> lib/lib.txt"
    expected = f"{git(top, 'status', '--short', '--branch')}\nsecond  (HEAD -> main, tag: v1)\nfirst \n"
    response = response_of(fumehood("run", "--repo", ".", "--apply", "--json", run(script)))
    container = world.server.container_of(response)
    assert container.exec_run("cat /tmp/seen").output.decode() == f"{expected}https://git.test/app.git\nfirst\n"
    assert not re.findall(
        rb"planted-[a-z]{3}\w*", container.exec_run("tar c /workspace /tmp/objects", stderr=False).output
    )
    assert (top / "lib/lib.txt").read_text() == "library\nmore\n"


@pytest.mark.parametrize("kind", slow_except(["worktree", "shallow", "sparse", "empty", "sha256"], "worktree"))
def test_other_kinds_of_checkout(fumehood, top, tmp_path, kind):
    write(top, {"deep/b.txt": "b"})
    git(top, "add", ".")
    git(top, "commit", "-qm", "second")
    other = tmp_path / "other"
    if kind == "worktree":
        git(top, "worktree", "add", "-q", "--detach", other)
    elif kind in ("empty", "sha256"):
        git(tmp_path, "init", "-q", "-b", "main", f"--object-format={'sha1' if kind == 'empty' else kind}", other)
        if kind == "sha256":
            checkout(other, {"a.txt": "one\n"})
    else:
        git(top, "config", "uploadpack.allowFilter", "true")
        git(
            tmp_path,
            "clone",
            "-q",
            *(["--depth=1"] if kind == "shallow" else ["--sparse", "--filter=blob:none"]),
            f"file://{top}",
            other,
        )
    done = fumehood(
        "run",
        "--repo",
        other,
        "--apply",
        r"run git status --short && git rev-list --count --all && printf '\0' >> a.txt",
    )
    assert done.stdout.strip() == git(other, "rev-list", "--count", "--all")
    assert (other / "a.txt").read_bytes().endswith(b"\0")


def test_a_tar_of_a_whole_checkout_is_cleaned_in_the_sandbox(api, top):
    git(top, "remote", "add", "origin", "https://me:planted-url@git.test/app.git")
    git(top, "config", "core.fsmonitor", "touch /workspace/planted-ran")
    write(top, {".env": "planted-env", ".git/hooks/pre-commit": "planted-hook"})
    archive = subprocess.run(["tar", "cz", "top"], cwd=top.parent, capture_output=True, check=True).stdout
    source = {"file_id": ok(upload(api, "top.tgz", archive))["id"]}
    response = api.run(
        "run git status --short; ls -A | xargs; grep -r planted . ; git remote get-url origin",
        fumehood_repository=source,
    )
    assert text_of(response).split("\n")[:2] == [".git .gitignore a.txt", "https://git.test/app.git"]


def test_a_failing_check_exits_5_and_applies_nothing(fumehood, top):
    check = "echo from the check; grep -q two a.txt || exit 3"
    failed = fumehood("run", "--repo", ".", "--apply", "--check", check, "write a.txt wrong", code=5)
    assert "| from the check" in failed.stderr and "exit code 3" in failed.stderr
    assert (top / "a.txt").read_text() == "one\n"
    again = ("run", "--session", re.search(r"hsess_\w+", failed.stderr)[0], "--apply", "--check", check)
    fumehood(*again, "write a.txt two")
    fumehood(*again, "write b.txt more")
    assert [(top / name).read_text() for name in ("a.txt", "b.txt")] == ["two", "more"]
    fumehood(*again, "--max-steps", "1", "write c.txt 1\nwrite d.txt 2", code=4)
    assert not (top / "c.txt").exists()


def test_a_conflict_changes_nothing_and_saves_the_patch(fumehood, top):
    first = response_of(fumehood("run", "--repo", ".", "--json", "run echo agent > a.txt; echo new > b.txt"))
    write(top, {"a.txt": "mine\n"})
    done = fumehood("run", "--session", session_of(first), "--apply", "say done", code=1)
    assert git(top, "status", "--short") == "M a.txt" and (top / "a.txt").read_text() == "mine\n"
    saved = Path(re.search(r"saved as (\S+)", done.stderr)[1])
    assert saved.read_text() == fumehood("sessions", "diff", session_of(first)).stdout
    git(top, "checkout", "a.txt")
    git(top, "apply", saved)
    assert (top / "b.txt").exists()


@pytest.mark.slow
def test_mistakes_are_named_before_a_task_starts(fumehood, tmp_path, provider):
    calls = len(provider.requests)
    for arguments, code, words in (
        (["--repo", tmp_path], 1, "not a git checkout"),
        (["--repo", "nowhere"], 1, "neither a folder nor a URL"),
        (["--repo", "https://git.test/app", "--apply"], 1, "no clone of it"),
        (["--apply"], 2, "needs --repo"),
        (["--repo", ".", "--ref", "main"], 2, "for a URL"),
        (["--check", " "], 1, "always pass"),
    ):
        assert words in fumehood("run", *arguments, "say hello", code=code).stderr
    assert len(provider.requests) == calls


@pytest.mark.slow
def test_a_repository_past_a_limit_or_no_repository_at_all(start_server, top):
    server = start_server(sandbox__workspace_bytes="1MiB", sandbox__workspace_files=100)
    api = server.client()
    source = {"file_id": ok(upload(api, "a", b"no archive" * 100))["id"]}
    assert "a git bundle" in api.run("say hi", fumehood_repository=source, status="failed")["error"]["message"]
    for files in ({f"many/{number}": "" for number in range(100)}, {"big": random.randbytes(2 << 20)}):
        write(top, files)
        done = server.command("run", "--repo", top, "say hello")
        assert done.returncode == 1 and "does not fit in the workspace (sandbox.workspace_" in done.stderr


@pytest.mark.slow
def test_the_diff_is_the_same_live_parked_and_in_a_branch(start_server, top, base):
    server = start_server(sandbox__park_after_seconds=1)
    api = server.client()
    attached = {"type": "input_file", "filename": "a.txt", "file_data": "data:,attached"}
    script = "run echo two >> a.txt; git commit -qam x; mkdir build; echo out > build/out"
    task = [{"role": "user", "content": [{"type": "input_text", "text": script}, attached]}]
    first = api.run(task, harness=api.ready_made(base), fumehood_repository=bundled(api, top))
    second = api.run("run rm a-2.txt; git mv .gitignore ignore; cp ignore .gitignore", after=first)

    def diff(of=first, **query):
        return api.get(f"/v1/sessions/{session_of(of)}/diff", params=query).raise_for_status().text

    live = diff()
    assert names_in(live) == ["a.txt", "ignore"] and " one\n+two\n" in live
    assert (names_in(diff(turn=first["id"])), names_in(diff(turn=second["id"]))) == (
        ["a-2.txt", "a.txt"],
        ["a-2.txt", "ignore"],
    )
    assert server.command("sessions", "diff", session_of(first), "--turn", "2").stdout == diff(since=first["id"])
    assert api.download(api.files(first)["build/out"]) == b"out\n"
    server.wait_until_parked(first)
    assert diff() == live
    branch = api.run("write c.txt 3", after=second, branch=True)
    refusal(api.get(f"/v1/sessions/{session_of(first)}/diff?turn={branch['id']}"), 404, "response_not_found")
    ok(api.delete(f"/v1/sessions/{session_of(first)}"))
    assert (names_in(diff(branch)), names_in(diff(branch, turn=branch["id"]))) == (
        ["a.txt", "c.txt", "ignore"],
        ["c.txt"],
    )


def test_with_no_repository_every_file_is_new_and_any_can_be_fetched(api):
    session = "/v1/sessions/" + session_of(api.run("write a 1\nwrite node_modules/b 2"))
    assert names_in(api.get(f"{session}/diff").text) == ["a", "node_modules/b"]
    listed = {entry["path"]: entry.get("listed") for entry in ok(api.get(f"{session}/workspace"))["entries"]}
    assert listed == {"a": None, "node_modules": False}
    assert api.get(f"{session}/workspace/node_modules/b").text == "2"
    refusal(api.get(f"{session}/workspace/node_modules"), 404, "file_not_found")


@pytest.mark.slow
def test_a_repository_goes_with_an_environment(fumehood, top, tmp_path):
    write(tmp_path, {"tools/requirements.txt": "demo-tool"})
    built = fumehood("environments", "build", "Tools", tmp_path / "tools").stdout.strip()
    assert built in fumehood("environments", "list").stdout
    fumehood("run", "--repo", ".", "--environment", "tools", "--apply", "--check", "demo-tool", "run demo-tool > a.txt")
    assert (top / "a.txt").read_text() == "hello from demo-tool\n"
    assert "hello from demo-tool" in fumehood("run", "--continue", "run demo-tool").stdout
    write(tmp_path, {"tools/setup.sh": "echo last words; false"})
    assert "last words" in fumehood("environments", "build", "tools", tmp_path / "tools", code=1).stderr
    fumehood("environments", "delete", "tools", "--yes")


def test_a_check_sees_the_agents_server_and_keeps_the_end_of_its_output(api, base):
    serve = "run (setsid python3 -m http.server 8000 >/dev/null 2>&1 &); echo served > a; sleep 1"
    check = "seq 100000; sleep 300 & curl -sS --retry 9 --retry-connrefused localhost:8000/a; kill -TERM $$"
    response = api.run(serve, harness=api.ready_made(base), fumehood_check=check)
    result = response["metadata"]["fumehood_check"]
    assert (result["status"], result["exit_code"], result["output_truncated"]) == ("failed", 143, True)
    assert result["output"].endswith("served\n") and len(result["output"]) == 64 * 1024
    assert tool_output(api.run("run pgrep -c sleep; true", after=response)).strip() == "0"


@pytest.mark.slow
def test_a_check_ends_with_its_turn(world, api):
    started = api.start("say done", fumehood_check="echo begun; touch /tmp/begun; sleep 300")
    eventually(lambda: (box := world.server.container_of(started)) and box.exec_run("ls /tmp/begun").exit_code == 0)
    api.post(f"/v1/responses/{started['id']}/cancel")
    cancelled = api.finished(started)
    assert (cancelled["status"], cancelled["metadata"]["fumehood_check"]["output"]) == ("cancelled", "begun\n")
    late = api.run("say done", after=cancelled, fumehood_check="sleep 300", timeout_seconds=5, status="incomplete")
    assert late["metadata"]["fumehood_check"]["status"] in ("stopped", "not_run")


@pytest.mark.slow
def test_a_check_that_a_crash_cuts_off_runs_again_and_the_prompt_does_not(start_server, top):
    server = start_server()
    check = "echo >> /tmp/checks; test $(wc -l < /tmp/checks) = 2 || sleep 300; cat a.txt"
    api = server.client()
    started = api.start("run echo two >> a.txt", fumehood_repository=bundled(api, top), fumehood_check=check)
    eventually(lambda: (box := server.container_of(started)) and box.exec_run("ls /tmp/checks").exit_code == 0)
    server.kill()
    result = server.start().client().finished(started)["metadata"]["fumehood_check"]
    assert (result["status"], result["output"]) == ("passed", "one\ntwo\n")
