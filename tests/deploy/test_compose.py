"""compose.yaml, on an engine in a network namespace of its own, where bridges and ports disturb nobody.

That engine can download nothing, so images are built on the testbed's engine and copied in.
"""

import os
import secrets
import shutil
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import docker
import pytest
import trustme

from tests.deploy.support import BASE, copy_checkout, run
from tests.support.client import Client, session_of, tool_output
from tests.support.server import Server
from tests.testbed.engine import Engine
from tests.testbed.programs import program
from tests.testbed.transfer import copy_images

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800), pytest.mark.xdist_group("compose")]

PROJECT = "fumehood-test"
KEY = f"test-key-{secrets.token_hex(12)}"
DOCKER_GID = 4242
TLS_HOST = "tcp://127.0.0.1:2376"


def sandbox_tools():
    """All but the last layer, which is left for Compose to build."""
    return os.environ["FUMEHOOD_BUILD__FROM_IMAGE"], "fumehood/base:tools", f"fumehood/{BASE}:tools"


@pytest.fixture(scope="module")
def compose(tmp_path_factory):
    checkout = copy_checkout(tmp_path_factory.mktemp("checkout"))
    (checkout / "deploy/compose/secrets/fumehood_api_key").write_text(f"{KEY}\r\n")
    if bundle := os.environ.get("FUMEHOOD_BUILD__CA_BUNDLE"):
        shutil.copy(bundle, checkout / "deploy/compose/config/build-ca.crt")
        (checkout / "deploy/compose/config/fumehood.toml").write_text('[build]\nca_bundle = "build-ca.crt"\n')
    (checkout / "deploy/compose").chmod(0o700)
    plugins = tmp_path_factory.mktemp("docker") / "cli-plugins"
    plugins.mkdir()
    (plugins / "docker-compose").symlink_to(program("docker-compose"))
    environment = {name: os.environ[name] for name in os.environ if name.startswith(("PATH", "FUMEHOOD_BUILD__"))} | {
        "DOCKER_CONFIG": str(plugins.parent),
        "DOCKER_BUILDKIT": "0",  # conda-forge's buildx states no version, so Compose refuses it.
        "DOCKER_GID": str(DOCKER_GID),
        "FUMEHOOD_IMAGES": BASE,
        "FUMEHOOD_SERVE_FLAGS": "--scripted-model",
    }

    def command(*arguments, **variables):
        return run(
            "docker", "compose", "--project-name", PROJECT, *arguments, cwd=checkout, env=environment | variables
        )

    return command


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    """The engine's files, a client's, and those of a client from another CA."""
    folder, authority, stranger = tmp_path_factory.mktemp("tls"), trustme.CA(), trustme.CA()
    for name, issuer in (("engine", authority), ("client", authority), ("stranger", stranger)):
        (folder / name).mkdir()
        issued = issuer.issue_cert("127.0.0.1")
        authority.cert_pem.write_to_path(folder / name / "ca.pem")
        issued.cert_chain_pems[0].write_to_path(folder / name / "cert.pem")
        issued.private_key_pem.write_to_path(folder / name / "key.pem")
    shutil.copytree(folder / "client", folder / "mistrustful")
    stranger.cert_pem.write_to_path(folder / "mistrustful/ca.pem")
    return folder


@pytest.fixture(scope="module")
def engine(compose, certificates):
    testbed = {name: value for name, value in os.environ.items() if name.startswith("DOCKER_")}
    compose("--profile", "dind", "build", **testbed)
    own = certificates / "engine"
    flags = ("--tlsverify", f"--tlscacert={own}/ca.pem", f"--tlscert={own}/cert.pem", f"--tlskey={own}/key.pem")
    folder = Path(tempfile.mkdtemp(prefix="fh-"))
    with Engine(folder, bridge=True, flags=(*flags, f"--group={DOCKER_GID}"), other_hosts=(TLS_HOST,)) as started:
        with closing(docker.from_env(timeout=600)) as source:
            started.copy_images(source, f"{PROJECT}-server", f"{PROJECT}-engine", *sandbox_tools())
        yield started


@contextmanager
def project(compose, engine, *profile, **variables):
    def command(*arguments):
        socket = engine.host.removeprefix("unix://")
        return compose(*profile, *arguments, DOCKER_HOST=engine.host, DOCKER_SOCKET=socket, **variables)

    with engine.network(), closing(engine.client()) as outer:
        try:
            yield command, outer
        finally:
            print(command("logs", "--tail", "60"))
            command("down", "--volumes")
            engine.remove_containers()


