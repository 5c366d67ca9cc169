"""Running, reading, continuing and refusing tasks."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.protocol.checks import calls_about, final_response, message, nonce
from tests.support.client import items_of, ok, refusal, session_of, text_of, tool_output

KEYS = """id object created_at status error incomplete_details previous_response_id model output store usage metadata"""


def newest_sessions(client, harness):
    return ok(client.get("/v1/sessions", params={"harness": harness}))["sessions"]


def test_a_blocking_task_is_stored_and_can_be_continued(client, harness):
    prompt = "think first this\nrun echo from-the-shell > kept; cat kept\nsay all done"
    first = client.run(prompt, harness=harness)
    assert set(KEYS.split()) <= set(first) and first["id"].startswith("resp_")
    assert (first["error"], first["incomplete_details"], first["previous_response_id"]) == (None, None, None)
    kinds = [item["type"] for item in first["output"]]
    assert kinds == ["reasoning", "function_call", "function_call_output", "message"]
    thought, call, result, _ = first["output"]
    assert (thought["summary"][0]["text"].strip(), text_of(first).strip()) == ("first this", "all done")
    assert "from-the-shell" in str(json.loads(call["arguments"]))
    assert (result["call_id"], result["output"].strip()) == (call["call_id"], "from-the-shell")
    usage = first["usage"]
    assert usage["total_tokens"] == usage["input_tokens"] + usage["output_tokens"] > usage["input_tokens"] > 0
    assert first["metadata"]["harness_id"] == harness and "ignored_fields" not in first["metadata"]
    assert ok(client.get(f"/v1/responses/{first['id']}")) == first
    [item] = ok(client.get(f"/v1/responses/{first['id']}/input_items"))["data"]
    assert (item["role"], item["content"]) == ("user", [{"type": "input_text", "text": prompt}])

    second = client.run("read kept\nrecall", after=first)
    assert (session_of(second), second["previous_response_id"]) == (session_of(first), first["id"])
    assert tool_output(second).strip() == "from-the-shell" and prompt in text_of(second)
    # Chaining on an older response rewinds nothing.
    assert "read kept" in text_of(client.run("recall", after=first))


def test_a_background_task_answers_at_once_and_keeps_its_session_busy(client):
    started = client.start("count 2000 slowly")
    assert (started["status"], started["output"], started["usage"]) == ("in_progress", [], None)
    assert started["metadata"]["harness_id"].startswith("chrn_")
    client.wait_for(started, "response.output_text.delta")
    running = ok(client.get(f"/v1/responses/{started['id']}"))
    assert running["status"] == "in_progress" and text_of(running).startswith("1\n")
    refusal(client.post_task("say no", after=started), 409, "session_busy")
    assert text_of(client.run("say elsewhere")).strip() == "elsewhere"
    ok(client.post(f"/v1/responses/{started['id']}/cancel"))
    assert client.finished(started)["status"] == "cancelled"


def test_of_two_tasks_sent_at_once_to_a_session_one_runs(client):
    first = client.run("say a")
    with ThreadPoolExecutor() as pool:
        replies = list(pool.map(lambda _: client.post_task("stall 60", after=first, background=True), range(4)))
    replies.sort(key=lambda reply: reply.status_code)
    for reply in replies[1:]:
        refusal(reply, 409, "session_busy")
    turns = ok(client.get(f"/v1/sessions/{session_of(first)}/turns"))["turns"]
    assert [turn["id"] for turn in turns] == [first["id"], ok(replies[0])["id"]]
    ok(client.delete(f"/v1/sessions/{session_of(first)}"))


def test_a_repeated_idempotency_key_waits_for_the_first_result(client):
    key, prompt = {"idempotency-key": nonce()}, "run echo ran >> log"
    with ThreadPoolExecutor() as pool:
        first, *repeats = pool.map(lambda _: client.run(prompt, headers=key), range(3))
    assert repeats == [first, first] and client.run("say another body", headers=key) == first
    with client.streaming(prompt, headers=key) as events:
        assert final_response(events) == first
    assert tool_output(client.run("read log", after=first)).split() == ["ran"]
    refusal(client.post_task(prompt, headers={"idempotency-key": "k" * 256}), 400, "invalid_input")


def test_a_refused_task_does_not_use_up_its_key(client):
    key = {"idempotency-key": nonce()}
    refusal(client.post_task("say a", model="no-such-model", headers=key), 422, "model_unavailable")
    assert text_of(client.run("say b", headers=key)).strip() == "b"


def test_metadata_is_echoed_and_what_was_not_acted_on_is_named(client):
    own = {"ticket": "é-7", "nested": {"list": [1, None]}, "empty": ""}
    posed = {"session_id": "hsess_mine", "fumehood_denials": []}
    tools = [{"server_label": "x", "server_url": "https://mcp.example/mcp"}]
    response = client.run("say a", metadata=own | posed, tools=tools, include=["made.up"], temperature=0)
    metadata = response["metadata"]
    assert own.items() <= metadata.items() and metadata["session_id"] != "hsess_mine"
    assert set(metadata["ignored_fields"]) == {"tools", "include", "temperature"} | {f"metadata.{key}" for key in posed}
    assert not {"ticket", "ignored_fields"} & client.run("say b", after=response)["metadata"].keys()


def test_unknown_ids_are_404_and_nothing_runs(client):
    harness = client.new_harness("codex")
    refusal(client.post_task("say a", harness="chrn_none"), 404, "harness_not_found")
    refusal(client.post_task("say a", harness=harness, after={"id": "resp_none"}), 404, "response_not_found")
    missing = message("say a", {"type": "input_file", "file_id": "file_none"})
    error = refusal(client.post_task(missing, harness=harness), 404, "file_not_found")
    assert error["param"] == "input.0.content.1.file_id"
    error = refusal(client.post_task("say a", harness=harness, model="claude-sonnet-4-6"), 422, "model_unavailable")
    assert error["param"] == "model" and error["detail"]["available"]
    assert newest_sessions(client, harness) == []


def test_a_session_keeps_its_harness(client):
    first = client.run("say a", harness=client.ready_made("claude-code"))
    refusal(client.post_task("say b", after=first, harness=client.ready_made("codex")), 409, "harness_mismatch")
    assert session_of(client.run("say b", after=first, harness=first["metadata"]["harness_id"])) == session_of(first)


@pytest.mark.parametrize(
    ("body", "param", "cause"),
    [
        (b"", None, "JSON"),
        (b'{"input": "a",}', None, "JSON"),
        (b'{"input": "\xff"}', None, "UTF-8"),
        (b'{"input": "\\ud800"}', None, "JSON"),
        ('{"input": "a"}'.encode("utf-16"), None, "UTF-8"),
        (b'{"input": "a", "metadata": {"n": NaN}}', None, "JSON"),
        (b'{"input": "a", "metadata": {"n": 1e999}}', None, "too large"),
        (b"[" * 150 + b"]" * 150, None, "limits.json_depth"),
        (b"[" * 100_000, None, "limits.json_depth"),
        (b"[]", None, "object"),
        (b'\xef\xbb\xbf{"input": "a",\r\n"max_step": "2"}\r\n', "max_step", "integer"),
        (b'{"input": "a", "timeout_seconds": 86401}', "timeout_seconds", "limits.max_turn_seconds"),
        (b'{"input": [{"role": "user", "content": [{"type": "x"}]}]}', "input.0.content.0.type", "input_text"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_a_bad_body_is_refused_with_its_cause(client, body, param, cause):
    error = refusal(client.post("/v1/responses", content=body), 400, "invalid_input")
    assert error["param"] == param and cause in error["message"]


def test_deleting_a_response_does_not_stop_its_task(client):
    first = client.run("say a")
    running = client.start("run sleep 1; echo finished > out", after=first)
    with client.following(running) as events:
        assert ok(client.delete(f"/v1/responses/{running['id']}"))["deleted"] is True
        list(events)
    for path in ("", "/input_items"):
        refusal(client.get(f"/v1/responses/{running['id']}{path}"), 404, "response_not_found")
    assert tool_output(client.run("read out", after=first)).strip() == "finished"


def texts_in(value):
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from texts_in(child)
    elif isinstance(value, str):
        yield value


def test_a_prompt_reaches_the_model_unchanged(client, harness, provider):
    hidden = nonce()
    last = client.run(f"run printf %s%s {hidden[:6]} {hidden[6:]} > notes.txt", harness=harness)
    for start in (
        "- a dash",
        "--version",
        "/help",
        "/clear",
        "!ls",
        "see @notes.txt",
        "é\0\x1b\u2028",
        "word " * 30_000,
    ):
        mark = nonce()
        last = client.run(f"{start} {mark}", after=last)
        [body] = calls_about(provider, mark)
        assert f"{start} {mark}" in map(str.strip, texts_in(body))
    assert not calls_about(provider, hidden)


def test_model_and_instructions_hold_for_one_turn(client, harness, provider):
    models = ok(client.get(f"/v1/harnesses/{harness}/models"))
    usual, other = models["default"], next(model["id"] for model in models["models"] if not model["default"])
    marks, rule, system = [nonce() for _ in range(3)], nonce(), nonce()
    first = client.run(f"say {marks[0]}", harness=harness, model="default")
    items = [{"role": "system", "content": system}, *message(f"say {marks[1]}")]
    second = client.run(items, after=first, model=other, instructions=rule)
    third = client.run(f"say {marks[2]}", after=second)
    assert [response["model"] for response in (first, second, third)] == [usual, other, usual]
    bodies = [calls_about(provider, mark)[0] for mark in marks]
    assert [body["model"] for body in bodies] == [usual, other, usual]
    assert bodies[1] == calls_about(provider, rule)[0] == calls_about(provider, system)[0]
    # A CLI keeps what it was told in its history, so the text has to limit itself and must not be given again.
    [told] = [text for text in texts_in(bodies[1]) if rule in text]
    assert "only" in told and json.dumps(bodies[2]).count(rule) <= 1


def test_text_in_any_script_and_output_that_is_not_text_are_stored(client, harness):
    response = client.run("run printf 'a\\377\\376\\000b caf\\303\\251'\nsay café 中 🚀", harness=harness)
    assert text_of(response).strip() == "café 中 🚀" and "b caf" in tool_output(response)
    assert ok(client.get(f"/v1/responses/{response['id']}")) == response
    [turn] = ok(client.get(f"/v1/sessions/{session_of(response)}/turns"))["turns"]
    assert turn["tools"][0]["output"] == tool_output(response)


@pytest.mark.parametrize("size", [65_000, 2_000_000, pytest.param(20_000_000, marks=pytest.mark.slow)])
def test_a_long_line_from_the_cli_is_parsed(client, harness, size):
    assert text_of(client.run(f"say {{bytes:{size}}}", harness=harness)).strip() == "x" * size


def test_the_clis_own_tools_create_and_edit_a_file(client, harness):
    response = client.run("create a.txt old\nedit a.txt old -> new", harness=harness)
    assert {"Edit", "apply_patch"} & {call["name"] for call in items_of(response, "function_call")}
    assert client.download(client.files(response)["a.txt"]).strip() == b"new"
