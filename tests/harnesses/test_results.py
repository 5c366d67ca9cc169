"""What the contract leaves out for time: the limits on a prompt, a cancelled wait, and refusals that go on."""

import time

import pytest

from orchestrator.checks.results import LONG_ANSWER, delegation
from orchestrator.settings.bases import shipped_profiles
from tests.support.client import eventually, refusal, text_of
from tests.support.server import Server

NEW, LEFT_OUT = "fumehood_new_conversation", "fumehood_turns_left_out"
PROFILES = shipped_profiles()


def on(*bases):
    slow = [pytest.param(base, marks=pytest.mark.slow) for base in bases or PROFILES if base != "codex"]
    return pytest.mark.parametrize("base", ["codex", *slow])


def history(*answers, task):
    turns = [({"role": "user", "content": "Go on."}, {"role": "assistant", "content": text}) for text in answers]
    return [*(message for turn in turns for message in turn), {"role": "user", "content": task}]


def test_codex_takes_a_prompt_of_its_limit_with_history_and_no_more(client):
    harness, task = client.ready_made("codex"), "find mark-\n".ljust(2**20, "a")
    assert text_of(client.run(history("mark-old", task=task[:900_000]), harness=harness)) == "mark-old"
    # The attached file's name is context that would pass the limit.
    file = {"type": "input_file", "filename": "mark-file", "file_data": "data:,a"}
    response = client.run([{"role": "user", "content": [file, {"type": "input_text", "text": task}]}], harness=harness)
    assert text_of(response) == "mark-file"
    error = refusal(client.post_task(task + "a", harness=harness), 400, "invalid_input")
    assert error["param"] == "input" and "at most 1048576" in error["message"]


def test_instructions_count_against_the_window(client):
    words, harness = "a " * 150_000, client.ready_made("claude-code")
    reply = client.post_task(words, instructions=words, harness=harness, model="claude-sonnet-4-6")
    assert "200000 tokens" in refusal(reply, 400, "invalid_input")["message"]


@on()
def test_branch_of_a_long_session_has_its_newest_turns(client, harness):
    last = client.run(history("mark-oldest mark-tail", task=f"{LONG_ANSWER}\nfind mark-t"), harness=harness)
    assert len(text_of(last)) > 2**20
    branch = client.run("find mark-", after=last, branch=True)
    assert "mark-tail" in text_of(branch) and "mark-oldest" not in text_of(branch)
    assert branch["metadata"][LEFT_OUT] == 2


@on(*(base for base, profile in PROFILES.items() if delegation(profile, "")))
def test_cancel_does_not_wait_for_a_subagent(server, client, base, harness):
    call = delegation(
        PROFILES[base], "run sh -c 'touch begun; exec sleep 170'", background=base not in ("kilo", "opencode")
    )
    running = client.start(f"{call}\nsay Delegated.", harness=harness)
    container = eventually(lambda: server.container_of(running), 90)
    eventually(lambda: container.exec_run(["test", "-e", "/workspace/begun"]).exit_code == 0, 90)
    start = time.monotonic()
    client.post(f"/v1/responses/{running['id']}/cancel")
    assert client.finished(running)["status"] == "cancelled" and time.monotonic() - start < 10
    assert "asleep=0" in text_of(client.run("run echo asleep=$(cat /proc/*/comm | grep -cx sleep)", after=running))


@on()
def test_refusals_that_the_conversation_did_not_cause_leave_it_as_it_was(client, harness):
    last = client.run("run printf %s-%s tool history\nsay Done.", harness=harness)
    for _ in range(2):
        last = client.run("fail 400", after=last, status="failed")
        assert NEW not in last["metadata"]
    last = client.run("find tool-h", after=last)
    assert text_of(last).strip() == "tool-history" and NEW not in last["metadata"]


@on()
def test_bad_item_in_the_stored_turns_is_left_behind(client, harness):
    answers = ("always-refused", "lorem ipsum " * 2000, "mark-newest")
    refused = client.run(history(*answers, task="say Hello."), harness=harness, status="failed")
    response = client.run("find mark-", after=refused)
    assert text_of(response).strip() == "mark-newest"
    assert (response["metadata"][NEW], response["metadata"][LEFT_OUT]) == ("request_refused", 3)


def test_so_is_one_in_the_newest_turn(client):
    harness = client.ready_made("codex")
    refused = client.run(history("always-refused", task="say Hello."), harness=harness, status="failed")
    assert client.run("say Hello.", after=refused)["metadata"][LEFT_OUT] == 2


@pytest.mark.slow
@on()
def test_prompt_that_is_too_large_to_compact_fails_only_its_own_turn(tmp_path, base):
    with Server(tmp_path) as server, server.client() as client:
        first = client.run("say Hello.", harness=client.new_harness(base, default_model="scripted-small"))
        too_large = client.run("say Read.\n" + "loremipsum " * 40_000, after=first, status="failed")
        assert text_of(too_large) == ""
        assert text_of(client.run("say Going on.", after=too_large)).strip() == "Going on."
