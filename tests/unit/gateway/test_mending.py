"""Requests that a provider would refuse as they are."""

import json

import pytest

from orchestrator.gateway.wires import WIRES
from orchestrator.gateway.wires.names import ToolNames
from orchestrator.settings.providers import Model
from tests.unit.gateway.rig import PATHS, FakeTurn, grant, http, sse
from tests.unit.gateway.samples import EVENTS, REQUESTS
from tests.unit.gateway.test_bad_days import error, streamed
from tests.unit.gateway.test_models import answer, call, every_wire, start

pytestmark = pytest.mark.anyio
MISTRAL = {"message": {"detail": [{"type": "extra_forbidden", "loc": ["body", "store"], "msg": "Extra inputs"}]}}
BAD_IMAGE = http(400, error("Could not process image"))


def bodies(seen):
    return [json.loads(request["body"]) for request in seen]


def with_images(wire, *images):
    def part(data):
        return {
            "anthropic": {"type": "image", "source": {"type": "base64", "data": data}},
            "responses": {"type": "input_image", "image_url": f"data:image/png;base64,{data}"},
            "chat": {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}},
            "gemini": {"inlineData": {"mimeType": "image/png", "data": data}},
        }[wire]

    key = {"responses": "input", "gemini": "contents"}.get(wire, "messages")
    return {key: [{"role": "user", "parts" if wire == "gemini" else "content": [part(data)]} for data in images]}


@pytest.mark.parametrize(
    ("wire", "fields", "refusal", "gone"),
    [
        ("chat", {}, http(422, MISTRAL), "store"),
        ("chat", {}, http(400, [error('Invalid JSON payload received. Unknown name "store"')]), "store"),
        ("gemini", {}, http(400, error('Invalid JSON payload received. Unknown name "store"')), "store"),
        ("chat", {"reasoning_effort": "low"}, http(400, error("Function tools with reasoning_effort")), "reasoning_e"),
        ("responses", {"reasoning": {"summary": "auto"}}, http(400, error("No", param="reasoning.summary")), "summary"),
        ("anthropic", {"top_k": 3}, http(400, error("top_k: Extra inputs are not permitted")), "top_k"),
    ],
)
async def test_an_optional_field_that_is_refused_is_not_sent_again(rig, wire, fields, refusal, gone):
    box, seen = await start(rig, refusal, answer(wire), wire=wire)
    assert [(await call(box, **fields)).status_code for _ in range(2)] == [200, 200]
    assert [gone.encode() in request["body"] for request in seen] == [True, False, False]
    other = await rig.sandbox(turn=FakeTurn(wire, "http://provider.test/v1"))
    await call(other, **fields)
    assert gone.encode() in seen[-1]["body"]


async def test_the_output_cap_is_renamed_and_never_lost(rig):
    refusal = http(400, error("'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."))
    box, seen = await start(rig, refusal, wire="chat")
    assert (await call(box, max_tokens=9)).status_code == 400
    assert [(body.get("max_tokens"), body.get("max_completion_tokens")) for body in bodies(seen)] == [
        (9, None),
        (None, 9),
    ]


async def test_an_echo_cannot_talk_the_gateway_into_storing(rig):
    echo = http(400, error("Invalid image: unknown field 'store'"))
    box, seen = await start(rig, echo, echo, answer("chat"), wire="chat")
    assert (await call(box, **with_images("chat", "BAD"))).status_code == 200
    await call(box)
    assert [body.get("store") for body in bodies(seen)[2:]] == [False, False]


async def test_responses_are_never_sent_without_store(rig):
    box, seen = await start(rig, http(400, error("Unknown parameter: 'store'", param="store")), wire="responses")
    await call(box)
    assert [body["store"] for body in bodies(seen)] == [False]


@every_wire
async def test_only_the_refused_image_is_left_out_and_always_in_the_same_way(rig, wire):
    box, seen = await start(rig, BAD_IMAGE, BAD_IMAGE, answer(wire), wire=wire)
    for _ in range(2):
        assert (await call(box, **with_images(wire, "OLD", "BAD", "NEW"))).status_code == 200
    assert len(seen) == 4 and seen[2]["body"] == seen[3]["body"]
    assert [word in seen[2]["body"] for word in (b"OLD", b"BAD", b"NEW", b"left out")] == [True, False, True, True]
    assert [each.kind for each in box.turn.left_out] == ["image"]