def sandboxes(client):
    return client.containers.list(all=True, filters={"label": "fumehood.instance"}, ignore_removed=True)


def start_session(url):
    with Client(url, KEY) as client:
        first = client.run("Run this command: `echo kept by $(id -u) | tee note.txt`")
    assert "kept by 1000" in tool_output(first)
    return first


def continue_session(url, first):
    with Client(url, KEY) as client:
        second = client.run("Run this command: `cat note.txt`", after=first)
        assert "kept by 1000" in tool_output(second)
        assert session_of(second) == session_of(first)
        assert client.download(client.files(second)["note.txt"]) == b"kept by 1000\n"


def assert_confined(server):
    assert server.attrs["State"]["Health"]["Status"] == "healthy"
    assert [binding["HostIp"] for binding in server.ports["8750/tcp"]] == ["127.0.0.1"]
    assert KEY not in str(server.attrs)
    assert server.attrs["HostConfig"]["ReadonlyRootfs"]
    status = server.exec_run(["cat", "/proc/1/status"]).output.decode()
    assert "Uid:\t10001\t10001" in status
    assert "CapBnd:\t0000000000000000" in status


def test_a_session_outlives_down_and_up(compose, engine):
    url = "http://127.0.0.1:8750"
    with project(compose, engine) as (command, outer):
        command("up", "--wait")
        assert command("ps", "--services").split() == ["server"]
        assert_confined(outer.containers.get(f"{PROJECT}-server-1"))
        first = start_session(url)
        assert sandboxes(outer)
        command("down")
        command("up", "--wait")
        continue_session(url, first)
        key = command("exec", "server", "fumehood", "keys", "create", "--name", "laptop").strip()
        with Client(url, key) as client:
            assert client.get(f"/v1/responses/{first['id']}").status_code == 200


def test_the_dind_profile_keeps_the_server_from_the_hosts_engine(compose, engine):
    url = "http://127.0.0.1:8751/uhp"
    settings = {"FUMEHOOD_PORT": "8751", "FUMEHOOD_BASE_PATH": "/uhp"}
    with project(compose, engine, "--profile", "dind", **settings) as (command, outer):
        command("up", "--wait", "engine")
        sockets = outer.volumes.get(f"{PROJECT}_engine-socket").attrs["Mountpoint"]
        with closing(docker.DockerClient(f"unix://{sockets}/docker.sock", timeout=600)) as inner:
            copy_images(outer, inner, *sandbox_tools())
            command("up", "--wait")
            assert sorted(command("ps", "--services").split()) == ["engine", "server-dind"]
            assert_confined(outer.containers.get(f"{PROJECT}-server-dind-1"))
            first = start_session(url)
            assert sandboxes(inner)
        assert not sandboxes(outer)
        mounts = [mount["Source"] for each in outer.containers.list(all=True) for mount in each.attrs["Mounts"]]
        assert not any(Path(engine.host.removeprefix("unix://")).is_relative_to(mount) for mount in mounts)
        with Client(url, KEY) as client:
            limit = client.run("Run this command: `cat /sys/fs/cgroup/pids.max /sys/fs/cgroup/pids/pids.max`")
            assert "1024" in tool_output(limit)
        command("down")  # This ends the sandboxes too, so the session comes back from its checkpoint.
        command("up", "--wait")
        continue_session(url, first)


def test_a_remote_engine_over_tls(engine, certificates, tmp_path):
    def server_with(credentials):
        server = Server(tmp_path / credentials)
        folder = str(certificates / credentials)
        server.environment |= {"DOCKER_HOST": TLS_HOST, "DOCKER_TLS_VERIFY": "1", "DOCKER_CERT_PATH": folder}
        return server

    with engine.network():
        for credentials in ("stranger", "mistrustful", "absent"):
            refused = server_with(credentials).command("images", "list")
            assert refused.returncode == 1
            assert "Traceback" not in refused.stderr
            print(refused.stderr)
        server = server_with("client")
        built = server.command("images", "build", BASE)
        assert built.returncode == 0, built.stderr
        with server, server.client() as client:
            first = client.run("Run this command: `head -c 20000000 /dev/urandom > big; sha256sum big > sum`")
            server.kill()
            server.start()
            server.container_of(first).remove(force=True)
            assert "big: OK" in tool_output(client.run("Run this command: `sha256sum -c sum`", after=first))
