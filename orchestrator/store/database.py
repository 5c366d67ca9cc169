"""Transactions, run off the event loop."""

import asyncio
import sqlite3
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy
from sqlalchemy.exc import OperationalError
from sqlmodel import Session as Transaction

T = TypeVar("T")

MIGRATIONS = Path(__file__).with_name("migrations")
FORMATS = sorted(path.name.split("_")[0] for path in (MIGRATIONS / "versions").glob("[0-9]*.py"))


class StoreError(Exception):
    """The data folder cannot be used. The message says why."""


class StoreUnavailable(Exception):
    """The store cannot take this now, as when its disk is full. Nothing was changed."""


def stored_format(path: Path) -> str | None:
    """Reads without writing, and refuses a format that this release does not know."""
    if not path.exists():
        return None
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as connection:
            if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'alembic_version'").fetchone():
                return None
            (found,) = connection.execute("SELECT version_num FROM alembic_version").fetchone()
    except sqlite3.DatabaseError as error:
        raise StoreError(f"{path} cannot be read: {error}.") from None
    if found not in FORMATS:
        raise StoreError(
            f"{path.parent} has format {found}, from a newer Fumehood; this one reads up to {FORMATS[-1]}. "
            "Upgrade Fumehood. Nothing was changed."
        )
    return str(found)


class Database:
    def __init__(self, path: Path) -> None:
        needs_migration = stored_format(path) != FORMATS[-1]
        # A writer takes its lock at once, so that it waits for another process instead of failing halfway.
        self._writer = _engine(path, "BEGIN IMMEDIATE")
        self._reader = _engine(path, "BEGIN")
        self._write_thread = ThreadPoolExecutor(1, "store-write")
        self._read_threads = ThreadPoolExecutor(3, "store-read")
        if needs_migration:
            self._migrate()

    @contextmanager
    def transaction(self, *, writes: bool = True) -> Iterator[Transaction]:
        engine = self._writer if writes else self._reader
        try:
            with Transaction(engine, expire_on_commit=False) as transaction, transaction.begin():
                yield transaction
        except OperationalError as error:
            raise StoreUnavailable(str(error.orig)) from error

    async def read(self, query: Callable[[Transaction], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._read_threads, self._run, query, False)

    async def write(self, change: Callable[[Transaction], T]) -> T:
        """Durable on return. Writes run one at a time, in the order asked."""
        return await asyncio.get_running_loop().run_in_executor(self._write_thread, self._run, change, True)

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

    def close(self) -> None:
        for threads in (self._write_thread, self._read_threads):
            threads.shutdown()
        self._reader.dispose()
        self._writer.dispose()

    def _run(self, work: Callable[[Transaction], T], writes: bool) -> T:
        with self.transaction(writes=writes) as transaction:
            return work(transaction)

    def _migrate(self) -> None:
        # Imported here because it is large and seldom needed.
        from alembic import command
        from alembic.config import Config

        with self._writer.begin() as connection:
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
            command.upgrade(config, "head")


def _engine(path: Path, begin: str) -> sqlalchemy.Engine:
    engine = sqlalchemy.create_engine(
        sqlalchemy.URL.create("sqlite", database=str(path)),
        connect_args={"timeout": 30, "isolation_level": None, "check_same_thread": False},
        hide_parameters=True,
    )

    @sqlalchemy.event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: Any) -> None:
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "secure_delete=ON", "journal_size_limit=16777216"):
            connection.execute(f"PRAGMA {pragma}")

    sqlalchemy.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql(begin))
    return engine
