"""Background tasks on a server with room for one."""

import json
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.faults.checks import GATED_TOOL, open_gate, wait_at_gate
from tests.security.team import add_key
from tests.support.client import eventually, ok, refusal, session_of, text_of, tool_output
from tests.support.server import FUMEHOOD, Server

POSITION, WAITED = "fumehood_queue_position", "fumehood_queued_seconds"
SETTINGS = """
[queue]
tasks_per_user = 6
tasks_per_tenant = 8
wait_seconds = {wait_seconds}
[tenants.default]
concurrent_tasks = 1
{default}
[tenants.other]
"""


def settings(wait_seconds=600, default=""):
    return SETTINGS.format(wait_seconds=wait_seconds, default=default)


@pytest.fixture(scope="module")
def small(tmp_path_factory, provider):
    room = {"capacity__sandboxes": 1, "capacity__wait_seconds": 60}
    with Server(tmp_path_factory.mktemp("server"), provider, settings(), **room) as server:
        yield server


@contextmanager
def full(server):
    """Within it, a task holds the only place."""
    running = server.client().start(GATED_TOOL)
    container = wait_at_gate(server, running)
    try:
        yield running
    finally:
        open_gate(container)


def reload(server, **changes):
    before = server.log.count("the settings were reloaded")
    (server.folder / "fumehood.toml").write_text(settings(**changes))
    server.process.send_signal(signal.SIGHUP)
    eventually(lambda: server.log.count("the settings were reloaded") > before)


def read(client, response):
    return ok(client.get(f"/v1/responses/{response['id']}"))


def test_a_waiting_task_has_a_place_and_can_be_withdrawn(small):
    (key_id, key), admin = add_key(small, "dev-1"), small.client()
    own, neighbour = small.client(key), small.client(add_key(small, "dev-2")[1])
    with full(small):
        with ThreadPoolExecutor(6) as threads:
            tasks = sorted(threads.map(own.start, ["say never"] * 6), key=lambda each: each["metadata"][POSITION])
        for task in tasks:
            assert own.wait_for(task, "response.created")["response"]["metadata"] == task["metadata"]
        assert [(each["status"], each["metadata"][POSITION]) for each in tasks] == [
            ("in_progress", number) for number in range(1, 7)
        ]
        theirs = [neighbour.start("say never") for _ in range(2)]
        assert [each["metadata"][POSITION] for each in theirs] == [1, 2]
        for client, limit in ((own, "queue.tasks_per_user"), (neighbour, "queue.tasks_per_tenant")):
            reply = client.post_task("say refused", background=True)
            assert refusal(reply, 429, "rate_limited")["detail"] == {"limit": limit}
            assert int(reply.headers["retry-after"]) > 0
        page = ok(own.get("/v1/queue?limit=4"))
        listed = page["data"] + ok(own.get("/v1/queue", params={"cursor": page["next_cursor"]}))["data"]
        assert {each["id"]: each["position"] for each in listed} == {t["id"]: t["metadata"][POSITION] for t in tasks}
        assert small.command("sessions", "queue", check=True).stdout.count("say never") == 8
        refusal(own.post_task("say busy", after=tasks[0], background=True), 409, "session_busy")
        assert len(small.containers()) == 1

        ok(own.post(f"/v1/responses/{tasks[0]['id']}/cancel"))
        ok(own.post(f"/v1/sessions/{session_of(tasks[1])}/cancel"))
        ok(own.delete(f"/v1/responses/{tasks[2]['id']}"))
        ok(own.delete(f"/v1/sessions/{session_of(tasks[3])}"))
        eventually(lambda: read(own, tasks[5])["metadata"][POSITION] == 2)
        for cancelled in map(own.finished, tasks[:2]):
            assert (cancelled["status"], cancelled["output"]) == ("cancelled", [])
            assert cancelled["metadata"][WAITED] > 0
            assert POSITION not in cancelled["metadata"]

        ok(admin.delete(f"/v1/keys/{key_id}"))
        for revoked in map(admin.finished, tasks[4:]):
            assert (revoked["status"], revoked["metadata"]["fumehood_key_revoked"]) == ("cancelled", True)

        reload(small, wait_seconds=0.1)
        for late in map(neighbour.finished, theirs):
            assert (late["status"], late["error"]["code"]) == ("failed", "fumehood_queue_timeout")
        reload(small)
        assert not small.query("SELECT 1 FROM queue")
        assert len(small.containers()) == 1


