"""What is particular to Docker, beyond the contract of every engine."""

import asyncio
import json
import secrets

import docker
import pytest

from orchestrator.sandbox.client import Handle, SandboxLost
from orchestrator.sandbox.docker_engine import DockerEngine
from orchestrator.settings.sandbox import DockerSettings
from tests.sandbox.test_engine import LIMITS, client, contract, shell, started
from tests.security.doubles import change_containers

IMAGE = "fumehood/base"
# Docker attaches to a stopped container without complaint, so each of these could leave a reader waiting for ever.
EXITS = ("exit 1", "sleep 0.02", "head -c 1 >/dev/null", "head -c 1 >/dev/null; echo not a frame")


def new_engine():
    return DockerEngine(DockerSettings(), LIMITS, secrets.token_hex(6))


@contract
@pytest.mark.parametrize("rounds", [len(EXITS), pytest.param(100, marks=pytest.mark.slow)])
async def test_a_container_that_exits_before_or_during_attach(monkeypatch, rounds):
    engine = new_engine()
    await engine.check()
    for number in range(rounds):
        sandbox = client(engine, Handle(IMAGE))
        with monkeypatch.context() as patch:
            change_containers(patch, entrypoint=["sh", "-c", EXITS[number % len(EXITS)]])
            try:
                await sandbox.start()
                async with asyncio.timeout(25):  # Less than the wait for a hello, which would also end it.
                    with pytest.raises(SandboxLost, match="stopped unexpectedly"):
                        await sandbox.status()
            finally:
                await sandbox.remove()
    assert await engine.names() == set()


@contract
async def test_another_instance_cannot_touch_a_sandbox():
    engine, other = new_engine(), new_engine()
    async with started(engine, IMAGE) as sandbox:
        assert await other.names() == set()
        assert not (await other.presence(sandbox.handle.name)).running
        await other.remove(sandbox.handle.name)
        assert await shell(sandbox, "echo here") == b"here\n"


@contract
async def test_the_engine_keeps_no_output_and_mounts_nothing():
    async with started(new_engine(), IMAGE) as sandbox:
        [container] = docker.from_env().containers.list(filters={"name": sandbox.handle.name})
    assert container.attrs["HostConfig"]["LogConfig"]["Type"] == "none"
    assert container.attrs["Mounts"] == []
    assert sandbox.handle.marker not in str(container.attrs)


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_repeated_status_still_names_the_limit_that_was_hit():
    async with started(DockerEngine(DockerSettings(), LIMITS, secrets.token_hex(6)), "fumehood/base") as sandbox:
        await shell(sandbox, "python3 -c 'b\"x\" * 10**9'")
        answers = [json.loads(await sandbox.request("status", id=call))["exhausted"] for call in ("a", "a", "b")]
    assert answers == [["memory"], ["memory"], []]


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_only_the_layer_containers_of_replicas_that_have_gone_are_removed():
    instance, containers = secrets.token_hex(6), docker.from_env().containers
    labels = {"fumehood.instance": instance, "fumehood.mount": "key"}
    for boot in (1, 2):
        containers.create("fumehood/base", ["true"], name=f"fumehood-layer-{boot}-{instance}", labels=labels)
    engine, own = DockerEngine(DockerSettings(), LIMITS, instance), {"label": f"fumehood.instance={instance}"}
    await engine.prune_mounts((), of_peers=("2-",))
    left = [each.name for each in containers.list(all=True, filters=own)]
    await engine.prune_mounts((), of_peers=())
    assert left == [f"fumehood-layer-2-{instance}"] and not containers.list(all=True, filters=own)
