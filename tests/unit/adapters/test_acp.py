"""Where ACP CLIs differ, and what the adapter does about it."""

import json

import pytest

from orchestrator.adapters import acp, stdio_watch
from orchestrator.adapters.interface import McpServer
from orchestrator.protocol.events import McpUnavailable, TextAbandoned, TextDelta, ToolCall, ToolResult, TurnEnded
from orchestrator.settings.bases import AcpDialect
from tests.unit.adapters.dialogues import PROFILES, Driver, chunk, ready, reply, update

END = reply("session/prompt", stopReason="end_turn")
GOOSE_CUT = chunk("Network error: Stream decode error\n\nPlease resend your message to try again.")


def last_prompt(driver):
    return [part["text"] for part in driver.sent[-1]["params"]["prompt"]]


def resumed(base, conversation, **setup):
    history = chunk("an old answer")
    return Driver(base, conversation, **setup).hear(reply("initialize"), history, reply("session/load"), reply("model"))


def test_replayed_history_is_not_output():
    conversation = ready("goose").prompt().hear(END).adapter.conversation
    driver = resumed("goose", conversation)
    assert driver.sent[1]["params"]["sessionId"] == "s"
    assert driver.prompt().hear(END).events == [TurnEnded("completed")]


def test_refused_load_breaks_the_adapter():
    conversation = ready("goose").prompt().hear(END).adapter.conversation
    refusal = {"id": "session/load", "error": {"message": "no such session"}}
    assert "no such session" in Driver("goose", conversation).hear(reply("initialize"), refusal).adapter.broken


def test_prompt_waits_for_the_model_switch():
    driver = ready("opencode").prompt("hi", "two")
    assert driver.sent[-1]["params"]["value"] == "fumehood/two"
    assert last_prompt(driver.hear(reply("model"))) == ["hi"]


def test_failed_switch_fails_the_turn_and_is_tried_again():
    driver = ready("opencode").prompt("hi", "two").hear({"id": "model", "error": {"message": "unknown"}})
    assert driver.events == [TurnEnded("failed", "The CLI could not switch model: unknown")]
    assert driver.prompt("hi", "two").sent[-1]["id"] == "model"


@pytest.mark.parametrize("text", ["/help", "  !ls"])
def test_prompt_like_a_command_is_not_first(text):
    parts = last_prompt(ready("goose").prompt(text))
    assert parts[0].startswith("<fumehood-context>") and parts[-1] == text


def test_prompt_after_an_unfinished_turn_is_set_apart_even_by_a_new_process():
    driver = ready("goose").prompt().hear(END)
    assert last_prompt(resumed("goose", driver.adapter.conversation).prompt("next")) == ["next"]
    killed = driver.prompt().adapter.conversation
    assert "ended early" in last_prompt(resumed("goose", killed).prompt("next"))[0]


def test_changed_system_prompt_is_told_once_to_a_cli_that_keeps_its_first(monkeypatch):
    dialect = AcpDialect(keeps_first_system_prompt=True)
    monkeypatch.setitem(PROFILES, "stubborn", PROFILES["goose"].model_copy(update={"acp": dialect}))
    conversation = ready("stubborn", system_prompt="old").prompt().hear(END).adapter.conversation
    driver = resumed("stubborn", conversation, system_prompt="brand new").prompt()
    assert "brand new" in last_prompt(driver)[0]
    assert last_prompt(driver.hear(END).prompt()) == ["hello"]


def test_cut_stream_is_asked_for_again_within_a_bound():
    driver = ready("goose").prompt().hear(chunk("half"), GOOSE_CUT, END)
    assert driver.events == [TextDelta("message", "0", "half"), TextAbandoned()]
    assert "broken connection" in last_prompt(driver)[0]
    driver.hear(*[GOOSE_CUT, END] * acp.MAX_RESENDS)
    assert [event.outcome for event in driver.events if isinstance(event, TurnEnded)] == ["failed"]


def test_text_before_a_cut_stays_only_if_the_cli_continues_it():
    for base, abandoned in (("qwen-code", False), ("opencode", True)):
        assert (TextAbandoned() in ready(base).prompt().hear(chunk("half")).do("retrying").events) == abandoned


def announced_and_failed(**failure):
    call = {"toolCallId": "c", "title": "bash", "rawInput": {}}
    return update("tool_call", status="pending", **call), update("tool_call_update", status="failed", **call, **failure)


