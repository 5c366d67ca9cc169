"""Workspaces on disk, on the testbed's engine."""

import asyncio
import secrets
import shutil
import tempfile
from contextlib import closing
from pathlib import Path
from unittest.mock import Mock

import docker
import pytest

from orchestrator.sandbox import docker_volumes
from orchestrator.sandbox.client import Handle
from orchestrator.sandbox.docker_engine import DockerEngine
from orchestrator.sandbox.engine import EngineError
from orchestrator.settings.sandbox import DockerSettings
from tests.faults.checks import GATED_TOOL, open_gate, wait_at_gate
from tests.sandbox.test_engine import LIMITS, client, contract, shell, started
from tests.support.client import eventually, ok, session_of, text_of
from tests.testbed.engine import Engine

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
IMAGE = "fumehood/base"


def on_disk(**limits):
    instance = secrets.token_hex(6)
    chosen = LIMITS.model_copy(update={"workspace_medium": "disk"} | limits)
    return DockerEngine(DockerSettings(), chosen, instance), instance


def made_by(instance):
    own = {"label": f"fumehood.instance={instance}"}
    with closing(docker.from_env()) as engine:
        return engine.api.containers(all=True, filters=own) + (engine.api.volumes(own)["Volumes"] or [])


def disks():
    """Each loop device with a workspace, by a number that is never used again."""
    found = set()
    for file in Path("/sys/block").glob("loop*/loop/backing_file"):
        if file.read_text().strip().endswith("/disk (deleted)"):
            found.add((file.parents[1] / "diskseq").read_text())
    return found


def disk_of(container):
    device = container.exec_run(["stat", "-c", "%Hd:%Ld", "/workspace"]).output.decode().strip()
    disk = Path(f"/sys/dev/block/{device}/diskseq").read_text()
    assert disk in disks()
    return disk


@pytest.mark.timeout(3600)
def test_ten_gibibytes_are_parked_and_woken_in_one_of_memory(start_server):
    sizes = {"memory_bytes": "1GiB", "workspace_bytes": "11GiB", "scratch_bytes": "128MiB"}
    settings = {f"sandbox__{name}": value for name, value in sizes.items()}
    server = start_server(sandbox__workspace_medium="disk", sandbox__park_after_seconds=1, **settings)
    write = "for n in $(seq 10); do head -c 1G /dev/urandom > part$n; done"
    try:
        with server.client(timeout=1800) as api:
            task = api.start(GATED_TOOL, timeout_seconds=1800)
            first = wait_at_gate(server, task)
            # Not by the CLI, whose tool would give up on a long command.
            written = first.exec_run(["sh", "-ec", f"{write}; cksum part*"], workdir="/workspace")
            assert written.exit_code == 0 and written.output.count(b" 1073741824 ") == 10, written.output
            open_gate(first)
            eventually(lambda: ok(api.get(f"/v1/responses/{task['id']}"))["status"] != "in_progress", 1800)
            assert api.finished(task)["status"] == "completed"
            server.wait_until_parked(task)
            eventually(lambda: not made_by(server.instance))

            task = api.start(GATED_TOOL, after=task, timeout_seconds=1800)
            second = eventually(lambda: server.container_of(task), 1800)
            eventually(lambda: second.exec_run(["test", "-e", "/tmp/waiting"]).exit_code == 0, 1800)
            assert second.id != first.id and second.attrs["HostConfig"]["Memory"] == 1 << 30
            assert second.exec_run(["sh", "-c", "cksum part*"], workdir="/workspace").output == written.output
            open_gate(second)
            assert api.finished(task)["status"] == "completed"
    finally:
        server.stop()
        shutil.rmtree(server.data / "blobs", ignore_errors=True)  # pytest would keep them.


