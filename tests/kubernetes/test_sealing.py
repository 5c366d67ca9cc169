"""A pod gets no work until it is shown to be sealed. Every address here exists only in the test cluster."""

import io
import json
import secrets
import socket
from contextlib import closing

import docker
import pytest

from orchestrator.sandbox.client import Handle, SandboxLost
from orchestrator.sandbox.engine import EngineError
from tests.kubernetes import node
from tests.sandbox.test_engine import client, contract, output_after_a_handover, shell, started

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


async def refusal(engine, image):
    with pytest.raises(EngineError) as caught:
        async with started(engine, image):
            pass
    return str(caught.value)


@contract
@pytest.mark.parametrize(
    ("leak", "reached"),
    [
        (f"-d {node.CANARY}", "the server's canary"),
        (f"-d {node.NODE}", "its node"),
        (f"-d {node.DNS} -p udp", "the cluster's DNS"),
        (f"-d {node.DNS} -p tcp", "the cluster's DNS"),
    ],
)
async def test_one_leak_is_enough_to_refuse_a_pod(cluster, engine, image, leak, reached):
    with cluster.firewall("leaks", f"{leak} -j ACCEPT"):
        assert f"a pod reached {reached}. " in await refusal(engine, image)


@contract
async def test_a_plugin_that_always_allows_the_node_is_told_what_to_set(cluster, release, engine, new_engine, image):
    runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "own"}, "handler": "second"}
    release.kubectl("apply", "--filename=-", input=json.dumps(runtime))
    with cluster.firewall("leaks", f"-d {node.NODE} -j ACCEPT"):
        assert "sandboxes.runtimeClassName in the chart) to a RuntimeClass with no" in await refusal(engine, image)
        assert "take the network away from the RuntimeClass own" in await refusal(new_engine(runtime="own"), image)


@contract
async def test_a_runtime_with_no_network_needs_no_policy(cluster, new_engine, no_network, image):
    with socket.create_server((node.NODE, 0)) as listener, cluster.firewall("leaks", "-j ACCEPT"):
        script = f"""ls /sys/class/net; bash -c ': </dev/tcp/{node.NODE}/{listener.getsockname()[1]}' 2>&1 | head -1
        python3 -c 'from socket import *; create_connection((s := create_server((gethostname(), 0))).getsockname())'"""
        async with started(new_engine(runtime=no_network), image) as sandbox:
            assert await shell(sandbox, script) == b"lo\nbash: connect: Network is unreachable\n"


@contract
async def test_a_node_without_the_runtime_runs_nothing(release, new_engine, image):
    runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "gone"}, "handler": "gone"}
    release.kubectl("apply", "--filename=-", input=json.dumps(runtime))
    assert "handler of the RuntimeClass gone" in await refusal(new_engine({"start_seconds": 5}, runtime="gone"), image)


@contract
async def test_a_leak_is_found_on_a_node_that_has_passed_before(cluster, engine, image):
    async with started(engine, image):
        with cluster.firewall("leaks", "-j ACCEPT"):
            assert "does not isolate" in await refusal(engine, image)


@contract
async def test_no_server_can_use_a_pod_that_was_refused(cluster, engine, image):
    handle = Handle((await engine.image(image)).id)
    with cluster.firewall("leaks", "-j ACCEPT"), pytest.raises(EngineError, match="does not isolate"):
        await engine.start(handle.name, handle.image)
    later = client(engine, handle)
    later.adopt()
    try:
        assert (await engine.presence(handle.name)).running
        with pytest.raises(SandboxLost, match="did not answer"):
            await later.status()
    finally:
        await later.remove()


@contract
async def test_a_plugin_that_rejects_isolates_too(cluster, engine, image):
    with cluster.firewall("leaks", "-j REJECT"):
        async with started(engine, image) as sandbox:
            assert await shell(sandbox, "echo runs") == b"runs\n"


@contract
async def test_a_canary_that_nobody_reaches_proves_nothing(cluster, engine, image):
    with cluster.firewall("pods", f"-d {node.CANARY} -j DROP"):
        assert "even an unrestricted pod does not reach" in await refusal(engine, image)


@contract
async def test_a_node_that_allows_too_many_processes_is_refused(new_engine, image):
    assert "podPidsLimit" in await refusal(new_engine(processes=node.POD_PIDS_LIMIT // 2), image)


@contract
async def test_an_image_with_a_volume_is_refused(cluster, new_engine, image):
    tag = f"fumehood-testbed/volume:{secrets.token_hex(4)}"
    with closing(docker.from_env()) as builder:
        recipe = f'FROM {image}\nUSER 0\nRUN install -d -o 1000 "/my data/inner"\nVOLUME ["/my data"]\n'
        builder.images.build(fileobj=io.BytesIO(recipe.encode()), tag=tag, network_mode="none", forcerm=True)
        try:
            engine = new_engine({"images": {tag: cluster.load(tag)}})
        finally:
            builder.images.remove(tag)
    assert "could write to /my data" in await refusal(engine, tag)


@contract
async def test_the_workload_finds_nothing_of_the_cluster(engine, image):
    script = (
        "env; hostname; ls /var/run/secrets; ls /dev/termination-log; echo text > /root/termination-log; ulimit -Hc"
    )
    async with started(engine, image) as sandbox:
        output = (await shell(sandbox, script)).decode()
    assert "KUBERNETES" not in output and node.API not in output
    name, token, usual_log, moved_log, core = output.splitlines()[-5:]
    assert (name, core) == ("sandbox", "0")
    assert "No such file" in token and "No such file" in usual_log and "Permission denied" in moved_log


LOOK_FOR_THE_LINK = """
import json, os, socket, time
from sandbox_agent import pod
seen = set()
while not os.path.exists("/workspace/stop"):
    seen |= {int(name) for name in os.listdir("/proc") if name.isdigit()}
    open("/workspace/looking", "w").close()
    time.sleep(0.001)
def error(action, *arguments):
    try:
        action(*arguments)
    except OSError as error:
        return type(error).__name__
print(json.dumps({
    "others": sorted(seen - {1, os.getpid()}),
    "descriptors": [error(os.open, f"/proc/1/fd/{number}", os.O_RDWR) for number in range(3)],
    "sockets": [error(socket.socket(socket.AF_UNIX).connect, name) for name in (pod.AGENT_SOCKET, pod.OPEN_SOCKET)],
}))
"""


@contract
async def test_the_workload_cannot_get_at_the_link_even_during_an_attach(engine, image):
    async with started(engine, image) as first:
        await first.spawn("job", ("python3", "-c", LOOK_FOR_THE_LINK), {"PYTHONPATH": "/opt/fumehood"}, 1 << 20)
        while b"looking" not in await first.request("scan", base="/workspace", roots=[]):
            pass
        output = await output_after_a_handover(engine, first, "stop")
    assert json.loads(output) == {
        "others": [],
        "descriptors": ["PermissionError"] * 3,
        "sockets": ["ConnectionRefusedError", "FileNotFoundError"],
    }


@contract
async def test_the_workload_reaches_neither_a_listener_on_the_node_nor_the_api(engine, image):
    with socket.create_server((node.CANARY, 0)) as listener:
        targets = (f"{node.CANARY}/{listener.getsockname()[1]}", f"{node.API}/443")
        script = "; ".join(f"timeout 3 bash -c ': </dev/tcp/{target}'; echo $?" for target in targets)
        async with started(engine, image) as sandbox:
            assert await shell(sandbox, script) == b"124\n124\n"
