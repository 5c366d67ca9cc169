"""The listings of sessions and of the queue, on both databases."""

import pytest

from orchestrator.store import listings, queue
from orchestrator.store.sessions import Reach
from orchestrator.store.tables import CollaboratorRow, SessionRow

EVERYONE = Reach("default", None)


@pytest.fixture
def tx(store):
    with store.db.transaction() as tx:
        for number in range(25):
            fields = {"tenant": "default", "harness_id": "h", "base": "b", "updated_at": 0, "user": f"dev-{number % 2}"}
            title = "Ünusual" if number in (0, 1, 2, 24) else "usual"
            tx.add(SessionRow(id=f"s{number:02}", title=title, created_at_ns=number // 2, **fields))
        tx.flush()
        yield tx


def pages(tx, limit, reach=EVERYONE, **wanted):
    found, place = [], None
    while not found or place:
        rows, place = listings.sessions(tx, reach, listings.Wanted("", None, False, **wanted), place, limit)
        found.append([row.id for row in rows])
    return found


def test_a_search_goes_on_past_steps_that_find_nothing(tx, monkeypatch):
    monkeypatch.setattr(listings, "SEARCHED_AT_ONCE", 10)
    assert pages(tx, 2, search="üNUSUAL") == [["s24"], [], ["s02", "s01"], ["s00"]]
    assert pages(tx, 2, Reach("default", "dev-1"), search="ünusual") == [[], ["s01"]]
    assert [len(page) for page in pages(tx, 12)] == [12, 12, 1]


def test_the_queue_is_paged_by_arrival_with_each_senders_places(tx):
    for number in range(5):
        line = queue.Line("default", f"dev-{number % 2}")
        queue.add(tx, queue.Waiting(f"r{number}", f"s{number:02}", line), None, 1_800_000_000.1234567 + number)
    first = listings.queued(tx, EVERYONE, None, 3)
    rows = first + listings.queued(tx, EVERYONE, first[-1][:2], 3)
    assert [(row.response_id, row.position) for row in rows] == [("r0", 1), ("r1", 1), ("r2", 2), ("r3", 2), ("r4", 3)]
    tx.add(CollaboratorRow(session_id="s04", user="dev-1", tenant="default", access="read", created_at=0))
    tx.flush()
    seen = listings.queued(tx, Reach("default", "dev-1"), None, 9)
    assert [(row.response_id, row.cancellable) for row in seen] == [("r1", True), ("r3", True), ("r4", False)]
    assert listings.queued(tx, Reach("other", None), None, 9) == []
    assert pages(tx, 9, state="queued") == [["s04", "s03", "s02", "s01", "s00"]]
    assert listings.states(tx, "default", ["s04", "s05"]) == {"s04": "queued", "s05": "running"}
