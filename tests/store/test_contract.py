"""What the rest of the server assumes of a store, on both kinds."""

import asyncio
import hashlib
import random
import secrets
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy.exc import IntegrityError
from sqlmodel import col, select

from orchestrator.store import rows
from orchestrator.store.database import StoreUnavailable
from orchestrator.store.tables import AuditRow, EventsRow, FileRow, HarnessRow, TokensRow
from orchestrator.tenants.audit import SERVER, Audit

MIB = 1 << 20
AWKWARD = ["", "a\0b", "\0", "\1", "\1\2", "\1\3\0\1", "\1\0\2", "B", "a", "é", "🧪", "_x", "%s ?", "\\u0000", "'"]


def file_row(number, filename, **fields):
    fields = {"tenant": "t", "session_id": "s", "purpose": "", "size": 0, "blob": "", "created_at": 0} | fields
    return FileRow(id=f"file_{number}", filename=filename, **fields)


def tokens(store):
    with store.db.transaction(writes=False) as tx:
        return tx.exec(select(TokensRow.tokens)).all()


def test_text_keeps_its_characters_and_sorts_by_bytes(store):
    with store.db.transaction() as tx:
        tx.add_all(file_row(number, name) for number, name in enumerate(AWKWARD))
    with store.db.transaction(writes=False) as tx:
        assert tx.exec(select(FileRow.filename).order_by(FileRow.filename)).all() == sorted(AWKWARD, key=str.encode)
        for number, name in enumerate(AWKWARD):
            assert tx.exec(select(FileRow.id).where(FileRow.filename == name)).all() == [f"file_{number}"]
        assert tx.get(FileRow, "file_\0") is None


def test_the_longest_file_name_fits(store):
    name = random.Random(1).randbytes(4000).decode(errors="backslashreplace")
    with store.db.transaction() as tx:
        tx.add(file_row(1, name))
    with store.db.transaction(writes=False) as tx:
        assert tx.get_one(FileRow, "file_1").filename == name


def test_json_keeps_its_order_and_characters_and_none_is_null(store):
    config = {"z": AWKWARD, "a": {"\0": 2**70, "lone": "\ud800", "fraction": 0.1}}
    with store.db.transaction() as tx:
        tx.add(HarnessRow(id="full", tenant="t", base="b", created_at_ms=0, config=config))
        tx.add(HarnessRow(id="none", tenant="t", base="b", created_at_ms=0, config=None))
    with store.db.transaction(writes=False) as tx:
        [row] = tx.exec(select(HarnessRow).where(col(HarnessRow.config).is_not(None)))
    assert list(row.config.items()) == list(config.items())


def test_integers_have_64_bits(store):
    with store.db.transaction() as tx:
        tx.add(EventsRow(response_id="r", last_number=2**40, lines=""))
    with store.db.transaction(writes=False) as tx:
        assert tx.exec(select(EventsRow.last_number).where(EventsRow.last_number < 2**63 - 1)).all() == [2**40]


def test_a_failed_write_changes_nothing_and_is_no_outage(store):
    def write(tx):
        tx.add(TokensRow(tenant="t", day=1, tokens=1))
        tx.flush()
        tx.expunge_all()
        tx.add(TokensRow(tenant="t", day=1, tokens=2))

    with pytest.raises(IntegrityError):
        asyncio.run(store.db.write(write))
    assert tokens(store) == []


def test_writes_of_all_processes_behave_as_if_they_ran_one_at_a_time(open_site, site):
    def count(tx):
        row = tx.get(TokensRow, ("t", 1)) or TokensRow(tenant="t", day=1, tokens=0)
        time.sleep(0.002)
        row.tokens += 1
        tx.add(row)

    def add_the_count(tx):
        """No two of these write the same row."""
        files = tx.exec(select(FileRow.id)).all()
        time.sleep(0.002)
        tx.add(file_row(secrets.token_hex(8), str(len(files))))

    def work(store):
        for _ in range(8):
            asyncio.run(store.db.write(count))
            asyncio.run(store.db.write(add_the_count))
            with store.db.transaction() as tx:
                count(tx)

    stores = [open_site(site) for _ in range(3)]
    with ThreadPoolExecutor() as threads:
        list(threads.map(work, stores))
    assert tokens(stores[0]) == [48]
    with stores[0].db.transaction(writes=False) as tx:
        assert sorted(map(int, tx.exec(select(FileRow.filename)))) == list(range(24))


def test_a_read_sees_one_snapshot(store):
    with store.db.transaction(writes=False) as reading:
        assert reading.exec(select(TokensRow)).all() == []
        with store.db.transaction() as tx:
            tx.add(TokensRow(tenant="t", day=1, tokens=1))
        assert reading.exec(select(TokensRow)).all() == []
    assert tokens(store) == [1]


