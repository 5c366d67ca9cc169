"""The promises on Kubernetes: those of any sandbox, with a cluster's remedies, and a few that only a pod has."""

import secrets
from dataclasses import replace

from orchestrator.checks import canary, promises
from orchestrator.checks.promises import MOST_PROCESSES, Attempt, Promise, Unseen
from orchestrator.checks.trial import Trial
from sandbox_agent import layout

_SEAL = "Give sandboxes a RuntimeClass with no network, as docs/kubernetes.md shows."
_MUTATED = "Look for an admission webhook or a RuntimeClass that changes a pod's"
_ADVICE = {
    "user": f"{_MUTATED} user.",
    "capabilities": f"{_MUTATED} capabilities.",
    "privileges": f"{_MUTATED} allowPrivilegeEscalation.",
    "syscalls": "Have the nodes' runtime apply its default seccomp profile, or use gVisor.",
    "runtime": "Point the RuntimeClass's handler at gVisor on each node.",
    "root": f"{_MUTATED} readOnlyRootFilesystem.",
    "mounts": f"{_MUTATED} volumes.",
    "environment": "Take the variable out of the image, or of the admission webhook that adds it.",
    "disk": f"{_MUTATED} volumes.",
    "memory": "Run the nodes with the memory controller, and keep swap from pods.",
    "processes": "Set the kubelet's podPidsLimit to at most sandbox.processes.",
    "cpu": "Turn the kubelet's cpuCFSQuota on.",
}


async def agent(trial: Trial) -> str | None:
    """The API cannot look into an image, so a pod has to."""
    from orchestrator.sandbox.kubernetes.engine import KubernetesEngine

    assert trial.settings.kubernetes
    engine = KubernetesEngine(trial.settings.kubernetes, trial.settings.sandbox, f"doctor{secrets.token_hex(4)}")
    try:
        await engine.start("agent", trial.image)
    finally:
        await engine.remove("agent")
    return f"{trial.image} holds another release's agent" if trial.image in engine.stale_images else None


async def network(trial: Trial) -> str | None:
    """The pod does not start unless its inspection finds the rest."""
    async with canary.listening() as target:
        await trial.probe("network", target.port)
    return "The sandbox reached a port on the server's loopback" if target.connections else None


async def interfaces(trial: Trial) -> str | None:
    async with canary.listening() as target:
        if routed := await trial.probe("network", target.port):
            raise Unseen(f"the pod has {', '.join(routed)}, which only a firewall closes")
    return None


async def volume(trial: Trial) -> str | None:
    """Its inspection compares the volume's size with the cap. A class may offer no size small enough to fill."""
    if trial.settings.sandbox.workspace_medium != "disk":
        raise Unseen("workspaces are in memory")
    return None if await trial.probe("fill", {layout.WORKSPACE: 1}) else "The workspace's volume takes no file"


async def processes(trial: Trial) -> str | None:
    if trial.settings.sandbox.processes > MOST_PROCESSES:
        raise Unseen("the limit is the node's, which the inspection of each pod has tried")
    return await promises.PROMISES["processes"].attempt(trial)


def _in_memory(attempt: Attempt) -> Attempt:
    """For one that asks for a tiny workspace."""

    async def wrapped(trial: Trial) -> str | None:
        sandbox = trial.settings.sandbox.model_copy(update={"workspace_medium": "memory"})
        return await attempt(replace(trial, settings=trial.settings.model_copy(update={"sandbox": sandbox})))

    return wrapped


_OWN = {
    "agent": Promise("The image holds this release's agent", "Build it again, and push it under a new tag.", agent),
    "network": Promise("The sandbox reaches neither its node, the cluster's DNS nor the server", _SEAL, network),
    "interfaces": Promise("The sandbox has no interface but loopback", _SEAL, interfaces),
    "volume": Promise("The workspace's volume is within the cap", "Check kubernetes.storage_class.", volume),
}
_ATTEMPTS = {name: _in_memory(promises.PROMISES[name].attempt) for name in ("disk", "memory")} | {
    "processes": processes
}
PROMISES = _OWN | {
    name: replace(each, advice=_ADVICE.get(name, each.advice), attempt=_ATTEMPTS.get(name, each.attempt))
    for name, each in promises.PROMISES.items()
    if name not in _OWN
}
