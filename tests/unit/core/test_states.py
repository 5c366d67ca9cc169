"""What the two tables promise, whatever their drivers do."""

import pytest

from orchestrator.approvals import life as approval
from orchestrator.pool import states as sandbox
from orchestrator.turns import states as turn
from orchestrator.turns.turn import _WORK
from tests import architecture

ADVICE = "run `python -m tests.architecture`"


def reachable(transitions, start, without=None):
    found, ahead = set(), [start]
    while ahead:
        if (state := ahead.pop()) not in found and state is not without:
            found.add(state)
            ahead += transitions[state].values()
    return found


@pytest.mark.parametrize(
    ("table", "start"), [(turn, turn.State.QUEUED), (sandbox, sandbox.State.NEW), (approval, approval.State.PENDING)]
)
def test_every_state_and_event_is_used_and_every_life_can_end(table, start):
    assert reachable(table.TRANSITIONS, start) == set(table.State)
    assert {event for row in table.TRANSITIONS.values() for event in row} == set(table.Event)
    for state in table.State:
        assert any(not table.TRANSITIONS[later] for later in reachable(table.TRANSITIONS, state))


def test_a_turn_has_work_and_a_way_out_of_a_failure_in_each_state():
    assert set(_WORK) == {state for state, row in turn.TRANSITIONS.items() if row}
    for state in _WORK:
        seen = []
        while row := turn.TRANSITIONS[state]:
            assert state not in seen
            seen.append(state)
            state = row[turn.Event.FAILED]


@pytest.mark.parametrize("start", architecture.turn_entries())
def test_no_turn_is_concluded_without_cleaning_up(start):
    assert turn.State.CONCLUDING not in reachable(turn.TRANSITIONS, start, without=turn.State.CLEANING_UP)


def test_only_starting_over_leads_back_to_a_prompt():
    back = [event for row in turn.TRANSITIONS.values() for event, state in row.items() if state is turn.State.PREPARING]
    assert back == [turn.Event.CALLED, turn.Event.START_OVER]
    assert not any(turn.State.QUEUED in row.values() for row in turn.TRANSITIONS.values())


@pytest.mark.parametrize(
    ("prompted", "stopped", "finished", "pending", "state"),
    [
        (False, False, False, False, "PREPARING"),
        (False, True, False, False, "CLEANING_UP"),
        (True, False, False, False, "RUNNING"),
        (True, False, False, True, "WAITING"),
        (True, True, False, True, "INTERRUPTING"),
        (True, True, True, False, "INTERRUPTING"),
        (True, False, True, True, "JUDGING"),
    ],
)
def test_a_stored_turn_goes_on_where_it_was(prompted, stopped, finished, pending, state):
    assert turn.entry(prompted=prompted, stopped=stopped, finished=finished, pending=pending).name == state


def test_a_sandbox_that_was_used_is_never_warm_again():
    assert sandbox.State.WARM not in reachable(sandbox.TRANSITIONS, sandbox.State.BUSY)


def test_a_sandbox_that_is_leaving_cannot_be_used():
    assert not any(sandbox.Event.USE in sandbox.TRANSITIONS[state] for state in sandbox.LEAVING)


def test_an_approval_is_used_only_after_a_yes_and_only_once():
    table, state = approval.TRANSITIONS, approval.State
    assert reachable(table, state.PENDING, without=state.APPROVED).isdisjoint(approval.USED)
    assert reachable(table, state.STARTED) == set(approval.USED)
    assert [each for each, row in table.items() if state.STARTED in row.values()] == [state.APPROVED]


def test_the_docs_show_these_tables():
    text = architecture.PAGE.read_text()
    assert text.count("```mermaid") == 3 and architecture.with_diagrams(text) == text, ADVICE


def test_the_docs_give_the_size_of_the_boundary():
    sizes = architecture.sizes(architecture.PAGE.read_text())
    assert sizes and all(abs(said - counted) <= counted / 10 for said, counted in sizes.values()), ADVICE
