"""Everything that makes a pod a sandbox. No I/O. `sandbox_agent.pod` says why there are two containers."""

from dataclasses import dataclass
from typing import Any

from orchestrator.sandbox.engine import NO_LABELS, Labels, Mount
from orchestrator.settings.kubernetes import KubernetesSettings
from orchestrator.settings.sandbox import SandboxSettings
from orchestrator.settings.section import MIB
from sandbox_agent import layout
from sandbox_agent.pod import LINK_DIR

Json = dict[str, Any]

INSTANCE_LABEL = "fumehood.instance"
# The chart's policy isolates every pod of the namespace but those whose role is `control`.
ROLE_LABEL = "fumehood.role"
SANDBOX, LINK, CONTROL = "sandbox", "link", "control"
# Where the link container sees the root that an environment's archive is relative to.
ENVIRONMENT_ROOT = "/volumes/environment"
NODE_GRACE_SECONDS = 60

_POD_SECURITY = {
    "runAsNonRoot": True,
    "runAsUser": layout.UID,
    "runAsGroup": layout.UID,
    "seccompProfile": {"type": "RuntimeDefault"},
}
_HELPER_RESOURCES = {
    "requests": {"memory": str(32 * MIB), "cpu": "10m"},
    "limits": {"memory": str(256 * MIB), "cpu": "1"},
}
_WAIT = "import signal, sys, time; signal.signal(signal.SIGTERM, lambda *_: sys.exit()); time.sleep(float(sys.argv[1]))"
# It fails on a volume that has been used before, and with it the pod. The mode drops the set-group-ID bit of `fsGroup`.
_MAKE_FOLDERS = "import os, sys\nfor path in sys.argv[1:]: os.makedirs(path); os.chmod(path, 0o700)"


def module(name: str, *arguments: str) -> list[str]:
    return ["python3", "-ES", "-m", f"sandbox_agent.pod.{name}", *arguments]


