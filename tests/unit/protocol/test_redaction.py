import json
from itertools import combinations_with_replacement

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.protocol.assembler import Assembler
from orchestrator.protocol.events import TextAbandoned, TextDelta, TextDone, ToolCall, ToolResult
from orchestrator.protocol.redaction import REDACTED, Redactor

SECRET = 'pä"ss\\🚀word'
TEXT = f"pä {SECRET}{SECRET} and {json.dumps(SECRET)} pä"
CLEAN = f'pä {REDACTED}{REDACTED} and "{REDACTED}" pä'


def streamed(secrets, parts, whole=None):
    """The redactor is rebuilt from its stored state before each event, as after a restart."""
    held, assembler = {}, Assembler()
    for event in (*(TextDelta("message", "a", part) for part in parts), TextDone("message", "a", whole)):
        held = json.loads(json.dumps(held))
        for redacted in Redactor(secrets, held).event(event):
            assembler.feed(redacted)
    assert not held
    return "".join(json.loads(line).get("delta", "") for line in assembler.take())


@pytest.mark.parametrize("whole", [None, TEXT])
def test_text_split_at_any_two_places_is_redacted(whole):
    for first, second in combinations_with_replacement(range(len(TEXT) + 1), 2):
        assert streamed([SECRET], (TEXT[:first], TEXT[first:second], TEXT[second:]), whole) == CLEAN


def test_text_sent_a_character_at_a_time_is_redacted():
    assert streamed([SECRET], TEXT) == CLEAN


@settings(derandomize=True, deadline=None, database=None, max_examples=500)
@given(st.lists(st.text("ab", min_size=4, max_size=6), min_size=1, max_size=3), st.lists(st.text("ab ", max_size=5)))
def test_secrets_that_overlap_give_the_same_text_however_it_is_split(secrets, parts):
    assert streamed(secrets, parts) == Redactor(secrets).text("".join(parts))


def test_a_file_split_at_any_byte_is_masked_and_keeps_its_length():
    data, redactor = TEXT.encode(), Redactor([SECRET])
    whole = b"".join(redactor.file([data]))
    assert len(whole) == len(data) and b"word" not in whole and b" and " in whole
    for cut in range(len(data)):
        assert b"".join(redactor.file([data[:cut], data[cut:]])) == whole
    assert b"".join(redactor.file(bytes([byte]) for byte in data)) == whole


def test_tools_and_json_inside_json_are_redacted():
    redactor = Redactor([f" {SECRET}\n"])
    arguments = json.dumps({"command": json.dumps([SECRET])})
    [call] = redactor.event(ToolCall("c", "Bash", arguments))
    assert json.loads(json.loads(call.arguments)["command"]) == [REDACTED]
    assert redactor.event(ToolResult("c", SECRET)) == [ToolResult("c", REDACTED)]


def test_what_was_held_back_of_an_abandoned_text_is_dropped():
    redactor = Redactor([SECRET])
    assert redactor.event(TextDelta("message", "a", "it is pä")) == [TextDelta("message", "a", "it is ")]
    redactor.event(TextAbandoned())
    assert redactor.event(TextDelta("message", "a", "new")) == [TextDelta("message", "a", "new")]
