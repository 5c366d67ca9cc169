"""Both databases give the same answers to a question."""

import json

import pytest
import sqlalchemy

from orchestrator.protocol.errors import UhpError
from orchestrator.store import audit_search
from orchestrator.tenants.audit import OPERATOR, search
from orchestrator.tenants.audit.search import Search
from tests.store.audited import Audited, at

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("anyio_backend", ["asyncio"])]

NOON = 1801396800  # 2027-01-31T12:00Z
DAY = 86400


@pytest.fixture
def record(store):
    return Audited(store)


async def test_each_filter_alone_and_with_others(record):
    with at(NOON - DAY):
        record.turn("r1", "s1", "dev-1").record("egress", host="Example.COM.", n="a")
    with at(NOON):
        record.turn("r2", "s1", "dev-2").record("tool_call", n="b")
        record.turn("r3", "s2", "dev-2").record("egress", way="host", target="example.com:8443", n="c")
    with at(NOON + 1):
        record.turn("r4", "s3", "dev-1", tenant="other").record("egress", host="example.com", n="d")
        record.audit.by("default", OPERATOR).record("user_disabled", user="dev-1", host="::1", n="e")
    await record.audit.flush()
    for filters, expected in (
        ({}, "ecba"),
        ({"user": " DEV-2 "}, "cb"),
        ({"user": "dev-1"}, "a"),
        ({"owner": "dev-1"}, "ba"),
        ({"owner": "dev-1", "user": "dev-2"}, "b"),
        ({"owner": "dev-1", "session": "s2"}, ""),
        ({"session": "s1"}, "ba"),
        ({"session": "s3"}, ""),
        ({"host": "EXAMPLE.com:443"}, "ca"),
        ({"host": "example.com", "user": "dev-2", "kind": ["egress"]}, "c"),
        ({"host": "[0:0::1]"}, "e"),
        ({"host": "ample.com"}, ""),
        ({"kind": ["Egress"]}, "ca"),
        ({"kind": ["tool_call, user_disabled", "signed_in"]}, "eb"),
        ({"since": "2027-01-31", "until": "2027-01-31"}, "ecb"),
        ({"until": "2027-01-31T12:00:00Z"}, "a"),
        ({"since": "2027-01-31t13:00:00.001 01:00"}, "e"),
        ({"since": str(NOON), "until": f"{NOON}.5"}, "cb"),
        ({"text": "R3"}, "c"),
        ({"tenant": "other"}, "d"),
    ):
        assert "".join(entry.get("n", "") for entry in record.find(**filters)) == expected, filters
    with at(NOON + 3600):
        assert len(record.find(since="2h", kind=["egress"])) == 1


async def test_text_is_found_as_it_was_typed(record):
    commands = ["echo 100%", "echo a_b", "echo aXb", "echo ÉCOLE Straße ΟΔΟΣ", "a\0b \1", 'grep "x y" a\\b', "\ud800 z"]
    recorder = record.turn()
    for number, command in enumerate(commands):
        arguments = json.dumps({"command": command, "path": "/etc/hosts"}, ensure_ascii=number % 2 == 0)
        recorder.record("tool_call", n=number, content={"arguments": arguments.replace("/", "\\/")})
    await record.audit.flush()
    for text, expected in (
        ("%", [0]),
        ("a_b", [1]),
        ("ECHO A", [2, 1]),
        ("école", [3]),
        ("STRASSE", [3]),
        ("οδοσ", [3]),
        ("a\0b", [4]),
        ("\1", [4]),
        ('"x y" a\\b', [5]),
        ("\ud800", [6]),
        ("/etc/hosts", [6, 5, 4, 3, 2, 1, 0]),
        ("digest", []),
        ("' OR 1=1 --", []),
    ):
        assert [entry["n"] for entry in record.find(text=text)] == expected, text


@pytest.mark.parametrize("filters", [{}, {"text": "egress"}, {"session": "s1"}, {"user": "dev-1", "kind": ["egress"]}])
async def test_pages_have_each_entry_once_however_the_steps_fall(record, monkeypatch, filters):
    with at(NOON):
        recorders = record.turn(), record.turn("r2", "s2")
    for number in range(60):
        with at(NOON + number // 11):
            recorders[number % 3 == 0].record("egress" if number % 2 else "api")
    await record.audit.flush()
    whole = record.find(**filters)
    places = [(entry["at"], entry["chain"], entry["number"]) for entry in whole]
    assert len(whole) >= 30 and places == sorted(set(places), reverse=True)
    monkeypatch.setattr(audit_search, "ROWS_IN_A_STEP", 7)
    monkeypatch.setattr(search, "ENTRIES_IN_A_STEP", 4)
    for limit in (1, 3, 100):
        found, cursor = [], None
        while not found or cursor:
            page = Search(record.store, "default", cursor=cursor, **filters)
            step = page.step(limit)
            assert len(step) <= limit and page.cursor != cursor
            found, cursor = found + step, page.cursor
        assert found == whole


async def test_sqlite_goes_by_the_index_of_the_filter(open_site):
    store, plans = open_site({}), []

    @sqlalchemy.event.listens_for(store.db._reader, "before_cursor_execute")
    def explain(_, cursor, statement, values, *__):
        plans.append(str(cursor.connection.execute(f"EXPLAIN QUERY PLAN {statement}", values).fetchall()))

    for index, filters in (
        ("audit_by_time", {"text": "a", "kind": ["api", "egress"]}),
        ("audit_by_kind", {"kind": ["api"]}),
        ("audit_by_actor", {"user": "a", "kind": ["api"], "since": "1d"}),
        ("audit_by_host", {"user": "a", "host": "a"}),
        ("audit_by_owner", {"owner": "a", "host": "a"}),
        ("sqlite_autoindex_audit_1", {"session": "a", "user": "a"}),
    ):
        plans.clear()
        Search(store, "default", **filters).step()
        assert plans and all(f"INDEX {index} " in plan for plan in plans), filters


async def test_a_filter_that_makes_no_sense_is_refused(open_site):
    store = open_site({})
    bad = {"user": "é", "since": "yesterday", "until": "20270131", "kind": ["tool_cal"], "session": "\0", "text": " "}
    for name, value in (*bad.items(), ("host", "https://example.com/"), ("cursor", "1~"), ("since", "2027-02-30")):
        with pytest.raises(UhpError, match=f"^{name}: "):
            Search(store, "default", **{name: value})
    with pytest.raises(UhpError, match="later than since"):
        Search(store, "default", since="1h", until="2h")


async def test_what_an_idle_sandbox_does_is_its_last_turns_also_if_the_next_has_begun(record):
    idle = record.audit.of_last_turn("default", "s1")
    with at(NOON):
        record.turn("r1", "s1", "dev-1")
        idle.record("egress", content={"url": "a"})
    with at(NOON + 1):
        record.turn("r2", "s1", "dev-2")
        idle.record("egress", content={"url": "b"})
    await record.audit.flush()
    found = [(each["actor"]["user"], each["response"], each["content"]) for each in record.find(kind=["egress"])]
    assert found == [("dev-2", "r2", {"url": "b"}), ("dev-1", "r1", {"url": "a"})]
