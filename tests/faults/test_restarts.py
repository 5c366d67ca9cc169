"""A server that stops in an orderly way or not, and the one that follows it."""

import signal
import time

import pytest

from tests.conftest import BASES
from tests.faults.checks import (
    GATED_TOOL,
    Listener,
    ending_of,
    interruption,
    numbers,
    open_gate,
    read_file,
    wait_at_gate,
)
from tests.support.client import eventually, items_of, ok, refusal, text_of, tool_output


@pytest.mark.slow
def test_an_orderly_stop_interrupts_no_turn(start_server):
    server = start_server()
    with server.client() as client:
        harnesses = [client.ready_made(base) for base in BASES]
        idle = client.run("write kept.txt idle", harness=harnesses[0])
        at_tools = [client.start(f"{GATED_TOOL}\nsay after", harness=harness) for harness in harnesses]
        containers = [wait_at_gate(server, response) for response in at_tools]
        talkers = [Listener(server, "count 5\nstall 4\nsay end", harness=harness) for harness in harnesses]
        eventually(lambda: all(talker.count("output_text.delta") for talker in talkers), 90)
        with client.stream("GET", f"/v1/harnesses/{harnesses[0]}/events") as feed:
            server.process.send_signal(signal.SIGTERM)
            feed.read()  # Raises if the stream is cut instead of ended.
    assert server.process.wait(60) == 0
    assert server.container_of(idle) is None
    for container in containers:  # The CLIs call the model while no server is there.
        open_gate(container)
    with server.start().client() as client:
        for talker in talkers:
            talker.join()
            final = ending_of(client, talker.response, talker.events)
            assert (final["status"], text_of(final).split()) == ("completed", [*numbers(5).split(), "end"]), final
        for response in at_tools:
            final = ending_of(client, response)
            assert (final["status"], text_of(final)) == ("completed", "after"), final
            assert read_file(client, final, "runs") == b"ran\n"
        assert tool_output(client.run("read kept.txt", after=idle)).strip() == "idle"


@pytest.mark.slow
def test_cut_text_is_closed_as_incomplete_and_not_doubled(start_server):
    server = start_server()
    with server.client() as client:
        talkers = [Listener(server, "count 3\nstall 4\nsay end", harness=client.ready_made(base)) for base in BASES]
    eventually(lambda: all(talker.count("output_text.delta") for talker in talkers), 90)
    server.kill()
    with server.start().client() as client:
        finals = [ending_of(client, talker.response, talker.events) for talker in talkers]
    for final in finals:
        assert text_of(final).split() == ["1", "2", "3", "end"]
    assert ["incomplete", "completed"] in [[item["status"] for item in final["output"]] for final in finals]


@pytest.mark.slow
def test_steps_and_deadlines_carry_over(start_server):
    server = start_server()
    with server.client() as client:
        steps = client.start(f"run echo one\n{GATED_TOOL}\nrun touch third", max_step=2)
        container = wait_at_gate(server, steps)
        warm = client.run("say warm")
        timed = client.start(f"{GATED_TOOL}\nsay late", after=warm, timeout_seconds=3)
        deadline = time.time() + 3
        client.wait_for(timed, "response.function_call_arguments.done")
    server.kill()
    open_gate(container)
    time.sleep(max(0, deadline - time.time()))
    # With its gate open the turn could finish well within a fresh deadline.
    open_gate(server.container_of(timed))
    with server.start().client() as client:
        steps, timed = ending_of(client, steps), ending_of(client, timed)
        assert steps["incomplete_details"] == {"reason": "max_steps"}
        assert len(items_of(steps, "function_call")) == 2
        assert "third" not in client.files(steps)
        assert timed["incomplete_details"] == {"reason": "timeout"}


@pytest.mark.slow
def test_spent_tokens_carry_over(start_server):
    server = start_server()
    with server.client() as client:
        response = client.start(f"count 300\n{GATED_TOOL}\ncount 300", max_output_tokens=450)
        container = wait_at_gate(server, response)
    spent = eventually(lambda: server.query("SELECT tokens FROM tokens"))[0][0]
    server.kill()
    open_gate(container)
    with server.start().client() as client:
        final = ending_of(client, response)
    assert final["incomplete_details"] == {"reason": "max_output_tokens"}
    assert final["usage"]["output_tokens"] == 450
    server.kill()
    server.environment["FUMEHOOD_TENANTS__DEFAULT__TOKENS_PER_DAY"] = str(spent)
    with server.start().client() as client:
        refusal(client.post_task("say more"), 429, "quota_exhausted")


@pytest.mark.slow
def test_a_cancel_outlives_the_server(start_server, base):
    server = start_server()
    with server.client() as client:
        response = client.start(f"{GATED_TOOL}\nsay after", harness=client.ready_made(base))
        container = wait_at_gate(server, response)
        container.pause()  # So that this server cannot carry the cancel out.
        assert ok(client.post(f"/v1/responses/{response['id']}/cancel"))["status"] == "in_progress"
    eventually(lambda: "cancelled" in server.query("SELECT state FROM progress")[0][0])
    server.kill()
    container.unpause()
    with server.start().client() as client:
        assert ending_of(client, response)["status"] == "cancelled"
        assert text_of(client.run("say next", after=response)) == "next"


@pytest.mark.slow
def test_a_turn_whose_model_has_gone_keeps_its_files(start_server):
    server = start_server()
    with server.client() as client:
        response = client.start(GATED_TOOL, harness=client.ready_made("claude-code"))
        wait_at_gate(server, response)
    server.kill()
    del server.environment["FUMEHOOD_ANTHROPIC_API_KEY"]
    with server.start().client() as client:
        final = ending_of(client, response)
        assert interruption(final) == ("kept", True)
        assert read_file(client, final, "runs") == b"ran\n"
    assert "sleep" not in str(server.container_of(final).top())
