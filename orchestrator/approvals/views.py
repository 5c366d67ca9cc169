"""An approval as clients and the agent are told of it. Item and record come from one row, so they agree."""

import time
from typing import Any, cast

from orchestrator.approvals.life import USED, State
from orchestrator.gateway.interface import Verdict
from orchestrator.protocol.answers.approvals import Approval, ApprovalFacts
from orchestrator.protocol.assembler import APPROVAL
from orchestrator.store.tables.approvals import ApprovalRow


def is_overdue(row: ApprovalRow) -> bool:
    return row.state == State.PENDING and time.time() >= row.expires_at


def state(row: ApprovalRow) -> State:
    return State.EXPIRED if is_overdue(row) else State.APPROVED if row.state in USED else State(row.state)


def item(row: ApprovalRow) -> dict[str, Any]:
    is_answered = row.decision in (State.APPROVED, State.DENIED)
    status = "completed" if is_answered else "incomplete" if row.decision else "in_progress"
    return {**_facts(row), "type": APPROVAL, "status": status}


def record(row: ApprovalRow) -> Approval:
    more = {
        "object": "fumehood.approval",
        "state": state(row).value,
        "effect": row.state if row.state in USED else "not_started",
        "session_id": row.session_id,
        "response_id": row.response_id,
        "user": row.user,
        "created_at": row.created_at_ns // 10**9,
        "decided_at": row.decided_at_ns and row.decided_at_ns // 10**9,
    }
    return cast(Approval, {**_facts(row), **more})


def verdict(row: ApprovalRow) -> Verdict:
    if row.decision == State.APPROVED:
        return Verdict(row.id, True)
    if row.decision != State.DENIED:
        return Verdict(row.id, False, row.reason)
    denial = "a person denied it"  # The provider and a share link would see a name.
    return Verdict(row.id, False, f"{denial}: {row.reason}" if row.reason else denial)


def _facts(row: ApprovalRow) -> ApprovalFacts:
    names = ("id", "kind", "target", "preview", "rule", "other_person", "request_hash", "expires_at", "decision")
    decider = {"user": row.decider_user, "key": row.decider_key} if row.decider_key else None
    facts = {name: getattr(row, name) for name in names} | {"decided_by": decider, "reason": row.reason or None}
    return cast(ApprovalFacts, facts)
