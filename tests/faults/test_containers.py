"""A sandbox dies, or is left alone."""

import pytest

from tests.faults.checks import GATED_TOOL, ending_of, interruption, read_file, wait_at_gate, wait_until_saved
from tests.support.client import eventually, text_of, tool_output


def test_a_killed_first_turn_keeps_its_saved_steps(server, client, harness):
    response = client.start(f"write saved.txt kept\n{GATED_TOOL}", harness=harness)
    container = wait_at_gate(server, response)
    wait_until_saved(server, response)
    container.exec_run(["touch", "/workspace/unsaved.txt"])
    container.kill()
    final = ending_of(client, response)
    assert interruption(final) == ("checkpoint", True)
    assert read_file(client, final, "saved.txt") == b"kept"
    eventually(lambda: container not in server.containers())
    listing = tool_output(client.run("run ls", after=final)).split()
    assert "saved.txt" in listing
    assert "unsaved.txt" not in listing


def test_a_turn_killed_before_any_tool_has_no_effects(server, client):
    response = client.start("say thinking\nstall 120")
    client.wait_for(response, "response.output_text.delta")
    server.container_of(response).kill()
    final = ending_of(client, response)
    assert interruption(final) == ("lost", False)
    assert [(item["status"], text_of(final)) for item in final["output"]] == [("incomplete", "thinking")]


def test_an_idle_container_is_removed_by_hand(server, client, harness):
    first = client.run("write note.txt kept\nsay walrus", harness=harness)
    server.container_of(first).remove(force=True)
    second = client.run("read note.txt\nrecall", after=first)
    assert tool_output(second).strip() == "kept"
    assert "say walrus" in text_of(second)


@pytest.mark.slow
def test_a_sandbox_ends_itself_only_when_its_server_is_gone(start_server):
    server = start_server(sandbox__abandoned_after_seconds=4)
    with server.client() as client:
        response = client.start(f"write saved.txt kept\nrun sleep 5\n{GATED_TOOL}")
        container = wait_at_gate(server, response)
    server.kill()
    container.wait(timeout=60)
    with server.start().client() as client:
        final = ending_of(client, response)
        assert interruption(final) == ("checkpoint", True)
        assert read_file(client, final, "saved.txt") == b"kept"
    eventually(lambda: not server.containers())
