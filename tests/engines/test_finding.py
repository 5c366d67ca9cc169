"""The engine is found where the `docker` command finds it. That command writes the contexts, and is the judge."""

import os
import shutil
import socket
import subprocess

import pytest
from pydantic import ValidationError

from orchestrator.settings import docker_host
from orchestrator.settings.sandbox import DockerSettings
from tests.support.upstreams import certificate
from tests.testbed import debian


@pytest.fixture
def docker(tmp_path, monkeypatch):
    debian.require("docker", "docker.io")
    for name in [name for name in os.environ if name.startswith(("DOCKER_", "CONTAINER_", "XDG_RUNTIME"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(docker_host, "SYSTEM_SOCKET", str(tmp_path / "system.sock"))
    monkeypatch.setattr(docker_host, "PODMAN_SOCKET", str(tmp_path / "podman.sock"))

    def command(*arguments):
        return subprocess.run(["docker", *arguments], check=True, capture_output=True, text=True).stdout.strip()

    return command


@pytest.mark.parametrize("folder", [None, "elsewhere"])
@pytest.mark.parametrize(
    ("variables", "host"),
    [
        ({}, "unix:///current.sock"),
        ({"DOCKER_CONTEXT": "other"}, "unix:///other.sock"),
        ({"DOCKER_HOST": "unix:///given.sock"}, "unix:///given.sock"),
        ({"DOCKER_HOST": "unix:///given.sock", "DOCKER_CONTEXT": "other"}, "unix:///given.sock"),
        ({"DOCKER_HOST": "", "DOCKER_CONTEXT": ""}, "unix:///current.sock"),
    ],
)
def test_the_order_is_the_commands(docker, tmp_path, monkeypatch, folder, variables, host):
    if folder:
        monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / folder))
    for name in ("current", "other"):
        docker("context", "create", name, "--docker", f"host=unix:///{name}.sock")
    docker("context", "use", "current")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert DockerSettings().host == host == docker("context", "inspect", "--format", "{{.Endpoints.docker.Host}}")


def test_a_contexts_certificates_are_for_its_own_host(docker, tmp_path, monkeypatch):
    tls = certificate(tmp_path)
    files = f"ca={tmp_path}/ca.pem,cert={tls},key={tls}"
    docker("context", "create", "far", "--docker", f"host=tcp://engine.invalid:2376,{files}")
    monkeypatch.setenv("DOCKER_CONTEXT", "far")
    found = DockerSettings()
    assert found.host == "tcp://engine.invalid:2376"
    assert {file.name for file in found.cert_path.iterdir()} == {"ca.pem", "cert.pem", "key.pem"}
    assert DockerSettings(host="unix:///given.sock").cert_path is None


@pytest.mark.parametrize(
    ("host", "words"), [("ssh://engine.invalid", "neither unix:// nor tcp://"), ("tcp://engine.invalid:2375", "TLS")]
)
def test_a_context_that_cannot_be_used_safely(docker, host, words):
    docker("context", "create", "far", "--docker", f"host={host}")
    docker("context", "use", "far")
    with pytest.raises(ValidationError, match=words):
        DockerSettings()


def test_a_damaged_choice_is_not_taken_for_the_default(docker, tmp_path):
    docker("context", "create", "gone", "--docker", "host=unix:///gone.sock")
    docker("context", "use", "gone")
    shutil.rmtree(tmp_path / ".docker/contexts")
    with pytest.raises(ValidationError, match="no Docker context 'gone'"):
        DockerSettings()
    (tmp_path / ".docker/config.json").write_text("{")
    with pytest.raises(ValidationError, match=r"config\.json cannot be read"):
        DockerSettings()
    assert DockerSettings(host="unix:///given.sock").host == "unix:///given.sock"


@pytest.mark.usefixtures("docker")
def test_with_no_context_the_first_socket_that_is_there(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    monkeypatch.chdir(tmp_path)  # A socket's path has to be short.
    (tmp_path / "podman").mkdir()
    assert DockerSettings().host == f"unix://{tmp_path}/system.sock"
    for name in ("podman.sock", "podman/podman.sock", "docker.sock", "system.sock"):
        socket.create_server(name, family=socket.AF_UNIX).close()
        assert DockerSettings().host == f"unix://{tmp_path}/{name}"
    monkeypatch.setenv("CONTAINER_HOST", "unix:///machine.sock")
    assert DockerSettings().host == "unix:///machine.sock"
