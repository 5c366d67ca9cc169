"""Cancels, budgets and provider failures. Each leaves a session that can go on."""

import pytest

from tests.protocol.checks import calls_about, final_response, nonce
from tests.support.client import eventually, items_of, ok, session_of, text_of, tool_output

SLEEPERS = "run grep -l '^sleep' /proc/[0-9]*/comm | wc -l"


def ended(client, response):
    with client.following(response) as events:
        return final_response(events)


def test_cancelling_a_response_keeps_its_output(client, harness):
    started = client.start("count 2000 slowly", harness=harness)
    client.wait_for(started, "response.output_text.delta")
    cancel = f"/v1/responses/{started['id']}/cancel"
    assert ok(client.post(cancel))["status"] in ("cancelled", "in_progress")
    response = ended(client, started)
    assert (response["status"], response["error"]) == ("cancelled", None) and text_of(response).startswith("1\n")
    # Cancelling it again touches neither it nor the turn after it.
    following = client.start("stall 0.5\nrecall", after=response)
    assert ok(client.post(cancel)) == response
    following = client.finished(following)
    assert following["status"] == "completed" and "count 2000 slowly" in text_of(following)
    assert ok(client.post(f"/v1/sessions/{session_of(response)}/cancel"))["status"] == "completed"


def test_a_cancel_while_the_sandbox_starts(client, harness):
    started = client.start("stall 60", harness=harness)
    assert ok(client.post(f"/v1/sessions/{session_of(started)}/cancel"))["id"] == session_of(started)
    assert ended(client, started)["status"] == "cancelled"
    assert text_of(client.run("say on", after=started)).strip() == "on"


def test_cancelling_a_session_ends_its_commands_and_its_model_calls(client, harness, server, provider):
    mark = nonce()
    command = f"setsid sleep 600 >/dev/null 2>&1 & touch {mark}; sleep 9; echo late > late.txt"
    started = client.start(f"run {command}", harness=harness)
    client.wait_for(started, "response.function_call_arguments.done")
    container = eventually(lambda: server.container_of(started))
    eventually(lambda: container.exec_run(["test", "-e", f"/workspace/{mark}"]).exit_code == 0)
    ok(client.post(f"/v1/sessions/{session_of(started)}/cancel"))
    assert ended(client, started)["status"] == "cancelled"
    assert len(calls_about(provider, mark)) == 1
    after = client.run(SLEEPERS, after=started)
    assert tool_output(after).strip() == "0" and list(client.files(after)) == [mark]


@pytest.mark.slow
def test_the_time_budget(client, harness):
    first = client.run("say warm", harness=harness)
    response = client.run("run sleep 600", after=first, timeout_seconds=2, status="incomplete")
    assert (response["incomplete_details"], response["error"]) == ({"reason": "timeout"}, None)
    assert ended(client, response) == response
    assert tool_output(client.run(SLEEPERS, after=response)).strip() == "0"


def test_the_step_budget_of_a_harness_and_of_a_task(client, base):
    script = "run touch 1\nrun touch 2\nrun touch 3\nsay done"
    response = client.run(script, harness=client.new_harness(base, max_step=1), status="incomplete")
    assert response["incomplete_details"] == {"reason": "max_steps"} and list(client.files(response)) == ["1"]
    assert len(items_of(response, "function_call")) == len(items_of(response, "function_call_output")) == 1
    response = client.run(script, after=response, max_step=2, status="incomplete")
    assert list(client.files(response)) == ["1", "2"]
    assert text_of(client.run("say no tool, no step", after=response)).strip() == "no tool, no step"


def test_the_token_budget(client, harness):
    response = client.run("count 500", harness=harness, max_output_tokens=40, status="incomplete")
    assert response["incomplete_details"] == {"reason": "max_output_tokens"}
    assert response["usage"]["output_tokens"] == 40
    assert text_of(response).split() == [str(number) for number in range(1, 41)]
    assert len(text_of(client.run("count 100", after=response)).split()) == 100


@pytest.mark.parametrize(
    ("script", "cause"), [("fail 401", "401"), pytest.param("cut always\nsay a b c d", "cut", marks=pytest.mark.slow)]
)
def test_a_provider_failure_fails_the_task_with_its_cause(client, harness, script, cause):
    response = client.run(script, harness=harness, status="failed")
    error = response["error"]
    assert (error["type"], error["code"]) == ("harness_error", "provider_error") and cause in error["message"]
    assert ended(client, response) == response
    assert text_of(client.run("say back", after=response)).strip() == "back"
