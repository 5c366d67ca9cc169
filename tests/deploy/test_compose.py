"""compose.yaml and remote engines, by the commands of docs/operating.md and docs/team-server.md."""

import re
import secrets
import shutil
import socket
import sys
from contextlib import closing
from pathlib import Path

import docker
import pytest

from orchestrator.scripted_model import create_app
from tests.deploy.compose import BRIDGE, PROJECT, TLS_PORT, sandbox_tools
from tests.deploy.support import BASE, run
from tests.support import forge, manual
from tests.support.client import Client, ok, session_of, tool_output
from tests.support.provider import serving
from tests.support.server import Server
from tests.testbed.transfer import copy_images

pytestmark = [pytest.mark.slow, pytest.mark.timeout(2400)]

URL = "http://127.0.0.1:8750"
KEY = f"test-key-{secrets.token_hex(12)}"


def commands(heading):
    return re.findall(r"^```sh\n(.*?)^```", manual.section("operating.md", heading), re.M | re.S)


def sandboxes(client):
    return client.containers.list(all=True, filters={"label": "fumehood.instance"}, ignore_removed=True)


def start_session(url, key):
    with Client(url, key) as client:
        first = client.run("Run this command: `echo kept by $(id -u) | tee note.txt`")
    assert "kept by 1000" in tool_output(first)
    return first


def continue_session(url, key, previous):
    with Client(url, key) as client:
        response = client.run("Run this command: `cat note.txt`", after=previous)
        assert "kept by 1000" in tool_output(response)
        assert session_of(response) == session_of(previous)
        assert client.download(client.files(response)["note.txt"]) == b"kept by 1000\n"
    return response


def assert_confined(server):
    assert server.attrs["State"]["Health"]["Status"] == "healthy"
    assert [binding["HostIp"] for binding in server.ports["8750/tcp"]] == ["127.0.0.1"]
    assert server.attrs["HostConfig"]["ReadonlyRootfs"]
    status = server.exec_run(["cat", "/proc/1/status"]).output.decode()
    assert "Uid:\t10001\t10001" in status
    assert "CapBnd:\t0000000000000000" in status


def assert_none_holds_the_socket(outer, engine):
    mounts = [mount["Source"] for each in outer.containers.list(all=True) for mount in each.attrs["Mounts"]]
    assert mounts
    assert not any(Path(engine.host.removeprefix("unix://")).is_relative_to(mount) for mount in mounts)


def test_a_session_outlives_down_and_up_and_a_restore(checkout, engine, outer):
    start, use, erase = commands("Compose")
    back_up, restore = commands("Backups under Compose")
    log = checkout.shell(start.replace("/var/run/docker.sock", engine.host.removeprefix("unix://")))
    key = re.search(r"API key, shown only this once: (\S+)", log)[1]
    assert checkout.shell("docker compose ps --services").split() == ["server"]
    assert_confined(outer.containers.get(f"{PROJECT}-server-1"))
    first = start_session(URL, key)
    assert sandboxes(outer)
    # `providers check` calls the provider that is set, whatever the server runs on.
    listener = socket.create_server((BRIDGE, 0))
    (checkout.secrets / "fumehood_anthropic_base_url").write_text(f"http://{BRIDGE}:{listener.getsockname()[1]}")
    with serving(create_app(api_key="YOUR-KEY", pace=0), listener):
        used = checkout.shell(use)
    assert "uid=1000" in used and "ok       anthropic, claude-code" in used

    checkout.shell("docker compose down; docker compose up --wait")
    second = continue_session(URL, key, first)

    checkout.shell(back_up + erase)
    assert not outer.containers.list(all=True)
    assert not outer.volumes.list()
    checkout.shell(restore)
    continue_session(URL, key, second)


