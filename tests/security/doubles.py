"""Engines and images that are wrong on purpose."""

import secrets
from contextlib import closing, contextmanager

import docker
from starlette.responses import JSONResponse

from orchestrator.sandbox.image_sources import archive
from tests.support.upstreams import serving, site

CAPABLE = {
    "MemoryLimit": True,
    "PidsLimit": True,
    "CpuCfsQuota": True,
    "SecurityOptions": ["name=seccomp,profile=default"],
    "Runtimes": {"runc": {}},
    "NCPU": 2,
    "MemTotal": 1 << 33,
}
CAPABLE_PODMAN = {
    "ociRuntime": {"name": "crun"},
    "cgroupVersion": "v2",
    "cgroupManager": "systemd",
    "cgroupControllers": ["cpu", "memory", "pids"],
    "security": {"seccompEnabled": True, "seccompProfilePath": ""},
}


@contextmanager
def engine_that_reports(podman=None, **info):
    """The address of a mock that answers only what an engine says of itself. `podman` is for Podman's own API."""
    version = {"ApiVersion": "1.41", "Components": [{"Name": "Engine" if podman is None else "Podman Engine"}]}
    pages = {"version": version, "info": CAPABLE | info}

    def respond(request):
        if request.url.path.endswith("/libpod/info"):
            return JSONResponse({"host": CAPABLE_PODMAN | podman})
        page = pages.get(request.url.path.rpartition("/")[2])
        return page and JSONResponse(page)

    with serving(site(respond)) as upstream:
        yield f"tcp://127.0.0.1:{upstream.port}"


@contextmanager
def derived_image(parent, instruction, files=None):
    tag = f"fumehood-test/{secrets.token_hex(6)}"
    # The label comes first so that no layer is shared with a test beside this one.
    dockerfile = f"FROM {parent}\nLABEL fumehood.test={tag}\n{instruction}\n"
    with closing(docker.from_env()) as engine:
        context = archive({"Dockerfile": dockerfile.encode(), **(files or {})})
        engine.images.build(fileobj=context, custom_context=True, tag=tag, rm=True)
        try:
            yield tag
        finally:
            engine.images.remove(tag, force=True)


def change_containers(monkeypatch, host_config=None, **arguments):
    """Alters what this process asks of Docker for each new container."""
    create = docker.APIClient.create_container

    def changed(api, image, **asked):
        asked["host_config"].update(host_config or {})
        return create(api, image, **asked | arguments)

    monkeypatch.setattr(docker.APIClient, "create_container", changed)
