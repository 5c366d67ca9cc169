"""Proof that a pod is sealed. The API accepts a NetworkPolicy whether or not anything enforces it, so each pod tries.

Silence proves nothing if nobody is listening. So an unrestricted pod on the same node, the control, must first reach
the canary. It also finds the cluster's DNS, and tries the node's process limit, which the API does not show.
"""

import asyncio
import hashlib
import json
import secrets
import time
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import structlog

from orchestrator.sandbox.engine import EngineError, Mount
from orchestrator.sandbox.image_sources import agent_source
from orchestrator.sandbox.kubernetes.api import Json, Pods
from orchestrator.sandbox.kubernetes.manifests import CONTROL, SANDBOX, Manifests, module
from orchestrator.sandbox.kubernetes.startup import until_running
from orchestrator.settings.section import MIB

log = structlog.get_logger()

KUBELET_PORT = 10250
CONTROL_LASTS_SECONDS = 600
# A network plugin may learn of a pod a little after it has started.
SETTLE_SECONDS = 5
_NAMES = {"canary": "the server's canary", "node": "its node", "dns": "the cluster's DNS"}
# The runtime's own, and none of them is on a disk.
_RUNTIME_MOUNTS = ("/proc/", "/sys/", "/dev/shm/", "/dev/mqueue/")


@dataclass(frozen=True)
class Control:
    reach: list[tuple[list[Any], str]]
    expires_at: float


class Inspector:
    def __init__(self, pods: Pods, manifests: Manifests) -> None:
        self._pods = pods
        self._manifests = manifests
        self._settings = manifests.settings
        self.stale_images: set[str] = set()
        self._canary: asyncio.Server | None = None
        self._controls: dict[str, Control] = {}
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._agent = sorted(hashlib.sha256(source).hexdigest() for source in agent_source().values())

    async def canary(self) -> tuple[str, int]:
        """Listens from the first call on. It reads nothing and says nothing."""
        host, port = str(self._settings.canary_host), self._settings.canary_port
        try:
            # The port is shared with `doctor`, which runs beside a server.
            self._canary = self._canary or await asyncio.start_server(
                lambda _, writer: writer.close(), host, port, reuse_port=bool(port)
            )
        except OSError as error:
            raise EngineError(f"Cannot listen on kubernetes.canary_host and canary_port: {error.strerror}.") from error
        return host, self._canary.sockets[0].getsockname()[1]

    async def inspect(self, pod: Json, image: str, mount: Mount | None) -> None:
        name = pod["metadata"]["name"]
        control = await self._control(pod, image)
        deadline = time.monotonic() + SETTLE_SECONDS
        while True:
            facts = await self._survey(name, SANDBOX, targets=[target for target, _ in control.reach])
            # Some plugins reject. That looks like a closed port, unless the control has found the port open.
            reached = [
                target
                for (target, outcome), (_, unrestricted) in zip(facts["reach"], control.reach, strict=True)
                if outcome == "open" or (outcome == "refused" and unrestricted != "open")
            ]
            if not reached:
                break
            if time.monotonic() > deadline:
                log.error("a sandbox is not isolated", pod=name, node=pod["spec"]["nodeName"], reached=reached)
                raise EngineError(self._not_isolated([target[0] for target in reached]))
            await asyncio.sleep(0.5)
        disks, claimed = self._manifests.disks(mount), self._manifests.claimed(mount)
        for path, size in facts["writable"].items():
            if path in claimed and not 0 < size <= disks[path]:
                raise EngineError(
                    f"The volume for {path} holds {size // MIB} MiB, and the cap is {disks[path] // MIB} MiB, so no "
                    "task may run: the operator should set kubernetes.storage_class to a class whose volumes have the "
                    "size that is claimed, and sandbox.workspace_bytes to a size that it offers, such as whole GiB."
                )
            if not f"{path}/".startswith(_RUNTIME_MOUNTS) and not 0 < size <= disks.get(path, 0):
                raise EngineError(
                    f"The sandbox could write to {path} beyond its limits, so no task may run: the operator should "
                    "check that its image declares no VOLUME and closes /root, and that nothing adds volumes to pods."
                )
        if facts["agent"] != self._agent:
            self.stale_images.add(image)
            log.warning("an image is from another release", image=image, advice="build and push it again")

    def _not_isolated(self, reached: list[str]) -> str:
        if runtime := self._manifests.limits.runtime:
            remedy = f"take the network away from the RuntimeClass {runtime}"
        else:
            remedy = "set sandbox.runtime (sandboxes.runtimeClassName in the chart) to a RuntimeClass with no network"
        remedy += ", as docs/kubernetes.md shows"
        if set(reached) == {"node"}:
            remedy += ". Some network plugins always allow that traffic, whatever a NetworkPolicy says"
        else:
            remedy += ", or install the chart's NetworkPolicy and a network plugin that enforces it"
        return (
            "The cluster does not isolate sandboxes, so no task may run: a pod reached "
            f"{' and '.join(dict.fromkeys(_NAMES[target] for target in reached))}. The operator should {remedy}."
        )

    async def _control(self, pod: Json, image: str) -> Control:
        node = pod["spec"]["nodeName"]
        async with self._locks.setdefault(node, asyncio.Lock()):
            self._controls = {key: each for key, each in self._controls.items() if each.expires_at > time.monotonic()}
            if found := self._controls.get(node):
                return found
            name = f"fumehood-control-{secrets.token_hex(8)}"
            await self._pods.create(self._manifests.control(name, pod, image))
            try:
                found = self._controls[node] = await self._run_control(name)
            finally:
                await self._pods.delete(name)
            return found

    async def _run_control(self, name: str) -> Control:
        pod = await until_running(self._pods, name, self._settings.start_seconds)
        nodes = [("node", "tcp", address["ip"], KUBELET_PORT) for address in pod["status"]["hostIPs"]]
        targets = [("canary", "tcp", *await self.canary()), *nodes]
        processes = self._manifests.limits.processes
        deadline = time.monotonic() + SETTLE_SECONDS
        while (facts := await self._survey(name, CONTROL, targets=targets, processes=processes))["reach"][0][
            1
        ] != "open":
            if time.monotonic() > deadline:
                raise EngineError(
                    "The isolation of sandboxes cannot be shown, so no task may run: even an unrestricted pod does not "
                    "reach the server's canary. The operator should check kubernetes.canary_host and canary_port."
                )
            await asyncio.sleep(0.5)
        if not facts["limits_processes"]:
            log.error("a node does not limit processes", node=pod["spec"]["nodeName"])
            raise EngineError(
                f"The sandbox's node lets a pod have more than {processes} processes (sandbox.processes), so no task "
                "may run: the operator should set the kubelet's podPidsLimit to at most that."
            )
        return Control(facts["reach"], time.monotonic() + CONTROL_LASTS_SECONDS)

    async def _survey(self, name: str, role: str, **request: Any) -> Json:
        return dict(json.loads(await self._pods.run(name, role, module("survey", role, json.dumps(request)))))
