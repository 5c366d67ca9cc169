"""Reading tasks and harnesses."""

import json
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.harness import HarnessWrite, read_harness
from orchestrator.protocol.task import TaskRequest, read_task
from orchestrator.settings.limits import Limits

ANSWER = {"type": "input_response", "input_request_id": "inreq_1", "answer": "red"}
RESUME = {"type": "resume"}
AFTER = {"previous_response_id": "resp_1"}


def user(*parts):
    return {"input": [{"role": "user", "content": list(parts)}]}


def file(data):
    return user({"type": "input_file", "filename": "a", "file_data": data})


@pytest.mark.parametrize(
    ("body", "param"),
    [
        ([], None),
        ({}, "input"),
        *(({"input": value}, "input") for value in (None, 5, {}, [], "", " \n")),
        ({"input": ["text"]}, "input.0"),
        ({"input": [{"role": "tool", "content": "a"}]}, "input.0.role"),
        ({"input": [{"role": "user"}]}, "input.0.content"),
        ({"input": [{"type": "item_reference"}]}, "input.0.type"),
        ({"input": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]}, "input"),
        (user({"type": "input_audio"}), "input.0.content.0.type"),
        (user({"type": "input_text"}), "input.0.content.0.text"),
        (user({"type": "input_file", "file_url": "https://files.example/a"}), "input.0.content.0"),
        (user({"type": "input_file", "file_id": "file_1", "file_data": "data:,a"}), "input.0.content.0"),
        (user({"type": "input_file", "file_data": "data:,a"}), "input.0.content.0.filename"),
        (user({"type": "input_image", "image_url": "https://files.example/a.png"}), "input.0.content.0.image_url"),
        *((file(data), "input.0.content.0.file_data") for data in ("aGk=", "data:;base64,a", "data:;base64,é")),
        *(({"input": "a", "max_step": value}, "max_step") for value in (0, -1, 1.5, "2", True, 2**31)),
        ({"input": "a", "stream": "true"}, "stream"),
        ({"input": "a", "metadata": []}, "metadata"),
        ({"input": "a", "metadata": {"harness_id": 1}}, "metadata.harness_id"),
        ({"input": "a", "branch": True}, "branch"),
        ({"input": [ANSWER], "branch": True, **AFTER}, "branch"),
        ({"input": [ANSWER]}, "previous_response_id"),
        ({"input": [ANSWER, ANSWER], **AFTER}, "input.1"),
        ({"input": [RESUME]}, "previous_response_id"),
        ({"input": [RESUME, RESUME], **AFTER}, "input"),
    ],
)
def test_a_bad_task_is_refused_with_its_field(body, param):
    with pytest.raises(UhpError) as caught:
        read_task(body, Limits())
    assert (caught.value.status, caught.value.code, caught.value.param) == (400, "invalid_input", param)


@pytest.mark.parametrize(
    "url",
    ["data:text/plain;base64,aGkgw6k=", "DATA:text/csv;charset=utf-8;BASE64,aG kg\r\nw6k=\n", "data:,hi%20%C3%A9"],
)
def test_data_urls(url):
    assert read_task(file(url), Limits()).attachments[0].data == "hi é".encode()


def test_messages_become_instructions_history_and_the_task():
    messages = "system:s user:u1 assistant:a1 assistant:a2 user:u2 developer:d user:u3"
    items = [dict(zip(("role", "content"), message.split(":"), strict=True)) for message in messages.split()]
    task = read_task({"input": items, "instructions": "i"}, Limits())
    assert (task.instructions, task.history, task.text) == (["i", "s", "d"], [("u1", "a1\n\na2")], "u2\n\nu3")


def test_null_is_as_good_as_absent():
    task = read_task(dict.fromkeys(TaskRequest.model_fields) | {"input": "a"}, Limits())
    assert (task.text, task.model, task.harness_id, task.ignored) == ("a", None, None, [])
    assert read_harness(dict.fromkeys(HarnessWrite.model_fields)) == HarnessWrite()


def test_a_harness_takes_both_spellings_and_snake_case_wins():
    write = read_harness({"systemPrompt": "camel", "system_prompt": "snake", "maxStep": 2, "id": "x", "createdAt": 1})
    assert (write.system_prompt, write.max_step) == ("snake", 2)


_WORDS = """type role content text message user assistant input_text input_file input_image file_id file_data image_url
filename resume input_response name url headers auth files data:, http://[ http://a:b harness_id"""
WORDS = st.sampled_from(_WORDS.split())
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | WORDS | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=12,
)


@pytest.mark.parametrize(
    ("read", "model"), [(partial(read_task, limits=Limits()), TaskRequest), (read_harness, HarnessWrite)]
)
@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(data=st.data())
def test_any_body_is_read_or_refused_in_the_envelope(read, model, data):
    body = data.draw(st.dictionaries(st.sampled_from(list(model.model_fields)), JSON, max_size=2))
    try:
        read(body)
    except UhpError as error:
        assert error.code == "invalid_input" and error.param
        json.dumps(error.to_json())
