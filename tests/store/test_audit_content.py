"""The content of audit entries: checked, bounded, masked, charged and erased."""

import time
from urllib.parse import quote

import pytest

from orchestrator.store import audit_content
from orchestrator.store.tables import SessionRow
from orchestrator.tenants.audit import chains
from orchestrator.tenants.departure import erase_tenant
from tests.store.audited import Audited, at

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("anyio_backend", ["asyncio"])]

MARK, SECRET = "planted-in-a-command", 'pass word/"é"'
DAY = 86400
KEEPING = {"tenants": {"default": {"audit": {"keep_content_days": 2}}}}
TAMPERING = {
    "content = replace(content, 'planted', 'painted')": "has content that was changed",
    "content = (SELECT content FROM audit WHERE number = 3)": "has content that was changed",
    "content = 'not JSON'": "has content that was changed",
    "content_of = NULL": "has content that was changed",
    "content = NULL": "has lost its content",
    "content = NULL, content_of = NULL, seal = (SELECT seal FROM audit WHERE number = 5)": "has lost its content",
    "entry = replace(entry, 'dev-1', 'dev-2'), actor = 'dev-2', owner = 'dev-2'": "was changed, moved or removed",
    "entry = '['": "was changed, moved or removed",
    **dict.fromkeys(
        ("actor = 'dev-2'", "owner = NULL", "at_ms = at_ms - 1", "kind = 'api'", "host = 'example.com'"),
        "is not filed under its own time, kind, user or host",
    ),
}


def run(recorder, command=MARK):
    recorder.record("tool_call", content={"command": command})


def calls(record, **filters):
    found = sorted(record.find(kind=["tool_call"], **filters), key=lambda entry: entry["number"])
    assert not record.audit.proof.verify("s1")
    return [(entry["content_state"], entry.get("content", {}).get("command")) for entry in found]


def answer(record, secret):
    with record.store.db.transaction() as tx:
        sealed = tx.get_one(SessionRow, "s1").sealed_answers = record.store.seal({"name": secret})
        audit_content.note_secrets(tx, "s1", sealed)


async def test_no_change_passes_as_true(store):
    record = Audited(store)
    run(first := record.turn())
    run(first, "ls")
    await record.audit.flush()
    run(record.turn("r2"), "ls")
    await record.audit.flush()
    await record.delete_response("r2")
    assert calls(record) == [("intact", MARK), ("intact", "ls"), ("erased", None)]
    assert len({entry["digest"] for entry in record.find(kind=["tool_call"])}) == 3
    record.execute("CREATE TABLE saved AS SELECT * FROM audit WHERE number = 2")
    for change, problem in TAMPERING.items():
        record.execute(f"UPDATE audit SET {change} WHERE number = 2")
        assert record.audit.proof.verify("s1") == f"entry 2 {problem}", change
        [entry] = [entry for entry in record.find() if "problem" in entry]
        assert problem in entry["problem"] and entry["number"] == 2 and "content" not in entry
        record.execute("DELETE FROM audit WHERE number = 2")
        record.execute("INSERT INTO audit SELECT * FROM saved")
    record.execute("UPDATE audit_contents SET deleted_at = 1")  # So that the server erases it, and seals that.
    await record.upkeep.tidy()
    assert record.audit.proof.verify("s1") == "entry 2 has lost its content"


async def test_it_is_bounded_says_so_and_is_charged(store):
    record = Audited(store, audit={"content_bytes": 2001, "response_bytes": 3000})
    recorder = record.turn()
    for command in ("é" * 1500, "b" * 2001, "c" * 2001, "short"):
        run(recorder, command)
    await record.audit.flush()
    assert [text for _, text in calls(record)] == ["é" * 1000, "b" * 1024, "c" * 1024, "short"]
    cuts = [entry.get("content_cut") for entry in record.find(kind=["tool_call"])]
    assert cuts == [None, {"command": 2001}, {"command": 2001}, {"command": 3000}]
    assert [(await record.stored_bytes(),)] == record.rows("SELECT sum(length(content)) FROM audit")
    await record.delete_session()
    assert await record.stored_bytes() == 0


