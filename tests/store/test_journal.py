"""A turn's writes, from the journal through the appender to both kinds of store."""

import asyncio
import json
import random
import threading
from contextlib import suppress
from functools import partial

import pytest
from sqlalchemy import delete
from sqlalchemy.exc import IntegrityError
from sqlmodel import select

from orchestrator.store import charges, events, rows
from orchestrator.store.budgets import Amount
from orchestrator.store.database import Evicted, Fenced, StoreOutage
from orchestrator.store.tables import EventsRow, LeaseRow, ProgressRow, ReplicaRow, TokensRow
from orchestrator.store.usage import Tally
from orchestrator.store.writer import Writer
from orchestrator.turns import journal as journals
from orchestrator.turns.journal import Journal
from tests.support.journals import HARNESS, begun, say

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("anyio_backend", ["asyncio"])]


async def replay(store, journal, start=0):
    lines = []
    while more := await store.db.read(partial(events.read, response_id=journal.plan.id, start=start + len(lines))):
        lines += more
    return lines


async def taken_up(store, journal, epoch=1):
    again = Journal(store, journal.account, journal.plan, epoch)
    return again, await store.db.read(again.load)


def select_all(store, column):
    return store.db.read(lambda tx: tx.exec(select(column)).all())


def counting(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given, **named: calls.append(given) or original(*given, **named))
    return calls


async def test_many_turns_share_a_commit_and_write_one_small_row_each(store, monkeypatch):
    turns = [await begun(store) for _ in range(20)]
    states, commits = await select_all(store, ProgressRow.state), counting(monkeypatch, store.db, "append")
    for _ in range(3):
        await asyncio.gather(*(say(each, "\0\1\ud800 é %s :x\n") for each in turns))
    assert len(commits) == 3
    assert await select_all(store, ProgressRow.state) == states
    deltas = list(filter(None, await select_all(store, EventsRow.delta)))
    assert len(deltas) == 60 and max(map(len, deltas)) < 100
    for each in turns:
        assert await replay(store, each) == each.events.recent(0)


async def test_a_turn_is_taken_up_as_it_was_after_any_write(store):
    chance, journal, unsent = random.Random(1), await begun(store), b""
    for number in range(80):
        progress = journal.progress
        match chance.randrange(9):
            case 0:
                progress.decisions += 1
            case 1:
                progress.held_back = {f"key{chance.randrange(3)}": (number, 1)}
            case 2:
                progress.cli.adapter = progress.cli.adapter | {"reply": "x" * chance.choice((1, 2000))}
            case 3:
                unsent = chance.choice((b"", b"\0input"))
            case 4:
                journal, _ = await taken_up(store, journal)
            case 5:
                journal.assembler.finish()
        if chance.random() < 0.8:
            journal.assembler.go_on(f" {number}")
        journal.progress.cli.consumed += 1
        await journal.advance(unsent)
        again, found = await taken_up(store, journal)
        assert (again.progress, found, again.events.count) == (journal.progress, unsent, journal.assembler.count)
        assert again.assembler.output() == journal.assembler.output()


async def test_a_fenced_or_failing_turn_fails_no_other(store):
    moved, gone, broken, sound = turns = [await begun(store) for _ in range(4)]

    def harm(tx):
        rows.update(tx, LeaseRow, moved.plan.session_id, epoch=2)
        rows.delete(tx, LeaseRow, gone.plan.session_id)
        events.add(tx, broken.plan.id, 4, ["in the way"])

    await store.db.write(harm)
    outcomes = await asyncio.gather(*(say(each, "word") for each in turns), return_exceptions=True)
    assert list(map(type, outcomes)) == [Fenced, Fenced, IntegrityError, type(None)]
    assert [each.events.count for each in turns] == [2, 2, 2, 5]
    assert [len(await replay(store, each)) for each in (moved, gone, sound)] == [2, 2, 5]
    with pytest.raises(Fenced):
        await moved.commit(lambda tx: tx.add(TokensRow(tenant="t", day=1, tokens=1)))
    assert await select_all(store, TokensRow) == []
    successor, _ = await taken_up(store, moved, epoch=2)
    await say(successor, "word")
    assert len(await replay(store, moved)) == 5


async def test_a_replica_whose_row_was_removed_writes_nothing(open_site, site):
    store, peer = open_site(site), open_site(site)
    await store.db.join(7)
    journal = await begun(store)
    await peer.db.write(lambda tx: tx.exec(delete(ReplicaRow)))
    with pytest.raises(Fenced):
        await say(journal, "word")
    with pytest.raises(Evicted):
        await store.db.write(lambda tx: tx.add(ReplicaRow(boot=7)))
    assert store.db.is_evicted and len(await replay(peer, journal)) == 2


async def test_an_outage_is_waited_out_and_stores_each_event_once(store, monkeypatch):
    journal, commit, failures = await begun(store), Writer.write, iter(range(3))

    async def failing(*arguments):
        if next(failures, None) is not None:
            raise StoreOutage("away")
        return await commit(*arguments)

    monkeypatch.setattr(Writer, "write", failing)
    monkeypatch.setattr("orchestrator.store.site.RETRY_SECONDS", 0)
    await say(journal, "word")
    assert [json.loads(line)["sequence_number"] for line in await replay(store, journal)] == list(range(5))


