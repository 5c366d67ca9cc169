"""The `openai` SDK on both routes, with its retries."""

from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from openai.types.chat import ChatCompletion
from pydantic import BaseModel

from tests.chat.talk import Talk, response_id, text_in, unique, user
from tests.support.client import eventually, ok, refusal

# The SDK's own types cause these, as it dumps a parsed answer or our metadata.
pytestmark = pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")

MODEL = "claude-code"
SCRIPT = "think hm\nwrite a.txt kept\nsay Done."


class Count(BaseModel):
    count: int


def runs(server, text):
    return [status for (status,) in server.query("SELECT status FROM responses WHERE user_text = ?", text)]


def test_create_stream_and_parse_hold_a_chat(sdk):
    messages = [user(unique() + SCRIPT)]
    first = sdk.chat.completions.create(model=MODEL, messages=messages)
    ChatCompletion.model_validate(first.to_dict())
    messages += [first.choices[0].message, user("read a.txt")]
    with sdk.chat.completions.stream(model=MODEL, messages=messages) as stream:
        second = stream.get_final_completion().choices[0].message
    assert (second.role, second.content, second.tool_calls) == ("assistant", "kept", None)
    messages += [{"role": "assistant", "content": second.content}, user('say So.\nwrite b 1\nsay {"count": 3}')]
    third = sdk.chat.completions.parse(model=MODEL, messages=messages, response_format=Count)
    assert third.choices[0].message.parsed == Count(count=3)
    messages += [third.choices[0].message, user('say {"count": 4}')]
    with sdk.chat.completions.stream(model=MODEL, messages=messages, response_format=Count) as stream:
        assert stream.get_final_completion().choices[0].message.parsed == Count(count=4)
    with pytest.raises(openai.APIStatusError) as caught:
        sdk.chat.completions.parse(model=MODEL, messages=[*messages[:-1], user("say prose")], response_format=Count)
    assert caught.value.code == "fumehood_invalid_answer"
    assert third.fumehood_response["metadata"]["session_id"] == first.fumehood_response["metadata"]["session_id"]


def test_create_stream_and_parse_on_responses_and_output_as_input(sdk, client):
    first = sdk.responses.create(model=MODEL, input=SCRIPT)
    assert "function_call" in [item.type for item in first.output]
    only = {"fumehood_output": "answer"}
    with sdk.responses.stream(model=MODEL, input=SCRIPT, previous_response_id=first.id, extra_body=only) as stream:
        events = list(stream)
        second = stream.get_final_response()
    assert [item.type for item in second.output] == ["reasoning", "message"] and second.output_text == "Done."
    rest = sdk.responses.retrieve(second.id, stream=True, starting_after=events[-4].sequence_number, extra_query=only)
    assert [(each.sequence_number, each.type) for each in rest] == [(e.sequence_number, e.type) for e in events[-3:]]
    assert len(ok(client.get(f"/v1/responses/{second.id}"))["output"]) == 4
    third = sdk.responses.parse(input='say {"count": 3}', previous_response_id=second.id, text_format=Count)
    assert third.output_parsed == Count(count=3)

    calls = [item for item in first.output if item.type.startswith("function_call")]
    history = [user(SCRIPT), *first.output, user("write again.txt no"), *calls]
    with pytest.raises(openai.BadRequestError, match="last message"):
        sdk.responses.create(model=MODEL, input=history)
    fourth = sdk.responses.create(model=MODEL, input=[*history, user("recall")])
    assert "Done." in fourth.output_text and not client.files(fourth.to_dict())
    assert fourth.metadata["ignored_fields"] == ["input.reasoning", "input.function_call", "input.function_call_output"]


@pytest.mark.slow
@pytest.mark.parametrize("route", ["chat", "responses"])
def test_the_retry_of_a_timeout_gets_the_first_task(sdk, server, route):
    text, hasty = unique() + "stall 2\nsay once", sdk.with_options(timeout=1, max_retries=8)
    if route == "chat":
        answer = hasty.chat.completions.with_raw_response.create(model=MODEL, messages=[user(text)])
        assert answer.parse().choices[0].message.content == "once"
    else:
        answer = hasty.responses.with_raw_response.create(model=MODEL, input=text)
        assert answer.parse().output_text == "once"
    assert answer.retries_taken and runs(server, text) == ["completed"]


