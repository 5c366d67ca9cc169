import shutil

import pytest
import sqlalchemy
from sqlmodel import SQLModel

from orchestrator.store.database import StoreError
from orchestrator.store.site import Store
from tests.store.support import contents
from tests.support.storage import query

SCHEMA = {
    "sqlite": """
        SELECT m.name, c.name, c.type, c."notnull", c.dflt_value, c.pk
        FROM sqlite_master m, pragma_table_info(m.name) c WHERE m.type = 'table'
        UNION ALL SELECT tbl_name, name, sql, '', '', '' FROM sqlite_master WHERE type = 'index' AND sql IS NOT NULL
        UNION ALL SELECT m.name, i.origin, (SELECT group_concat(name) FROM pragma_index_info(i.name)), '', '', ''
        FROM sqlite_master m, pragma_index_list(m.name) i WHERE m.type = 'table' AND i.origin != 'c'
    """,
    "postgresql": """
        SELECT table_name::text, concat_ws(' ', column_name, data_type, is_nullable, column_default, collation_name)
        FROM information_schema.columns WHERE table_schema = 'public'
        UNION ALL SELECT tablename::text, indexdef FROM pg_indexes WHERE schemaname = 'public'
    """,
}


def test_the_migrations_give_exactly_the_schema_of_the_tables(store):
    def schema():
        rows = connection.execute(sqlalchemy.text(SCHEMA[connection.dialect.name]))
        # The full-text index is each database's own.
        own = ("alembic_version", "receipts", "fts", "CREATE INDEX fts")
        return {tuple(row) for row in rows if not row[0].startswith(own) and not row[1].startswith(own)}

    with store.db.transaction() as tx:
        connection = tx.connection()
        migrated = schema()
        for table in {row[0] for row in migrated}:
            connection.exec_driver_sql(f"DROP TABLE {table}")
        SQLModel.metadata.create_all(connection)
        assert migrated == schema()
    assert {row[0] for row in migrated} == set(SQLModel.metadata.tables)


def test_a_newer_data_folder_is_refused_untouched(tmp_path):
    store = Store(tmp_path / "data")
    with store.db.transaction() as tx:
        tx.connection().exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    shutil.copytree(tmp_path / "data", tmp_path / "crashed")  # The change is still in the write-ahead log.
    store.close()
    for folder in (tmp_path / "data", tmp_path / "crashed"):
        before = contents(folder)
        with pytest.raises(StoreError, match="format 9999, from a newer Fumehood"):
            Store(folder, serving=True)
        assert contents(folder) == before


@pytest.mark.slow
def test_a_newer_database_is_refused_untouched(storage, open_site):
    site = storage.new_site()
    url = site["storage__database_url"]
    open_site(site)
    query(url, "UPDATE alembic_version SET version_num = '9999'; DROP TABLE receipts")
    with pytest.raises(StoreError, match="format 9999, from a newer Fumehood"):
        open_site(site, serving=True)
    assert query(url, "SELECT boots, to_regclass('receipts') FROM site") == [(0, None)]


def test_a_data_folder_without_its_key_is_refused(tmp_path):
    Store(tmp_path).close()
    (tmp_path / "master.key").unlink()
    with pytest.raises(StoreError, match=r"master\.key is missing"):
        Store(tmp_path)