@pytest.mark.parametrize(
    ("base", "cut", "kept"),
    [
        ("kilo", announced_and_failed(rawOutput={"error": "Tool execution aborted"}), False),
        ("qwen-code", announced_and_failed(_meta={"preparationDiscarded": True}), True),
        ("hermes", [chunk("\n\n⚠ Connection dropped mid tool-call; reconnecting…\n\n")], False),
    ],
)
def test_a_cut_call_is_not_shown_and_does_not_confirm_the_text_before_it(base, cut, kept):
    events = ready(base).prompt().hear(chunk("said"), *cut).do("retrying").events
    assert events == [TextDelta("message", "0", "said"), *([] if kept else [TextAbandoned()])]


def test_a_call_that_fails_before_its_arguments_for_another_reason_is_shown():
    events = ready("kilo").prompt().hear(*announced_and_failed(rawOutput="no such tool")).events
    assert events == [ToolCall("c", "bash", "{}"), ToolResult("c", "no such tool", True)]


def test_error_passed_off_as_text_fails_the_turn():
    driver = ready("hermes").prompt().hear(chunk("HTTP 400: too long"), END)
    assert driver.events == [TurnEnded("failed", "HTTP 400: too long")]


def test_the_clis_own_words_outrank_an_error_that_names_no_cause():
    said = "Kilo Code: the prompt does not fit here."
    failed = {"id": "session/prompt", "error": {"code": -32603, "message": "Internal error"}}
    assert ready("kilo").prompt().hear(chunk(said), failed).events == [TurnEnded("failed", said)]


def test_summaries_that_are_written_at_once_are_all_left_out():
    named = [update("fumehood_aside", messageId=name) for name in ("a", "b", *"c" * 50)]
    texts = [update("agent_message_chunk", messageId=name, content={"type": "text", "text": name}) for name in "abcd"]
    assert ready("kilo").prompt().hear(*named, *texts).events == [TextDelta("message", "0", "d")]


def test_call_that_is_never_closed_gets_a_result():
    driver = ready("hermes").prompt().hear(update("tool_call", toolCallId="c", title="write: a.txt"), END)
    assert driver.events[:2] == [ToolCall("c", "write", '{"summary": "write: a.txt"}'), ToolResult("c", "")]


@pytest.mark.parametrize("size", [3, 500_000])
def test_terminal_output_becomes_the_result_and_says_when_it_is_cut(size):
    printing = [{"_meta": {"terminal_output": {"data": data}}} for data in ("x" * size, "end")]
    updates = [{"title": "ls"}, *printing, {"status": "completed"}]
    driver = ready("opencode").prompt().hear(*(update("tool_call_update", toolCallId="c", **u) for u in updates))
    output = driver.events[-1].output
    assert output.endswith("xxxend") and len(output) < 100_000
    assert ("left out" in output) == (size > 100_000)


def test_open_calls_are_bounded():
    with pytest.raises(ValueError, match="too many"):
        ready("goose").prompt().hear(*(update("tool_call", toolCallId=str(n), status="pending") for n in range(300)))


def test_mcp_tool_takes_the_longest_server_name():
    servers = tuple(McpServer(name, "http", url="http://x") for name in ("a", "a_b"))
    call = update("tool_call", toolCallId="c", title="a_b_get", rawInput={"x": 1})
    assert ready("opencode", mcp_servers=servers).prompt().hear(call).events[0].name == "mcp__a_b__get"


def test_permission_is_given_until_the_turn_is_interrupted():
    options = [{"optionId": "no", "kind": "reject_once"}, {"optionId": "yes", "kind": "allow_once"}]
    request = {"id": 7, "method": "session/request_permission", "params": {"options": options}}
    driver = ready("goose").prompt()
    assert driver.hear(request).sent[-1]["result"]["outcome"]["optionId"] == "yes"
    assert "cancelled" in json.dumps(driver.do("interrupt").hear(request).sent[-1])
    assert driver.hear({"id": 8, "method": "fs/read_text_file"}).sent[-1]["error"]["code"] == -32601


def test_only_a_configured_server_is_reported_missing():
    driver = ready("goose", mcp_servers=(McpServer("a", "stdio", command=("x",)),))
    driver.hear(*({"method": stdio_watch.METHOD, "params": {"server": name, "reason": "died"}} for name in "ab"))
    assert driver.prompt().events == [McpUnavailable("a", "died")]
