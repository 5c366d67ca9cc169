"""What is particular to pods, beyond the engines' contract."""

import asyncio
import io
import json
import random
import tarfile

import pytest

from orchestrator.sandbox.client import Handle, SandboxLost
from orchestrator.sandbox.engine import EngineError, Mount
from sandbox_agent import link
from tests.kubernetes import node
from tests.sandbox.test_engine import client, contract, shell, started

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


async def say_hello(engine, handle, epoch):
    attachment = await engine.attach(handle.name)
    end = link.Link(bytes.fromhex(handle.marker), epoch)
    end.send(link.Kind.HELLO, 0, json.dumps({"version": link.VERSION, "patience": 600}).encode())
    await attachment.write(end.outgoing(0))
    return attachment


def environment(*members):
    """Each member is a name, and content or the target of a symbolic link."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, content in members:
            member = tarfile.TarInfo(f"env/tools/{name}")
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
            member.size, member.mode = len(content), 0o755
            tar.addfile(member, io.BytesIO(content))
    return Mount("/env/tools", buffer.tell(), "key", lambda: iter([buffer.getvalue()]))


async def shell_with(engine, image, mount, script):
    sandbox = client(engine, Handle((await engine.image(image)).id))
    try:
        await engine.start(sandbox.handle.name, sandbox.handle.image, mount)
        sandbox.adopt()
        return (await shell(sandbox, script)).decode()
    finally:
        await sandbox.remove()


@contract
async def test_the_newest_epoch_wins_between_replicas(new_engine, image):
    one, other = new_engine(), new_engine()
    async with started(one, image) as first:
        await first.status()
        await first.detach()
        older = await say_hello(one, first.handle, 2 << 32)
        assert await older.read()
        newest = client(other, first.handle, boot=3)
        newest.adopt()
        try:
            assert await shell(newest, "echo taken") == b"taken\n"
            while await older.read():
                pass
            async with newest.calling("write") as undisturbed:
                stale = await say_hello(one, first.handle, (2 << 32) + 1)
                assert await stale.read() == b""
                undisturbed.write_eof()
                assert await undisturbed.read() == b""
        finally:
            await newest.detach()


@contract
async def test_an_instance_sees_only_its_own_pods(release, engine, new_engine, image):
    stranger = new_engine(instance="stranger")
    async with started(engine, image) as sandbox:
        assert await stranger.names() == set()
        await stranger.remove(sandbox.handle.name)
        assert await shell(sandbox, "echo alive") == b"alive\n"
        assert release.cluster.pods(release.sandboxes, "fumehood.role=control") == []


@contract
async def test_processes_are_bounded_and_the_sandbox_can_be_taken_over_at_the_bound(engine, image):
    fill = """if True:
        import os, time
        count = 0
        try:
            while os.fork():
                count += 1
            os._exit(0)
        except BlockingIOError:
            print(count, flush=True)
            time.sleep(600)
    """
    async with started(engine, image) as first:
        await first.spawn("job", ("python3", "-c", fill), {}, 99)
        async with first.calling("stdio", name="job") as stream:
            stream.channel.report_stored(0)
            assert node.POD_PIDS_LIMIT - 20 < int(await stream.read()) < node.POD_PIDS_LIMIT
        await first.detach()
        second = client(engine, first.handle, boot=2)
        second.adopt()
        try:
            assert await shell(second, "echo free") == b"free\n"
        finally:
            await second.detach()


@contract
async def test_the_folders_belong_to_the_workload(engine, image):
    async with started(engine, image) as sandbox:
        script = "stat -c '%u %a' . ~ /tmp; git init -q 2>/dev/null; git status --short"
        assert await shell(sandbox, script) == b"1000 700\n" * 3


@contract
async def test_an_environment_is_read_only(engine, image):
    mount = environment(
        ("bin/hello", b"#!/bin/sh\necho hello\n"),
        ("bin/python", "/usr/bin/python3"),
        ("large", random.Random(1).randbytes(20 << 20)),
    )
    script = "cd /env/tools; bin/hello; bin/python -c 'print(1)'; wc -c < large; touch new"
    *lines, refusal = (await shell_with(engine, image, mount, script)).splitlines()
    assert lines == ["hello", "1", str(20 << 20)] and "Read-only file system" in refusal


@contract
async def test_an_environment_is_not_unpacked_through_a_link(engine, image):
    with pytest.raises(EngineError, match="command failed"):
        await shell_with(engine, image, environment(("out", "/link"), ("out/file", b"text")), "true")


@contract
async def test_a_build_has_a_bounded_folder(engine, image):
    script = f"cd /env/tools; echo text > file; cat file; head -c {9 << 20} /dev/zero > big"
    written, refusal = (await shell_with(engine, image, Mount("/env/tools", 8 << 20), script)).splitlines()
    assert written == "text" and "No space left" in refusal


@contract
async def test_a_runtime_class_is_used_and_must_exist(release, new_engine, image, instance):
    with pytest.raises(EngineError, match="refused"):
        await new_engine(runtime="missing").check()
    runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "own"}, "handler": "second"}
    release.kubectl("apply", "--filename=-", input=json.dumps(runtime))
    async with started(new_engine(runtime="own"), image) as sandbox:
        assert await shell(sandbox, "echo runs") == b"runs\n"
        assert [pod["spec"]["runtimeClassName"] for pod in release.pods(instance)] == ["own"]


@contract
async def test_a_pod_that_no_node_takes_says_so(new_engine, image):
    with pytest.raises(EngineError, match="found no node"):
        async with started(new_engine({"node_selector": {"kind": "absent"}, "start_seconds": 3}), image):
            pass


@contract
async def test_a_sandbox_outlasts_a_break_in_the_way_to_the_api(cluster, engine, image):
    async with started(engine, image) as sandbox:
        await shell(sandbox, "echo kept > file")
        with cluster.firewall("OUTPUT", f"-d {node.API} -p tcp --dport 443 -j REJECT --reject-with tcp-reset"):
            waiting = asyncio.create_task(shell(sandbox, "cat file"))
            with pytest.raises(EngineError, match="does not answer"):
                await engine.names()
        assert await waiting == b"kept\n"


@contract
async def test_an_evicted_sandbox_is_lost(release, engine, image, instance):
    async with started(engine, image) as sandbox:
        await sandbox.status()
        [pod] = release.pods(instance)
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod["metadata"]["name"]}}
        where = f"/api/v1/namespaces/{release.sandboxes}/pods/{pod['metadata']['name']}/eviction"
        release.cluster.api.post(where, json=eviction).raise_for_status()
        with pytest.raises(SandboxLost, match="stopped unexpectedly"):
            while True:
                await sandbox.status()
