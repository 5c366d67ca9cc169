"""The data folder is a small tmpfs, and it fills. Mounting it needs root."""

import errno
import json
import shutil
import subprocess

import pytest

from tests.faults.checks import GATED_TOOL, ending_of, open_gate, read_file, wait_at_gate
from tests.support.client import eventually, ok, refusal, session_of, text_of, tool_output

MIB = 1 << 20


@pytest.fixture
def disk(tmp_path):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=48m", "tmpfs", tmp_path], check=True)
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


@pytest.fixture
def small_server(disk, start_server):
    return start_server(data_dir=disk / "data", limits__min_free_disk_bytes=8 * MIB, reconcile_seconds=1)


def fill(disk):
    """Leaves no free byte."""
    with (disk / "ballast").open("ab", buffering=0) as ballast, pytest.raises(OSError) as full:
        while True:
            ballast.write(bytes(64 * 1024))
    assert full.value.errno == errno.ENOSPC


def assert_undamaged(server):
    assert server.query("PRAGMA integrity_check") == [("ok",)]
    assert server.command("audit", "verify").returncode == 0


@pytest.mark.slow
def test_a_full_disk_refuses_new_work_and_holds_what_runs(disk, small_server):
    server = small_server
    with server.client() as client:
        earlier = client.run("write note.txt kept")
        running = client.start(f"{GATED_TOOL}\ncount 30000")
        container = wait_at_gate(server, running)
        fill(disk)
        for reply in (
            client.post_task("say new"),
            client.post_task("say more", after=earlier),
            client.post("/v1/files", files={"file": ("a.txt", b"upload")}, data={"purpose": "user_data"}),
        ):
            refusal(reply, 503, "harness_unavailable")
            assert reply.headers["retry-after"]
        open_gate(container)
        eventually(lambda: fill(disk) or '"waiting for the store"' in server.log, 90)
        assert read_file(client, earlier, "note.txt") == b"kept"
        assert ok(client.get(f"/v1/responses/{running['id']}"))["status"] == "in_progress"
        (disk / "ballast").unlink()
        final = ending_of(client, running)
        assert (final["status"], text_of(final).split()) == ("completed", [str(n) for n in range(1, 30001)])
        assert read_file(client, final, "runs") == b"ran\n"
        assert len(ok(client.get("/v1/sessions"))["sessions"]) == 2
    assert_undamaged(server)


@pytest.mark.slow
def test_files_that_do_not_fit_stay_in_their_sandbox(disk, start_server):
    server = start_server(data_dir=disk / "data", limits__min_free_disk_bytes=8 * MIB, sandbox__park_after_seconds=1)
    with server.client() as client:
        first = client.run("write note.txt kept")
        failed = client.run("run head -c 50M /dev/urandom > big; echo later > later.txt", after=first, status="failed")
        assert failed["error"]["code"] == "fumehood_checkpoint_failed"
        assert "limits.min_free_disk_bytes" in failed["error"]["message"]
        eventually(lambda: "its sandbox stays" in server.log)
    server.stop()
    assert shutil.disk_usage(disk).free > 30 * MIB
    with server.start().client() as client:
        mended = client.run("run rm big; cat note.txt later.txt", after=failed)
        assert tool_output(mended).split() == ["keptlater"]
        assert read_file(client, mended, "later.txt") == b"later\n"
        server.wait_until_parked(mended)
        ok(client.delete(f"/v1/sessions/{session_of(mended)}"))
    assert_undamaged(server)


@pytest.mark.slow
def test_on_a_full_disk_it_starts_revokes_and_deletes(disk, small_server):
    server = small_server
    key = json.loads(server.command("keys", "create", "--json").stdout)
    with server.client() as client:
        long, small = client.run("say {bytes:1500000}"), client.run("write note.txt kept")
        doomed, running = (client.start(f"{GATED_TOOL}\nsay after") for _ in range(2))
        container = wait_at_gate(server, running)
        wait_at_gate(server, doomed)
    fill(disk)
    server.stop()
    assert server.process.returncode == 0
    fill(disk)
    with server.start().client() as client:
        for path in (f"responses/{small['id']}", *(f"sessions/{session_of(each)}" for each in (doomed, small, long))):
            fill(disk)
            ok(client.delete(f"/v1/{path}"))
        assert shutil.disk_usage(disk).free > 5 * MIB
        fill(disk)
        server.command("keys", "revoke", key["id"], check=True)
        (disk / "ballast").unlink()
        open_gate(container)
        assert text_of(ending_of(client, running)) == "after"
        assert len(ok(client.get("/v1/sessions"))["sessions"]) == 1
    assert_undamaged(server)


def test_a_session_that_cannot_be_deleted_keeps_its_sandbox(start_server):
    server = start_server()
    with server.client() as client:
        response = client.run("run echo unsaved > /tmp/a")
        # SQLite reports this as it does a disk that fails.
        server.execute(
            "CREATE TRIGGER broken BEFORE DELETE ON sandboxes BEGIN SELECT abs(-9223372036854775807 - 1); END"
        )
        refusal(client.delete(f"/v1/sessions/{session_of(response)}"), 503, "harness_unavailable")
        server.execute("DROP TRIGGER broken")
        assert "unsaved" in tool_output(client.run("read /tmp/a", after=response))
