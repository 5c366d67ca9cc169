"""Messages to running tasks, on real CLIs."""

import json

import pytest

from tests.approvals.team import TOUCH, decide, team_of
from tests.protocol.checks import calls_about, final_response, nonce
from tests.support.client import eventually, items_of, ok, refusal, session_of, text_of

ITEM, CALL = "fumehood_steer", "response.function_call_arguments.done"
GATE = "run until test -e /tmp/go; do sleep 0.05; done"


def steer(client, task, text, key=None):
    headers = {"idempotency-key": key} if key else {}
    return client.post(f"/v1/responses/{task['id']}/steers", json={"input": text}, headers=headers)


def states(client, task):
    return [record["state"] for record in ok(client.get(f"/v1/responses/{task['id']}/steers"))["data"]]


def shown(response):
    return [(item["text"], item["status"]) for item in items_of(response, ITEM)]


def at_the_gate(client, harness, then="", **fields):
    """A task whose first command waits for `open_gate`."""
    task = client.start(f"{GATE}\n{then}", harness=harness, **fields)
    client.wait_for(task, CALL)
    return task


def open_gate(server, task):
    server.container_of(task).exec_run(["touch", "/tmp/go"])


def wait_until_offered(server, task, record):
    eventually(
        lambda: record["id"] in server.query("SELECT state FROM progress WHERE response_id = ?", task["id"])[0][0]
    )


def test_it_joins_between_two_steps_and_stays_in_the_history(server, client, provider, harness):
    mark = nonce()
    task = at_the_gate(client, harness, "write wrong.txt")
    record = ok(steer(client, task, message := f"/help @x\nsay turned-{mark}", key="once"))
    assert ok(steer(client, task, message, key="once"))["id"] == record["id"]
    wait_until_offered(server, task, record)
    open_gate(server, task)

    with client.following(task) as events:
        response = final_response(events)
    assert (response["status"], text_of(response)) == ("completed", f"turned-{mark}")
    places = [item["type"] for item in response["output"] if item["type"] != "function_call_output"]
    assert places == ["function_call", ITEM, "message"]
    assert shown(response) == [(message, "completed")] and not client.files(task)
    assert json.dumps(calls_about(provider, mark)[-1]).count(mark) == 1
    assert ok(steer(client, task, message, key="once"))["state"] == "joined"
    refusal(steer(client, task, "say late"), 409, "fumehood_task_ended")

    branch = client.run("find turned-", after=task, branch=True)  # Its CLI has only the stand-in.
    assert text_of(branch) == f"turned-{mark}"
    for each in (task, branch):
        assert ok(client.get(f"/v1/sessions/{session_of(each)}/turns"))["turns"][0]["fumehood_steers"] == [message]


def test_a_question_at_that_moment_leaves_the_fate_true(client, harness):
    question = json.dumps({"kind": "confirm", "prompt": "Sure?"})
    task = client.start(f"count 10 slowly\ncall fumehood__ask_user {question}", harness=harness)
    client.wait_for(task, "response.output_text.delta")
    sent = steer(client, task, "find clue-one")
    client.finished(task)
    has_joined = sent.is_success and states(client, task) == ["joined"]
    assert ("clue-one" in text_of(client.run("find clue-", after=task))) == has_joined


def test_a_message_that_the_cli_holds_is_handed_back_on_a_cancel(server, client):
    task = at_the_gate(client, client.ready_made("claude-code"))
    wait_until_offered(server, task, ok(steer(client, task, "say clue-two")))
    ok(client.post(f"/v1/responses/{task['id']}/cancel"))
    assert shown(client.finished(task)) == [("say clue-two", "incomplete")]
    assert states(client, task) == ["returned"]
    assert text_of(client.run("find clue-", after=task)) == "Nothing was found."


def test_it_becomes_the_next_turn_before_the_check_and_the_typed_answer_count(server, client):
    check = "echo ran >> checks.txt; until test -e /tmp/go; do sleep 0.05; done; cat checks.txt"
    fields = {"fumehood_check": check, "text": {"format": {"type": "json_object"}}}
    task = client.start('say {"take": 1}', harness=client.ready_made("claude-code"), **fields)
    eventually(lambda: (box := server.container_of(task)) and box.exec_run("test -e /workspace/checks.txt")[0] == 0)
    ok(steer(client, task, 'say {"take": 2}'))
    open_gate(server, task)
    response = client.finished(task)
    assert (json.loads(text_of(response)), states(client, task)) == ({"take": 2}, ["joined"])
    assert response["metadata"]["fumehood_check"]["output"] == "ran\nran\n"


