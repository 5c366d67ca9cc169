"""Subagents that outlast their parent's turn, results that are not plain text, and a conversation that has gone."""

import json

import pytest

from orchestrator.adapters.codex import Codex
from orchestrator.protocol.events import TextDelta, ToolCall, ToolResult, TurnEnded
from tests.unit.adapters.dialogues import Driver, assistant, chunk, note, ready, reply, update

BEGUN, ENDED = note("turn/started", turn={"id": "u"}), note("turn/completed", turn={"status": "completed"})
SPAWNS = [
    {"type": "subAgentActivity", "id": "c", "kind": "started", "agentThreadId": "sub", "agentPath": "/root/job"},
    {"type": "collabAgentToolCall", "id": "c", "tool": "spawnAgent", "status": "completed"}
    | {"receiverThreadIds": ["sub"]},
]
SUB_BEGUN = note("turn/started", threadId="sub", turn={"id": "v"})
END_TURN = reply("session/prompt", stopReason="end_turn")


def sub_ended(status="completed", **turn):
    return note("turn/completed", threadId="sub", turn={"status": status, **turn})


def spawned(item=SPAWNS[0]):
    return ready("codex").prompt().hear(BEGUN, note("item/completed", item=item))


def endings(driver):
    return [event.outcome for event in driver.events if isinstance(event, TurnEnded)]


def sent(driver, method):
    return [message["params"] for message in driver.sent if message.get("method") == method]


def active_work(*holds):
    return {"method": "qwen/notify/channel/active-work", "params": {"sessions": [{"sessionId": "s", "holds": holds}]}}


@pytest.mark.parametrize("item", SPAWNS)
def test_codex_waits_for_a_subagent_that_has_yet_to_begin_and_shows_its_answer(item):
    driver = spawned(item).hear(ENDED, SUB_BEGUN)
    wait = driver.events[-1]
    assert isinstance(wait, ToolCall) and wait.name == "wait_agent"
    driver.hear(sub_ended(items=[{"type": "agentMessage", "text": "found it"}]))
    assert driver.events[-3:] == [wait, ToolResult(wait.call_id, "found it"), TurnEnded("completed")]


def test_codex_says_why_a_subagent_did_not_finish():
    driver = spawned().hear(SUB_BEGUN, ENDED, sub_ended("failed", error={"message": "no room"}))
    assert driver.events[-2].output == "The subagent did not finish: no room"


def test_codex_does_not_wait_for_one_that_is_done_or_closed():
    early = ready("codex").prompt().hear(BEGUN, SUB_BEGUN, sub_ended(), note("item/completed", item=SPAWNS[0]), ENDED)
    closed = spawned(SPAWNS[1]).hear(note("item/completed", item=SPAWNS[1] | {"tool": "closeAgent"}), ENDED)
    assert endings(early) == endings(closed) == ["completed"]


@pytest.mark.parametrize("has_begun", [True, False])
def test_interrupt_reaches_a_subagent_and_its_commands(has_begun):
    driver = spawned().hear(ENDED)
    driver.hear(SUB_BEGUN).do("interrupt") if has_begun else driver.do("interrupt").hear(SUB_BEGUN)
    assert sent(driver, "turn/interrupt") == [{"threadId": "sub", "turnId": "v"}] and not endings(driver)
    assert endings(driver.hear(sub_ended("interrupted"))) == ["interrupted"]
    assert sent(driver, "thread/backgroundTerminals/clean") == [{"threadId": "t"}, {"threadId": "sub"}]


def test_subagents_are_bounded():
    with pytest.raises(ValueError, match="too many"):
        spawned().hear(*(note("turn/started", threadId=str(n), turn={"id": "v"}) for n in range(300)))


def test_qwen_code_goes_on_until_its_background_work_is_done():
    driver = ready("qwen-code").prompt().hear(active_work({"category": "agent"}), chunk("Started."), END_TURN)
    driver.hear(active_work({"category": "notification"}), chunk('Background agent "a: b" completed.'), chunk("Done."))
    assert not endings(driver)
    texts = [(event.key, event.text) for event in driver.events if isinstance(event, TextDelta)]
    assert texts == [("0", "Started."), ("1", "Done.")]
    assert endings(driver.hear(active_work(), active_work())) == ["completed"]


def test_interrupt_ends_that_wait_at_once():
    driver = ready("qwen-code").prompt().hear(active_work({"category": "agent"}), END_TURN).do("interrupt")
    assert endings(driver) == ["interrupted"] and sent(driver, "session/cancel")


TEXT = {"type": "text", "text": "one"}


@pytest.mark.parametrize(
    ("result", "shown"),
    [
        ({"content": [], "structuredContent": {"a": 1}}, '{"a": 1}'),
        ({"content": [TEXT], "structuredContent": {"a": 1}}, 'one\n{"a": 1}'),
        ({"content": [TEXT | {"text": '{"a":1}'}], "structuredContent": {"a": 1}}, '{"a":1}'),
        ({"content": [{"type": "audio", "mimeType": "audio/wav", "data": "AAAA"}]}, "[audio: audio/wav]"),
        ({"content": [{"type": "resource", "resource": {"uri": "a:b", "text": "c"}}]}, "[resource: a:b]\nc"),
        ({"content": [{"type": "resource", "resource": {"uri": "a:b", "blob": "AAAA"}}]}, "[resource: a:b]"),
        ({"content": [TEXT, {"type": "resource_link", "uri": "a:b", "name": "c"}]}, "one\n[resource_link: c a:b]"),
    ],
)
def test_each_kind_of_mcp_result_is_shown(result, shown):
    item = {"type": "mcpToolCall", "id": "c", "status": "completed", "result": result}
    assert ready("codex").prompt().hear(BEGUN, note("item/completed", item=item)).events == [ToolResult("c", shown)]


def test_mcp_error_says_that_it_is_one():
    item = {"type": "mcpToolCall", "id": "c", "status": "failed", "result": {"content": [TEXT]}}
    block = {"type": "tool_result", "tool_use_id": "c", "content": "one", "is_error": True}
    call = {"toolCallId": "c", "_meta": {"toolName": "mcp__a__b"}, "content": [{"type": "content", "content": TEXT}]}
    for base, messages in {
        "codex": [BEGUN, note("item/completed", item=item)],
        "claude-code": [assistant("1", type="text", text=""), {"type": "user", "message": {"content": [block]}}],
        "qwen-code": [update("tool_call", status="failed", **call)],
    }.items():
        assert ready(base).prompt().hear(*messages).events[-1] == ToolResult("c", "Error: one", True)


def test_load_that_neither_replays_nor_answers_anything_has_lost_the_session():
    conversation = ready("hermes").prompt().hear(END_TURN).adapter.conversation
    assert Driver("hermes", conversation).hear(reply("initialize"), reply("session/load")).adapter.broken
    assert not Driver("hermes", conversation).hear(reply("initialize"), reply("session/load", modes={})).adapter.broken


def test_context_does_not_count_against_the_limit_of_codex():
    text = "a" * Codex.max_prompt_chars
    driver = ready("codex").prompt(text, context="earlier turns")
    assert sent(driver, "turn/start")[0]["input"] == [{"type": "text", "text": text}]
    assert "earlier turns" in json.dumps(sent(driver, "thread/inject_items"))
