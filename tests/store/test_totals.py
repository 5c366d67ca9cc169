"""`stored_bytes` is a counter, and always equals the sum that it stands for."""

import random

import pytest
import sqlalchemy
from alembic import command
from alembic.config import Config
from sqlalchemy import delete, insert, update
from sqlmodel import SQLModel, col, select

from orchestrator.store import charges, events, progress, rows
from orchestrator.store.backup import copy_rows
from orchestrator.store.database import MIGRATIONS
from orchestrator.store.tables import BlobRow, ChargeRow, ResponseRow, SiteRow, TotalRow

TENANTS = ("one", "two")
COUNTED = (BlobRow, ChargeRow, ResponseRow)


def summed(tx, tenant):
    return sum(sum(tx.exec(select(table.size).where(table.tenant == tenant))) for table in COUNTED)


def change_something(tx, chance, number):
    tenant, size, table = chance.choice(TENANTS), chance.choice((0, 1, 2**40)), chance.choice(COUNTED)
    owner = f"{tenant}_{chance.randrange(4)}"
    owned = col(table.session_id if table is ResponseRow else table.owner) == owner
    response = {
        "id": f"r{number}",
        "session_id": owner,
        "number": number,
        "created_at": 0,
        "input_items": [],
        "body": {},
    }
    blobs = [{"owner": owner, "name": f"{number}-{n}", "tenant": tenant, "size": n, "pinned": True} for n in range(5)]
    chance.choice(
        (
            lambda: tx.exec(insert(ResponseRow).values(tenant=tenant, size=size, **response)),
            lambda: rows.insert_all(tx, BlobRow, blobs),
            lambda: charges.put(tx, tenant, owner, "events", size),
            lambda: charges.add(tx, tenant, owner, "names", size),
            lambda: charges.drop(tx, owner),
            lambda: tx.exec(update(table).where(table.tenant == tenant).values(size=table.size + size)),
            lambda: tx.exec(update(table).where(owned).values(tenant=chance.choice(TENANTS))),
            lambda: tx.exec(update(BlobRow).values(pinned=False)),
            lambda: tx.exec(delete(table).where(owned)),
        )
    )()


def test_the_counter_follows_every_kind_of_change_and_leaves_nothing_behind(store):
    chance = random.Random(1)
    with store.db.transaction() as tx:
        for number in range(250):
            change_something(tx, chance, number)
            assert [charges.stored_bytes(tx, each) for each in TENANTS] == [summed(tx, each) for each in TENANTS]
        assert all(summed(tx, each) for each in TENANTS)
        for table in COUNTED:
            tx.exec(delete(table))
        assert tx.exec(select(TotalRow)).all() == []


def test_a_copy_counts_for_itself(store, open_site):
    chance, source = random.Random(2), open_site({}, "source")
    with source.db.transaction() as original, store.db.transaction() as copy:
        for number in range(100):
            change_something(original, chance, number)
        original.flush()
        copy.exec(delete(SiteRow))
        copy_rows(original, copy)
        assert 0 < charges.stored_bytes(copy, "one") == summed(original, "one")


def test_an_interrupted_migration_runs_again_and_counts_what_was_there(store):
    def migrate_to(revision):
        config = Config(attributes={"connection": tx.connection()})
        config.set_main_option("script_location", str(MIGRATIONS))
        command.upgrade(config, revision)

    def interrupt(connection, cursor, statement, *_):
        if "count_responses_delete" in statement:
            raise InterruptedError

    with store.db.transaction() as tx:
        run, chance = tx.connection().exec_driver_sql, random.Random(3)
        for table in ("alembic_version", *SQLModel.metadata.tables, "fts_0", "fts_1", "fts_turns"):
            run(f"DROP TABLE IF EXISTS {table}")
        migrate_to("0002")
        for number in range(100):
            change_something(tx, chance, number)
        run("INSERT INTO progress VALUES ('r', '{\"decisions\": 3}', 'input', 0)")
        run("INSERT INTO events VALUES ('r', 0, 'line')")
    with pytest.raises(InterruptedError), store.db.transaction() as tx:
        sqlalchemy.event.listen(tx.connection(), "after_cursor_execute", interrupt)
        migrate_to("head")
    with store.db.transaction() as tx:
        migrate_to("head")
        assert 0 < charges.stored_bytes(tx, "one") == summed(tx, "one")
        assert (progress.load(tx, "r")[0], events.read(tx, "r", 0)) == ({"decisions": 3}, ["line"])
