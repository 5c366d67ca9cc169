"""Stop reasons, errors, the context window, images and the prompt cache, on the four wires."""

import base64
import json
import time
import zlib

import httpx
import pytest

from orchestrator.scripted_model import images, prompt
from orchestrator.settings.providers import Model
from tests.support.provider import ScriptedProvider
from tests.unit.scripted_model.test_wires import KEY, SCHEMA, WIRES, events, request

WINDOW = 5000


@pytest.fixture(scope="module")
def http():
    models = [Model(name="ours", id="m", context_window=WINDOW)]
    with (
        ScriptedProvider(KEY, models=models) as provider,
        httpx.Client(base_url=provider.url, trust_env=False) as client,
    ):
        yield client


def by_wire(*values):
    return list(zip(WIRES, values, strict=True))


def history(call):
    return next(call["json"][key] for key in ("messages", "input", "contents") if key in call["json"])


def png(padding=0):
    def chunk(kind, content):
        return len(content).to_bytes(4) + kind + content + zlib.crc32(kind + content).to_bytes(4)

    header = chunk(b"IHDR", bytes([0, 0, 0, 1, 0, 0, 0, 1, 8, 0, 0, 0, 0])) + chunk(b"tEXt", b"a\0" + b"x" * padding)
    return images.PNG_SIGNATURE + header + chunk(b"IDAT", zlib.compress(b"\0\0")) + chunk(b"IEND", b"")


def with_image(wire, image):
    encoded = base64.b64encode(image).decode()
    url = f"data:image/png;base64,{encoded}"
    part = {
        "anthropic": {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": encoded}},
        "responses": {"type": "input_image", "image_url": url},
        "chat": {"type": "image_url", "image_url": {"url": url}},
        "gemini": {"inlineData": {"mimeType": "image/png", "data": encoded}},
    }[wire]
    call = request(wire, "say hi")
    history(call).insert(0, {"role": "user", "parts" if wire == "gemini" else "content": [part]})
    return call


def with_tool(wire, name, schema=SCHEMA, prompt="say hi"):
    call = request(wire, prompt)
    call["json"]["tools"] = [
        {
            "anthropic": {"name": name, "input_schema": schema},
            "responses": {"type": "function", "name": name, "parameters": schema},
            "chat": {"type": "function", "function": {"name": name, "parameters": schema}},
            "gemini": {"functionDeclarations": [{"name": name, "parametersJsonSchema": schema}]},
        }[wire]
    ]
    return call


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("word", "wire", "reason"),
    [
        *(("filter", *each) for each in by_wire("refusal", "content_filter", "content_filter", "SAFETY")),
        *(("length", *each) for each in by_wire("max_tokens", "max_output_tokens", "length", "MAX_TOKENS")),
        ("context", "anthropic", "model_context_window_exceeded"),
        ("other", "gemini", "OTHER"),
        ("pause_turn", "anthropic", "pause_turn"),
    ],
)
def test_a_reply_keeps_its_text_and_stops_for_the_given_reason(http, word, wire, reason, stream):
    text = http.post(**request(wire, f"say alpha\nstop {word}", stream=stream)).text
    assert "alpha" in text
    assert f'"{reason}"' in text


def test_a_blocked_prompt_has_no_candidate(http):
    (only,) = events(http.post(**request("gemini", "say alpha\nstop blockReason:SAFETY", stream=True)))
    assert only["promptFeedback"] == {"blockReason": "SAFETY"}
    assert "candidates" not in only


@pytest.mark.parametrize("wire", WIRES)
def test_one_word_is_refused_anywhere_in_the_history(http, wire):
    call = request(wire, "always-refused")
    history(call).extend(history(request(wire, "say hi")))
    assert http.post(**call).status_code == 400


def test_an_empty_reply_ends_naturally(http):
    message, response, completion, generated = (http.post(**request(wire, "empty")).json() for wire in WIRES)
    assert (message["content"], message["stop_reason"]) == ([], "end_turn")
    assert (response["output"], response["status"]) == ([], "completed")
    assert (completion["choices"][0]["message"]["content"], completion["choices"][0]["finish_reason"]) == ("", "stop")
    assert generated["candidates"][0]["content"]["parts"] == []


def test_a_limit_names_its_delay_and_refuses_whoever_comes_sooner(http):
    calls = [request(wire, f"fail 429 1 after 0.7\nsay {wire}") for wire in WIRES]
    for _ in range(2):
        *others, google = refused = [http.post(**call) for call in calls]
        assert {response.status_code for response in refused} == {429}
        assert {response.headers["retry-after"] for response in others} == {"1"}
        assert google.json()["error"]["details"][-1]["retryDelay"] == "1s"
    time.sleep(0.7)
    assert {http.post(**call).status_code for call in calls} == {200}


def test_an_outage_lasts_its_time_however_often_it_is_asked(http):
    call = request("anthropic", "fail 529 for 0.5\nsay hi")
    assert {http.post(**call).status_code for _ in range(3)} == {529}
    time.sleep(0.5)
    assert http.post(**call).status_code == 200


