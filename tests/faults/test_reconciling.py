"""What a crash leaves is cleared away, and nothing else is."""

import os
import secrets
from contextlib import closing

import docker
import pytest

from tests.faults.checks import assert_nothing_is_left, read_file, stored_content
from tests.support.client import eventually, ok, refusal, session_of, tool_output


@pytest.fixture
def make_container():
    made = []

    def make(name, **labels):
        made.append(engine.containers.create("fumehood/codex", "true", name=name, labels=labels, network_mode="none"))
        return made[-1]

    with closing(docker.from_env()) as engine:
        yield make
        for container in engine.containers.list(True, ignore_removed=True):
            if container in made:
                container.remove(force=True)


def plant(server, owner):
    path = server.data / "blobs" / owner / secrets.token_hex(8)
    path.parent.mkdir(exist_ok=True)
    path.write_text("written before a crash, and never recorded")
    os.utime(path, (0, 0))
    return path


@pytest.mark.slow
def test_only_leftovers_are_removed(start_server, make_container):
    server = start_server(reconcile_seconds=0.2)
    [(instance,)] = server.query("SELECT instance FROM site")
    strangers = [
        make_container(f"fumehood-{instance}-unlabelled"),
        make_container(f"fumehood-{instance}-foreign", **{"fumehood.instance": "another"}),
    ]
    with server.client() as client:
        response = client.run("write note.txt kept")
        upload = ok(client.post("/v1/files", files={"file": ("a.txt", b"upload")}, data={"purpose": "user_data"}))
        needed = stored_content(server)
        make_container(f"fumehood-{instance}-0123456789abcdef", **{"fumehood.instance": instance})
        garbage = [plant(server, owner) for owner in ("hsess_deleted", "file_unrecorded", upload["id"])]
        eventually(lambda: not any(path.exists() for path in garbage) and len(server.containers()) == 1)
        assert stored_content(server) == needed
        assert server.containers() == [server.container_of(response)]
        assert read_file(client, response, "note.txt") == b"kept"
    for stranger in strangers:
        stranger.reload()  # Raises if it has gone.


def test_a_second_server_on_the_folder_is_refused(server, client):
    response = client.run("run echo same > /tmp/mark")
    second = server.command("serve", env=server.environment | {"FUMEHOOD_PORT": "0"})
    assert second.returncode == 1
    assert "Another Fumehood server" in second.stderr
    assert tool_output(client.run("read /tmp/mark", after=response)).strip() == "same"


@pytest.mark.slow
@pytest.mark.parametrize("step", ["container", "rows"])
def test_a_kill_during_a_delete(start_server, step):
    server = start_server(reconcile_seconds=0.2)
    with server.client() as client:
        response = client.run("write note.txt kept")
        path = f"/v1/sessions/{session_of(response)}"
    container = server.container_of(response)
    # The steps are milliseconds apart, so the test leaves what a kill after each would.
    if step == "container":
        server.kill()
        container.remove(force=True)
    else:
        content = {file: file.read_bytes() for file in (server.data / "blobs").glob("*/*")}
        with server.client() as client:
            ok(client.delete(path))
        server.kill()
        for file, data in content.items():
            file.parent.mkdir(exist_ok=True)
            file.write_bytes(data)
    with server.start().client() as client:
        if step == "container":
            assert tool_output(client.run("read note.txt", after=response)).strip() == "kept"
            ok(client.delete(path))
        refusal(client.get(path), 404, "session_not_found")
    assert_nothing_is_left(server)
