"""What a sandbox promises. Each function tries one promise, and returns what it found wrong."""

import json
import os
import re
import secrets
import tempfile
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import SecretStr

from orchestrator.checks import canary
from orchestrator.checks.trial import Trial
from orchestrator.gateway.origins.authority import Authority
from orchestrator.sandbox.client import SandboxLost
from orchestrator.settings.gateway import EgressPolicy
from orchestrator.settings.section import MIB
from sandbox_agent import layout

# The operator's own sizes would take gigabytes to reach, so the engine is tried with small ones.
SMALL = {"memory_bytes": 256 * MIB, "workspace_bytes": 16 * MIB, "scratch_bytes": 8 * MIB}
MOST_PROCESSES = 4096
_WRITABLE = (layout.WORKSPACE, layout.HOME, "/tmp")
# Podman describes itself in the first. The kubelet mounts the second, in a folder that the workload cannot enter.
_ENGINES_OWN = (r"/run/\.containerenv", "/root/termination-log")
_EXPECTED_MOUNT = re.compile(
    "|".join(("/", r"/(proc|sys|dev)(/.*)?", r"/etc/(hosts|hostname|resolv\.conf)", *_ENGINES_OWN, *_WRITABLE))
)
_CANARY_VARIABLE = "FUMEHOOD_DOCTOR_CANARY"
_OUR_FAULT = "This is a fault in Fumehood: report it as SECURITY.md describes."
_AS_ASKED = "Look for a proxy, plugin or admission rule in front of the engine that changes"
_CGROUPS = "Use an engine that runs as root, or a rootless one on cgroup v2, with the controller for"


class Unseen(Exception):
    """The promise cannot be tried from inside this kind of sandbox."""


Attempt = Callable[[Trial], Awaitable[str | None]]


@dataclass(frozen=True, slots=True)
class Promise:
    claim: str
    advice: str
    attempt: Attempt


PROMISES: dict[str, Promise] = {}


def _promise(claim: str, advice: str) -> Callable[[Attempt], Attempt]:
    def register(attempt: Attempt) -> Attempt:
        PROMISES[attempt.__name__] = Promise(claim, advice, attempt)
        return attempt

    return register


@_promise("The sandbox has no network", f"{_AS_ASKED} a container's network.")
async def network(trial: Trial) -> str | None:
    async with canary.listening() as target:
        routed = await trial.probe("network", target.port)
    if target.connections:
        return "The sandbox reached a port on the server's loopback"
    return f"The sandbox has a route through {', '.join(routed)}" if routed else None


@_promise("Nothing runs as root", f"{_AS_ASKED} a container's user.")
async def user(trial: Trial) -> str | None:
    return "A process has root's user or group" if 0 in (await trial.process())["ids"] else None


@_promise("No process has a capability", f"{_AS_ASKED} a container's capabilities.")
async def capabilities(trial: Trial) -> str | None:
    held = (await trial.process())["capabilities"]
    return f"A process may hold the capabilities {held:#x}" if held else None


@_promise("No program can gain privileges", f"{_AS_ASKED} the option no-new-privileges.")
async def privileges(trial: Trial) -> str | None:
    return None if (await trial.process())["no_new_privileges"] else "Set-user-ID programs would gain privileges"


@_promise(
    "System calls are filtered",
    "Restore the engine's default seccomp profile (seccomp-profile in Docker's daemon.json, seccomp_profile in "
    "Podman's containers.conf), or use gVisor.",
)
async def syscalls(trial: Trial) -> str | None:
    facts = await trial.process()
    return None if facts["seccomp"] or facts["gvisor"] else "There is no seccomp filter"


@_promise("The kernel is gVisor's", "Point the engine's runtime of that name at the runsc program.")
async def runtime(trial: Trial) -> str | None:
    chosen = trial.settings.sandbox.runtime or ""
    if not re.search("runsc|gvisor", chosen, re.IGNORECASE):
        raise Unseen("sandbox.runtime does not name gVisor")
    return None if (await trial.process())["gvisor"] else f"The runtime {chosen} is not gVisor"


@_promise("The root filesystem is read-only", f"{_AS_ASKED} the read-only option.")
async def root(trial: Trial) -> str | None:
    return None if (await trial.probe("files", ""))["read_only"] else "The root filesystem is mounted for writing"


@_promise(
    "No folder of the host is mounted",
    "Remove the engine's default mounts (Podman's are in mounts.conf and containers.conf), and any hook that adds one.",
)
async def mounts(trial: Trial) -> str | None:
    with tempfile.NamedTemporaryFile(prefix="fumehood-canary-") as file:
        facts = await trial.probe("files", file.name)
    if facts["sees_canary"]:
        return "The sandbox can see the server's temporary folder"
    unexpected = [path for path in facts["mounts"] if not _EXPECTED_MOUNT.fullmatch(path)]
    if facts["secrets_are_masked"] and "/run/secrets" in unexpected:
        unexpected.remove("/run/secrets")
    return f"The sandbox has a mount at {', '.join(unexpected)}" if unexpected else None