@dataclass(frozen=True)
class Manifests:
    settings: KubernetesSettings
    limits: SandboxSettings
    instance: str

    def disks(self, mount: Mount | None) -> dict[str, int]:
        """The size of each folder that the workload may write to."""
        scratch = self.limits.scratch_bytes
        sizes = {layout.WORKSPACE: self.limits.workspace_bytes, layout.HOME: scratch, "/tmp": scratch}
        built = {mount.path: mount.size} if mount and not mount.tar else {}
        # A tmpfs rounds its size up to pages, and the kubelet evicts a pod that has written more than it asked for.
        return {path: -(-size // MIB) * MIB for path, size in (sizes | built).items()}

    def claimed(self, mount: Mount | None) -> set[str]:
        """The folders that are on a volume of the cluster's, and not in memory."""
        return self.disks(mount).keys() - {layout.HOME, "/tmp"} if self.limits.workspace_medium == "disk" else set()

    def sandbox(self, name: str, image: str, mount: Mount | None, labels: Labels = NO_LABELS) -> Json:
        claimed = self.claimed(mount)
        volumes: dict[str, tuple[str, Json]] = {
            f"disk-{number}": (path, self._claim(size) if path in claimed else _in_memory(size))
            for number, (path, size) in enumerate(self.disks(mount).items())
        }
        if mount and mount.tar:
            volumes["environment"] = (mount.path, {"emptyDir": {}})
        # A volume belongs to root, and git distrusts a workspace of another user's. So the sandbox gets a folder
        # inside each, made by this hook, which the kubelet runs before it starts the next container.
        folders = [f"/volumes/{volume}{path}" for volume, (path, _) in volumes.items()]
        link = _container(LINK, image, module("switch")) | {
            "resources": _HELPER_RESOURCES,
            "lifecycle": {"postStart": {"exec": {"command": ["python3", "-ES", "-c", _MAKE_FOLDERS, *folders]}}},
            "volumeMounts": [
                {"name": LINK, "mountPath": LINK_DIR},
                *({"name": volume, "mountPath": f"/volumes/{volume}"} for volume in volumes),
            ],
        }
        memory, cpus = self.limits.memory_bytes, self.limits.cpus
        sandbox = _container(SANDBOX, image, module("entry")) | {
            "env": [{"name": "HOME", "value": layout.HOME}],
            "resources": {
                "requests": _resources(
                    min(self.settings.memory_request_bytes, memory), min(self.settings.cpu_request, cpus)
                ),
                "limits": _resources(memory, cpus),
            },
            "volumeMounts": [
                {"name": volume, "mountPath": path, "subPath": path.lstrip("/"), "readOnly": volume == "environment"}
                for volume, (path, _) in volumes.items()
            ],
        }
        impatient = (
            {"key": f"node.kubernetes.io/{taint}", "operator": "Exists", "effect": "NoExecute"}
            | {"tolerationSeconds": NODE_GRACE_SECONDS}
            for taint in ("not-ready", "unreachable")
        )
        # A tenant's name may end in a mark, and a label's value may not.
        valid = {key: value for key, value in labels.items() if value[-1].isalnum()}
        return self._pod(
            {"name": name, "labels": valid, "annotations": dict(labels)},
            SANDBOX,
            containers=[link, sandbox],
            volumes=[
                {"name": LINK} | _in_memory(MIB),
                *({"name": volume} | source for volume, (_, source) in volumes.items()),
            ],
            securityContext=_POD_SECURITY | ({"fsGroup": layout.UID} if claimed else {}),
            hostname=layout.HOSTNAME,
            dnsPolicy="None",
            dnsConfig={"nameservers": ["127.0.0.1"]},
            runtimeClassName=self.limits.runtime,
            nodeSelector=self.settings.node_selector,
            tolerations=[*self.settings.tolerations, *impatient],
        )

    def control(self, name: str, sandbox: Json, image: str) -> Json:
        """An unrestricted pod on the sandbox's node, which runs only the survey and never outlives the sandbox."""
        owner = {"apiVersion": "v1", "kind": "Pod"} | {key: sandbox["metadata"][key] for key in ("name", "uid")}
        wait = ["python3", "-ES", "-c", _WAIT, str(self.settings.start_seconds)]
        return self._pod(
            {"name": name, "ownerReferences": [owner]},
            CONTROL,
            containers=[_container(CONTROL, image, wait) | {"resources": _HELPER_RESOURCES}],
            nodeName=sandbox["spec"]["nodeName"],
            tolerations=sandbox["spec"]["tolerations"],
        )

    def _claim(self, size: int) -> Json:
        """It is made with the pod and deleted with it. An emptyDir on disk has no hard limit, only a later eviction."""
        spec = {
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": self.settings.storage_class,
            "resources": {"requests": {"storage": str(size)}},
        }
        metadata = {"labels": {INSTANCE_LABEL: self.instance}}
        return {"ephemeral": {"volumeClaimTemplate": {"metadata": metadata, "spec": spec}}}

    def _pod(self, metadata: Json, role: str, **spec: Any) -> Json:
        labels = metadata.get("labels", {}) | {INSTANCE_LABEL: self.instance, ROLE_LABEL: role}
        return {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": metadata | {"labels": labels},
            "spec": {
                "restartPolicy": "Never",
                "terminationGracePeriodSeconds": 1,
                "automountServiceAccountToken": False,
                "enableServiceLinks": False,
                "shareProcessNamespace": False,
                "imagePullSecrets": [{"name": secret} for secret in self.settings.image_pull_secrets],
                "securityContext": _POD_SECURITY,
                **spec,
            },
        }


def _container(name: str, image: str, command: list[str]) -> Json:
    return {
        "name": name,
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "command": command,
        "workingDir": layout.AGENT_DIR,
        # The kubelet always mounts this file, writable, from the node's disk. The workload cannot enter /root.
        "terminationMessagePath": "/root/termination-log",
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }


def _in_memory(size: int) -> Json:
    return {"emptyDir": {"medium": "Memory", "sizeLimit": str(size)}}


def _resources(memory: int, cpus: float) -> dict[str, str]:
    return {"memory": str(int(memory)), "cpu": f"{max(1, round(cpus * 1000))}m"}
