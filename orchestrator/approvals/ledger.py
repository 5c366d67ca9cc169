"""Stores each step of an approval's life, with its audit entry, in the caller's transaction."""

import time
from dataclasses import dataclass

from orchestrator.approvals import views
from orchestrator.approvals.life import TRANSITIONS, USED, Event, State
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.redaction import Redactor
from orchestrator.store import approvals, guests, sessions, steering
from orchestrator.store.database import Transaction
from orchestrator.store.site import Store
from orchestrator.store.tables.approvals import ApprovalRow
from orchestrator.tenants.actors import Action
from orchestrator.tenants.audit import SERVER, Audit, Recorder, Who

_OPEN = [state for state, row in TRANSITIONS.items() if row]


def signal_of(response_id: str) -> str:
    return f"approvals:{response_id}"


@dataclass(frozen=True)
class Ledger:
    store: Store
    audit: Audit

    def decide(
        self, tx: Transaction, action: Action, approval_id: str, request_hash: str, approves: bool, reason: str
    ) -> ApprovalRow:
        """Any replica may. The decider's own repeat changes nothing, and is no error."""
        row = approvals.find(tx, action.reach, approval_id)
        action.object_id = row.id  # And not its session, which a reviewer may have no right to.
        _require_right(tx, action, row, approves)
        if request_hash != row.request_hash:
            raise UhpError("fumehood_approval_changed", "That is not the request's hash.", param="request_hash")
        state = views.state(row)
        if state == State.EXPIRED:
            raise UhpError("fumehood_approval_expired", "The request has expired, which counts as a denial.")
        if state == State.PENDING:
            row.decider_user, row.decider_key, row.decider_key_id = action.user, action.key, action.key_id
            secrets = self.store.unseal(sessions.get(tx, row.session_id).sealed_answers).values()
            by = self.audit.by(row.tenant, Who(action.user, action.key), row.session_id, row.response_id)
            self.move(tx, row, Event.APPROVE if approves else Event.DENY, Redactor(secrets).text(reason), by)
            action.append(tx)
            self.store.signals.send(tx, signal_of(row.response_id))
        elif (state, row.decider_key) != (State.APPROVED if approves else State.DENIED, action.key):
            raise UhpError("fumehood_approval_not_pending", f"The request has already been {state}.")
        return row

    def move(
        self, tx: Transaction, row: ApprovalRow, event: Event, reason: str = "", by: Recorder | None = None
    ) -> None:
        row.state = TRANSITIONS[State(row.state)][event].value
        if not row.decision:
            row.decision, row.decided_at_ns, row.reason = row.state, time.time_ns(), reason
        if event in (Event.USE, Event.VOID):
            row.sealed_reply = ""
        by = by or self.audit.by(row.tenant, SERVER, row.session_id, row.response_id)
        if row.state in USED:
            approver = {"user": row.decider_user, "key": row.decider_key}
            by.append(tx, "approval_used", approval=row.id, effect=row.state, approved_by=approver)
        else:
            content = {"reason": reason} if reason else None
            by.append(tx, "approval_decided", approval=row.id, decision=row.state, content=content)

    def close(self, tx: Transaction, response_id: str, reason: str = "the task ended") -> None:
        """Nothing of a turn's approvals outlasts it."""
        for row in approvals.unfinished(tx, response_id, _OPEN):
            row.sealed_reply = ""
            if row.state in _OPEN:
                self.lapse(tx, row, reason)

    def lapse(self, tx: Transaction, row: ApprovalRow, reason: str) -> None:
        if views.is_overdue(row):
            self.move(tx, row, Event.EXPIRE, f"nobody decided within {row.expires_at - _started(row)} s")
        else:
            self.move(tx, row, Event.LOSE_TRACK if row.state == State.STARTED else Event.VOID, reason)


def _started(row: ApprovalRow) -> int:
    return -(-row.created_at_ns // 10**9)


def _require_right(tx: Transaction, action: Action, row: ApprovalRow, approves: bool) -> None:
    if not row.other_person:
        sessions.find_session(tx, action.reach, row.session_id, "continue")
    elif approves and (who := _hand_in(tx, action.user, row)):
        raise UhpError("fumehood_other_person_required", f"Another person has to approve this request, and {who}.")


def _hand_in(tx: Transaction, user: str | None, row: ApprovalRow) -> str | None:
    """Why the request may be their own."""
    if not user:  # Whoever sent the task may well hold such a key.
        return "this key has no user"
    if user in (row.user, *steering.senders(tx, row.response_id)):
        return "you sent or steered the task"
    # The gateway cannot tell their processes from the agent's.
    if guests.was_inside(tx, row.session_id, user, row.created_at_ns // 10**6 + 1):
        return "you had been inside its sandbox"
    return None