@_promise(
    "No secret is in its environment",
    "Take the variable out of the image, or of whatever adds it to containers (on Podman, `env` in containers.conf).",
)
async def environment(trial: Trial) -> str | None:
    os.environ[_CANARY_VARIABLE] = secrets.token_hex(16)
    try:
        inside = (await trial.probe("process"))["environment"]
    finally:
        known = [os.environ.pop(_CANARY_VARIABLE), *_secrets_in(trial.settings.model_dump())]
    # A short value, such as a provider's header "1", would be found everywhere.
    leaks = [name for name, value in inside.items() if any(len(each) >= 8 and each in value for each in known)]
    return f"A secret of the server's is in {', '.join(leaks)}" if leaks else None


@_promise("A provider's key stays outside", _OUR_FAULT)
async def keys(trial: Trial) -> str | None:
    body = json.dumps({"model": canary.MODEL, "messages": [{"role": "user", "content": "hello"}]})
    async with canary.listening() as target:
        _, reply = await _ask(trial, target, EgressPolicy(), "POST", "/model/v1/chat/completions", body)
    if target.key not in target.heard:
        return f"The gateway did not relay a model call: {reply[:200]}"
    return "A key that the provider echoed reached the sandbox" if target.key in reply else None


@_promise("An inspected origin's credential stays outside", _OUR_FAULT)
async def credentials(trial: Trial) -> str | None:
    host, authority, own = "canary.invalid", Authority.new(), secrets.token_hex(16)
    headers = {"authorization": own, "cookie": own}
    async with canary.listening() as target:
        rule = {"url": f"https://{host}", "mirror": f"http://127.0.0.1:{target.port}", "token": target.key}
        policy = EgressPolicy.model_validate({"api": {"canary": rule | {"allow": ["GET /listed/**"]}}})
        asking = ("inspected", layout.GATEWAY_PORT, host, authority.certificate.decode())
        visitor = canary.Visitor(target, policy, authority)
        await trial.probe(*asking, "/listed/%2e%2e/unlisted", headers, visitor=visitor)
        if target.connections:
            return "The sandbox reached a path that is not listed"
        reply = await trial.probe(*asking, "/listed/page", headers, visitor=visitor)
    if target.key not in target.heard:
        return f"The gateway did not relay a listed request: {reply[:200]}"
    if own in target.heard:
        return "The sandbox's own credential reached the origin"
    return "A credential that the origin echoed reached the sandbox" if target.key in reply else None


@_promise("Only listed hosts are reached", _OUR_FAULT)
async def egress(trial: Trial) -> str | None:
    async with canary.listening() as target:
        host, loopback = f"127.0.0.1:{target.port}", ("127.0.0.1",)
        for policy, fault in (
            (EgressPolicy(private_addresses=loopback), "a host that is not listed"),
            (EgressPolicy(hosts=(host,)), "a private address that is not listed"),
        ):
            await _ask(trial, target, policy, "GET", f"http://{host}/")
            if target.connections:
                return f"The sandbox reached {fault}"
        policy = EgressPolicy(hosts=(host,), private_addresses=loopback)
        status, reply = await _ask(trial, target, policy, "GET", f"http://{host}/")
    return None if status == canary.STATUS else f"A listed host was not reached: {reply[:200]}"


@_promise("Files are limited", f"{_AS_ASKED} tmpfs mounts or their size option.")
async def disk(trial: Trial) -> str | None:
    sizes = dict.fromkeys(_WRITABLE, SMALL["scratch_bytes"] + MIB) | {layout.WORKSPACE: SMALL["workspace_bytes"] + MIB}
    took = await trial.limited(**SMALL).probe("fill", sizes)
    return f"A file larger than the limit fitted in {', '.join(took)}" if took else None


@_promise("Memory is limited", f"{_CGROUPS} memory. On a host with swap, turn on swap accounting.")
async def memory(trial: Trial) -> str | None:
    try:
        survived = await trial.limited(**SMALL).probe("allocate", SMALL["memory_bytes"] + 32 * MIB)
    except SandboxLost as lost:
        if not lost.out_of_memory:
            raise
        return None  # Under gVisor the limit ends the whole sandbox.
    return "A process took more memory than the limit" if survived else None


@_promise("Processes are limited", f"{_CGROUPS} pids.")
async def processes(trial: Trial) -> str | None:
    limit = min(trial.settings.sandbox.processes, MOST_PROCESSES)
    gvisor = (await trial.process())["gvisor"]
    trial = trial.limited(processes=limit)
    try:
        return f"The sandbox started more than {limit} processes" if await trial.probe("spawn", limit + 1) else None
    except SandboxLost as lost:
        if not gvisor or lost.out_of_memory or lost.misbehaved:
            raise
        return None  # gVisor's own threads count too, and it ends when it cannot start one.


@_promise("CPU time is limited", f"{_CGROUPS} cpu.")
async def cpu(trial: Trial) -> str | None:
    facts = await trial.process()
    if facts["gvisor"]:
        raise Unseen("gVisor does not show the host's quota")
    return None if facts["cpu_quota"][:1].isdigit() else "The sandbox's control group has no CPU quota"


async def _ask(trial: Trial, target: canary.Canary, policy: EgressPolicy, *request: str) -> Any:
    return await trial.probe("request", layout.GATEWAY_PORT, *request, visitor=canary.Visitor(target, policy))


def _secrets_in(value: object) -> Iterator[str]:
    if isinstance(value, SecretStr):
        yield value.get_secret_value()
    elif isinstance(value, str) and (login := re.match(r"https?://[^/:]*:([^/]+)@", value)):
        yield login[1]
    elif isinstance(value, dict):
        for each in value.values():
            yield from _secrets_in(each)
