import json

from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.protocol.assembler import MAX_OPEN_BLOCKS, Assembler, event_type
from orchestrator.protocol.events import TextAbandoned, TextDelta, TextDone, ToolCall, ToolResult
from orchestrator.protocol.response import answer_text, citations_of
from tests.protocol.checks import output_from

KINDS, KEYS, TEXTS = st.sampled_from(["message", "reasoning"]), st.sampled_from("ab"), st.text('ab中🚀"\n', max_size=4)
EVENTS = st.lists(
    st.builds(TextDelta, KINDS, KEYS, TEXTS)
    | st.builds(TextDone, KINDS, KEYS, st.none() | TEXTS)
    | st.builds(TextAbandoned)
    | st.builds(ToolCall, KEYS, KEYS, TEXTS)
    | st.builds(ToolResult, KEYS, TEXTS),
    max_size=25,
)
CITATION = {"type": "container_file_citation", "filename": "a.txt"}
QUESTION = {"id": "inreq_1", "type": "input_request", "prompt": "Which?", "options": [{"id": "r", "label": "Red"}]}
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=200)


def fed(events, assembler=None):
    assembler = assembler or Assembler()
    for event in events:
        assembler.feed(event)
    return assembler


def finished(events, *ending):
    assembler = fed(events)
    assembler.finish(*ending)
    return {"output": assembler.output()}


def without_ids(output):
    return [{key: value for key, value in item.items() if key != "id"} for item in output]


@seeded
@given(EVENTS, st.sampled_from([(), (CITATION,)]), st.sampled_from([None, QUESTION]))
def test_the_events_are_well_ordered_and_give_the_output(events, citations, question):
    assembler = fed(events)
    assembler.finish(citations, question)
    lines = assembler.take()
    stream = [json.loads(line) for line in lines]
    assert [event["sequence_number"] for event in stream] == list(range(len(stream)))
    assert [event["type"] for event in stream] == [event_type(line) for line in lines]
    assert output_from(stream) == assembler.output()
    assert len(citations_of({"output": assembler.output()})) == len(citations)


@seeded
@given(EVENTS, EVENTS)
def test_a_replayed_assembler_carries_on_as_the_first_would(before, after):
    first, second = fed(before), Assembler()
    second.replay(first.take())
    second.open_blocks = dict(first.open_blocks)
    assert (second.output(), second.size, second.has_result) == (first.output(), first.size, first.has_result)
    for assembler in (first, second):
        fed(after, assembler).finish()
    assert (without_ids(second.output()), second.count) == (without_ids(first.output()), first.count)


def test_text_from_a_cut_call_is_no_part_of_the_answer():
    response = finished([TextDelta("message", "a", "one t"), TextAbandoned(), TextDone("message", "b", "one two")])
    assert [item["status"] for item in response["output"]] == ["incomplete", "completed"]
    assert answer_text(response) == "one two"


def test_the_final_message_outranks_its_deltas():
    assert answer_text(finished([TextDelta("message", "a", "on"), TextDone("message", "a", "one")])) == "one"
    assert answer_text(finished([TextDelta("message", "a", "uno"), TextDone("message", "a", "one")])) == "one"


def test_unconfirmed_text_is_kept_as_incomplete():
    response = finished([TextDelta("message", "a", "so far")])
    assert (answer_text(response), response["output"][0]["status"]) == ("so far", "incomplete")


def test_a_citation_spans_the_name_in_the_last_message():
    events = [TextDone("message", "a", "first a.txt"), TextDone("message", "b", "🚀 see a.txt")]
    last = finished(events, [CITATION])["output"][-1]["content"][0]
    [cited] = last["annotations"]
    assert last["text"][cited["start_index"] : cited["end_index"]] == "a.txt"


def test_a_question_comes_last_and_is_repeated_as_text():
    response = finished([TextDone("message", "a", "Hm.")], (), QUESTION)
    assert response["output"][-1] == QUESTION | {"status": "completed"}
    assert answer_text(response) == "Hm.\n\nWhich?\n- r: Red"


def test_open_blocks_are_bounded():
    assembler = fed([TextDone("message", "first", "kept")])
    fed((TextDelta("message", str(key), "x") for key in range(3 * MAX_OPEN_BLOCKS)), assembler)
    assert len(assembler.open_blocks) == MAX_OPEN_BLOCKS
    assert assembler.output()[0]["status"] == "completed"
