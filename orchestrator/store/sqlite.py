"""The embedded database."""

import asyncio
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy
from sqlalchemy.exc import OperationalError
from sqlmodel import Session as Transaction

from orchestrator.store.database import FORMATS, Database, StoreError, StoreUnavailable, known_format, migrate


def stored_format(path: Path) -> str | None:
    """Reads without writing, and refuses a format that this release does not know."""
    if not path.exists():
        return None
    # With no log there is nothing to coordinate, and SQLite would leave an empty log and its index behind.
    mode = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?{mode}", uri=True)) as connection:
            if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'alembic_version'").fetchone():
                return None
            (found,) = connection.execute("SELECT version_num FROM alembic_version").fetchone()
    except sqlite3.DatabaseError as error:
        raise StoreError(f"{path} cannot be read: {error}.") from None
    return known_format(found, path.parent)


class Sqlite(Database):
    def __init__(self, path: Path) -> None:
        needs_migration = stored_format(path) != FORMATS[-1]
        self.url = sqlalchemy.URL.create("sqlite", database=str(path))
        self.connect_args = {"timeout": 30, "isolation_level": None, "check_same_thread": False}
        super().__init__(self._engine(), self._engine(), read_threads=3)
        if needs_migration:
            with self.transaction() as transaction:
                migrate(transaction.connection())

    @contextmanager
    def transaction(self, *, writes: bool = True) -> Iterator[Transaction]:
        engine = self._writer if writes else self._reader
        try:
            with Transaction(engine, expire_on_commit=False) as transaction, transaction.begin():
                # A writer takes its lock at once, so that it waits for another process instead of failing halfway.
                transaction.connection().connection.cursor().execute("BEGIN IMMEDIATE" if writes else "BEGIN")
                yield transaction
        except (OperationalError, sqlite3.OperationalError) as error:
            raise StoreUnavailable(str(getattr(error, "orig", error))) from error

    async def scrub(self) -> None:
        """Empties the write-ahead log, which still holds what was deleted."""

        def truncate() -> None:
            with closing(self._writer.raw_connection()) as connection:
                cursor = connection.cursor()
                # A backup holds the log for as long as it reads; reconciling tries again.
                cursor.execute("PRAGMA busy_timeout=200")
                try:
                    cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")
                except sqlite3.OperationalError as error:
                    raise StoreUnavailable(str(error)) from error
                finally:
                    cursor.execute("PRAGMA busy_timeout=30000")

        await asyncio.get_running_loop().run_in_executor(self._write_thread, truncate)

    def _engine(self) -> sqlalchemy.Engine:
        engine = sqlalchemy.create_engine(self.url, connect_args=self.connect_args, hide_parameters=True)

        @sqlalchemy.event.listens_for(engine, "connect")
        def configure(connection: sqlite3.Connection, _: Any) -> None:
            for pragma in (
                "journal_mode=WAL",
                "synchronous=FULL",
                "secure_delete=ON",
                "cache_size=-512",
                "journal_size_limit=16777216",
            ):
                connection.execute(f"PRAGMA {pragma}")

        return engine
