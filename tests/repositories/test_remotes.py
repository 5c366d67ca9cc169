"""A repository from a git server: cloned, installed, edited, checked and pushed, with the password outside."""

import json
import re

import pytest

from tests.security.scripts import run
from tests.support.client import eventually, ok, refusal, session_of, text_of, tool_output
from tests.support.forge import STORAGE_TOKEN, checkout, git, publish, write

PYTHON = {
    "pyproject.toml": '[project]\nname = "app"\nversion = "1"\ndependencies = ["demo-tool"]\n',
    ".gitignore": ".venv\n__pycache__\n",
    "app.py": "ANSWER = 41\n",
    "test_app.py": "import app, demo_tool\nassert app.ANSWER == 42\nprint('python tests passed')\n",
}
NODE = {
    "package.json": json.dumps({"name": "app", "scripts": {"test": "node test.js"}, "dependencies": {"demo-lib": "1"}}),
    ".gitignore": "node_modules\n",
    "app.js": "module.exports = 41\n",
    "test.js": "require('demo-lib'); require('assert').equal(require('./app'), 42); console.log('node tests passed')\n",
}
PROJECTS = {
    "python": (PYTHON, "uv lock", "uv.lock", "uv sync --locked", "uv run --locked python test_app.py"),
    "node": (NODE, "npm install --package-lock-only", "package-lock.json", "npm ci", "npm test"),
}


def remote(world, tmp_path, files, name=None):
    name = f"team/{name or tmp_path.name}.git"
    publish(checkout(tmp_path / name, files), world.root, name)
    return f"{world.git.url}/{name}"


@pytest.fixture(scope="module")
def locks(world):
    """Made in a session of their own. What they name is what a lock made at home names."""
    with world.server.client() as api:
        script = "\n".join(
            f"mkdir {kind}; (cd {kind}; echo '{files[next(iter(files))]}' > {next(iter(files))}; {lock})"
            for kind, (files, lock, *_) in PROJECTS.items()
        )
        files = api.files(api.run(run(script)))
        made = {kind: api.download(files[f"{kind}/{project[2]}"]).decode() for kind, project in PROJECTS.items()}
    assert set(re.findall(r"\w+://([^/\"]+)", "".join(made.values()))) == {"index.test", "registry.test"}
    return made


@pytest.mark.parametrize("kind", PROJECTS)
def test_a_project_goes_from_a_clone_to_a_pushed_branch(world, api, locks, tmp_path, provider, base, kind):
    files, _, lock, install, tests = PROJECTS[kind]
    url, server = remote(world, tmp_path, files | {lock: locks[kind]}), world.server
    task = f"run {install} && sed -i s/41/42/ app.* && git commit -qam Answer && git push origin HEAD:agent/answer"
    done = server.command("run", "--harness", base, "--repo", url, "--check", tests, "--json", task)
    assert done.returncode == 0, done.stdout + done.stderr
    response = json.loads(done.stdout)
    assert f"{kind} tests passed" in response["metadata"]["fumehood_check"]["output"]
    assert "fumehood_denials" not in response["metadata"]
    edited = next(name for name in files if name.startswith("app."))
    assert git(world.root / f"team/{tmp_path.name}.git", "diff", "--name-only", "main", "agent/answer") == edited
    patch = server.command("sessions", "diff", session_of(response)).stdout
    assert re.findall(r"^diff --git a/(\S+)", patch, re.M) == [edited]

    container, session = server.container_of(response), f"/v1/sessions/{session_of(response)}"
    gather = "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; tar c /workspace /home/agent /tmp"
    places = {"container": container.exec_run(["sh", "-c", gather], stderr=False).output}
    assert b"GIT_SSL_CAINFO=" in places["container"] and url.encode() in places["container"]
    places |= {
        path: api.get(path).content for path in (f"{session}/audit", f"/v1/responses/{response['id']}?stream=true")
    }
    assert b"push refs/heads/agent/answer to" in places[f"{session}/audit"]
    places |= {"settings": json.dumps(container.attrs).encode(), "log": server.log.encode()}
    places |= {"model": str(provider.requests[-10:]).encode(), "client": (done.stdout + done.stderr).encode()}
    places |= {str(path): path.read_bytes() for path in server.data.rglob("*") if path.is_file()}
    hidden = (*world.secrets, "PRIVATE KEY-----\nMIGH")
    assert [place for place, data in places.items() if any(each.encode() in data for each in hidden)] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "lock", "frozen"),
    [
        ("yarn add demo-lib", "yarn.lock", "yarn --frozen-lockfile"),
        ("pnpm add demo-lib", "pnpm-lock.yaml", "pnpm i --frozen-lockfile"),
    ],
)
def test_other_package_managers_work_unchanged(api, command, lock, frozen):
    script = f"echo {{}} > package.json; {command}; rm -r node_modules ~/.cache; {frozen}"
    script += """; node -p 'require("demo-lib")'; ls -A"""
    response = api.run(run(script))
    assert "from npm" in tool_output(response) and ".pnpm-store" not in tool_output(response)
    assert "127.0.0.1" not in api.download(api.files(response)[lock]).decode()
    assert "fumehood_denials" not in response["metadata"]


