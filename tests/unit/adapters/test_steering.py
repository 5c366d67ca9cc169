"""A message that meets the end of Claude Code's turn, in each order that the CLI can print it."""

import pytest

from orchestrator.adapters import load_adapter, new_adapter
from orchestrator.adapters.interface import Prompt
from orchestrator.protocol.events import Joined, TurnEnded
from tests.unit.adapters.dialogues import PROFILES

PROFILE = PROFILES["claude-code"]
RESULTS = {
    "done": {"type": "result", "is_error": False, "terminal_reason": "completed"},
    "error": {"type": "result", "is_error": True, "terminal_reason": "api_error"},
}
JOINED, FAILED = Joined("steer_1"), TurnEnded("failed", "api_error")


@pytest.mark.parametrize(
    ("steps", "events", "withdrawals"),
    [
        ("queued started started completed done", [JOINED, TurnEnded("completed")], 0),
        ("done queued started done", [JOINED, TurnEnded("completed")], 0),
        ("queued cancelled done", [TurnEnded("completed")], 0),
        ("queued error cancelled", [FAILED], 1),
        ("queued error started done", [JOINED, FAILED], 1),
        ("interrupt cancelled error", [TurnEnded("interrupted")], 1),
        ("done interrupt cancelled", [TurnEnded("interrupted")], 1),
        ("interrupt done started error", [JOINED, TurnEnded("interrupted")], 1),
    ],
)
def test_the_turn_ends_only_once_the_cli_holds_no_message(steps, events, withdrawals):
    adapter = new_adapter(PROFILE).model_copy(update={"ready": True, "model": "one"})
    adapter.prompt(Prompt("go", "one"))
    [offer], seen, sent = adapter.steer("steer_1", "turn left").send, [], []
    for name in steps.split():
        adapter = load_adapter(PROFILE, adapter.model_dump(mode="json"))  # As after a crash.
        assert adapter.running
        moved = {"type": "command_lifecycle", "command_uuid": offer["uuid"], "state": name}
        step = adapter.interrupt() if name == "interrupt" else adapter.receive(RESULTS.get(name, moved))
        seen += step.events
        sent += [message["request"] for message in step.send]
    assert (seen, adapter.offered) == (events, [])
    assert sent == [{"subtype": "interrupt", "cancel_queued": True}] * withdrawals
