"""The one-shot driver's account of a turn, from what is printed and from what the gateway overhears on each wire."""

import asyncio
import json
from types import SimpleNamespace

import pytest
from starlette.testclient import TestClient

from images.one_shot_runner import Printer
from orchestrator.adapters.interface import Asked, Said
from orchestrator.adapters.refusals import Denial
from orchestrator.gateway.overhearing import overhear
from orchestrator.protocol.events import TextAbandoned, TextDelta, TextDone, ToolCall, ToolResult, TurnEnded
from orchestrator.scripted_model import create_app
from orchestrator.settings.server import SettingsError, load_settings
from tests.support import manual
from tests.unit.adapters.dialogues import PROFILES, Driver
from tests.unit.gateway.rig import grant

CALL = ToolCall("c", "Bash", "{}")
SUMMARISE = PROFILES["continue"].one_shot.aside_pattern
DONE = {"method": "exited", "error": "", "can_resume": True}


def running(conversation=None):
    return Driver("continue", conversation).hear({"method": "opened", "can_resume": True}).prompt()


def exchange(driver, position, *texts, calls=(), results=(), tools="usual", last=""):
    number = str(len(driver.events)) + position
    driver.do("overhear", Asked(number, position, tools, last, results))
    return driver.do("overhear", Said(number, tuple(("message", text) for text in texts), calls))


def answer(driver):
    """As the assembler would have it."""
    kept, open = "", ""
    for event in driver.events:
        kept += open * isinstance(event, TextDone)
        open = (
            open + event.text if isinstance(event, TextDelta) else open * (type(event) not in (TextDone, TextAbandoned))
        )
    return kept


def test_result_comes_from_the_next_request():
    driver = exchange(running(), "a", "Look", "ing.", calls=(CALL,))
    exchange(driver, "b", "Seen.", results=(("c", "Bash", "of an older turn"), ("c", "Bash", "a.txt"))).hear(DONE)
    assert driver.events == [
        *(TextDelta("message", "0", "Looking."), TextDone("message", "0", None), CALL, ToolResult("c", "a.txt")),
        *(TextDelta("message", "1", "Seen."), TextDone("message", "1", None), TurnEnded("completed")),
    ]


@pytest.mark.parametrize(("position", "calls"), [("a", None), ("a", ()), ("b", None)])
def test_reply_that_is_cut_or_asked_for_again_is_shown_once(position, calls):
    assert answer(exchange(exchange(running(), "a", "one", calls=calls), position, "one two").hear(DONE)) == "one two"


def test_call_that_never_reached_the_cli_says_so():
    driver = exchange(exchange(running(), "a", calls=(CALL,)), "a", "again", results=(("c", "Bash", "older"),))
    assert "not run" in driver.events[1].output and driver.events[1].failed


@pytest.mark.parametrize(
    "aside",
    [
        {"tools": ""},
        {"tools": "a subagent's"},
        {"last": SUMMARISE},
    ],
)
def test_side_call_is_not_shown(aside):
    driver = exchange(exchange(running(), "a", calls=(CALL,)), "x", "aside", calls=(CALL,), **aside)
    exchange(driver, "b", "Seen.", results=(("c", "Bash", "a.txt"),)).hear(DONE)
    assert driver.events[:2] == [CALL, ToolResult("c", "a.txt")] and answer(driver) == "Seen."


def test_call_whose_result_went_into_a_summary_is_not_said_to_be_unrun():
    driver = exchange(exchange(running(), "a", calls=(CALL,)), "x", "A summary.", last=SUMMARISE)
    assert exchange(driver, "a").events == [CALL, ToolResult("c", "")]


def test_calls_with_no_id_are_answered_in_order():
    driver = exchange(running(), "a", calls=(ToolCall("", "dig", "1"), ToolCall("", "dig", "2")))
    exchange(driver, "b", results=(("", "dig", "old"), ("", "dig", "one"), ("x", "dig", "two")))
    first, second, *results = driver.events
    assert first.call_id != second.call_id
    assert results == [ToolResult(first.call_id, "one"), ToolResult(second.call_id, "two")]


@pytest.mark.parametrize("id", ["c", ""])
def test_denied_call_is_shown_as_the_model_made_it(id):
    denial = Denial(id, "Bash", "", '{"command": "rm"}', "not today")
    driver = exchange(running(), "a", calls=(ToolCall(id, *denial.stand_in),))
    exchange(driver, "b", results=((id, "Bash", denial.result),)).hear(DONE)
    call, result, _ = driver.events
    assert (call.name, call.arguments) == ("Bash", denial.arguments)
    assert result == ToolResult(call.call_id, denial.result, True)


def test_conversation_is_known_only_while_it_can_be_resumed():
    lost = {"method": "exited", "error": "It broke.", "can_resume": False}
    failed = running().hear(lost)
    assert failed.events == [TurnEnded("failed", "It broke.")] and not (
        failed.adapter.conversation or failed.adapter.broken
    )
    assert running().hear(DONE).prompt().sent[-1]["conversation"]
    assert running("latest").hear(lost).adapter.broken
    assert Driver("continue", "latest").hear({"method": "opened", "can_resume": False}).adapter.broken


@pytest.mark.parametrize("name", ["--force", "a b", "a" * 201, "", 7.5e300])
def test_printed_name_that_could_pass_for_an_option_is_not_taken(name):
    driver = running()
    driver.adapter.needs_name = True
    assert driver.hear({"method": "printed", "line": {"conversation": name}}, DONE).adapter.conversation is None