async def test_tokens_and_charges_are_stored_with_the_events(store):
    journal = await begun(store, stored_bytes=100_000)
    journal.tab.charge("scripted", Tally(calls=1, input_tokens=5))
    journal.tab.held = Amount(tokens=7)
    await say(journal, "word")
    assert (await select_all(store, TokensRow.tokens), await select_all(store, ProgressRow.reserved_tokens)) == (
        [5],
        [7],
    )
    for is_out in (False, True):
        await say(journal, "x" * 70_000)
        assert await store.db.read(lambda tx: charges.stored_bytes(tx, "t")) == journal.assembler.size
        assert journal.is_out_of_storage == is_out


async def test_a_large_batch_goes_in_pieces_that_nobody_sees_until_all_are_there(store, monkeypatch):
    monkeypatch.setattr(events, "PIECE_BYTES", 1000)
    journal = await begun(store)
    journal.assembler.go_on("lost" * 2000)
    with pytest.raises(ZeroDivisionError):
        await journal.commit(lambda tx: 1 / 0)
    journal, _ = await taken_up(store, journal)
    assert journal.events.count == await store.db.read(lambda tx: events.next_number(tx, journal.plan.id)) == 2
    await say(journal, "kept" * 1000)
    await say(journal, "more")
    assert max(map(len, await select_all(store, EventsRow.lines))) == 1000
    for start in range(2, 7):
        assert await replay(store, journal, start) == journal.events.recent(start)


async def test_pieces_make_up_their_lines(monkeypatch):
    monkeypatch.setattr(events, "PIECE_BYTES", 4)
    chance = random.Random(2)
    for _ in range(300):
        lines = [letter * chance.randrange(1, 10) for letter in "abcd"]
        assert "".join(pieces := list(events.cut(lines))) == "\n".join(lines)
        assert max(map(len, pieces)) <= 5


async def test_a_finished_turn_is_compacted_and_replays_from_any_number(store, monkeypatch):
    monkeypatch.setattr(events, "PIECE_BYTES", 3000)
    monkeypatch.setattr(events, "COMPACT_BYTES", 2000)
    journal, other = await begun(store), await begun(store)
    for number in range(2 * journals.COMPACT_AFTER_APPENDS):
        await say(journal, *["x" * 4000] if number == 20 else ["a", "b"])
    await say(other, "word")
    before = len(await select_all(store, EventsRow.delta))
    journal.assembler.announce("completed", {})
    await journal.commit(lambda tx: None)
    await store.appender._compacting
    assert len(await select_all(store, EventsRow.delta)) < before / 2
    for start in range(journal.events.count + 1):
        assert await replay(store, journal, start) == journal.events.recent(start)
    assert (await taken_up(store, other))[0].progress == other.progress


async def test_a_signal_follows_its_commit_and_its_events(store):
    heard, journal = [], await begun(store)

    def fail(tx):
        store.signals.send(tx, HARNESS, "rolled back")
        raise ValueError

    with store.signals.listening(HARNESS, lambda words: heard.append((words, journal.events.count))):
        with suppress(ValueError):
            await store.db.write(fail)
        await say(journal, "appended")
        journal.assembler.go_on("committed")
        await journal.commit(lambda tx: None)
        await say(journal)
    words = [journal.plan.id, journal.plan.session_id, HARNESS]
    assert heard == [(words, 5), (words, 6)]


async def test_writes_that_wait_together_share_a_commit_and_each_has_its_own_outcome(store, monkeypatch):
    def add(day, tx):
        tx.add(TokensRow(tenant="t", day=day, tokens=1))
        if day == 6:
            raise KeyError(day)
        return tx

    async def all_at_once(days):
        held = threading.Event()
        blocking = asyncio.get_running_loop().run_in_executor(store.db._write_thread, held.wait)
        writes = [asyncio.ensure_future(store.db.write(partial(add, day))) for day in days]
        await asyncio.sleep(0)
        held.set()
        return (await asyncio.gather(blocking, *writes, return_exceptions=True))[1:]

    monkeypatch.setattr("orchestrator.store.writer.SHARE_SECONDS", 60)
    assert len(set(await all_at_once(range(5)))) == 1
    assert [isinstance(each, KeyError) for each in await all_at_once((5, 6, 7))] == [False, True, False]
    stored = await store.db.read(lambda tx: [day for day in range(8) if tx.get(TokensRow, ("t", day))])
    assert stored == [0, 1, 2, 3, 4, 5, 7]


async def test_a_turn_pauses_only_after_a_burst_and_until_it_is_hurried(store, monkeypatch):
    monkeypatch.setattr("orchestrator.store.appender.LEAST_SECONDS", 600)
    monkeypatch.setattr("orchestrator.store.appender.MOST_SECONDS", 600)
    journal = await begun(store)
    await journal.pause()
    for word in ("a", "b"):
        await say(journal, word)
    pausing = asyncio.create_task(journal.pause())
    await asyncio.sleep(0)
    assert not pausing.done()
    journal.hurry()
    await pausing
