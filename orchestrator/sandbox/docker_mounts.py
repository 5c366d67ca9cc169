"""An environment as one more layer on a harness's image: as read-only as the root, shared, and never half there."""

import threading
from collections.abc import Callable, Collection
from contextlib import closing, suppress
from typing import Any
from weakref import WeakValueDictionary

import docker
from docker.errors import APIError, NotFound

from orchestrator.sandbox.engine import Mount

INSTANCE_LABEL = "fumehood.instance"
MOUNT_LABEL = "fumehood.mount"
LAYER_SECONDS = 900
_LAYER = "fumehood-layer-"


class MountImages:
    """These calls block."""

    def __init__(self, instance: str, connect: Callable[[int], docker.DockerClient]) -> None:
        self._instance = instance
        self._connect = connect
        self._making: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()

    def image_with(self, api: docker.APIClient, image: str, mount: Mount, sandbox: str) -> str:
        tag = (
            f"fumehood-{self._instance}/environment:{mount.key}-{image.removeprefix('sha256:')[:12].replace('/', '-')}"
        )
        with self._making.setdefault(tag, threading.Semaphore()):
            if not api.images(tag):
                with closing(self._connect(LAYER_SECONDS)) as client:
                    self._make(client.api, image, mount, tag, f"{_LAYER}{sandbox}")
        return tag

    def prune(self, api: Any, keep: Collection[str], of_peers: tuple[str, ...]) -> None:
        labels = {"label": [f"{INSTANCE_LABEL}={self._instance}", MOUNT_LABEL]}
        for container in api.containers(all=True, filters=labels | {"status": "created"}):
            # Left by a crash in `_make`.
            _, is_layer, sandbox = container["Names"][0].partition(f"/{_LAYER}")
            if is_layer and not (self._making or sandbox.startswith(of_peers)):
                with suppress(NotFound):
                    api.remove_container(container["Id"])
        for image in api.images(filters=labels):
            if image["Labels"][MOUNT_LABEL] not in keep:
                with suppress(APIError):  # A container is using it.
                    api.remove_image(image["Id"])

    def _make(self, api: Any, image: str, mount: Mount, tag: str, name: str) -> None:
        assert mount.tar
        labels = {INSTANCE_LABEL: self._instance, MOUNT_LABEL: mount.key}
        # It is never started. The image that is made from it inherits its labels and its variables.
        api.create_container(image, ["true"], name=name, labels=labels, use_config_proxy=False)
        try:
            api.put_archive(name, "/", mount.tar())
            api.commit(name, *tag.split(":"), pause=False)
        finally:
            api.remove_container(name)
