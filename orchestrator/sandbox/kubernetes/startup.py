"""Waiting for a pod to run, and saying why it does not."""

import asyncio
from contextlib import aclosing

import structlog

from orchestrator.sandbox.engine import EngineError
from orchestrator.sandbox.kubernetes.api import Json, Pods

log = structlog.get_logger()

_NO_IMAGE = {"ErrImagePull", "ImagePullBackOff", "InvalidImageName"}


def container_states(pod: Json) -> list[Json]:
    return [container["state"] for container in pod["status"].get("containerStatuses", ())]


def has_ended(pod: Json) -> bool:
    return (
        pod["status"].get("phase") in ("Succeeded", "Failed")
        or "deletionTimestamp" in pod["metadata"]
        or any("terminated" in state for state in container_states(pod))
    )


def has_claim(pod: Json) -> bool:
    return any("ephemeral" in volume for volume in pod.get("spec", {}).get("volumes", ()))


async def until_running(pods: Pods, name: str, seconds: float) -> Json:
    pod: Json = {}
    problem = "stopped as it started: the operator should check that its image is from this release"
    try:
        async with asyncio.timeout(seconds), aclosing(pods.states(name)) as changes:
            async for pod in changes:
                states = container_states(pod)
                if has_ended(pod):
                    if has_claim(pod):
                        problem += ", and that kubernetes.storage_class gives empty volumes which uid 1000 may write to"
                    break
                if states and all("running" in state for state in states) and pod["status"].get("hostIPs"):
                    return pod
                if any(state.get("waiting", {}).get("reason") in _NO_IMAGE for state in states):
                    problem = "could not pull its image: the operator should check kubernetes.images"
                    break
    except TimeoutError:
        what = "did not start" if pod.get("spec", {}).get("nodeName") else "found no node with room"
        problem = f"{what} within {seconds:g} s (kubernetes.start_seconds)"
        if has_claim(pod):
            problem += ", or got no volume: the operator should check kubernetes.storage_class"
        if runtime := pod.get("spec", {}).get("runtimeClassName"):
            problem += f". Its node needs the handler of the RuntimeClass {runtime}"
    log.warning("a pod did not start", pod=name, status=pod.get("status"))
    raise EngineError(f"The sandbox's pod {problem}. The server's log has its status.")
