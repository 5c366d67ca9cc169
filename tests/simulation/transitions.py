"""Which transitions of the state tables were taken."""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from orchestrator.approvals import life
from orchestrator.pool import states as sandbox_states
from orchestrator.turns import states as turn_states

_TABLES = {"turn": turn_states.TRANSITIONS, "sandbox": sandbox_states.TRANSITIONS, "approval": life.TRANSITIONS}


def every():
    return {_name(kind, state, event) for kind, table in _TABLES.items() for state in table for event in table[state]}


@contextmanager
def recorded(took):
    with ExitStack() as stack:
        for kind, table in _TABLES.items():
            stack.enter_context(patch.dict(table, {state: _Row(kind, state, table[state], took) for state in table}))
        yield


def _name(kind, state, event):
    return f"{kind}: {state.name} on {event.name}"


class _Row(dict):
    def __init__(self, kind, state, row, took):
        super().__init__(row)
        self._took = lambda event: took(_name(kind, state, event), f"{kind}: {row[event].name}")

    def __getitem__(self, event):
        self._took(event)
        return super().__getitem__(event)
