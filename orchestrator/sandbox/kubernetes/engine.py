"""Sealed pods in one namespace of a Kubernetes cluster."""

import asyncio
import re
import secrets
import sys
from collections.abc import Collection
from contextlib import suppress

from orchestrator.sandbox.engine import NO_LABELS, Attachment, EngineError, ImageInfo, Labels, Mount, Presence
from orchestrator.sandbox.image_sources import agent_version
from orchestrator.sandbox.kubernetes.api import REQUEST_SECONDS, UNREACHABLE, Pods, Refused
from orchestrator.sandbox.kubernetes.inspection import Inspector
from orchestrator.sandbox.kubernetes.manifests import (
    ENVIRONMENT_ROOT,
    INSTANCE_LABEL,
    LINK,
    ROLE_LABEL,
    SANDBOX,
    Manifests,
    module,
)
from orchestrator.sandbox.kubernetes.startup import container_states, has_ended, until_running
from orchestrator.settings.kubernetes import KubernetesSettings
from orchestrator.settings.sandbox import SandboxSettings
from sandbox_agent.pod import READY

ATTACH_PAUSE_SECONDS = 0.5
# cgroup v2, then v1. What is cached of files on disk is given up when memory is needed, so it does not count.
_MEMORY_USED = (
    "cd /sys/fs/cgroup; cat memory.current || { cd memory; cat memory.usage_in_bytes; }; "
    "grep '^inactive_file ' memory.stat"
)


class KubernetesEngine:
    def __init__(self, settings: KubernetesSettings, limits: SandboxSettings, instance: str) -> None:
        self._settings = settings
        self._instance = instance
        self._pods = Pods(settings)
        self._manifests = Manifests(settings, limits, instance)
        self._inspector = Inspector(self._pods, self._manifests)
        self.stale_images = self._inspector.stale_images  # Those whose pods held another release's agent.

    async def check(self) -> int:
        """Nodes differ, so the limits are tried as each pod starts. And memory is the scheduler's to share out."""
        await self._inspector.canary()
        image = next(iter(self._settings.images.values()))
        try:
            await self._pods.create(
                self._manifests.sandbox(self._qualified(secrets.token_hex(8)), image, None), dry_run=True
            )
        except Refused as refusal:
            if "exceeded quota" not in refusal.reason:  # Only sandboxes that are running fill a quota.
                raise
        return sys.maxsize

    async def image(self, tag: str) -> ImageInfo | None:
        """The API cannot look into an image. Its agent and its volumes are inspected in each pod instead."""
        reference = self._settings.images.get(tag)
        return ImageInfo(reference, agent_version()) if reference else None

    async def start(self, name: str, image: str, mount: Mount | None = None, labels: Labels = NO_LABELS) -> None:
        name, seconds = self._qualified(name), self._settings.start_seconds
        await self._pods.create(self._manifests.sandbox(name, image, mount, labels))
        pod = await until_running(self._pods, name, seconds)
        try:
            async with asyncio.timeout(seconds):
                await self._inspector.inspect(pod, image, mount)
                if mount and mount.tar:
                    await self._pods.run(name, LINK, module("admit", ENVIRONMENT_ROOT), mount.tar())
                else:
                    await self._pods.run(name, LINK, module("admit"))
        except TimeoutError:
            raise EngineError(f"The sandbox's pod was not ready in {seconds:g} s (kubernetes.start_seconds).") from None

    async def attach(self, name: str) -> Attachment:
        try:
            return await self._start_relay(self._qualified(name))
        except EngineError:
            # A pod's status lags behind its end, and until it catches up the caller keeps trying.
            await asyncio.sleep(ATTACH_PAUSE_SECONDS)
            raise

    async def presence(self, name: str) -> Presence:
        if (pod := await self._pods.get(self._qualified(name))) is None:
            return Presence(False)
        reasons = [state.get("terminated", {}).get("reason") for state in container_states(pod)]
        return Presence(not has_ended(pod), "OOMKilled" in reasons)

    async def memory_used(self, name: str) -> int:
        """The API has no figure without a metrics server. This one comes from inside, so the workload could lie."""
        with suppress(EngineError, TimeoutError):
            async with asyncio.timeout(REQUEST_SECONDS):
                output = await self._pods.run(self._qualified(name), SANDBOX, ["/bin/sh", "-c", _MEMORY_USED])
                if found := re.fullmatch(rb"(\d{1,18})\ninactive_file (\d{1,18})\n", output):
                    return min(max(0, int(found[1]) - int(found[2])), self._manifests.limits.memory_bytes)
        return 0

    async def remove(self, name: str) -> None:
        await self._pods.delete(self._qualified(name))

    async def prune_mounts(self, keep: Collection[str], of_peers: tuple[str, ...]) -> None:
        """Each pod has its own copy."""

    async def names(self) -> set[str]:
        found = await self._pods.names(f"{INSTANCE_LABEL}={self._instance},{ROLE_LABEL}={SANDBOX}")
        prefix = self._qualified("")
        return {name.removeprefix(prefix) for name in found if name.startswith(prefix)}

    def _qualified(self, name: str) -> str:
        return f"fumehood-{self._instance}-{name}"

    async def _start_relay(self, name: str) -> Attachment:
        relay = await self._pods.exec(name, LINK, module("relay"))
        try:
            async with asyncio.timeout(REQUEST_SECONDS):
                # Nothing follows it until the server has spoken.
                if await relay.read() != READY:
                    raise relay.failure()
        except BaseException as error:
            relay.close()
            if isinstance(error, TimeoutError):
                raise EngineError(UNREACHABLE) from error
            raise
        return relay
