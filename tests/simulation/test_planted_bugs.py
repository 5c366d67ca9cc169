"""The invariants bite: with a bug planted in the server, some seed breaks the one that it should."""

import pytest
import sqlalchemy

from orchestrator.app import wiring
from orchestrator.approvals import views
from orchestrator.approvals.desk import Desk
from orchestrator.approvals.ledger import Ledger
from orchestrator.approvals.life import Event
from orchestrator.protocol.assembler import Assembler
from orchestrator.sessions.eraser import Eraser
from orchestrator.store import database, progress, queue, steering
from orchestrator.store.appender import Appender
from orchestrator.tenants.budgets import Account
from orchestrator.turns import states
from orchestrator.turns.queue import Queue
from orchestrator.turns.recovery import Recovery
from orchestrator.turns.steering import Steering
from orchestrator.workspace.checkpoint import Checkpointer
from tests.simulation.world import simulate

MOST_SEEDS = 300


def nothing(*_, **__):
    return None


async def nothing_awaited(*_, **__):
    return None


def publishes_before_storing(appender, append, store=Appender.append):
    append.publish()
    append.publish = nothing
    return store(appender, append)


def announces_the_end_twice(assembler, kind, response, announce=Assembler.announce):
    for _ in range(1 if response["status"] == "in_progress" else 2):
        announce(assembler, kind, response)


def skips_a_number(assembler, kind, response, announce=Assembler.announce):
    announce(assembler, kind, response)
    assembler._lines[-1] = assembler._lines[-1].replace('"sequence_number":1,', '"sequence_number":2,')


def keeps_cut_text(assembler, key):
    assembler._close(key, "incomplete")


def takes_silence_for_a_yes(ledger, tx, row, reason, lapse=Ledger.lapse):
    return ledger.move(tx, row, Event.APPROVE) if views.is_overdue(row) else lapse(ledger, tx, row, reason)


async def never_spends_a_yes(desk, verdict, use=Desk.use):
    return verdict.allowed or await use(desk, verdict)


def case(name, invariant, *patches, slow=True):
    return pytest.param(invariant, patches, id=name, marks=[pytest.mark.slow] * slow)


BUGS = [
    case("two endings", "one terminal event", (Assembler, "announce", announces_the_end_twice), slow=False),
    case("a number skipped", "no gap", (Assembler, "announce", skips_a_number), slow=False),
    case("a task is never counted out", "nothing leaks", (Account, "end_task", nothing), slow=False),
    case("deleting does nothing", "a deleted session is gone", (Eraser, "delete_session", nothing_awaited), slow=False),
    case("nothing is restored", "a completed turn has the right files", (Checkpointer, "restore", nothing_awaited)),
    case(
        "recovery starts afresh", "no prompt reaches a CLI twice", (states, "entry", lambda **_: states.State.PREPARING)
    ),
    case("no recovery", "every accepted turn ends", (Recovery, "take_up_abandoned", nothing_awaited)),
    case("nobody is called", "every accepted turn ends", (Queue, "_call_some", nothing_awaited)),
    case("a task stays in the queue as it runs", "a task starts once", (queue, "leave", nothing)),
    case("cut text is kept", "no message twice", (Assembler, "_abandon", keeps_cut_text)),
    case("orphans stay", "nothing leaks", (wiring, "remove_orphans", nothing_awaited)),
    case(
        "shown before stored",
        "a reader sees a prefix of the stored log",
        (Appender, "append", publishes_before_storing),
    ),
    case("an expiry approves", "nothing runs without an approval", (Ledger, "lapse", takes_silence_for_a_yes)),
    case("a yes is never spent", "nothing runs twice on one approval", (Desk, "use", never_spends_a_yes)),
    case("approvals are left open", "no approval outlasts its turn", (Ledger, "close", nothing)),
    case(
        "a steer is offered again",
        "no steer reaches a CLI twice",
        (Steering, "_waiting", property(lambda self: self._in_force)),
    ),
    case("a steer's fate is not stored", "a steer's fate is true", (steering, "mark_joined", nothing)),
    case("a steer is never due", "a steer that is in time joins", (Steering, "is_due", nothing_awaited)),
    case(
        "no fence",
        "no write by a fenced owner",
        (progress, "require_lease", nothing),
        (database, "_MEMBER", sqlalchemy.select(sqlalchemy.bindparam("boot"))),
    ),
]


@pytest.mark.parametrize(("invariant", "patches"), BUGS)
def test_a_planted_bug_is_found(monkeypatch, invariant, patches):
    for patch in patches:
        monkeypatch.setattr(*patch)
    assert any(invariant in simulate(seed).broken for seed in range(MOST_SEEDS))
