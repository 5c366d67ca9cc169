"""Workspaces on the cluster's ephemeral volumes."""

import secrets

import pytest

from orchestrator.sandbox.engine import Mount
from orchestrator.settings.section import MIB
from tests.kubernetes.test_pods import shell_with
from tests.kubernetes.test_sealing import refusal
from tests.sandbox.test_engine import contract, shell, started
from tests.support.client import eventually, text_of

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

CAP, MEMORY = 512 * MIB, 256 * MIB


@pytest.fixture
def storage_class():
    return f"class-{secrets.token_hex(4)}"


@pytest.fixture
def on_disk(new_engine, storage_class):
    limits = {"workspace_medium": "disk", "workspace_bytes": CAP, "memory_bytes": MEMORY}
    return lambda **table: new_engine({"storage_class": storage_class} | table, **limits)


@contract
async def test_a_workspace_outgrows_memory_and_fails_alone_at_its_cap(release, on_disk, storage_class, image, instance):
    def claims():
        return release.kubectl("get", "pvc", "-oname", f"-lfumehood.instance={instance}", namespace=release.sandboxes)

    for _ in range(2):
        release.cluster.add_volume(storage_class, CAP, CAP)
    engine = on_disk()
    async with started(engine, image) as greedy, started(engine, image) as other:
        assert await shell(greedy, "ls -A; stat -c '%u %a' . ~ /tmp") == b"1000 700\n" * 3
        refused, size = (await shell(greedy, f"head -c {CAP} /dev/zero > big; stat -c %s big")).splitlines()
        assert b"No space left" in refused and 0.9 * CAP < int(size) < CAP
        assert 0 < await engine.memory_used(greedy.handle.name) < MEMORY / 2
        assert await shell(other, "echo fits > file; cat file") == b"fits\n"
        assert await shell(greedy, "rm big; echo room > file; cat file") == b"room\n"
        assert len(claims().split()) == 2
    eventually(lambda: not claims(), 90)


@contract
@pytest.mark.parametrize("real_size", [None, 2 * CAP], ids=["a-folder", "rounded-up"])
async def test_a_volume_that_does_not_hold_to_the_cap_is_refused(cluster, on_disk, storage_class, image, real_size):
    cluster.add_volume(storage_class, CAP, real_size)
    problem = await refusal(on_disk(), image)
    assert "the cap is 512 MiB" in problem and "kubernetes.storage_class" in problem


@contract
async def test_a_volume_with_an_earlier_sessions_files_is_refused(cluster, on_disk, storage_class, image):
    (cluster.add_volume(storage_class, CAP, CAP) / "workspace").mkdir(0o777)
    assert "gives empty volumes" in await refusal(on_disk(), image)


@contract
async def test_a_class_that_gives_no_volume_is_named(on_disk, image):
    assert "got no volume" in await refusal(on_disk(start_seconds=3), image)


@contract
async def test_a_build_has_a_volume_too(cluster, on_disk, storage_class, image):
    for _ in range(2):
        cluster.add_volume(storage_class, CAP, CAP)
    script = f"cd /env/tools; head -c {MEMORY + MIB} /dev/zero > big && wc -c < big"
    assert int(await shell_with(on_disk(), image, Mount("/env/tools", CAP), script)) == MEMORY + MIB


def test_a_session_on_disk_with_no_network_is_parked_and_woken(cluster, start_pod_server, storage_class, no_network):
    for _ in range(2):
        cluster.add_volume(storage_class, 2 * CAP, 2 * CAP)
    limits = f'workspace_medium = "disk"\nworkspace_bytes = {2 * CAP}\nmemory_bytes = {CAP}\nscratch_bytes = "64MiB"'
    toml = f'[sandbox]\n{limits}\nruntime = "{no_network}"\npark_after_seconds = 1'
    with cluster.firewall("leaks", "-j ACCEPT"):
        server = start_pod_server(toml, kubernetes__storage_class=storage_class)
        client = server.client()
        first = client.run(f"run head -c {CAP + MIB} /dev/urandom > large; cksum large")
        server.wait_until_parked(first, 180)
        assert text_of(client.run("run cksum large", after=first)) == text_of(first)
    assert str(CAP + MIB) in text_of(first)
