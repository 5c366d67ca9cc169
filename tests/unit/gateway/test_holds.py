"""Calls in a model's reply that wait for a person, on each wire."""

import asyncio
import json
import re
from dataclasses import replace

import pytest

from orchestrator.adapters.refusals import DENIED, Denial
from orchestrator.gateway import sse as events_of
from orchestrator.gateway.holds import asking
from orchestrator.gateway.wires import calls
from orchestrator.settings.approvals import ApprovalRule, ApprovalSettings
from orchestrator.settings.bases import shipped_profiles
from tests.unit.gateway.rig import LAST, PATHS, STREAM, FakeTurn, chunk, grant, http, sse, until
from tests.unit.gateway.samples import REQUESTS

pytestmark = pytest.mark.anyio
every_wire = pytest.mark.parametrize("wire", PATHS)
both_forms = pytest.mark.parametrize("streamed", [True, False])
PUSH, LIST = {"command": "git push", "timeout": 5}, {"command": "ls"}


def anthropic(made, streamed):
    blocks = [{"type": "tool_use", "id": id, "name": name, "input": given} for id, name, given in made]
    if not streamed:
        return {"content": [{"type": "text", "text": "hello"}, *blocks], "stop_reason": "tool_use"}
    parts = [
        ({"type": "thinking", "thinking": ""}, [{"type": "signature_delta", "signature": "signed"}]),
        ({"type": "text", "text": ""}, [{"type": "text_delta", "text": "hello"}]),
        *(
            (
                block | {"input": {}},
                [{"type": "input_json_delta", "partial_json": c} for c in json.dumps(block["input"])],
            )
            for block in blocks
        ),
    ]
    events = [{"type": "message_start", "message": {}}]
    for index, (block, deltas) in enumerate(parts):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    return [*events, {"type": "message_delta", "delta": {"stop_reason": "tool_use"}}, {"type": "message_stop"}]


def responses(made, streamed):
    items = [
        {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name, "arguments": json.dumps(given)}
        for id, name, given in made
    ]
    if not streamed:
        return {"output": items, "status": "completed"}
    events = [
        {"type": "response.created", "response": {}},
        {"type": "response.output_item.done", "output_index": 0, "item": {"type": "reasoning", "id": "signed"}},
        {"type": "response.output_text.delta", "output_index": 1, "delta": "hello"},
        {"type": "response.output_item.done", "output_index": 1, "item": {"type": "message"}},
    ]
    for item in items:
        stem, place = "response.function_call_arguments", {"item_id": item["id"]}
        events.append({"type": "response.output_item.added", "item": item | {"arguments": ""}})
        events += [{"type": f"{stem}.delta", "delta": char} | place for char in item["arguments"]]
        events.append({"type": f"{stem}.done", "name": item["name"], "arguments": item["arguments"]} | place)
        events.append({"type": "response.output_item.done", "item": item})
    return [*events, {"type": "response.completed", "response": {"output": items}}]


def chat(made, streamed):
    entries = [{"id": id, "function": {"name": name, "arguments": json.dumps(given)}} for id, name, given in made]
    if not streamed:
        return {"choices": [{"message": {"role": "assistant", "tool_calls": entries}, "finish_reason": "tool_calls"}]}
    deltas = [{"content": "hello"}]
    for index, entry in enumerate(entries):
        deltas.append({"tool_calls": [entry | {"index": index, "function": entry["function"] | {"arguments": ""}}]})
        deltas += [
            {"tool_calls": [{"index": index, "function": {"arguments": c}}]} for c in entry["function"]["arguments"]
        ]
    ending = {"choices": [{"delta": {}, "finish_reason": "tool_calls"}]}
    return [*({"choices": [{"delta": delta}]} for delta in deltas), ending, "[DONE]"]


