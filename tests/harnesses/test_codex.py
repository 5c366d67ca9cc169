"""What makes Codex quicker must not reach its commands, and what it refuses must be seen."""

import os

import pytest

from tests.support.client import text_of, tool_output


def test_commands_have_every_core_and_the_systems_certificates(server):
    def check(**turn):
        response = client.run("run nproc; echo $SSL_CERT_FILE", **turn)
        assert text_of(response).split() == [str(len(os.sched_getaffinity(0))), "/etc/ssl/certs/ca-certificates.crt"]
        return response

    with server.client() as client:
        second = check(after=check(harness=client.ready_made("codex")))
        interrupted = client.run("run true\nrun true", after=second, max_step=1, status="incomplete")
        check(after=interrupted)


@pytest.mark.parametrize(
    ("model", "task", "said"),
    [
        ("gpt-6.2-sol", "edit missing.txt old -> new", "missing.txt"),
        ("gpt-5.5", "edit missing.txt old -> new", "missing.txt"),
        ("gpt-5.5", 'call exec_command {"wrong": 1}', "missing field"),
    ],
)
def test_call_that_it_turns_down_is_shown_once_with_the_reason(server, model, task, said):
    with server.client() as client:
        response = client.run(f"say Trying.\n{task}\ncut\nsay Done.", harness=client.ready_made("codex"), model=model)
    kinds = [item["type"] for item in response["output"] if item["status"] == "completed"]
    assert kinds == ["message", "function_call", "function_call_output", "message"]
    assert said in tool_output(response)