@pytest.mark.parametrize(
    ("wire", "mark"), by_wire("credit balance", "insufficient_quota", "insufficient_quota", "PerDay")
)
def test_a_spent_quota_differs_from_a_rate_limit(http, wire, mark):
    spent = http.post(**request(wire, "fail quota"))
    assert spent.status_code == (400 if wire == "anthropic" else 429)
    assert mark in spent.text
    assert mark not in http.post(**request(wire, "fail 429")).text


@pytest.mark.parametrize("wire", WIRES)
@pytest.mark.parametrize(("kind", "heard"), [("stream", []), ("midstream", ["alpha", "beta"])])
def test_a_stream_breaks_off_with_the_overload_error(http, wire, kind, heard):
    call = request(wire, f"fail {kind} 1\nsay alpha beta gamma omega", stream=True)
    broken = http.post(**call)
    assert broken.status_code == 200
    assert [word for word in ("alpha", "beta", "gamma") if word in broken.text] == heard
    assert "overloaded" in json.dumps(events(broken)[-1])
    assert "omega" in http.post(**call).text


@pytest.mark.parametrize(
    ("wire", "words"),
    by_wire("prompt is too long: 50", "exceeds the context window", "maximum context length is 5000", "allowed (5000)"),
)
def test_a_request_past_the_window_is_refused(http, wire, words):
    assert http.post(**request(wire, "x" * (WINDOW * 4 - 100))).status_code == 200
    refused = http.post(**request(wire, "x" * WINDOW * 4))
    assert refused.status_code == 400
    assert words in refused.json()["error"]["message"]


def test_a_responses_stream_tells_of_the_window_inside_a_200(http):
    last = events(http.post(**request("responses", "x" * WINDOW * 4, stream=True)))[-1]
    assert (last["type"], last["response"]["error"]["code"]) == ("response.failed", "context_length_exceeded")


@pytest.mark.parametrize("wire", WIRES)
def test_an_image_costs_a_flat_sum_and_must_be_whole(http, wire):
    assert http.post(**with_image(wire, png(padding=WINDOW * 8))).status_code == 200
    for damaged in (png()[:-5], png()[:33] + b"junk" * 20, b"", b"\xff\xd8\xff\xe0junk"):
        refused = http.post(**with_image(wire, damaged))
        assert refused.status_code == 400
        assert "image" in refused.json()["error"]["message"]


@pytest.mark.parametrize(("wire", "longest"), by_wire(128, 64, 64, 128))
def test_tool_names_follow_the_vendors_rule(http, wire, longest):
    def passes(name):
        return http.post(**with_tool(wire, name)).status_code == 200

    assert passes("x" * longest)
    assert not any(map(passes, ["x" * (longest + 1), "a b", "a/b", "é", "a\n", ""]))
    assert passes("a.b") == (not passes("1a")) == (wire == "gemini")


@pytest.mark.parametrize("wire", WIRES[1:])
def test_the_longest_common_prefix_is_cached(http, wire):
    def cached(*texts):
        call = request(wire, "")
        history(call)[:] = [history(request(wire, text))[0] for text in texts]
        reply = http.post(**call).json()
        if wire == "gemini":
            return reply["usageMetadata"].get("cachedContentTokenCount", 0) // 1000
        return reply["usage"][f"{'prompt' if wire == 'chat' else 'input'}_tokens_details"]["cached_tokens"] // 1000

    first, second = wire + "a" * 8000, "b" * 4000
    assert [cached(first), cached(first, second), cached(first, second, "c"), cached(first, second + "!")] == [
        0,
        2,
        3,
        2,
    ]
    assert cached(first + "!", second) == 0


def test_anthropic_caches_only_at_breakpoints(http):
    def usage(*texts, mark=True):
        call = request("anthropic", [{"type": "text", "text": text} for text in texts])
        if mark:
            history(call)[0]["content"][-1]["cache_control"] = {"type": "ephemeral"}
        used = http.post(**call).json()["usage"]
        return [used[f"{kind}input_tokens"] // 1000 for kind in ("", "cache_read_", "cache_creation_")]

    first, second = "a" * 8000, "b" * 4000
    assert usage(first, mark=False) == [2, 0, 0]
    assert usage(first) == [0, 0, 2]
    assert usage(first, second) == [0, 2, 1]
    assert usage(first, second, mark=False) == [3, 0, 0]
    assert usage(first + "!", second) == [0, 0, 3]
    assert usage(first, *"c" * 25) == [0, 0, 2]


def test_the_cache_forgets_its_oldest_prefixes(monkeypatch):
    monkeypatch.setattr(prompt, "REMEMBERED_PREFIXES", 2)
    cache = prompt.Cache()
    prompts = [prompt.Prompt("m", [prompt.Segment(letter * 8000)]) for letter in "abacab"]
    assert [cache.use(each, automatic=True).cache_read for each in prompts] == [0, 0, 2000, 0, 2000, 0]