@pytest.mark.slow
def test_submodules_lfs_and_ssh_remotes_follow_the_same_rules(world, api, tmp_path):
    remote(world, tmp_path, {"lib.txt": "from the submodule\n"}, "lib")
    url = remote(world, tmp_path, {}, "top")
    script = """
        git submodule -q add git@127.0.0.1:team/lib.git lib
        git lfs track '*.bin'; echo large > data.bin
        git add .; git commit -qm More; git push origin HEAD:agent/more
    """
    pushed = api.run(run(script), fumehood_repository=url)
    assert list(world.git.objects.values()) == [b"large\n"], tool_output(pushed)
    source = {"url": "ssh://git@127.0.0.1:2222/team/top.git", "ref": "agent/more"}
    cloned = api.run(
        run("cat lib/lib.txt data.bin; git status --short; rm -r .git/lfs; GIT_CURL_VERBOSE=1 git lfs fetch"),
        fumehood_repository=source,
    )
    assert tool_output(cloned).startswith("from the submodule\nlarge\n") and STORAGE_TOKEN not in tool_output(cloned)
    assert api.files(cloned) == {}

    write(
        source := tmp_path / "team/top.git",
        {".gitmodules": f'[submodule "x"]\npath = x\nurl = {world.git.url}/secret/x\n'},
    )
    git(source, "add", ".")
    git(source, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},x")
    git(source, "commit", "-qm", "secret")
    git(source, "push", "-q", world.root / "team/top.git", "main")
    failed = api.run("say hello", fumehood_repository=url, status="failed")
    assert f'url = "{world.git.url}/secret/x"' in failed["metadata"]["fumehood_denials"][0]["allow_with"]
    api.run("say hello", fumehood_repository={"url": url, "submodules": False})


def test_a_ref_is_a_branch_a_tag_a_commit_or_a_full_name(world, api, tmp_path):
    url, bare = remote(world, tmp_path, {"a": "1"}), world.root / f"team/{tmp_path.name}.git"
    commits = [git(bare, "commit-tree", "-m", name, "-p", "main", "main^{tree}") for name in "abc"]
    for ref, commit in zip(("refs/heads/topic", "refs/tags/v1", "refs/pull/1/head"), commits, strict=True):
        git(bare, "update-ref", ref, commit)
    for ref, commit in (("v1", commits[1]), (commits[0][:9], commits[0]), ("refs/pull/1/head", commits[2])):
        response = api.run("say hello", fumehood_repository={"url": url, "ref": ref})
        expected = {"url": url, "ref": ref, "commit": commit}
        assert ok(api.get(f"/v1/sessions/{session_of(response)}"))["fumehood_repository"] == expected


@pytest.mark.parametrize(
    ("name", "ref", "words"),
    [("", "nowhere", "nowhere not found"), ("", "abcdef1", "no commit abcdef1"), ("absent", None, "not found")],
)
def test_a_clone_that_fails_names_the_cause_before_any_model_call(world, api, tmp_path, provider, name, ref, words):
    url, calls = remote(world, tmp_path, {"a": "1"}).replace(".git", f"{name}.git"), len(provider.requests)
    response = api.run(
        "say hello", fumehood_repository={"url": url, "ref": ref}, fumehood_check="true", status="failed"
    )
    assert response["error"]["code"] == "fumehood_repository_failed" and words in response["error"]["message"]
    assert response["metadata"]["fumehood_check"]["status"] == "not_run"
    assert len(provider.requests) == calls and api.files(response) == {}
    refusal(api.post_task("say hello", after=response), 409, "fumehood_repository_missing")


def test_what_cannot_work_is_refused_at_once(world, api):
    done = world.server.command("run", "--repo", "git@elsewhere.test:team/app.git", "say hello")
    assert done.returncode == 1
    assert '[egress.default.git.app]\n    url = "https://elsewhere.test/team/app.git"' in done.stderr
    for source in (
        {},
        {"url": "file:///etc"},
        {"url": "https://me:pw@a.test/b"},
        {"url": "https://a.test/b", "ref": "-x"},
    ):
        assert (
            "pw" not in refusal(api.post_task("say hello", fumehood_repository=source), 400, "invalid_input")["message"]
        )
    refusal(api.post_task("say hello", fumehood_repository={"file_id": "file_1"}), 404, "file_not_found")


@pytest.mark.slow
def test_a_rotated_authority_reaches_a_session_at_its_next_turn(world, start_server, base):
    toml = f'[egress.default.packages.a]\nurl = "https://a.test"\nmirror = "http://bot:{world.secrets[0]}@127.0.0.1:{world.index.port}"'
    server = start_server(toml, reconcile_seconds=0.2)
    api, look = (
        server.client(),
        "run curl -sS https://a.test/simple/demo-tool/ | grep -c whl; sha256sum < $SSL_CERT_FILE",
    )
    first = api.run(look, harness=api.ready_made(base))
    server.kill()
    assert text_of(server.start().client().run(look, after=first)) == text_of(first)
    server.command("authority", "rotate", check=True)
    answer = eventually(lambda: (now := text_of(server.client().run(look, after=first))) != text_of(first) and now)
    assert answer.split()[0] == text_of(first).split()[0] == "1"
