"""Builds and imports under an egress policy, against mock upstreams."""

import io
import zipfile
from contextlib import ExitStack
from urllib.parse import urlsplit

import docker
import pytest

from tests.support import upstreams
from tests.support.client import eventually, ok, refusal, text_of
from tests.support.environments import Environment
from tests.support.server import Server


@pytest.fixture(scope="module")
def site(tmp_path_factory, provider):
    with ExitStack() as stack:
        index = stack.enter_context(upstreams.python_index({"greeter": "def main(): print('hello from pip')"}))
        registry = stack.enter_context(upstreams.npm_registry({"shouter": "console.log('hello from npm')"}))
        git = stack.enter_context(upstreams.git_host({"README": "from git"}))
        toml = f"""
            [egress.packages]
            python_index = "{index.url}"
            npm_registry = "{registry.url}"
            hosts = ["{urlsplit(git.url).netloc}"]
            private_addresses = ["127.0.0.1/32"]
            [tenants.default]
            egress = ["packages"]
            [sandbox]
            workspace_bytes = "64 MiB"
        """
        server = stack.enter_context(Server(tmp_path_factory.mktemp("server"), provider, toml, reconcile_seconds=1))
        server.git = git
        yield server


@pytest.mark.slow
def test_dependencies_are_built_once_and_used_without_egress(site):
    client = site.client()
    files = {"requirements.txt": "\ufeffgreeter==1.0\r\n", "package.json": '{"dependencies": {"shouter": "1.0.0"}}'}
    environment = Environment(client, files)
    packages = environment.build()["packages"]
    assert {"manager": "pip", "name": "greeter", "version": "1.0"} in packages
    assert {"manager": "npm", "name": "shouter", "version": "1.0.0"} in packages

    use = "greeter; python -c 'import greeter; greeter.main()'; shouter; node -e 'require(\"shouter\")'"
    spoil = "rm $PROJECT_ROOT/.venv/bin/greeter 2>&1; pip download greeter --retries 0 &>/dev/null || echo no egress"
    for base in ("claude-code", "codex"):
        harness = client.ready_made(base)
        text = text_of(client.run(f"run {use}; {spoil}", harness=harness, metadata={"environment": environment.id}))
        assert (text.count("hello from pip"), text.count("hello from npm")) == (2, 2), text
        assert "Read-only file system" in text
        assert "no egress" in text


@pytest.mark.slow
def test_a_build_without_egress_names_the_policy(site):
    environment = Environment(site.client(), packages={"npm": ["shouter@1.0.0"]}, fumehood_egress="default")
    assert "egress policy 'default'" in environment.build("failed")["error"]
    assert environment.read()["status"] == "failed"
    ok(site.client().put(environment.url, json={"name": "Allowed", "fumehood_egress": "packages"}))
    assert environment.build()["packages"] == [{"manager": "npm", "name": "shouter", "version": "1.0.0"}]


@pytest.mark.slow
def test_a_package_is_looked_up_under_the_policy(site):
    def check(manager, spec, **more):
        return site.client().get("/v1/environments/packages/check", params={"manager": manager, "spec": spec} | more)

    for manager, spec, version in (("pip", "greeter==1.0", "1.0"), ("npm", "shouter@1.0.0", "1.0.0")):
        found = ok(check(manager, spec))
        assert (found["exists"], found["latest"], found["version"]) == (True, version, version)
        assert ok(check(manager, "no-such-package"))["exists"] is False
    assert ok(check("pip", "greeter", fumehood_egress="default"))["exists"] is None
    refusal(check("cargo", "serde"), 400, "environment_invalid")
    refusal(check("pip", "-r /etc/passwd"), 400, "environment_invalid")


def test_a_repository_is_cloned_under_the_policy(site):
    client = site.client()
    allowed, sealed = Environment(client, {"old": "x"}), Environment(client, fumehood_egress="default")
    body = {"git": {"url": site.git.url}, "replace": True}
    assert ok(client.post(f"{allowed.url}/import", json=body))["written"] == 1
    assert allowed.paths() == {"README"}
    assert (
        "egress policy 'default'"
        in refusal(client.post(f"{sealed.url}/import", json=body), 422, "environment_invalid")["message"]
    )
    for git in (
        {"url": "file:///etc"},
        {"url": "https://user:token@git.test/a"},
        {"url": site.git.url, "ref": "--help"},
    ):
        refusal(client.post(f"{allowed.url}/import", json={"git": git, "replace": True}), 422, "environment_invalid")
    assert allowed.paths() == {"README"}


def test_an_archive_that_unpacks_past_the_limit_is_refused(site):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name in "abc":
            archive.writestr(name, bytes(30 << 20))
    environment = Environment(site.client(), {"kept": "x"})
    error = refusal(
        site.client().post(f"{environment.url}/import?replace=1", content=buffer.getvalue()), 413, "file_too_large"
    )
    assert error["detail"]["max_bytes"] == 64 << 20
    assert environment.paths() == {"kept"}


@pytest.mark.slow
def test_a_build_that_a_crash_cut_off_fails_and_a_deleted_environment_leaves_nothing(site):
    environment = Environment(site.client(), {"setup.sh": "sleep 600"})
    version = environment.start_build()
    eventually(lambda: environment.record(version)["stage"] == "setup.sh", 120)
    site.kill()
    environment.client = client = site.start().client()
    assert "server stopped" in environment.wait_for(version)["error"]

    environment.put("setup.sh", "true")
    environment.build()
    response = client.run("say hi", metadata={"environment": environment.id})

    def layers():
        return docker.from_env().api.images(filters={"label": f"fumehood.mount={environment.id}-2"})

    assert layers()
    ok(client.delete(environment.url))
    ok(client.delete(f"/v1/sessions/{response['metadata']['session_id']}"))
    eventually(lambda: not layers())
    assert not (site.data / "blobs" / environment.id).exists()