@pytest.mark.slow
def test_tenants_and_users_take_turns_after_a_kill(small):
    keys = {"a": add_key(small, "dev-3"), "b": add_key(small, "dev-4"), "x": add_key(small, tenant="other")}
    clients = {name: small.client(key) for name, (_, key) in keys.items()}
    with full(small):
        tasks = {name: clients[name[0]].start(f"run date +%s.%N; echo {name}") for name in ("a1", "a2", "b1", "x1")}
        small.kill()
        small.start()
        assert read(clients["a"], tasks["a2"])["metadata"][POSITION] == 2
    ended = {name: clients[name[0]].finished(task) for name, task in tasks.items()}
    ran = sorted(tool_output(each).split() for each in ended.values())
    assert [name for _, name in ran] == ["a1", "x1", "b1", "a2"]
    with clients["a"].following(tasks["a2"]) as events:
        assert [next(events)["type"] for _ in range(2)] == ["response.created", "response.in_progress"]
    assert small.container_of(ended["a2"]).labels.get("fumehood.session", "") in ("", session_of(ended["a2"]))


@pytest.mark.slow
def test_the_time_limit_starts_when_the_task_does(small):
    client = small.client()
    earlier = client.run("write note.txt kept")
    with full(small):
        task = client.start("read note.txt", after=earlier, timeout_seconds=10)
        eventually(lambda: small.query("SELECT 1 FROM queue WHERE queued_at < strftime('%s') - 11"))
    ended = client.finished(task)
    assert (ended["status"], tool_output(ended).strip()) == ("completed", "kept")
    assert ended["metadata"][WAITED] > 10


def test_rights_and_budgets_are_judged_again(small):
    admin, guest = small.client(), small.client(add_key(small, "dev-5")[1])
    harness = admin.new_harness("claude-code")
    with full(small):
        shared = admin.start("say never")
        ok(admin.post(f"/v1/responses/{shared['id']}/cancel"))
        sharing = f"/v1/sessions/{session_of(admin.finished(shared))}/collaborators/dev-5"
        ok(admin.put(sharing, json={"access": "continue"}))
        unshared = guest.start("say never", after=shared)
        orphan, costly = admin.start("say never", harness=harness), admin.start("say never")
        ok(admin.delete(sharing))
        ok(admin.delete(f"/v1/harnesses/{harness}"))
        reload(small, default="tokens_per_day = 1")
    for task, reason in ((unshared, "session_not_found"), (orphan, "harness_unavailable")):
        error = admin.finished(task)["error"]
        assert (error["code"], error["detail"]) == ("fumehood_queue_refused", {"reason": reason})
    ended = admin.finished(costly)
    assert (ended["incomplete_details"]["reason"], ended["usage"]) == ("quota_exhausted", None)
    assert ended["metadata"]["fumehood_limit"] == "tokens_per_day"
    reload(small)


def test_foreground_tasks_and_the_queue_take_turns(small):
    client = small.client()
    with full(small) as running:
        queued = client.start(GATED_TOOL)
        eventually(lambda: read(client, queued)["metadata"][POSITION] == 1)
        assert refusal(client.post_task("say early"), 429, "rate_limited")["detail"] == {"limit": "concurrent_tasks"}
    client.finished(running)
    assert text_of(client.run("say in between")) == "in between"
    refusal(client.post_task("say greedy"), 429, "rate_limited")
    ok(client.post(f"/v1/responses/{queued['id']}/cancel"))
    client.finished(queued)


@pytest.mark.slow
def test_the_command_waits_its_turn_and_ctrl_c_cancels(small):
    def run(text):
        options = {"cwd": small.folder, "env": small.environment, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        # A background job inherits SIG_IGN.
        restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
        return subprocess.Popen([FUMEHOOD, "run", "--json", text], text=True, preexec_fn=restore, **options)

    client = small.client()
    with full(small):
        ahead = [client.start("say never") for _ in range(4)]
        patient = run("say at last")
        assert "number 5 of your tasks" in patient.stderr.readline()
        impatient = run("say never")
        assert "number 6 of your tasks" in impatient.stderr.readline()
        impatient.send_signal(signal.SIGINT)
        assert json.loads(impatient.communicate(timeout=60)[0])["status"] == "cancelled"
        assert impatient.returncode == 130
        for task in ahead:
            ok(client.post(f"/v1/responses/{task['id']}/cancel"))
    assert text_of(json.loads(patient.communicate(timeout=60)[0])) == "at last"
    assert patient.returncode == 0


@pytest.mark.slow
def test_a_refused_task_gets_the_hosts_next_place(start_server):
    server = start_server(capacity__sandboxes=1, capacity__wait_seconds=5)
    client = server.client()
    with full(server) as running:
        queued = client.start("say behind")
        refusal(client.post_task("say early"), 503, "harness_unavailable")
    client.finished(running)
    assert read(client, queued)["metadata"][POSITION] == 1
    assert text_of(client.run("say in between")) == "in between"
    assert text_of(client.finished(queued)) == "behind"
