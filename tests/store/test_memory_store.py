"""The tree, versions and references, and that erasing leaves nothing of them."""

import asyncio

from sqlmodel import SQLModel, select

from orchestrator.store import charges, harnesses, memories, memory_erasure, memory_index, memory_records
from orchestrator.store.memory_records import Which
from orchestrator.store.tables import HarnessRow, SiteRow
from orchestrator.store.tables.memories import GrantRow, HarnessMemoryRow, TermsRow
from tests.store.remembering import new_memory, remember, revise, texts
from tests.store.support import contents


def grant(tx, memory, principal, *privileges):
    row = GrantRow(id=memory.id + principal + privileges[0], tenant="one", memory_id=memory.id, principal=principal)
    row.privileges = list(privileges)
    return memories.put_grant(tx, row)


def test_the_tree_and_what_its_grants_give_a_harness(store):
    def access():
        tx.flush()
        return tx.exec(select(HarnessRow.memory_access)).one()

    with store.db.transaction() as tx:
        root, foreign = new_memory(tx), new_memory(tx, "two")
        leaf = new_memory(tx, parent=(child := new_memory(tx, parent=root)))
        ids = [root.id, child.id, leaf.id]
        assert [node.id for node in memories.line(tx, "one", leaf.id)] == ids
        assert [node.id for node in memories.below(tx, "one", None)] == ids
        assert [node.id for node in memories.below(tx, "one", root.id, 1)] == [child.id]
        assert memories.line(tx, "two", leaf.id) == memories.below(tx, "two", root.id) == []
        assert memories.hide(tx, "one", foreign.id) == [] and memories.get(tx, "one", foreign.id) is None

        everyones = grant(tx, root, memories.EVERYONE, "read")
        harness = HarnessRow(id="chrn_a", tenant="one", base="codex", created_at_ms=0, config={})
        harnesses.save(tx, harness)
        assert access() == "read"
        assert grant(tx, leaf, "member:chrn_a", "create").id == grant(tx, leaf, "member:chrn_a", "write").id
        harnesses.save(tx, harness)
        assert access() == "write"
        memories.set_harness_settings(
            tx, HarnessMemoryRow(harness_id="chrn_a", tenant="one", default_memory_id=leaf.id)
        )
        assert memories.hide(tx, "one", child.id) == ids[1:]
        assert (access(), memories.harness_settings(tx, "one", "chrn_a").default_memory_id) == ("read", None)
        assert (memories.count(tx, "one"), memories.get(tx, "one", leaf.id)) == (1, None)
        assert memories.drop_grant(tx, foreign.id, everyones.id) is None
        assert memories.drop_grant(tx, root.id, everyones.id) and access() == ""
        grant(tx, root, "member:chrn_a", "read")
        harnesses.remove(tx, harnesses.get(tx, "chrn_a"), keep_id=False)
        assert memories.grants_on(tx, ids) == []


def test_versions_facts_and_references_while_the_clock_stands_still(store, monkeypatch):
    monkeypatch.setattr(memory_records.time, "time_ns", lambda: 10**18)
    with store.db.transaction() as tx:
        memory, other = new_memory(tx), new_memory(tx)
        first = remember(tx, memory, "a", fact_key="k", starts_at=10, standing=True)
        target = first.record_id
        rival = remember(tx, other, "b", refers_to=[{"rel": "contradicts", "record_id": target}], digest="d")
        second = revise(tx, first, "c", valid_to=20)
        later = remember(tx, memory, "d", fact_key="k", starts_at=20, refers_to=[{"rel": "about", "record_id": target}])
        assert (second.version, memory.records) == (2, 2)
        assert [head.status for head in memory_records.history(tx, target)] == ["superseded", "active"]
        then = memory_records.get(tx, "one", target, as_of=second.written_at - 1)
        assert (then.version, then.status, then.invalidated_at) == (1, "active", None)
        assert memory_records.heads(tx, "one", [target], first.written_at)[target].status == "active"
        assert memory_records.get(tx, "two", target) is None and memory_records.heads(tx, "two", [target]) == {}
        assert [memory_records.covering(tx, memory.id, "k", at, 9) for at in (9, 19, 20)] == [[], [second], [later]]
        assert [memory_records.next_start(tx, memory.id, "k", at) for at in (10, 20)] == [20, None]
        assert memory_records.load(tx, memory_records.standing(tx, [memory.id], 9)) == [second]
        assert [memory_records.episode(tx, each.id, "d") for each in (memory, other)] == [None, rival]
        listed = memory_records.page(tx, [memory, other], Which(), later.written_at, 9)
        assert memory_records.load(tx, listed) == [second, rival]
        assert memory_records.referrers(tx, "one", [target], [memory.id], 9) == [(later.record_id, target)]
        assert memory_records.contradictions(tx, "one", [target], 9) == {target: [rival.record_id]}
        assert memory_records.forget(tx, memory_records.forget(tx, later)).status == "forgotten" and memory.records == 1
        assert memory_records.referrers(tx, "one", [target], [memory.id], 9) == []


