"""Docker 26 and Podman 5, each on a host that would like to put things in its containers."""

import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import docker
import pytest

from orchestrator.sandbox.docker_volumes import FORMATTER_IMAGE
from tests.testbed.trixie import Docker26, Podman5

PLANTED = "planted-on-the-host"


@contextmanager
def running(kind, *images, **options):
    proxy = f"https_proxy=http://user:{PLANTED}@127.0.0.1:9"
    engine = kind(Path(tempfile.mkdtemp(prefix="fh-")), variables=(proxy,), **options)
    engine.write("/etc/hosts", f"127.0.0.1 localhost {PLANTED}\n")
    # As on RHEL.
    engine.write("/usr/share/rhel/secrets/key", PLANTED)
    engine.write("/etc/containers/mounts.conf", "/usr/share/rhel/secrets:/run/secrets\n")
    with engine, closing(docker.from_env(timeout=600)) as testbed:
        engine.copy_images(testbed, *images)
        yield engine


@pytest.fixture(scope="session", params=["docker26", "podman5"])
def newer_engine(request):
    images = (FORMATTER_IMAGE, "fumehood/base", "fumehood/codex")
    # Docker filters no system call here unless a container asks, as under Docker Desktop.
    options = {"flags": ("--seccomp-profile=unconfined",)} if request.param == "docker26" else {}
    with running(Docker26 if options else Podman5, *images, **options) as engine:
        yield engine


@pytest.fixture
def newer(newer_engine, monkeypatch):
    """Servers and engines that the test makes use it. Name it before `start_server`, so that it outlasts them."""
    monkeypatch.setenv("DOCKER_HOST", newer_engine.host)
    return newer_engine
