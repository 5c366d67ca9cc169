"""`fumehood doctor` passes on a sound engine, and each check fails once its protection is taken away."""

import asyncio
import json
import os
import tempfile

import docker
import pytest

from orchestrator.checks.doctor import attempt, examine
from orchestrator.checks.promises import PROMISES
from orchestrator.checks.trial import Trial
from orchestrator.gateway import egress, network
from orchestrator.gateway.credentials import Secrets
from orchestrator.gateway.origins import relay
from orchestrator.settings.server import Settings
from tests.security.doubles import change_containers, derived_image, engine_that_reports
from tests.support.server import Server

IMAGE = "fumehood/base"
PLANTED = "planted-provider-key-0123456789"
UNSIZED = dict.fromkeys(("/workspace", "/home/agent", "/tmp"), "uid=1000,size=64m")
# The check, the engine's options without its protection, and words of the finding.
TAKEN_AWAY = [
    ("network", {"host_config": {"NetworkMode": "host"}}, "reached a port on the server's loopback"),
    ("user", {"user": "1000:0"}, "root's user or group"),
    ("capabilities", {"host_config": {"CapAdd": ["CHOWN"]}}, "capabilities 0x1"),
    ("privileges", {"host_config": {"SecurityOpt": []}}, "Set-user-ID"),
    ("syscalls", {"host_config": {"SecurityOpt": ["seccomp=unconfined"]}}, "no seccomp filter"),
    ("root", {"host_config": {"ReadonlyRootfs": False}}, "mounted for writing"),
    ("environment", {"environment": {"NOTE": f"Bearer {PLANTED}"}}, "is in NOTE"),
    ("disk", {"host_config": {"Tmpfs": UNSIZED}}, "/workspace, /home/agent, /tmp"),
    ("memory", {"host_config": {"Memory": 0, "MemorySwap": 0}}, "more memory than the limit"),
    ("processes", {"host_config": {"PidsLimit": 0}}, "more than 100 processes"),
    ("cpu", {"host_config": {"NanoCpus": 0}}, "no CPU quota"),
]
UNDER_GVISOR = ("capabilities", "root", "disk", "memory", "processes")


def finding(check, runtime=None):
    settings = Settings(anthropic_api_key=PLANTED, sandbox={"processes": 100, "runtime": runtime})
    return asyncio.run(attempt(Trial(settings, IMAGE), check))


def fails(found, words):
    assert (found.result, words in found.text, bool(found.advice)) == ("failed", True, True), found


def last_finding(base=None, **settings):
    async def findings():
        return [found async for found in examine(Settings(**settings), base)]

    return asyncio.run(findings())[-1]


@pytest.mark.parametrize(
    ("runtime", "skipped"), [(None, "runtime"), pytest.param("runsc", "cpu", marks=pytest.mark.slow)]
)
def test_it_passes(tmp_path, runtime, skipped):
    server = Server(tmp_path, sandbox__runtime=runtime)
    ran = server.command("doctor", "--json")
    assert ran.returncode == 0, ran.stdout + ran.stderr
    expected = dict.fromkeys(("engine", "image", "start", *PROMISES), "ok") | {skipped: "skipped"}
    assert {found["check"]: found["result"] for found in json.loads(ran.stdout)} == expected
    assert not server.data.exists()


def test_every_check_is_tested():
    assert {check for check, _, _ in TAKEN_AWAY} | {"runtime", "mounts", "keys", "credentials", "egress"} == set(
        PROMISES
    )


@pytest.mark.parametrize(("check", "change", "words"), TAKEN_AWAY, ids=[row[0] for row in TAKEN_AWAY])
def test_a_protection_that_the_engine_drops(monkeypatch, check, change, words):
    change_containers(monkeypatch, **change)
    fails(finding(check), words)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("check", "change", "words"), [row for row in TAKEN_AWAY if row[0] in UNDER_GVISOR], ids=UNDER_GVISOR
)
def test_a_protection_that_the_engine_drops_under_gvisor(monkeypatch, check, change, words):
    change_containers(monkeypatch, **change)
    fails(finding(check, "runsc"), words)


def test_another_runtime_under_gvisors_name(monkeypatch):
    change_containers(monkeypatch, {"Runtime": "runc"})
    fails(finding("runtime", "runsc"), "is not gVisor")


@pytest.mark.parametrize(("at", "words"), [("/mnt", "a mount at /mnt"), (None, "the server's temporary folder")])
def test_a_folder_of_the_host(monkeypatch, tmp_path, at, words):
    tmp_path.chmod(0o755)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    change_containers(monkeypatch, {"Binds": [f"{tmp_path}:{at or tmp_path}:ro"]})
    fails(finding("mounts"), words)


def test_the_servers_environment_passed_on(monkeypatch):
    create = docker.APIClient.create_container

    def leaking(api, image, **asked):
        return create(api, image, **asked | {"environment": {"COPIED": os.environ["FUMEHOOD_DOCTOR_CANARY"]}})

    monkeypatch.setattr(docker.APIClient, "create_container", leaking)
    fails(finding("environment"), "is in COPIED")


def test_a_gateway_that_passes_on_an_echoed_key(monkeypatch):
    monkeypatch.setattr(Secrets, "from_error", lambda _, data: data)
    fails(finding("keys"), "reached the sandbox")
    fails(finding("credentials"), "reached the sandbox")


def test_a_gateway_that_passes_on_a_cookie_or_takes_a_path_as_it_comes(monkeypatch):
    monkeypatch.setattr(relay, "_PASSED", {"cookie"})
    fails(finding("credentials"), "own credential reached the origin")
    monkeypatch.setattr(relay, "normal_path", str)
    fails(finding("credentials"), "a path that is not listed")


