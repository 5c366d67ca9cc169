"""Models, efforts and a provider's bad days, as a client sees them. The contract has the rest, for every base."""

import json
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from starlette.responses import JSONResponse

from orchestrator.checks.bad_days import THIN_PNG
from tests.support.client import items_of, ok, refusal, session_of, text_of
from tests.support.provider import ScriptedProvider

HELPERS = {"claude-code": "claude-haiku-4-5", "codex": "gpt-5.5"}


@pytest.mark.slow
def test_fifty_turns_complete_when_three_calls_in_ten_are_turned_away(start_server):
    chance, statuses = random.Random(1), []

    def unreliable(app):
        async def serve(scope, receive, send):
            statuses.append(status := chance.choices((200, 429, 529), (70, 15, 15))[0])
            kind = "rate_limit_error" if status == 429 else "overloaded_error"
            busy = JSONResponse({"type": "error", "error": {"type": kind, "message": "Not now"}}, status)
            await (app if status == 200 else busy)(scope, receive, send)

        return serve

    def session(base):
        last, answers = None, []
        for turn in range(25):
            last = client.run(f"run echo {turn} >> log\nsay turn {turn}", harness=client.ready_made(base), after=last)
            answers.append(text_of(last).strip())
        return answers, client.download(client.files(last)["log"]).split()

    with ScriptedProvider(front=unreliable) as provider, ThreadPoolExecutor() as threads:
        client = start_server(provider=provider, gateway__retry_delay_seconds=0.01).client()
        for answers, ran in threads.map(session, HELPERS):
            assert answers == [f"turn {turn}" for turn in range(25)] and list(map(int, ran)) == list(range(25))
    assert statuses.count(200) == 100 and 0.2 < 1 - 100 / len(statuses) < 0.4


def test_a_wait_is_shown_and_can_be_cancelled(client, harness):
    response = client.start("fail 429 always after 60", harness=harness)
    wait = client.wait_for(response, "response.output_item.added")["item"]
    assert wait["type"] == "fumehood_wait" and "429" in wait["message"] and 50 < wait["retry_at"] - time.time() < 70
    assert ok(client.get(f"/v1/responses/{response['id']}"))["output"] == [wait]
    ok(client.post(f"/v1/responses/{response['id']}/cancel"))
    ended = client.finished(response)
    assert ended["status"] == "cancelled" and ended["output"] == [wait | {"status": "incomplete"}]
    assert time.time() < wait["retry_at"] - 30


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["fail 429 1 after 60", "fail 529 for 30"])
def test_a_long_wait_ends_in_an_answer(client, harness, fault):
    response = client.run(f"{fault}\nsay at last", harness=harness)
    assert text_of(response).strip() == "at last" and len(items_of(response, "fumehood_wait")) == 1


def test_a_spent_quota_is_asked_once(client, harness, provider):
    error = client.run(f"fail quota\nsay {(word := f'once-{harness}')}", harness=harness, status="failed")["error"]
    assert (error["code"], error["detail"]) == ("provider_error", {"reason": "quota_spent"})
    assert sum(word in json.dumps(request.body) for request in provider.requests) == 1


def test_effort_comes_from_the_task_or_its_harness(client, base, provider):
    def sent():
        body = provider.requests[-1].body
        return (body.get("output_config") or body["reasoning"])["effort"]

    harness = client.new_harness(base, reasoning_effort="minimal")
    first = client.run("say a", harness=harness)
    assert first["reasoning"] == {"effort": "minimal", "applied": "low"} and sent() == "low"
    second = client.run("say b", after=first, reasoning={"effort": "max", "summary": "auto"})
    assert second["reasoning"] == {"effort": "max", "applied": "max"} and sent() == "max"
    assert second["metadata"]["ignored_fields"] == ["reasoning.summary"]
    wrong = client.post_task("say c", after=second, reasoning={"effort": "great"})
    assert refusal(wrong, 400, "invalid_input")["param"] == "reasoning.effort"
    listed = ok(client.get(f"/v1/harnesses/{harness}/models"))["models"]
    assert "max" in next(model["reasoning"] for model in listed if model["default"])


def test_a_helper_model_needs_its_harness_and_is_metered(client, base, server):
    route = {"claude-code": "messages", "codex": "responses"}[base]
    said = {"role": "user", "content": "count 40"}
    body = {"messages": [said], "max_tokens": 100} if route == "messages" else {"input": [said]}
    call = f"run curl -s 127.0.0.1:17717/model/v1/{route} -d '{json.dumps(body | {'model': HELPERS[base]})}'\nsay done"
    denied = client.run(call, harness=client.ready_made(base))
    assert "fumehood_helper_models" in denied["metadata"]["fumehood_denials"][0]["reason"]
    allowed = client.run(call, harness=client.new_harness(base, fumehood_helper_models=[HELPERS[base]]))
    assert allowed["usage"]["output_tokens"] == denied["usage"]["output_tokens"] + 40
    entries = ok(client.get(f"/v1/sessions/{session_of(allowed)}/audit"))["data"]
    assert [entry["kind"] for entry in entries if entry.get("model") == HELPERS[base]] == [
        "model_request",
        "model_call",
    ]
    unknown = client.post("/v1/harnesses", json={"base": base, "fumehood_helper_models": ["gemini-3.8-flash"]})
    assert refusal(unknown, 422, "model_not_available")["param"] == "fumehood_helper_models"


def test_a_refused_image_is_not_offered_again_in_a_branch(client, harness, provider):
    image = {"type": "input_image", "image_url": f"data:image/png;base64,{THIN_PNG}"}
    first = client.run([{"role": "user", "content": [image, {"type": "input_text", "text": "say a"}]}], harness=harness)
    before = len(provider.requests)
    branch = client.run("say b", after=first, branch=True)
    assert len(provider.requests) == before + 1
    assert branch["metadata"]["fumehood_left_out"] == first["metadata"]["fumehood_left_out"]


def test_each_base_is_offered_the_models_that_take_tools_on_its_wire(client, server):
    """On our own server, since another may lack these bases."""
    backends = ok(client.get("/v1/models"))["backends"]
    assert (backends["codex"]["default"], backends["goose"]["default"]) == ("gpt-6.2-sol", "gpt-5.5")
    refused = client.post_task("say a", harness=client.ready_made("goose"), model="gpt-6.2-sol")
    assert "gpt-5.5" in refusal(refused, 422, "model_unavailable")["detail"]["available"]


@pytest.mark.slow
def test_an_unverified_organisation_and_a_key_without_a_workspace(start_server):
    with ScriptedProvider(verified=False, workspace_id="wrkspc_1") as provider:
        client = start_server(provider=provider, anthropic_workspace_id="wrkspc_1").client()
        for base in HELPERS:
            assert text_of(client.run("think first\nsay taken", harness=client.ready_made(base))).strip() == "taken"
    summaries = ["summary" in each.body["reasoning"] for each in provider.requests if each.path == "/v1/responses"]
    assert summaries == [True, False]