@pytest.mark.parametrize(
    ("script", "setting"),
    [("cat /dev/zero > big", "workspace_bytes"), ("seq 3000 | xargs touch 2>/dev/null", "workspace_files")],
)
def test_one_past_its_cap_fails_alone(start_server, script, setting):
    server = start_server(
        sandbox__workspace_medium="disk", sandbox__workspace_bytes="200MiB", sandbox__workspace_files=2000
    )
    with server.client() as api:
        neighbour = api.start(f"{GATED_TOOL}; head -c 150M /dev/zero > own && sync own && echo unharmed")
        container = wait_at_gate(server, neighbour)
        failed = api.run(f"run {script}; true", status="failed")
        assert f"(sandbox.{setting})" in failed["error"]["message"]
        open_gate(container)
        assert "unharmed" in text_of(api.finished(neighbour))
        assert text_of(api.run("run rm -f *; echo again", after=failed)).strip() == "again"


def test_nothing_is_left_after_a_kill_or_a_deletion(start_server):
    server = start_server(sandbox__workspace_medium="disk", sandbox__workspace_bytes="64MiB", reconcile_seconds=1)
    with server.client() as api:
        killed, deleted = (api.run("run echo kept > a") for _ in range(2))
        own = {disk_of(server.container_of(each)) for each in (killed, deleted)}
        ok(api.delete(f"/v1/sessions/{session_of(deleted)}"))
    server.kill()
    server.container_of(killed).remove(force=True)
    eventually(lambda: not own & disks())  # With no server to see to it.
    server.start()
    eventually(lambda: not made_by(server.instance))
    with server.client() as api:
        assert text_of(api.run("run cat a", after=killed)).strip() == "kept"


@contract
async def test_what_a_crash_during_a_start_leaves_is_listed_and_removed(monkeypatch):
    engine, instance = on_disk()
    await engine.check()
    before = disks()
    with monkeypatch.context() as crashing, pytest.raises(SystemError):
        crashing.setattr(docker_volumes.Volumes, "_remove_formatter", lambda _: None)
        crashing.setattr(DockerEngine, "_create", Mock(side_effect=SystemError))
        await engine.start("half", IMAGE)
    assert disks() - before and await engine.names() == {"half"}
    await engine.remove("half")
    assert not made_by(instance)
    await asyncio.to_thread(eventually, lambda: not disks() - before)


@contract
async def test_a_stopped_sandbox_cannot_be_started_on_anothers_disk():
    engine, _ = on_disk()
    async with started(engine, IMAGE) as first:
        [stopped] = docker.from_env().containers.list(filters={"name": first.handle.name})
        stopped.kill()
        async with started(engine, IMAGE) as second:  # It is given the same device, as a rule.
            await shell(second, "touch private")
            with pytest.raises(docker.errors.APIError, match="no such file"):
                stopped.start()


@contract
async def test_a_workspace_with_no_room_on_the_host_is_refused():
    engine, instance = on_disk(workspace_bytes=1 << 46)
    await engine.check()
    sandbox = client(engine, Handle(IMAGE))
    with pytest.raises(EngineError, match=r"no room.*sandbox\.workspace_bytes"):
        await sandbox.start()
    await sandbox.remove()
    assert not made_by(instance)


@contract
async def test_an_engine_with_no_loop_devices_is_refused(monkeypatch):
    hidden = ("unshare", "--net", "--mount", "sh", "-c", 'mount --bind /dev/null /dev/loop-control; exec "$@"', "sh")
    with closing(docker.from_env()) as testbed, Engine(Path(tempfile.mkdtemp(prefix="fh-")), prefix=hidden) as own:
        monkeypatch.setenv("DOCKER_HOST", own.host)
        engine, instance = on_disk()
        with pytest.raises(EngineError, match="fumehood images build"):
            await engine.check()
        own.copy_images(testbed, docker_volumes.FORMATTER_IMAGE)
        with pytest.raises(EngineError, match="cannot cap a workspace on disk"):
            await engine.check()
        assert not made_by(instance)