def test_a_teams_server_is_set_up_by_its_page(checkout, engine, tmp_path):
    """All but step 3, which needs a public name. test_configuration.py runs that Caddyfile."""

    def step(heading, language="sh"):
        return manual.blocks("team-server.md", heading)[language]

    settings = checkout.config / "fumehood.toml"
    for_builds = settings.read_text() if settings.exists() else ""
    settings.write_text(step("1. Write the settings", "toml") + for_builds)
    checkout.shell(step("2. Start it").replace("/var/run/docker.sock", engine.host.removeprefix("unix://")))
    _, member = re.findall(r"^fh_\S+$", checkout.shell(step("4. Let people in")), re.M)

    first = re.search(r"shown only this once: (\S+)", checkout.shell("docker compose logs server"))[1]
    with Client(URL, first) as client:
        [first_id] = [key["id"] for key in ok(client.get("/v1/keys"))["data"] if not key["user"]]
        checkout.shell(f"docker compose exec server fumehood keys revoke {first_id}")
        assert client.get("/v1/keys").status_code == 401

    project = forge.checkout(tmp_path / "project", {"README": "ours"})
    task = step("5. Run a task as a colleague").replace("https://agents.example.com", URL).replace("THEIR-KEY", member)
    colleague = {"HOME": str(tmp_path), "PATH": f"{Path(sys.executable).parent}:{checkout.environment['PATH']}"}
    run("sh", "-ec", task, cwd=project, env=colleague)
    assert (project / "hello.txt").read_text() == "hi"

    seen = checkout.shell(step("6. See what was run and spent"))
    assert re.search(r"^dev-1 .*\$", seen, re.M)
    assert "hello.txt" in seen


def test_the_dind_profile_keeps_the_server_from_the_hosts_engine(checkout, engine, outer):
    url = "http://127.0.0.1:8751/uhp"
    checkout.set(FUMEHOOD_PORT=8751, FUMEHOOD_BASE_PATH="/uhp")
    (checkout.secrets / "fumehood_api_key").write_text(f"{KEY}\r\n")
    checkout.shell("docker compose --profile dind up --wait engine")
    sockets = outer.volumes.get(f"{PROJECT}_engine-socket").attrs["Mountpoint"]
    with closing(docker.DockerClient(f"unix://{sockets}/docker.sock", timeout=600)) as inner:
        copy_images(outer, inner, *sandbox_tools())
        checkout.shell(*commands("An engine of its own"))  # Its doctor fails unless the limits hold in there.
        first = start_session(url, KEY)
        assert sandboxes(inner)
    assert not sandboxes(outer)
    assert_none_holds_the_socket(outer, engine)
    server = outer.containers.get(f"{PROJECT}-server-dind-1")
    assert_confined(server)
    assert KEY not in str(server.attrs)

    checkout.set(COMPOSE_PROFILES="dind")
    checkout.shell("docker compose down; docker compose up --wait")  # The sandboxes end with their engine.
    assert sorted(checkout.shell("docker compose ps --services").split()) == ["engine", "server-dind"]
    continue_session(url, KEY, first)


def test_compose_on_a_remote_engine(checkout, engine, outer, certificates):
    shutil.copytree(certificates / "client", checkout.config / "engine")
    checkout.configure(manual.blocks("operating.md", "A remote engine")["toml"].replace("engine.example.com", BRIDGE))
    checkout.set(DOCKER_SOCKET="/dev/null")
    (checkout.secrets / "fumehood_api_key").write_text(KEY)
    checkout.shell("docker compose up --wait")
    start_session(URL, KEY)
    assert_none_holds_the_socket(outer, engine)


def remote_server(folder, credentials):
    server = Server(folder)
    host = f"tcp://{BRIDGE}:{TLS_PORT}"
    server.environment |= {"DOCKER_HOST": host, "DOCKER_TLS_VERIFY": "1", "DOCKER_CERT_PATH": str(credentials)}
    return server


@pytest.mark.usefixtures("outer")
def test_a_session_travels_to_and_from_a_remote_engine(certificates, tmp_path, monkeypatch):
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):  # This test's own SDK client would prefer them to ca.pem.
        monkeypatch.delenv(name, raising=False)
    server = remote_server(tmp_path, certificates / "client")
    built = server.command("images", "build", BASE)
    assert built.returncode == 0, built.stderr
    with server, server.client() as client:
        first = client.run("Run this command: `head -c 20000000 /dev/urandom > big; sha256sum big > sum`")
        server.kill()
        server.container_of(first).remove(force=True)
        server.start()
        assert "big: OK" in tool_output(client.run("Run this command: `sha256sum -c sum`", after=first))


@pytest.mark.usefixtures("outer")
@pytest.mark.parametrize("credentials", ["stranger", "mistrustful", "absent"])
def test_wrong_certificates_reach_no_engine(certificates, tmp_path, credentials):
    refused = remote_server(tmp_path, certificates / credentials).command("images", "list")
    assert refused.returncode == 1
    assert "Traceback" not in refused.stderr
    assert "cert_path" in refused.stderr