@pytest.mark.slow
@pytest.mark.parametrize("route", ["chat", "responses"])
def test_a_loop_around_the_sdk_gets_the_first_task_and_equal_requests_their_own(sdk, server, route):
    def ask(timeout=60):
        once = sdk.with_options(timeout=timeout, max_retries=0)
        if route == "chat":
            return once.chat.completions.create(model=MODEL, messages=[user(text)]).id
        return once.responses.create(model=MODEL, input=text).id

    text = unique() + "stall 2\nsay once"
    with pytest.raises(openai.APITimeoutError):
        ask(timeout=1)
    eventually(lambda: runs(server, text))
    with ThreadPoolExecutor(2) as threads:
        assert len(set(threads.map(ask, [60, 60]))) == 2
    assert runs(server, text) == ["completed"] * 2


@pytest.mark.parametrize("route", ["chat", "responses"])
def test_a_retry_never_gets_an_answer_that_has_been_given(client, server, route):
    def send(number):
        headers = {"x-stainless-retry-count": str(number)}
        return Talk(client, headers=headers).post(text) if route == "chat" else client.post_task(text, headers=headers)

    text = unique() + "say a"
    first = ok(send(0))
    eventually(lambda: server.query("SELECT answered_at FROM attempts ORDER BY sent_at DESC")[0][0])
    error = refusal(unclear := send(1), 409, "fumehood_retry_unclear")
    assert error["detail"]["response_id"] == response_id(first) and unclear.headers["x-should-retry"] == "false"
    assert runs(server, text) == ["completed"]


def test_the_retry_of_a_refused_request_runs_it(client, server):
    first, text = client.run("say a"), unique() + "say b"

    def send(number):
        return client.post_task(text, after=first, headers={"x-stainless-retry-count": str(number)})

    ids = [ok(send(0))["id"] for _ in range(2)]
    running = client.start("stall 60", after=first)
    refusal(send(0), 409, "session_busy")
    ok(client.post(f"/v1/responses/{running['id']}/cancel"))
    client.finished(running)
    assert ok(send(1))["id"] not in ids and len(runs(server, text)) == 3


@pytest.mark.slow
def test_long_silences_are_filled_and_only_a_client_that_stays_away_cancels(sdk, client, server):
    def late_failure():
        with pytest.raises(openai.APIStatusError) as caught:
            sdk.chat.completions.create(model=MODEL, messages=[user(failing)])
        return caught.value.code

    def give_up():
        with pytest.raises(openai.APITimeoutError):
            sdk.with_options(timeout=2, max_retries=0).chat.completions.create(model="default", messages=[user(left)])

    failing, left = unique() + "run sleep 11\nfail 400", unique() + "stall 100"
    with ThreadPoolExecutor(5) as threads:
        failure, _ = threads.submit(late_failure), threads.submit(give_up)
        plain = threads.submit(Talk(client).post, "stall 11\nsay late")
        plain_failure = threads.submit(Talk(client).post, "run sleep 11\nfail 400")
        chunks = Talk(client).stream("stall 11\nsay late")
    assert chunks[1]["choices"] == [{"index": 0, "delta": {}, "finish_reason": None}]
    assert plain.result().text.startswith(" ") and ok(plain.result())["choices"][0]["message"]["content"] == "late"
    assert ok(plain_failure.result())["error"]["code"] == "provider_error"
    assert failure.result() == "provider_error" and runs(server, failing) == ["failed"]
    eventually(lambda: runs(server, left) == ["cancelled"])


@pytest.mark.slow
def test_a_chat_and_a_retry_outlive_the_server(start_server):
    server, text = start_server(), unique() + "stall 3\nsay once"
    talk = Talk(server.client())
    http = openai.DefaultHttpxClient(trust_env=False)
    sdk = openai.OpenAI(base_url=f"{server.url}/v1", api_key=server.key, http_client=http, max_retries=8)
    with ThreadPoolExecutor(1) as threads, talk.streaming(long := "write a kept\ncount 200 slowly") as chunks:
        start = next(filter(None, (text_in([each]) for each in chunks)))
        answer = threads.submit(sdk.chat.completions.create, model=MODEL, messages=[user(text)])
        eventually(lambda: runs(server, text))
        server.stop()
        assert list(chunks)[-1]["error"]["code"] == "harness_unavailable"
        server.start()
    assert answer.result().choices[0].message.content == "once" and runs(server, text) == ["completed"]
    eventually(lambda: runs(server, long) == ["completed"])
    talk.heard(long, start)
    assert talk.say("read a") == "kept"