def gemini(made, streamed):
    parts = [
        {"functionCall": {"id": id, "name": name, "args": given}, "thoughtSignature": "s"} for id, name, given in made
    ]
    if not streamed:
        return {"candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}]}
    chunks = [{"candidates": [{"content": {"parts": [part]}}]} for part in ({"text": "hello"}, *parts)]
    return [*chunks, {"candidates": [{"finishReason": "STOP"}]}]


REPLIES = {"anthropic": anthropic, "responses": responses, "chat": chat, "gemini": gemini}


def history(wire, made, results):
    """The request that follows those calls."""
    body, pairs = REPLIES[wire](made, False), [(*call[:2], text) for call, text in zip(made, results, strict=True)]
    if wire == "anthropic":
        blocks = [{"type": "tool_result", "tool_use_id": id, "content": text} for id, _, text in pairs]
        added = [{"role": "assistant", "content": body["content"]}, {"role": "user", "content": blocks}]
    elif wire == "responses":
        added = body["output"] + [{"type": "function_call_output", "call_id": id, "output": t} for id, _, t in pairs]
    elif wire == "chat":
        added = [
            body["choices"][0]["message"],
            *({"role": "tool", "tool_call_id": id, "content": t} for id, _, t in pairs),
        ]
    else:
        parts = [{"functionResponse": {"id": id, "name": name, "response": {"error": t}}} for id, name, t in pairs]
        added = [body["candidates"][0]["content"], {"role": "user", "parts": parts}]
    key = {"responses": "input", "gemini": "contents"}.get(wire, "messages")
    return {key: REQUESTS[wire][key] + added}


def answer(wire, *made, streamed=True):
    reply = REPLIES[wire](made, streamed)
    return STREAM + chunk(sse(*reply)) + LAST if streamed else http(200, reply)


async def start(rig, wire, *replies, rule=None, **granted):
    seen = await rig.upstream("provider.test", *replies)
    given = replace(grant(**granted), base="claude-code", profile=shipped_profiles()["claude-code"])
    box = await rig.sandbox(given, FakeTurn(wire, "http://provider.test/v1"))
    box.turn.approvals.rules = [ApprovalRule(**rule or {"commands": ["git push"]})]
    return box, box.turn.approvals, seen


class Asking:
    """A request, with what has come of its reply so far."""

    def __init__(self, box, streamed=True, **fields):
        self.received, self.wire, self.streamed = b"", box.turn.wire, streamed
        path = (
            PATHS[self.wire]
            if streamed
            else PATHS[self.wire].replace("streamGenerateContent?alt=sse", "generateContent")
        )
        body = REQUESTS[self.wire] | ({} if self.wire == "gemini" else {"stream": streamed}) | fields

        async def read():
            async with box.http.stream("POST", path, json=body) as response:
                async for data in response.aiter_bytes():
                    self.received += data

        self.task = asyncio.create_task(read())

    async def calls(self):
        await self.task
        parts = map(events_of.field, self.received.split(b"\n\n")) if self.streamed else [self.received]
        found = calls.in_reply(self.wire, [json.loads(part) for part in parts if part.startswith(b"{")])
        return [(call.id, call.name[: len(DENIED)], json.loads(call.arguments)) for call in found]


@every_wire
@both_forms
async def test_no_call_reaches_the_cli_before_the_yes_and_then_it_is_unchanged(rig, wire, streamed):
    made = ("a", "Bash", LIST), ("b", "Bash", PUSH)
    box, approvals, _ = await start(rig, wire, answer(wire, *made, streamed=streamed))
    request = Asking(box, streamed)
    await until(lambda: approvals.asked and (b"hello" in request.received or not streamed))
    assert b"Bash" not in request.received
    [report] = box.turn.reports  # It is paid for, and the budget is free, before anyone decides.
    assert [(use.id, use.command, json.loads(use.arguments)) for use in report.tool_uses] == [
        ("a", "ls", LIST),
        ("b", "git push", PUSH),
    ]
    held = await approvals.decide(0)
    assert (held.kind, held.rule, held.preview) == (
        "command",
        "commands: git push",
        "Bash\ncommand: git push\ntimeout: 5",
    )
    await request.task
    reply = REPLIES[wire](made, streamed)
    assert request.received == (sse(*reply) if streamed else json.dumps(reply).encode())
    assert (len(approvals.asked), approvals.used, approvals.outcomes) == (1, ["0"], {})
    box.turn.was_answered, approvals.rules = True, [ApprovalRule(commands=["other"])]
    await Asking(box, streamed, **history(wire, made, ["a", "b"])).task
    assert approvals.outcomes == {"0": "completed"}


@every_wire
@both_forms
async def test_the_provider_gets_a_denied_call_back_as_it_was_with_the_reason(rig, wire, streamed):
    made = ("a", "Bash", PUSH), ("b", "Bash", PUSH), ("c", "Read", {"path": "git push"})
    box, approvals, seen = await start(rig, wire, answer(wire, *made, streamed=streamed))
    request = Asking(box, streamed)
    await approvals.decide(1)  # The same call twice needs two answers, in any order.
    await approvals.decide(0, "not today")
    given = await request.calls()
    assert [call[:2] for call in given] == [("a", DENIED), ("b", "Bash"), ("c", "Read")] and given[1:] == list(made[1:])

    other = await rig.sandbox(box.grant, FakeTurn(wire, "http://provider.test/v1"))  # It has no rules, and no memory.
    await Asking(other, streamed, **history(wire, given, ["no such tool", "b", "c"])).task
    told = "Fumehood: this call was not run, because it was not approved: not today"
    [(key, expected)] = history(wire, made, [told, "b", "c"]).items()
    assert json.loads(seen[1]["body"].replace(b',"is_error":true', b""))[key] == expected


@pytest.mark.parametrize("padding", ["", "x" * 5000])
async def test_a_cli_that_only_quotes_the_name_of_a_refused_call_still_passes_the_reason_on(rig, padding):
    made = ("a", "Bash", PUSH | {"more": padding})
    box, approvals, seen = await start(rig, "chat", answer("chat", made), answer("chat"))
    request = Asking(box)
    await approvals.decide(0, "not today")
    await request.task
    error = f"Tool '{re.search(rf'{DENIED}[a-z0-9_]+', request.received.decode())[0]}' was not advertised"
    await Asking(box, **history("chat", [("a", "unparseable", {}), ("b", "Read", {})], [error, error])).task
    _, called, first, second = json.loads(seen[1]["body"])["messages"]
    assert [call["function"]["name"] for call in called["tool_calls"]] == ["Bash", "Read"] and len(error) < 3000
    assert "git push" in str(called) and first["content"].endswith("not today")
    assert second["content"] == error  # A file that quotes it changes no call.


@every_wire
@both_forms
async def test_a_cut_request_gets_the_held_reply_again_and_only_once(rig, wire, streamed):
    box, approvals, seen = await start(rig, wire, answer(wire, ("a", "Bash", PUSH), streamed=streamed))
    first = Asking(box, streamed)
    await until(lambda: approvals.asked)
    first.task.cancel()
    await asyncio.wait([first.task])
    await asyncio.sleep(0.05)  # A hang-up that the gateway had not seen yet would be a race of the test's own.
    await approvals.decide(0)
    rig.configure()
    after = await rig.sandbox(box.grant, box.turn)
    again = Asking(after, streamed)
    assert await again.calls() == [("a", "Bash", PUSH)]
    assert (len(seen), len(box.turn.reports), len(approvals.asked), approvals.used) == (1, 1, 1, ["0"])
    assert b"signed" not in again.received  # The CLI has kept what it saw closed.
    third = Asking(after, streamed)
    await approvals.decide(1, "no")
    assert (await third.calls())[0][1] == DENIED and len(seen) == 2


async def test_a_held_reply_is_not_given_to_a_subagent(rig):
    box, approvals, seen = await start(rig, "chat", answer("chat", ("a", "Bash", PUSH)), answer("chat"))
    first = Asking(box)
    await until(lambda: approvals.asked)
    assert await Asking(box, messages=[{"role": "user", "content": "another job"}]).calls() == []
    box.turn.stopped.set()
    await asyncio.gather(first.task, return_exceptions=True)
    assert len(seen) == 2 and b"Bash" not in first.received and approvals.used == []


@every_wire
@pytest.mark.parametrize("failure", [b"", sse({"type": "error", "error": {"message": "refused"}})])
async def test_a_reply_that_fails_after_a_call_gives_no_call(rig, wire, failure):
    events = [each for each in REPLIES[wire]([("a", "Bash", PUSH)], True) if "hello" not in str(each)]
    box, approvals, _ = await start(rig, wire, STREAM + chunk(sse(*events[: -1 - (wire == "chat")]) + failure) + LAST)
    request = Asking(box)
    await asyncio.gather(request.task, return_exceptions=True)
    assert b"Bash" not in request.received and approvals.asked == [] and box.turn.reports[0].outcome != "completed"


async def test_an_event_that_cannot_be_read_is_not_passed_on(rig):
    deep = json.loads("[" * 300 + "]" * 300)
    box, _, _ = await start(rig, "gemini", answer("gemini", ("a", "Bash", PUSH | {"deep": deep})))
    request = Asking(box)
    assert await request.calls() == []


@every_wire
async def test_the_connection_is_kept_alive(rig, wire, monkeypatch):
    monkeypatch.setattr(asking, "KEEP_ALIVE_SECONDS", 0.01)
    box, approvals, _ = await start(rig, wire, answer(wire, ("a", "Bash", PUSH)))
    request = Asking(box)
    await until(lambda: request.received.count(b"event: ping" if wire == "anthropic" else b": waiting") > 1)
    await approvals.decide(0)
    assert await request.calls() == [("a", "Bash", PUSH)]


@pytest.mark.parametrize(
    ("granted", "settings", "words"),
    [({"disabled": ["Bash"]}, {}, "is disabled"), ({}, {"max_shown": 10}, "approvals.max_shown")],
)
async def test_nobody_is_asked_about_what_could_not_run_or_be_shown(rig, granted, settings, words):
    box, approvals, _ = await start(rig, "chat", answer("chat", ("a", "Bash", PUSH)), **granted)
    approvals.settings = ApprovalSettings(**settings)
    [(_, name, given)] = await Asking(box).calls()
    assert name == DENIED and words in given["reason"] and approvals.asked == []


async def test_a_rule_for_a_tool_that_its_server_lacks_stops_the_turn(rig):
    box, approvals, seen = await start(rig, "anthropic", rule={"tools": ["mcp__near__wpie"]}, local_mcp=["near"])
    await Asking(box, tools=[{"name": "mcp__near__wipe"}]).task
    assert "mcp__near__wipe" in approvals.failures[0] and seen == []


@pytest.mark.parametrize("entries", [[{"index": 0}, {"index": 0}], [{}, {}], [{"id": "a"}, {"id": "b"}]])
def test_chat_calls_are_told_apart_without_their_index(entries):
    functions = [{"name": "Bash", "arguments": json.dumps(given)} for given in (LIST, PUSH)]
    deltas = [{"tool_calls": [entry | {"function": each}]} for entry, each in zip(entries, functions, strict=True)]
    found = calls.in_reply("chat", [{"choices": [{"delta": delta}]} for delta in deltas])
    assert [json.loads(call.arguments) for call in found] == [LIST, PUSH]


def test_a_call_with_no_name_of_its_own_can_be_denied_too():
    item = {"type": "local_shell_call", "call_id": "a", "action": {"command": ["git", "push"]}}
    [call] = calls.in_reply("responses", [{"item": item}])
    assert (call.name, json.loads(call.arguments)) == ("local_shell", item["action"])
    call.become(DENIED, "{}")
    assert item == {"type": "function_call", "call_id": "a", "name": DENIED, "arguments": "{}"}


async def test_a_secret_answer_is_in_neither_the_preview_nor_the_stand_in(rig):
    secret = 'first "line"\nsecond line'
    box, approvals, _ = await start(rig, "chat", answer("chat", ("a", "Bash", {"command": f"git push {secret}"})))
    box.secrets, request = [secret], Asking(box)
    assert (await approvals.decide(0, "no")).preview == "Bash\ncommand: git push [redacted]"
    await request.task
    assert (
        b"second" not in request.received
        and "second" not in Denial.of("a", "", "", request.received.decode()).arguments
    )
