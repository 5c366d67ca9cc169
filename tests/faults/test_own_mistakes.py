"""When the server itself fails, it says so, ends the work, and leaks nothing."""

import asyncio
from types import SimpleNamespace

import pytest

from orchestrator.pool.upkeep import send_keepalives
from orchestrator.sandbox import client as sandbox_client
from orchestrator.sandbox.client import Handle, LinkOptions, Sandbox
from tests.faults.checks import GATED_TOOL, open_gate, wait_at_gate
from tests.support.client import eventually, ok, session_of, text_of, tool_output


def fail_on(server, what):
    server.may_log_exceptions = True
    server.execute(f"CREATE TRIGGER broken BEFORE {what} BEGIN SELECT RAISE(ABORT, 'a fault'); END")


def audit_of(client, response):
    return ok(client.get(f"/v1/sessions/{session_of(response)}/audit"))["data"]


@pytest.mark.slow
def test_a_turn_that_cannot_be_concluded_fails_once(start_server):
    server = start_server()
    fail_on(server, "INSERT ON files WHEN new.filename = '1'")
    with server.client() as client:
        with client.streaming("run touch {1..1500}") as events:
            *_, last = events
        response = last["response"]
        assert (last["type"], response["error"]["code"]) == ("response.failed", "fumehood_internal_error")
        assert ok(client.get(f"/v1/responses/{response['id']}")) == response
        assert not server.query("SELECT 1 FROM plans")
        # The first names are the cited ones, which wait for the last write. The others had writes of their own.
        assert len(client.files(response)) == 1000
        server.execute("DROP TRIGGER broken")
        assert len(client.files(client.run("say again", after=response))) == 1500


@pytest.mark.slow
def test_a_turn_that_cannot_be_taken_up_fails_and_the_others_go_on(start_server):
    server = start_server()
    server.may_log_exceptions = True
    with server.client() as client:
        damaged, whole = (client.start(f"{GATED_TOOL}\nsay after") for _ in range(2))
        container = wait_at_gate(server, whole)
    server.kill()
    server.execute(f"UPDATE progress SET state = '[' WHERE response_id = '{damaged['id']}'")
    open_gate(container)
    with server.start().client() as client:
        assert client.finished(damaged)["error"]["code"] == "fumehood_internal_error"
        assert text_of(client.finished(whole)) == "after"


@pytest.mark.slow
def test_a_park_that_fails_is_tried_again(start_server):
    server = start_server(sandbox__park_after_seconds=0.5)
    with server.client() as client:
        running = client.start(GATED_TOOL)
        container = wait_at_gate(server, running)
        fail_on(server, "UPDATE ON sessions WHEN old.status = 'completed'")
        # It writes until it is parked, so that parking has something to save.
        container.exec_run(["sh", "-c", "while :; do date +%N > /workspace/late; sleep 0.05; done"], detach=True)
        open_gate(container)
        response = client.finished(running)
        eventually(lambda: "its sandbox stays" in server.log)
        server.execute("DROP TRIGGER broken")
        eventually(lambda: not server.containers())
        assert "late" in tool_output(client.run("run ls", after=response))


def test_a_checkpoint_that_fails_within_a_turn_is_recorded(client, server):
    running = client.start(f"run truncate -s 1T big\n{GATED_TOOL}; rm big")
    eventually(lambda: "checkpoint_failed" in [entry["kind"] for entry in audit_of(client, running)], 90)
    assert "a checkpoint within a turn failed" in server.log
    open_gate(wait_at_gate(server, running))
    assert client.finished(running)["status"] == "completed"


@pytest.mark.slow
def test_a_kill_loses_no_audit_entry_of_what_was_done(start_server):
    server = start_server()
    with server.client() as client:
        file = ok(client.post("/v1/files", files={"file": ("a", b"a")}))
        client.start("say a")
        assert client.get(f"/v1/files/{file['id']}/content").content == b"a"
        client.new_harness("codex")
        server.kill()
    facts = ", ".join(f"json_extract(entry, '$.{name}')" for name in ("kind", "action", "key"))
    stored = set(server.query(f"SELECT {facts} FROM audit"))
    actions = ("upload_file", "create_response", "download_file", "create_harness")
    assert {("task_start", None, "settings"), *(("api", action, "settings") for action in actions)} <= stored
    assert "All are intact" in server.command("audit", "verify").stdout


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_the_keep_alive_spares_a_sandbox_that_is_still_starting(monkeypatch):
    monkeypatch.setattr(sandbox_client, "CALL_SECONDS", 0.01)
    starting = Sandbox(None, Handle("image"), LinkOptions(1, 1, 0), None)
    pool = SimpleNamespace(among=lambda: [SimpleNamespace(sandbox=starting)])
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(send_keepalives(pool, 0.003), 0.2)
    assert starting.lost is None