async def test_a_flood_that_waits_for_the_store_is_bounded_for_its_own_session(open_site, monkeypatch):
    monkeypatch.setattr(chains, "QUEUED_CHARACTERS", 3000)
    record = Audited(open_site({}))
    flooding, other = record.turn(), record.turn("r2", "s2")
    for recorder in (flooding, flooding, flooding, other):
        run(recorder, "a" * 2000)
    await record.audit.flush()
    run(flooding, "a" * 2000)
    await record.audit.flush()
    assert [len(text) for _, text in calls(record, session="s1")] == [2000, 2000, 1024, 2000]
    assert calls(record, session="s2") == [("intact", "a" * 2000)]


async def test_a_secret_is_masked_whether_it_is_given_before_or_after(store):
    record = Audited(store, audit={"content_bytes": 50})
    recorder = record.turn()
    commands = (f"echo {SECRET}", f"curl /?a={quote(SECRET, safe='')}", "x" * 44 + SECRET)
    masked = ["echo [redacted]", "curl /?a=[redacted]", "x" * 44 + "[redacted]"]
    for command in (*commands, "ls"):
        run(recorder, command)
    await record.audit.flush()
    answer(record, SECRET)
    for command in commands:
        run(recorder, command)
    await record.audit.flush()
    expected = [*(("masked", text) for text in masked), ("intact", "ls"), *(("intact", text) for text in masked)]
    assert calls(record) == expected and not calls(record, text="pass w") and record.holds("pass w")
    await record.upkeep.tidy()
    assert calls(record) == expected and not record.holds("pass w") and not record.holds("pass%20")
    assert [(await record.stored_bytes(), 0)] == record.rows(
        "SELECT sum(length(content)), (SELECT count(sealed_answers) FROM audit_contents) FROM audit"
    )


async def test_masking_does_not_vouch_for_a_forgery(store):
    record = Audited(store)
    run(record.turn(), "echo secret")
    await record.audit.flush()
    record.execute("UPDATE audit SET content = replace(content, 'echo', 'rm') WHERE number = 2")
    answer(record, "secret")
    await record.upkeep.tidy()
    assert record.audit.proof.verify("s1") == "entry 2 has content that was changed"


@pytest.mark.parametrize("what", ["response", "session"])
async def test_a_deletion_leaves_only_digests_also_of_what_was_queued(store, monkeypatch, what):
    monkeypatch.setattr(audit_content, "ROWS_AT_ONCE", 2)
    record = Audited(store)
    recorder = record.turn()
    for _ in range(5):
        run(recorder)
    run(record.turn("r2"), "later")
    await record.audit.flush()
    assert record.holds(MARK)
    run(recorder)
    await getattr(record, f"delete_{what}")()
    await record.audit.flush()
    later = ("intact", "later") if what == "response" else ("erased", None)
    assert calls(record, owner="dev-1") == [("erased", None)] * 5 + [later, ("erased", None)]
    assert not record.holds(MARK) and not record.find(text=MARK)


@pytest.mark.parametrize("what", ["response", "session", "tenant"])
async def test_a_tenant_keeps_it_for_its_time(store, what):
    record = Audited(store, **KEEPING)
    await record.upkeep.tidy()
    run(recorder := record.turn())
    await record.audit.flush()
    if what == "tenant":
        await erase_tenant(store, "default", with_audit=False)
        record.settings.tenants.clear()
    else:
        await getattr(record, f"delete_{what}")()
    run(recorder)  # Its turn runs on, or its sandbox does.
    await record.audit.flush()
    now = time.time()
    with at(now + 2 * DAY - 60):
        await record.upkeep.tidy()
    assert calls(record) == [("intact", MARK), ("intact", MARK) if what == "response" else ("erased", None)]
    assert what == "tenant" or await record.stored_bytes()
    with at(now + 2 * DAY):
        await record.upkeep.tidy()
    assert calls(record) == [("erased", None)] * 2 and not record.holds(MARK) and not await record.stored_bytes()


async def test_a_time_that_is_taken_back_ends_the_keeping(store):
    record = Audited(store, **KEEPING)
    await record.upkeep.tidy()
    run(record.turn())
    await record.audit.flush()
    await record.delete_session()
    assert record.holds(MARK)
    await Audited(store).upkeep.tidy()
    assert not record.holds(MARK)