def test_a_gateway_that_ignores_the_host_list(monkeypatch):
    monkeypatch.setattr(egress, "listed", lambda *_: True)
    fails(finding("egress"), "a host that is not listed")


def test_a_gateway_that_takes_any_address_for_public(monkeypatch):
    monkeypatch.setattr(network, "is_public", lambda *_: True)
    fails(finding("egress"), "a private address that is not listed")


def test_a_sandbox_that_cannot_start(monkeypatch):
    change_containers(monkeypatch, entrypoint=["false"])
    fails(last_finding(), "No sandbox could be run: the sandbox stopped unexpectedly")
    fails(finding("memory"), "did not finish")  # A death is not taken for the limit at work.


@pytest.mark.parametrize(
    ("instruction", "words"), [("VOLUME /data", "declares a VOLUME"), ("LABEL fumehood.agent.version=0", "agent")]
)
def test_an_unfit_image(instruction, words):
    with derived_image(IMAGE, instruction) as tag:
        fails(last_finding("codex", bases={"codex": {"image": tag}}), words)


def test_an_image_that_is_not_built():
    found = last_finding("codex", bases={"codex": {"image": "fumehood/never-built"}})
    fails(found, "not built")
    assert "fumehood images build codex" in found.advice


@pytest.mark.parametrize(
    ("info", "words"),
    [
        ({"MemoryLimit": False}, "memory limit"),
        ({"PidsLimit": False}, "process limit"),
        ({"CpuCfsQuota": False}, "CPU limit"),
        ({"SecurityOptions": None}, "seccomp filter"),
        ({"SecurityOptions": ["name=seccomp,profile=unconfined"]}, "seccomp filter"),
        ({}, "no runtime 'runsc'"),
    ],
)
def test_an_engine_that_cannot_enforce_the_limits(info, words):
    with engine_that_reports(**info) as host:
        fails(last_finding(docker={"host": host}, sandbox={"runtime": "runsc"}), words)


ROOTLESS = {"SecurityOptions": ["name=seccomp,profile=builtin", "name=rootless"], "CgroupVersion": "2"}
UNFILTERED = {"security": {"seccompEnabled": True, "seccompProfilePath": "unconfined"}}


@pytest.mark.parametrize(
    ("info", "remedy"),
    [
        ({"DockerRootDir": "/var/snap/docker/common/var-lib-docker"}, "Remove the snap"),
        ({"OSType": "windows"}, "to Linux containers"),
        ({"MemoryLimit": False}, "cgroup_enable=memory"),
        ({"SecurityOptions": ["name=seccomp,profile=unconfined"], "ServerVersion": "20.10.24"}, "Docker 23 or newer"),
        (ROOTLESS | {"CgroupVersion": "1", "CgroupDriver": "none"}, "or run Docker as root"),
        (ROOTLESS | {"CgroupDriver": "none"}, "systemctl --user start docker"),
        (ROOTLESS | {"CgroupDriver": "systemd", "CpuCfsQuota": False}, "Delegate=cpu memory pids"),
        # Podman says in Docker's format that it has every limit, whatever it has.
        (ROOTLESS | {"CgroupVersion": "1", "podman": {"cgroupVersion": "v1"}}, "the system's Podman"),
        (ROOTLESS | {"podman": {"cgroupManager": "cgroupfs"}}, "systemctl --user start podman.socket"),
        (ROOTLESS | {"podman": {"cgroupControllers": ["memory", "pids"]}}, "Delegate=cpu memory pids"),
        ({"podman": UNFILTERED}, "out of containers.conf"),
        ({"podman": {}}, "[engine.runtimes] in containers.conf"),
    ],
)
def test_each_engine_is_given_its_own_remedy(info, remedy):
    with engine_that_reports(**info) as host:
        found = last_finding(docker={"host": host}, sandbox={"runtime": "runsc"})
    assert (found.check, found.result) == ("engine", "failed") and remedy in found.advice, found


@pytest.mark.parametrize(
    ("options", "runtime", "refused"),
    [
        (["apparmor"], None, True),
        (["apparmor"], "runc", False),
        (["apparmor", "rootless"], None, False),
        ([], None, False),
    ],
)
def test_podman_is_refused_where_a_cancel_could_not_stop_a_process(options, runtime, refused):
    security = [f"name={name}" for name in ("seccomp,profile=default", *options)]
    with engine_that_reports(podman={}, SecurityOptions=security, Runtimes={"crun": {}, "runc": {}}) as host:
        found = last_finding(docker={"host": host}, sandbox={"runtime": runtime})
    assert ('set sandbox.runtime to "runc"' in found.advice) == refused, found


@pytest.mark.parametrize("option", ["name=rootless", "name=userns"])
def test_an_engine_that_cannot_cap_a_disk(option):
    with engine_that_reports(SecurityOptions=["name=seccomp,profile=builtin", option]) as host:
        fails(last_finding(docker={"host": host}, sandbox={"workspace_medium": "disk"}), "cannot cap a workspace")


@pytest.mark.slow
@pytest.mark.parametrize("command", ["serve", "doctor"])
def test_the_commands_refuse_such_an_engine(tmp_path, provider, command):
    with engine_that_reports(MemoryLimit=False, PidsLimit=False) as host:
        ran = Server(tmp_path, provider, docker__host=host).command(command)
    said = ran.stdout + ran.stderr
    assert ran.returncode == 1
    assert "cannot enforce the memory limit or the process limit" in said and "cgroup v2" in said
    assert "Traceback" not in said and "is serving" not in said
