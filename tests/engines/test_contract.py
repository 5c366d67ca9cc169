"""The engines' contract, on Docker 26 and Podman 5, with the workspace in memory and on disk."""

import secrets

import pytest

from orchestrator.sandbox.docker_engine import DockerEngine
from orchestrator.settings.sandbox import DockerSettings
from tests.sandbox import test_engine

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

globals().update({name: test for name, test in vars(test_engine).items() if name.startswith("test_")})


@pytest.fixture(params=["memory", "disk"])
def engine(request, newer):
    limits = test_engine.LIMITS.model_copy(update={"workspace_medium": request.param})
    return DockerEngine(DockerSettings(), limits, secrets.token_hex(6))


@pytest.fixture
def image():
    return "fumehood/base"


@pytest.mark.parametrize("engine", ["memory"], indirect=True)
@test_engine.contract
async def test_files_count_as_memory_used(engine, image):
    await test_engine.test_files_count_as_memory_used(engine, image)


@test_engine.contract
async def test_nothing_of_the_host_is_inside(engine, image):
    look = "env; cat /etc/hosts /run/.containerenv /run/secrets/*; getent hosts $(uname -n)"
    async with test_engine.started(engine, image) as sandbox:
        seen = (await test_engine.shell(sandbox, look)).decode()
    assert "planted" not in seen and "sandbox\n" in seen


@test_engine.contract
async def test_only_folders_with_a_limit_can_be_written(engine, image):
    look = "find / -path /proc -prune -o -path /sys -prune -o -type d -writable -print 2>/dev/null"
    async with test_engine.started(engine, image) as sandbox:
        writable = set((await test_engine.shell(sandbox, look)).decode().split())
    assert writable - {"/dev/mqueue"} == {"/workspace", "/home/agent", "/tmp", "/dev/shm"}


@test_engine.contract
async def test_the_workspace_is_the_agents_and_notices_every_read(engine, image):
    look = "stat -c %u:%g .; ls -A; grep ' /workspace ' /proc/self/mounts"
    async with test_engine.started(engine, image) as sandbox:
        owner, mount = (await test_engine.shell(sandbox, look)).decode().splitlines()
    options = set(mount.split()[3].split(","))
    assert owner == "1000:1000"
    assert {"nosuid", "nodev"} <= options and not {"relatime", "noatime"} & options


@test_engine.contract
async def test_the_number_of_files_is_bounded(engine, image):
    most = test_engine.LIMITS.workspace_files
    async with test_engine.started(engine, image) as sandbox:
        made = int(await test_engine.shell(sandbox, f"seq {2 * most} | xargs touch 2>/dev/null; ls | wc -l"))
        assert most - 16 < made <= most
        assert "workspace_files" in (await sandbox.status()).exhausted


@test_engine.contract
async def test_the_workload_cannot_open_the_link_and_has_terminals_of_its_own(engine, image):
    script = """for way in /proc/1/fd/0 /proc/1/fd/1 /dev/console /dev/tty /dev/pts/0; do
        (exec 3<> $way) 2>/dev/null && echo opened $way
    done; python3 -c 'import os; os.openpty(); print("own")'"""
    async with test_engine.started(engine, image) as sandbox:
        assert await test_engine.shell(sandbox, script) == b"own\n"