def test_printed_calls_cannot_grow_the_state():
    with pytest.raises(ValueError, match="too many"):
        running().hear(*({"method": "printed", "line": {"call": str(n), "name": "x"}} for n in range(257)))


def test_text_is_whole_wherever_the_output_is_split(capsys):
    data = "\ufeff\x1b]0;title\x07\x1b[1;32mcafé\x1b[0m 🚀\x1b(B\n".encode()
    for at in range(len(data)):
        printer = Printer("text")
        printer.feed(data[:at])
        printer.feed(data[at:], is_last=True)
        lines = capsys.readouterr().out.splitlines()
        assert "".join(json.loads(line)["line"]["text"] for line in lines) == "café 🚀\n"


SCRIPT = 'think Hm.\nsay Looking now.\ncall dig {"depth": 2}'
TOOL = {"name": "dig", "description": "Digs."}
SCHEMA = {"type": "object", "properties": {"depth": {"type": "integer"}}}
USER = [{"role": "user", "content": SCRIPT}]
REQUESTS = {
    "anthropic": ("/v1/messages", {"messages": USER, "max_tokens": 4000, "tools": [TOOL | {"input_schema": SCHEMA}]}),
    "responses": ("/v1/responses", {"input": USER, "tools": [TOOL | {"type": "function", "parameters": SCHEMA}]}),
    "chat": ("/v1/chat/completions", {"messages": USER, "tools": [{"type": "function", "function": TOOL}]}),
    "gemini": (
        "/v1beta/models/scripted:",
        {"contents": [{"role": "user", "parts": [{"text": SCRIPT}]}], "tools": [{"functionDeclarations": [TOOL]}]},
    ),
}


@pytest.mark.parametrize("is_streamed", [True, False])
@pytest.mark.parametrize("wire", REQUESTS)
def test_gateway_overhears_each_wire(wire, is_streamed):
    path, body = REQUESTS[wire]
    if wire == "gemini":
        path += "streamGenerateContent?alt=sse" if is_streamed else "generateContent"
    else:
        body = body | {"model": "scripted", "stream": is_streamed}
    reply = TestClient(create_app(api_key="", strict=False, pace=0)).post(path, json=body)
    assert reply.is_success, reply.text
    parts = [event + b"\n\n" for event in reply.content.split(b"\n\n")] if is_streamed else [reply.content]
    driver, connection = running(), SimpleNamespace(grant=grant)

    async def overheard(fact):
        driver.do("overhear", fact)

    async def relay():
        await overhear(connection, SimpleNamespace(wire=wire, overheard=overheard), body, ["dig"], 0)
        for number, part in enumerate(parts, 1):
            await connection.tap(part, number == len(parts))

    asyncio.run(relay())
    texts = [event.text for event in driver.events if isinstance(event, TextDelta) and event.kind == "message"]
    assert "".join(texts) == "Looking now." and (len(texts) > 1) == is_streamed
    [call] = [event for event in driver.events if isinstance(event, ToolCall)]
    assert (call.name, json.loads(call.arguments)) == ("dig", {"depth": 2})


def load(tmp_path, toml):
    (tmp_path / "fumehood.toml").write_text(toml)
    return load_settings(tmp_path / "fumehood.toml")


ORIGIN = 'origins.api = { url = "https://api.vendor.test", allow = ["POST /**"] }'
LACKS = 'unsupported = ["images", "system_prompt", "stdio_mcp", "remote_mcp"]'


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (LACKS, "either wire or origins"),
        (f'{LACKS}\n{ORIGIN}\nwire = "chat"', "either wire or origins"),
        (f'{LACKS}\nwire = "chat"\ntenants = ["one"]', "only a base that has origins"),
        (f'{LACKS}\n{ORIGIN}\none_shot.output = "model"', "needs a wire"),
        (ORIGIN, "images, system_prompt, stdio_mcp, remote_mcp: list that in unsupported"),
        (f'{LACKS}\n{ORIGIN}\none_shot.resume_args = ["--resume"]', "needs saved"),
        (f'{LACKS}\n{ORIGIN}\none_shot.resume_args = ["${{conversation}}"]', 'need one_shot.output = "events"'),
        (f'{LACKS}\n{ORIGIN}\nenv.ASK = "${{prompt}}"', "prompt} is not a placeholder there"),
        (f'{LACKS}\n{ORIGIN}\nwithout_shell.args = ["-c", "ask ${{prompt}}"]', "prompt} is not a placeholder there"),
    ],
)
def test_faulty_profile_names_the_fault(tmp_path, lines, message):
    with pytest.raises(SettingsError, match=message):
        load(tmp_path, f'[bases.mine]\nadapter = "one-shot"\ncommand = ["x"]\nsaved = []\nskills_dir = ".x"\n{lines}')


def test_prompt_cannot_be_put_in_a_shell_command(tmp_path):
    with pytest.raises(SettingsError, match="whole argument"):
        load(tmp_path, '[bases.continue]\ncommand = ["sh", "-c", "cn -p ${prompt}"]')


@pytest.mark.parametrize("heading", ["Cursor", "Kiro", "Warp"])
def test_recipe_is_a_valid_base_with_no_wire(tmp_path, heading):
    profile = load(tmp_path, manual.blocks("any-cli.md", heading)["toml"]).bases[heading.lower()]
    assert profile.origins and not profile.wire
