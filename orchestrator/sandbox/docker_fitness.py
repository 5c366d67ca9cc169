"""Whether an engine can keep a sandbox's promises, from what it says of itself, and its own remedy if not. No I/O."""

from collections.abc import Mapping
from typing import Any

from orchestrator.sandbox.engine import EngineError
from orchestrator.settings.sandbox import SandboxSettings

Info = Mapping[str, Any]

# Docker's word for each limit, and the controller that Podman lists.
_LIMITS = {"memory": ("MemoryLimit", "memory"), "process": ("PidsLimit", "pids"), "CPU": ("CpuCfsQuota", "cpu")}
_FIRST_WITH_BUILTIN_SECCOMP = 23
_BOOT_V2 = "boot the host with cgroup v2 (systemd.unified_cgroup_hierarchy=1)"
_DELEGATE = (
    "put `Delegate=cpu memory pids` under [Service] in /etc/systemd/system/user@.service.d/delegate.conf, "
    "run `systemctl daemon-reload`, and log in again"
)


def check(info: Info, podman: Info | None, limits: SandboxSettings) -> None:
    """`podman` is the `host` of Podman's own description. In Docker's format it claims limits that it would drop."""
    if info.get("OSType", "linux") != "linux":
        raise EngineError("The container engine runs Windows containers: switch Docker Desktop to Linux containers.")
    if str(info.get("DockerRootDir")).startswith("/var/snap/"):
        raise EngineError(
            "Docker from snap cannot start a container with no-new-privileges: remove the snap, and install Docker "
            "Engine with apt (https://docs.docker.com/engine/install/)."
        )
    if missing := [f"{limit} limit" for limit in _LIMITS if not _enforces(limit, info, podman)]:
        raise EngineError(
            f"The container engine cannot enforce the {' or the '.join(missing)}: {_for_limits(info, podman)}."
        )
    if remedy := _for_seccomp(info, podman):
        raise EngineError(f"The container engine cannot enforce the seccomp filter: {remedy}.")
    if limits.runtime and limits.runtime not in info["Runtimes"]:
        where = "[engine.runtimes] in containers.conf" if podman else "`runtimes` in daemon.json"
        raise EngineError(
            f"The container engine has no runtime {limits.runtime!r} (sandbox.runtime): "
            f"add it to {where}, and restart the engine."
        )
    if podman and _forbids_signals(info, podman, limits):
        raise EngineError(
            "With crun under AppArmor, Podman lets no process of a sandbox stop another: install runc, and set "
            'sandbox.runtime to "runc".'
        )
    if limits.workspace_medium == "disk" and (_option(info, "rootless") or _option(info, "userns")):
        raise EngineError(
            "An engine that is rootless or remaps users cannot cap a workspace on disk: use one that runs as root "
            'without userns-remap, or set sandbox.workspace_medium to "memory".'
        )


def needs_builtin_seccomp(info: Info) -> bool:
    """Docker Desktop filters nothing unless a container asks."""
    return _option(info, "seccomp").endswith("profile=unconfined")


def _enforces(limit: str, info: Info, podman: Info | None) -> bool:
    key, controller = _LIMITS[limit]
    if podman is None:
        return bool(info.get(key)) and info.get("CgroupDriver") != "none"
    if _option(info, "rootless") and (podman["cgroupVersion"], podman["cgroupManager"]) != ("v2", "systemd"):
        return False
    return controller in (podman["cgroupControllers"] or ())


def _forbids_signals(info: Info, podman: Info, limits: SandboxSettings) -> bool:
    """With no-new-privileges, crun stacks its own profile on Podman's, whose rule for signals then matches no peer."""
    confined = _option(info, "apparmor") and not _option(info, "rootless")
    return bool(confined) and (limits.runtime or podman["ociRuntime"]["name"]) == "crun"


def _for_limits(info: Info, podman: Info | None) -> str:
    if not _option(info, "rootless"):
        return (
            "turn on the memory, pids and cpu controllers in its host's kernel (cgroup_enable=memory on a Raspberry "
            "Pi). An engine in a container needs them delegated, on cgroup v2"
        )
    as_root = (
        "use the system's Podman (`sudo systemctl enable --now podman.socket`)" if podman else "run Docker as root"
    )
    if str(info.get("CgroupVersion")) != "2":
        return f"{_BOOT_V2}, which a rootless engine needs, or {as_root}"
    if (podman["cgroupManager"] if podman else info.get("CgroupDriver")) != "systemd":
        unit = "podman.socket" if podman else "docker"
        return f"install dbus-user-session and start it with `systemctl --user start {unit}`, or {as_root}"
    return _DELEGATE


def _for_seccomp(info: Info, podman: Info | None) -> str | None:
    if not _option(info, "seccomp") or (podman and not podman["security"]["seccompEnabled"]):
        return "use a kernel and a build of the engine that have seccomp"
    if podman and podman["security"]["seccompProfilePath"] == "unconfined":
        return "take seccomp_profile out of containers.conf"
    major = str(info.get("ServerVersion")).partition(".")[0]
    if needs_builtin_seccomp(info) and not (major.isdigit() and int(major) >= _FIRST_WITH_BUILTIN_SECCOMP):
        return f"take seccomp-profile out of daemon.json, or use Docker {_FIRST_WITH_BUILTIN_SECCOMP} or newer"
    return None


def _option(info: Info, name: str) -> str:
    options: list[str] = info.get("SecurityOptions") or []
    return next((option for option in options if option.partition(",")[0] == f"name={name}"), "")
