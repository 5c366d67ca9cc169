"""How long a retry can find its task."""

import asyncio
import time
from contextlib import closing, nullcontext

import pytest

from orchestrator.protocol.errors import UhpError
from orchestrator.store import attempts, rows
from orchestrator.store.site import Store
from orchestrator.store.tables import ReplicaRow, ResponseRow
from orchestrator.store.tables.chats import AttemptRow


def note(tx, request, number, key, timeout=0, boot=1):
    return attempts.note(tx, "default", attempts.Sent(request, number, boot, time.time(), timeout), key)


def test_an_attempt_lasts_while_its_task_runs_and_a_while_after(tmp_path):
    now = int(time.time())
    long_ago = now - attempts.RETRY_SECONDS - 5
    ends = {"running": None, "just ended": now, "ended": long_ago}
    with closing(Store(tmp_path)) as store:
        with store.db.transaction() as tx:
            for name in (*ends, "refused"):
                note(tx, name, 0, name)
                rows.update(tx, AttemptRow, name, sent_at=long_ago)
            for name, end in ends.items():
                ids = {"id": name, "session_id": name, "idempotency_key": name, "tenant": "default"}
                tx.add(ResponseRow(**ids, number=1, created_at=long_ago, completed_at=end, input_items=[], body={}))
        with store.db.transaction() as tx:
            assert note(tx, "ended", 1, "new") == "new"
        asyncio.run(attempts.forget_closed(store.db))
        with store.db.transaction() as tx:
            assert [name for name in (*ends, "refused") if tx.get(AttemptRow, name)] == ["running", "just ended"]
            assert note(tx, "running", 1, "newer") == "running"


@pytest.mark.parametrize(
    ("seconds_ago", "timeout", "is_unclear"), [(5, 600, True), (300, 600, False), (605, 600, True), (300, 0, False)]
)
def test_after_an_answer_a_retry_runs_unless_that_may_have_been_lost(tmp_path, seconds_ago, timeout, is_unclear):
    with closing(Store(tmp_path)) as store, store.db.transaction() as tx:
        note(tx, "request", 0, "first")
        rows.update(tx, AttemptRow, "first", sent_at=time.time() - seconds_ago, answered_at=time.time() - seconds_ago)
        with pytest.raises(UhpError, match="equal request") if is_unclear else nullcontext():
            assert note(tx, "request", 1, "new", timeout) == "new"


@pytest.mark.parametrize(
    ("first", "status", "key"),
    [
        ({}, "in_progress", "new"),
        ({"boot": 2}, "in_progress", "first"),
        ({"boot": None, "due_by": 5}, "completed", "first"),
        ({"boot": None, "due_by": 5}, "cancelled", "new"),
        ({"boot": None, "due_by": -5}, "in_progress", "new"),
        ({"boot": 2, "answered_at": 0}, "completed", "new"),
        ({"boot": 2, "due_by": 5}, None, "new"),
    ],
    ids=["waiting", "server dead", "left", "left and cancelled", "left long ago", "answered", "refused"],
)
def test_a_first_attempt_gets_only_a_task_that_was_abandoned(tmp_path, first, status, key):
    with closing(Store(tmp_path)) as store, store.db.transaction() as tx:
        tx.add(ReplicaRow(boot=1))
        note(tx, "request", 0, "first")
        changes = {name: value if name == "boot" else time.time() + value for name, value in first.items()}
        rows.update(tx, AttemptRow, "first", number=0, **changes)
        if status:
            ids = {"id": "a", "session_id": "a", "idempotency_key": "first", "tenant": "default"}
            tx.add(ResponseRow(**ids, number=1, created_at=0, status=status, input_items=[], body={}))
        assert note(tx, "request", 0, "new") == key
        assert note(tx, "request", 0, "newer") == "newer"