def test_messages_are_bounded_counted_and_erased(server, client):
    def size():
        return server.query("SELECT size FROM responses WHERE id = ?", task["id"])[0][0]

    task = at_the_gate(client, client.ready_made("claude-code"))
    path, before = f"/v1/responses/{task['id']}/steers", size()
    for body in ({}, {"input": " \r\n"}, {"input": "a\0"}, {"input": ["a"]}, {"input": "a", "model": "b"}):
        refusal(client.post(path, json=body), 400, "invalid_input")
    refusal(client.post_task("say a", after=task), 409, "session_busy")
    ok(steer(client, task, "x" * 200_000, key="big"))
    assert size() > before + 200_000
    refusal(steer(client, task, "y", key="big"), 409, "idempotency_key_reused")
    assert "steering_bytes" in refusal(steer(client, task, "x" * 100_000), 413, "file_too_large")["message"]
    for _ in range(99):
        ok(steer(client, task, "again"))
    refusal(steer(client, task, "again"), 409, "fumehood_too_many_steers")

    ok(client.post(f"/v1/responses/{task['id']}/cancel"))
    client.finished(task)
    assert states(client, task) == ["returned"] * 100
    ok(client.delete(f"/v1/responses/{task['id']}"))
    refusal(client.get(path), 404, "response_not_found")
    eventually(lambda: not server.query("SELECT 1 FROM steers WHERE response_id = ?", task["id"]))
    assert size() == 0


@pytest.mark.slow
def test_the_command_waits_for_the_fate(server, client):
    task = client.start("count 2000 slowly", harness=client.ready_made("codex"))
    client.wait_for(task, "response.output_text.delta")
    done = server.command("sessions", "steer", session_of(task), "-", input="say enough")
    assert (done.returncode, done.stdout) == (0, "The agent has the message.\n"), done.stderr
    assert text_of(client.finished(task)) == "enough"  # Codex drops the reply that it cut short.
    late = server.command("sessions", "steer", session_of(task), "say more")
    assert late.returncode == 1 and "fumehood run --session" in late.stderr

    hidden = client.start("count 2000 slowly", after=task, store=False)
    assert "response's id" in server.command("sessions", "steer", session_of(task), "say enough").stderr
    record = json.loads(server.command("sessions", "steer", hidden["id"], "say enough", "--json").stdout)
    assert record["state"] == "joined"
    client.finished(hidden)
    assert ok(client.get(f"/v1/responses/{hidden['id']}/steers/{record['id']}"))["input"] is None


@pytest.fixture(scope="module", params=[1, 2], ids=["one server", "two replicas"])
def team(request, tmp_path_factory, provider):
    with team_of(request.param, tmp_path_factory.mktemp("steering"), provider) as made:
        yield made


@pytest.mark.slow
def test_a_kill_neither_loses_nor_repeats_it(team, provider, base):
    mark = nonce()
    task = at_the_gate(team.sender, team.dev.ready_made(base))
    record = ok(steer(team.dev, task, f"run echo ran >> once.txt; cat once.txt # {mark}"))
    wait_until_offered(team.there, task, record)
    with team.owner_killed():
        open_gate(team.there, task)
        response = team.dev.finished(task)
    assert (response["status"], text_of(response).strip(), states(team.dev, task)) == ("completed", "ran", ["joined"])
    assert len(shown(response)) == 1 and json.dumps(calls_about(provider, mark)[0]).count(mark) == 1


@pytest.mark.slow
def test_it_waits_behind_an_approval_which_its_sender_cannot_give(team, base):
    task, request = team.hold("run touch held.txt", base, [TOUCH[0] | {"other_person": True}])
    sharing = f"/v1/sessions/{session_of(task)}/collaborators/dev-2"
    ok(team.dev.put(sharing, json={"access": "read"}))
    refusal(steer(team.colleague, task, "say mine"), 403, "insufficient_scope")
    ok(team.dev.put(sharing, json={"access": "continue"}))
    record = ok(steer(team.colleague, task, "say mine"))
    refusal(decide(team.colleague, request), 403, "fumehood_other_person_required")
    assert states(team.dev, task) == ["waiting"]

    ok(decide(team.admin, request))
    response = team.dev.finished(task)
    assert (text_of(response), items_of(response, ITEM)[0]["user"]) == ("mine", "dev-2")
    assert "held.txt" in team.dev.files(task)
    entries = team.there.command("audit", "query", "--user", "dev-2", "--json", check=True).stdout
    assert record["id"] in entries


@pytest.mark.slow
def test_a_queued_task_takes_it_with_its_prompt_unless_its_key_is_revoked(start_server):
    server = start_server(capacity__sandboxes=1)
    client, leaver = server.client(), server.command("keys", "create", "--name", "leaver", "--json", check=True).stdout
    ahead = at_the_gate(client, harness := client.ready_made("claude-code"))
    task, dropped = client.start("say one", harness=harness), client.start("say never", harness=harness)
    ok(steer(client, task, "say two"))
    ok(steer(server.client(json.loads(leaver)["key"]), task, "say three"))
    ok(steer(client, dropped, "say four"))
    server.command("keys", "revoke", json.loads(leaver)["id"], check=True)
    ok(client.post(f"/v1/responses/{dropped['id']}/cancel"))
    open_gate(server, ahead)

    response = client.finished(task)
    assert (response["output"][0]["type"], text_of(response).split()) == (ITEM, ["one", "two"])
    assert (states(client, task), states(client, dropped)) == (["joined", "returned"], ["returned"])
