"""What people do, on Docker 26 and Podman 5."""

import json
from contextlib import suppress

import pytest
from docker.errors import NotFound

from orchestrator.checks.promises import PROMISES
from orchestrator.sandbox import images
from orchestrator.settings.build import BuildSettings
from tests.faults.checks import GATED_TOOL, open_gate, wait_at_gate
from tests.support.client import eventually, ok, text_of, tool_output
from tests.support.environments import Environment
from tests.support.forge import checkout
from tests.support.server import Server

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900), pytest.mark.usefixtures("newer")]
media = pytest.mark.parametrize("medium", ["memory", "disk"])


@media
def test_doctor_passes(tmp_path, medium):
    ran = Server(tmp_path, sandbox__workspace_medium=medium, sandbox__processes=200).command("doctor", "--json")
    assert ran.returncode == 0, ran.stdout + ran.stderr
    expected = dict.fromkeys(("engine", "image", "start", *PROMISES), "ok") | {"runtime": "skipped"}
    assert {found["check"]: found["result"] for found in json.loads(ran.stdout)} == expected


def test_a_repository_task(start_server, tmp_path):
    top, server = checkout(tmp_path / "top", {"a.txt": "one\n"}), start_server()
    task = ("run", "--repo", ".", "--apply", "--check", "grep two a.txt", "run echo two >> a.txt")
    done = server.command(*task, "--config", server.folder / "fumehood.toml", cwd=top)
    assert done.returncode == 0, done.stdout + done.stderr
    assert (top / "a.txt").read_text() == "one\ntwo\n"


@media
def test_a_turn_outlives_its_server(start_server, medium):
    server = start_server(sandbox__workspace_medium=medium)
    with server.client() as client:
        response = client.start(f"{GATED_TOOL}; cat runs\nsay after")
    container = wait_at_gate(server, response)
    server.kill()
    server.start()
    open_gate(container)
    with server.client() as client:
        finished = client.finished(response)
    assert finished["status"] == "completed" and tool_output(finished).endswith("through\nran\n")


@media
def test_a_write_through_a_memory_map_is_parked(start_server, medium):
    server = start_server(sandbox__workspace_medium=medium, sandbox__park_after_seconds=3)
    change = "import mmap; f = open('a', 'r+b'); m = mmap.mmap(f.fileno(), 0); m.read(); m[:] = b'new'"
    with server.client() as client:
        response = client.run("run printf old > a; cat a; sleep 1")
        response = client.run(f'run python3 -c "{change}"; sleep 1', after=response)
        server.wait_until_parked(response)
        assert text_of(client.run("run cat a", after=response)).strip() == "new"


@media
def test_an_environment_is_built_used_and_removed(newer, start_server, medium):
    server = start_server(sandbox__workspace_medium=medium, sandbox__park_after_seconds=1, reconcile_seconds=1)
    with server.client() as client:
        environment = Environment(client, {"setup.sh": "echo built > made"})
        environment.build()
        for _ in range(2):
            task = "run cat $PROJECT_ROOT/made; rm $PROJECT_ROOT/made 2>&1"
            said = text_of(client.run(task, metadata={"environment": environment.id}))
            assert "built" in said and "Read-only file system" in said
        api, own = newer.client().api, {"label": f"fumehood.instance={server.query('SELECT instance FROM site')[0][0]}"}
        assert len(api.images(filters=own)) == 1
        ok(client.delete(environment.url))

        def all_gone():
            with suppress(NotFound):  # With containerd's store, a listing fails if an image goes meanwhile.
                return not api.images(filters=own) and not api.volumes(own)["Volumes"]

        eventually(all_gone, 90)


def test_an_image_is_built_and_runs(newer, start_server, tmp_path):
    """From a copy of a shipped one, since the engine has no network."""
    client = newer.client()
    client.api.tag("fumehood/codex", "team/parent")
    (tmp_path / "Dockerfile").write_text("FROM team/parent\nUSER 0\nRUN echo own-image > /etc/own\n")
    built = images.build(client, "own", BuildSettings(network="host"), print, context=tmp_path, tag="team/own")
    assert built.status == "ready"
    with start_server("[bases.codex]\nimage = 'team/own'").client() as api:
        assert text_of(api.run("run cat /etc/own")).strip() == "own-image"