def test_a_deletion_that_was_cut_short_is_finished_and_leaves_no_row_or_charge(store, monkeypatch):
    monkeypatch.setattr(memory_erasure, "VERSIONS_AT_ONCE", 2)
    monkeypatch.setattr(memory_erasure, "ROWS_AT_ONCE", 2)
    blob = store.blobs.put("hrec_file", b"kept")
    with store.db.transaction() as tx:
        child = new_memory(tx, parent=(root := new_memory(tx)))
        grants = [grant(tx, child, f"member:dev-{n}", "read") for n in range(5)]
        row = remember(tx, child, "a", record_id="hrec_file", refers_to=[{"rel": "about", "record_id": "x"}])
        for _ in range(4):
            revise(tx, row, "b")
        memory_records.add(tx, row, "c", {blob: 4})
        remember(tx, root, "d")
        memories.note_write(tx, "one", "key", "digest", {})
        assert charges.stored_bytes(tx, "one") > 0
        memories.hide(tx, "one", root.id)
        assert memories.grants_on(tx, [child.id]) == grants  # There can be too many for one write.
    monkeypatch.setattr(memory_erasure, "WRITES_KEPT_SECONDS", -5)
    asyncio.run(memory_erasure.tidy(store))
    with store.db.transaction() as tx:
        left = [name for name, table in SQLModel.metadata.tables.items() if tx.exec(table.select()).first()]
    assert left == [SiteRow.__tablename__] and store.blobs.owners() == []


def test_sqlites_index_is_renewed_between_writes_and_keeps_no_digest_of_what_was_erased(open_site, monkeypatch):
    def erase(row):
        assert asyncio.run(memory_erasure.erase_records(store, "one", memory.id, [row.record_id, "other"]))

    def is_on_disk():
        # The index shares the first digits of terms that are next to each other.
        return any(digest[4:].encode() in content for content in contents(store.folder).values())

    monkeypatch.setattr(memory_index, "COPIED_ROWS", 2)
    monkeypatch.setattr(memory_erasure, "RENEW_PAUSE_SECONDS", 0)
    store = open_site({})
    with store.db.transaction() as tx:
        memory = new_memory(tx)
        doomed, changed, first, last = (remember(tx, memory, f"word {each}") for each in ("secret", "b", "c", "d"))
        terms = [set(each.split()) for each in tx.exec(select(TermsRow.terms).order_by(TermsRow.written_at))]
    [digest] = terms[0] - terms[1]
    erase(first)
    with store.db.transaction() as tx:
        assert memory_index.renew_some(tx)
        revise(tx, changed, "word e")
        revise(tx, last, "word f")
    erase(doomed)
    assert is_on_disk()
    asyncio.run(memory_erasure.renew_index(store))
    assert not is_on_disk()
    with store.db.transaction() as tx:
        assert texts(tx, [memories.get(tx, "one", memory.id)], "word") == ["word f", "word e"]
        assert not memory_index.is_stale(tx)


def test_the_renewal_ends_though_a_record_is_written_between_all_its_steps(open_site, monkeypatch):
    monkeypatch.setattr(memory_index, "COPIED_ROWS", 3)
    store = open_site({})
    with store.db.transaction() as tx:
        memory = new_memory(tx)
        rows = [remember(tx, memory, f"word {n}") for n in range(6)]
    asyncio.run(memory_erasure.erase_records(store, "one", memory.id, [rows.pop().record_id]))
    with store.db.transaction() as tx:
        while memory_index.renew_some(tx):
            rows.append(remember(tx, memory, f"word {len(rows)}"))
            assert len(rows) < 10
        assert len(texts(tx, [memories.get(tx, "one", memory.id)], "word")) == len(rows)
