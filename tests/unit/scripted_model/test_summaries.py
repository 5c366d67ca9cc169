"""A script goes on from a summary, however the CLI arranges its history."""

import pytest

from orchestrator.scripted_model.planner import plan
from orchestrator.scripted_model.summaries import MARK
from orchestrator.scripted_model.wires import chat

SCRIPT = "run one\nrun two\nrun three"
SHELL = {"function": {"name": "bash", "parameters": {"properties": {"command": {}}}}}
RESULT = ("tool", "output")


def reply(*messages):
    body = {"tools": [SHELL], "messages": [{"role": role, "content": content} for role, content in messages]}
    conversation = chat.read(body)
    conversation.request = body
    block = plan(conversation).blocks[-1]
    return block.call.arguments["command"] if block.call else block.text


@pytest.mark.parametrize(
    "request_",
    [
        [("user", SCRIPT), RESULT, ("user", "You are performing a CONTEXT CHECKPOINT COMPACTION.")],
        [("user", SCRIPT), ("tool", "first"), ("user", "Then, produce the <state_snapshot> XML.")],
        [("user", f"[User]: {SCRIPT}\n\n[Assistant tool call]: x\n[Tool result]: y\nCreate a new anchored summary")],
        [
            ("system", f"[user]: {SCRIPT}\n[assistant]: tool_request(bash): {{}}"),
            ("user", "Please summarize the conversation history provided in the system prompt."),
        ],
    ],
)
def test_summary_holds_the_instruction_and_its_place(request_):
    summary = reply(*request_)
    assert reply(("user", summary)) == "two"
    assert reply(("assistant", summary), RESULT) == "three"
    assert reply(("user", summary), ("user", SCRIPT)) == "two"
    assert reply(("user", summary), ("user", "say next")) == "next"


def test_summary_of_results_alone_adds_to_those_that_were_kept():
    summary = reply(("user", "You are a summarization agent creating a context checkpoint.\n[TOOL RESULT 1]: y"))
    assert reply(("user", SCRIPT), RESULT, ("assistant", summary)) == "three"


def test_result_that_was_summarised_and_kept_counts_once():
    summary = reply(("user", SCRIPT), RESULT, ("user", "Then, produce the <state_snapshot> XML."))
    assert reply(("user", summary), RESULT) == "two"


def test_summary_of_a_long_prompt_is_short():
    prose = " ".join(map(str, range(100_000)))
    summary = reply(("user", f"{prose}\n{SCRIPT}"), ("user", "Summarize this session for continuation."))
    assert len(summary) < 200 and reply(("user", summary)) == "one"


def test_prompt_that_only_looks_like_a_summary_is_followed():
    assert reply(("user", f"say {MARK}00ff")) == f"{MARK}00ff"