async def test_a_model_that_takes_no_image_gets_none(rig):
    box, seen = await start(rig, *[BAD_IMAGE] * 7, answer())
    assert (await call(box, **with_images("anthropic", *(f"IMG{n}" for n in range(30))))).status_code == 200
    assert b"IMG" not in seen[-1]["body"] and len(box.turn.left_out) == 30


@pytest.mark.parametrize(("words", "attempts"), [("Something else", 2), ("prompt is too long: 9 > 8", 1)])
async def test_an_image_is_kept_when_it_was_not_the_cause(rig, words, attempts):
    box, seen = await start(rig, http(400, error(words)))
    assert (await call(box, **with_images("anthropic", "GOOD"))).json() == error(words)
    assert len(seen) == attempts and not box.turn.left_out and box.turn.reports[0].trouble == "request_refused"


@pytest.mark.parametrize("wire", ["anthropic", "responses", "gemini"])
async def test_reasoning_that_is_no_longer_valid_is_left_out_but_later_reasoning_is_not(rig, wire):
    def history(*signatures):
        def step(signed):
            return {
                "anthropic": {"role": "assistant", "content": [{"type": "thinking", "signature": signed}]},
                "responses": {"type": "reasoning", "encrypted_content": signed},
                "gemini": {"role": "model", "parts": [{"functionCall": {"name": "run"}, "thoughtSignature": signed}]},
            }[wire]

        return {{"responses": "input", "gemini": "contents"}.get(wire, "messages"): [*map(step, signatures)]}

    box, seen = await start(rig, http(400, error("Invalid `signature` in a block")), answer(wire), wire=wire)
    await call(box, **history("OLD1", "OLD2"))
    await call(box, **history("OLD1", "OLD2", "NEW"))
    assert len(seen) == 3 and b"OLD" not in seen[2]["body"] and b"NEW" in seen[2]["body"]
    assert b"[]" not in seen[2]["body"] and [each.kind for each in box.turn.left_out] == ["reasoning"]


@every_wire
@pytest.mark.parametrize("name", ["mcp__db__" + "long" * 40, 'mcp__db__reports/é "all"'])
async def test_a_tool_name_that_does_not_fit_is_replaced_and_comes_back(rig, wire, name):
    tool, called = {"name": name}, {"name": name, "id": "1"}
    fields = {
        "anthropic": {
            "tools": [tool],
            "tool_choice": {"type": "tool", "name": name},
            "messages": [{"role": "assistant", "content": [called | {"type": "tool_use"}]}],
        },
        "responses": {
            "tools": [tool | {"type": "function"}],
            "tool_choice": tool | {"type": "function"},
            "input": [called | {"type": "function_call"}],
        },
        "chat": {
            "tools": [{"type": "function", "function": tool}],
            "tool_choice": {"type": "function", "function": tool},
            "messages": [{"role": "assistant", "tool_calls": [{"type": "function", "function": called}]}],
        },
        "gemini": {
            "tools": [{"functionDeclarations": [tool]}],
            "contents": [{"parts": [{"functionCall": called}, {"functionResponse": called}]}],
        },
    }[wire]
    ToolNames(WIRES[wire].TOOL_NAME).fit(fitted := {"name": name})
    alias = fitted["name"]
    assert WIRES[wire].TOOL_NAME.fullmatch(alias)
    box, seen = await start(
        rig, streamed(*json.loads(json.dumps(EVENTS[wire]).replace('"run"', f'"{alias}"'))), wire=wire
    )
    reply = await call(box, **fields)
    assert seen[0]["body"].count(alias.encode()) == seen[0]["body"].count(b"mcp__db") == 3
    assert reply.content == sse(*EVENTS[wire]).replace(b'"run"', json.dumps(name, ensure_ascii=False).encode())
    assert box.turn.reports[0].tool_calls == (name,)


