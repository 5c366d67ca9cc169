"""What a guest may do. While a turn runs, all that leaves the sandbox is held to the rules of that turn instead."""

from collections.abc import Sequence

from orchestrator.gateway.agentless import AgentlessTurn
from orchestrator.gateway.holds.rules import applying, is_mcp
from orchestrator.gateway.interface import Decision
from orchestrator.protocol.errors import UhpError
from orchestrator.settings.approvals import ApprovalRule
from orchestrator.tenants.audit import Recorder

_EVERY_WRITE = (ApprovalRule(writes=["*"]),)


class Guest(AgentlessTurn):
    """The gateway's view of one between turns.

    It writes nothing: what the agent left running shares its rights, and the rules of that agent's task have gone.
    """

    def __init__(self, recorder: Recorder, max_decisions: int) -> None:
        super().__init__(rules=_EVERY_WRITE, refusal="between turns a sandbox may only read, so do it in a task")
        self.recorder = recorder
        self._decisions_left = max_decisions

    def decided(self, decision: Decision) -> None:
        self._decisions_left -= 1
        if self._decisions_left <= 0:
            self.stopped.set()


def require_no_second_person(rules: Sequence[ApprovalRule], base: str) -> None:
    """The gateway never sees what a guest types. Any other rule they could answer themselves, or it is held there."""
    for rule in applying(rules, base):
        if rule.other_person and (rule.commands or not all(map(is_mcp, rule.tools))):
            message = "An approval rule needs another person for this session's commands or tools: send a task instead."
            raise UhpError("fumehood_other_person_required", message)
