"""Streams, picking one up again, and the feed of a harness."""

import json
from itertools import islice

import pytest

from tests.protocol.checks import final_response
from tests.support.client import TERMINAL, ok, parse_events, refusal, session_of, text_of

SCRIPT = "think a plan\nsay one two\nwrite a.txt hi\nsay wrote a.txt"


def outline(response):
    return [(item["type"], item["status"], item.get("name")) for item in response["output"]], text_of(response)


def test_a_stream_agrees_with_the_stored_and_the_blocking_response(client, harness):
    with client.streaming(SCRIPT, harness=harness) as stream:
        events = list(stream)
    response = final_response(events)
    assert response == ok(client.get(f"/v1/responses/{response['id']}"))
    assert outline(response) == outline(client.run(SCRIPT, after=response))
    kinds = [event["type"].removeprefix("response.") for event in events]
    assert kinds.count("output_text.delta") >= 4
    assert {"reasoning_summary_text.delta", "function_call_arguments.done", "output_text.annotation.added"} <= {*kinds}
    with client.following(response) as replayed:
        assert list(replayed) == events


def test_a_dropped_stream_leaves_the_task_running_and_can_be_picked_up(client):
    with client.streaming("count 40 slowly") as stream:
        seen = list(islice(stream, 8))
    started = seen[0]["response"]
    with client.following(started, after=7) as stream:
        rest = list(stream)
    response = final_response(seen + rest)
    assert text_of(response).split() == [str(number) for number in range(1, 41)]
    path = f"/v1/responses/{started['id']}"
    reply = client.get(path, params={"stream": True}, headers={"last-event-id": "7", "uhp-version": "2026-08-11"})
    assert list(parse_events(reply)) == rest
    assert reply.text.startswith(f"id: 8\nevent: {rest[0]['type']}\ndata: ")
    assert reply.headers["content-type"].startswith("text/event-stream")
    wanted = {"cache-control": "no-cache", "x-accel-buffering": "no", "uhp-version": "2026-08-11"}
    assert wanted.items() <= dict(reply.headers).items()
    with client.following(started, after=10**6) as stream:
        assert list(stream) == []
    error = refusal(client.get(path, params={"stream": True, "starting_after": "x"}), 400, "invalid_input")
    assert error["param"] == "starting_after"


@pytest.mark.slow
def test_a_silent_stream_is_kept_alive(client):
    with client.stream("POST", "/v1/responses", json={"input": "stall 600", "stream": True}, timeout=29) as reply:
        lines = reply.iter_lines()
        created = next(line for line in lines if line.startswith("data:"))
        assert next(line for line in lines if line.startswith(":")) == ": keep-alive"
    ok(client.delete(f"/v1/sessions/{session_of(json.loads(created.removeprefix('data:'))['response'])}"))


@pytest.mark.slow
def test_a_long_silence_ends_in_an_answer(client, harness):
    with client.streaming("stall 70\nsay at last", harness=harness) as events:
        response = final_response(events)
    assert (response["status"], text_of(response).strip()) == ("completed", "at last")


def test_a_cut_model_stream_leaves_its_text_once(client, harness):
    with client.streaming("cut\nsay one two three four five six", harness=harness) as events:
        response = final_response(events)
    assert (response["status"], text_of(response).strip()) == ("completed", "one two three four five six")


def test_the_feed_gives_a_harnesss_turns_and_marks_what_is_old(client):
    harness = client.new_harness("codex")
    running = client.start("count 2000 slowly", harness=harness)
    client.wait_for(running, "response.output_text.delta")
    with client.stream("GET", f"/v1/harnesses/{harness}/events") as reply:
        feed = parse_events(reply)
        frames = [next(feed)]
        client.run("say on another harness")
        ok(client.post(f"/v1/responses/{running['id']}/cancel"))
        cancelled = client.finished(running)
        later = client.run("say later", after=running)
        while sum(frame["event"]["type"] in TERMINAL for frame in frames) < 2:
            frames.append(next(feed))
    assert {frame["session_id"] for frame in frames} == {session_of(running)}
    for response, replays in ((cancelled, {True, False}), (later, {False})):
        own = [frame for frame in frames if frame["response_id"] == response["id"]]
        assert final_response(frame["event"] for frame in own) == response
        assert {frame["replay"] for frame in own} == replays