@pytest.mark.parametrize(
    ("wire", "sent"),
    [
        ("anthropic", b'"output_config":{"effort":"high"}'),
        ("responses", b'"reasoning":{"effort":"high"}'),
        ("chat", b'"reasoning_effort":"high"'),
        ("gemini", b'"thinkingConfig":{"thinkingLevel":"HIGH"}'),
    ],
)
async def test_a_model_gets_its_nearest_effort(rig, wire, sent):
    words = {"chat": "reasoning_effort", "gemini": "Thinking level"}.get(wire, "The effort parameter")
    refusal = http(400, error(f"{words} is not supported here"))
    seen = await rig.upstream("provider.test", answer(wire), refusal, answer(wire))
    box = await rig.sandbox(turn=FakeTurn(wire, models=[Model(name="m", efforts=["low", "high"])]))
    box.turn.effort = "xhigh"
    await call(box)
    await call(box)
    assert [sent in request["body"] for request in seen] == [True, True, False]
    assert [report.effort for report in box.turn.reports] == ["high", None]


async def test_a_helper_model_goes_to_its_own_provider_and_its_failure_ends_no_turn(rig):
    main, other = await rig.upstream("provider.test", answer()), await rig.upstream("other.test", answer(), http(401))
    box = await rig.sandbox(grant(), FakeTurn())
    box.turn.offers |= FakeTurn(base_url="http://other.test", models=[{"name": "small", "id": "small-v2"}]).offers
    assert [(await call(box, model="small")).status_code for _ in range(2)] == [200, 400]
    assert not main and bodies(other)[0]["model"] == "small-v2" and not box.turn.failures
    assert (box.turn.reports[0].helper, box.turn.reports[0].usage.output_tokens) == ("small", 7)


async def test_a_beta_goes_with_its_content_and_one_that_was_held_back_is_named(rig):
    box, seen = await start(rig, http(400, error("tool_addition: unknown type")))
    betas = {"anthropic-beta": "inline-tools-2026-09-15,next-year-2028-01-01"}
    await box.http.post(PATHS["anthropic"], json=REQUESTS["anthropic"], headers=betas)
    assert seen[0]["headers"]["anthropic-beta"] == "inline-tools-2026-09-15"
    assert "next-year-2028-01-01 (extra_betas)" in box.turn.reports[0].error


async def test_half_an_emoji_is_replaced_and_all_else_is_kept(rig):
    box, seen = await start(rig, answer())
    text = "🚀 \ud83d, \ude80, \\ud83d and \\\ud83d"
    await box.http.post(PATHS["anthropic"], content=json.dumps(REQUESTS["anthropic"] | {"system": text}))
    assert bodies(seen)[0]["system"] == "🚀 \ufffd, \ufffd, \\ud83d and \\\ufffd"


async def test_a_cap_that_is_too_large_is_lowered_to_the_models_or_else_reported(rig):
    seen = await rig.upstream("provider.test", http(400, error("max_tokens is too large")))
    for model in (Model(name="m", max_output_tokens=100), "m"):
        await call(await rig.sandbox(turn=FakeTurn("chat", models=[model])), max_tokens=500)
    assert [body["max_tokens"] for body in bodies(seen)] == [100, 500]


async def test_what_openai_refuses_on_chat_is_right_at_the_first_call(rig):
    seen = await rig.upstream("provider.test", answer("chat"))
    box = await rig.sandbox(turn=FakeTurn("chat", model="gpt-5.5", wires=("responses", "chat")))
    await call(box, model="gpt-5.5", max_tokens=9, reasoning_effort="low")
    [body] = bodies(seen)
    assert body["max_completion_tokens"] == 9 and not body.keys() & {"max_tokens", "reasoning_effort"}


async def test_a_model_whose_default_effort_rules_out_tools_is_given_none(rig):
    refusal = http(400, error("Function tools with reasoning_effort are not supported. Set it to 'none'."))
    box, seen = await start(rig, refusal, refusal, answer("chat"), wire="chat")
    assert [(await call(box, reasoning_effort="low")).status_code for _ in range(2)] == [200, 200]
    assert [body.get("reasoning_effort") for body in bodies(seen)] == ["low", None, "none", "none"]


async def test_a_tool_result_is_the_same_however_a_cli_read_it_back(rig):
    box, seen = await start(rig, answer("chat"), wire="chat")
    result = {"role": "tool", "tool_call_id": "1", "content": "ok"}
    for extra in ({}, {"name": "run"}, {"__source": {}}):
        await call(box, messages=[result | extra])
    assert [body["messages"] for body in bodies(seen)] == [[result]] * 3
    await call(box, messages=[{"role": "user", "content": "hi", "name": "ann", "__source": {}}])
    assert bodies(seen)[-1]["messages"] == [{"role": "user", "content": "hi", "name": "ann"}]