def test_any_range_of_a_rewound_draft_reads_back(store):
    chance, expected = random.Random(2), b""
    with store.blobs.draft("owner") as draft:
        for size, kept in ((10, 4), (3 * MIB, MIB // 2), (18 * MIB, 17 * MIB), (5, 17 * MIB + 5)):
            draft.write(data := chance.randbytes(size))
            draft.rewind(kept)
            expected = (expected + data)[:kept]
        draft.keep()
    assert draft.size == len(expected)
    ranges = [(0, len(expected)), (MIB - 1, 2), (len(expected) - 1, 1), (7, 0), (MIB, MIB), (3, MIB + 1)]
    for offset, size in ranges + [(chance.randrange(16 * MIB), chance.randrange(2000)) for _ in range(30)]:
        assert store.blobs.get("owner", draft.name, offset, size) == expected[offset : offset + size]


def test_large_content_takes_bounded_memory(store):
    chunk, written, read = random.Random(3).randbytes(MIB), hashlib.sha256(), hashlib.sha256()
    tracemalloc.start()
    try:
        with store.blobs.draft("owner") as draft:
            for _ in range(150):
                draft.write(chunk)
                written.update(chunk)
            draft.keep()
        for part in store.blobs.read("owner", draft.name, 0, draft.size):
            read.update(part)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    store.blobs.remove_owner("owner")
    assert read.digest() == written.digest()
    assert peak < 64 * MIB


def test_missing_and_short_content_is_an_error(store):
    name, empty = store.blobs.put("owner", b"12345"), store.blobs.put("owner", b"")
    assert store.blobs.get("owner", empty, 0, 0) == b""
    for blob, offset, size in ((name, 3, 5), (name, 9, 1), (name, 0, 2 * MIB), (empty, 0, 1)):
        with pytest.raises(OSError, match="cut short"):
            store.blobs.get("owner", blob, offset, size)
    store.blobs.remove("owner", [name])
    with pytest.raises(FileNotFoundError):
        store.blobs.get("owner", name, 0, 5)


def test_content_is_listed_and_removed_by_owner(store):
    blobs = store.blobs
    names, other = {blobs.put("one", b"a"), blobs.put("one", b"b")}, blobs.put("one_more", b"c")
    with blobs.draft("one") as abandoned:
        abandoned.write(bytes(2 * MIB))
    assert sorted(blobs.owners()) == ["one", "one_more"]
    assert set(blobs.names("one")) == set(blobs.names("one", time.time() + 3600)) == names
    assert blobs.names("one", time.time() - 60) == blobs.names("nobody") == []
    blobs.remove_owner("one")
    assert (blobs.owners(), blobs.names("one_more")) == (["one_more"], [other])


def test_held_content_is_not_removed_by_another_process(open_site, site):
    server, backup = open_site(site), open_site(site)
    name = server.blobs.put("owner", b"a")
    with backup.blobs.held():
        server.blobs.remove_owner("owner")
        assert backup.blobs.get("owner", name, 0, 1) == b"a"
    server.blobs.remove_owner("owner")
    assert backup.blobs.owners() == []


def test_a_full_disk_fails_the_check_and_refuses_content(open_site, site):
    asyncio.run(open_site(site).check())
    full = open_site(site, min_free_bytes=2**62)
    with pytest.raises(StoreUnavailable, match="disk is full"):
        asyncio.run(full.check())
    with pytest.raises(StoreUnavailable, match="disk is full"):
        full.blobs.put("owner", b"a")


def test_a_head_never_moves_backwards(store):
    for number in (9, 10, 3):
        store.heads.advance("chain", (number, f"mac{number}"))
    assert store.heads.read("chain") == (10, "mac10")
    assert (store.heads.chains(), store.heads.read("chai")) == ({"chain"}, (0, ""))


def test_two_servers_extend_one_audit_chain_and_a_cut_shows(open_site, site):
    stores = open_site(site), open_site(site)

    async def run():
        first, second = map(Audit, stores)
        for audit in (first, second, second):
            audit.by("t", SERVER, "chain").record("test")
            await audit.flush()
        await second.anchor()
        await first.anchor()  # Late, and with the lower head.
        assert first.proof.verify("chain") is None
        await stores[0].db.write(lambda tx: tx.delete(tx.get_one(AuditRow, ("chain", 3))))
        assert first.proof.verify("chain") == "entries 3 to 3 were cut off"
        first.by("t", SERVER, "chain").record("test")
        await first.flush()
        await first.anchor()
        first.by("t", SERVER, "chain").record("test")
        await first.flush()
        await first.anchor()
        assert first.proof.verify("chain") == "entry 3 is not the one that its head names"

    asyncio.run(run())


def test_a_deleted_row_leaves_no_copy_where_it_was_moved_from(open_site):
    store, rng = open_site({}), random.Random(1)
    chains = [f"{rng.getrandbits(32):08x}{'gone' if number % 2 else 'kept'}" for number in range(3000)]
    with store.db.transaction() as tx:
        rows.insert_all(
            tx, AuditRow, [{"chain": each, "number": 1, "tenant": "t", "entry": "", "mac": ""} for each in chains]
        )
    with store.db.transaction() as tx:
        tx.connection().exec_driver_sql("DELETE FROM audit WHERE chain LIKE '%gone'")
    asyncio.run(store.remove_content("owner"))
    assert not [path for path in store.folder.glob("fumehood.db*") if b"gone" in path.read_bytes()]
