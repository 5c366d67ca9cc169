"""The embedded database."""

import asyncio
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy
from sqlalchemy.exc import OperationalError
from sqlmodel import Session as Transaction

from orchestrator.store.database import FORMATS, Database, StoreError, StoreUnavailable, known_format, migrate
from orchestrator.store.reserve import Reserve

T = TypeVar("T")

INCREMENTAL = 2  # Of `PRAGMA auto_vacuum`.
PAGES_AT_ONCE = 256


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
    def __init__(self, path: Path, reserve: Reserve | None = None) -> None:
        self._reserve = reserve
        needs_migration = stored_format(path) != FORMATS[-1]
        self.url = sqlalchemy.URL.create("sqlite", database=str(path))
        self.connect_args = {"timeout": 30, "isolation_level": None, "check_same_thread": False}
        # A statement that is kept for later also keeps the values that it last wrote, however large.
        super().__init__(self._engine(cached_statements=0), self._engine(), read_threads=3)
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

    def allow_shrinking(self) -> None:
        """Blocks. A file has to be written anew for that, once; without room for the copy, a later start does it."""
        with suppress(StoreUnavailable), self._outside_a_transaction() as connection:
            if connection.execute("PRAGMA auto_vacuum").fetchone() != (INCREMENTAL,):
                connection.executescript(f"PRAGMA auto_vacuum={INCREMENTAL}; VACUUM")
        with suppress(StoreUnavailable):
            self._empty_log()

    async def scrub(self, rewrite_up_to: float = 0) -> None:
        """Cuts the free pages off the file, and empties the write-ahead log, which still holds what was deleted."""

        def shrink() -> bool:
            with self._outside_a_transaction() as connection:
                (before,) = connection.execute("PRAGMA freelist_count").fetchone()
                if before:
                    connection.executescript(f"PRAGMA incremental_vacuum({PAGES_AT_ONCE})")
                return bool(0 < connection.execute("PRAGMA freelist_count").fetchone()[0] < before)

        def rewrite() -> None:
            """A row that SQLite once moved within a page can leave a copy there, which `secure_delete` misses."""
            with suppress(StoreUnavailable), self._outside_a_transaction() as connection:
                (size,) = connection.execute(
                    "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
                ).fetchall()[0]
                if size <= rewrite_up_to:
                    connection.executescript("VACUUM")

        loop = asyncio.get_running_loop()
        while await loop.run_in_executor(self._write_thread, self._with_reserve, shrink, 1):
            pass
        if rewrite_up_to:
            await loop.run_in_executor(self._write_thread, rewrite)
        await loop.run_in_executor(self._write_thread, self._with_reserve, self._empty_log, 1)
        if self._reserve:
            await loop.run_in_executor(self._write_thread, self._reserve.fill)

    def _write(self, change: Callable[[Transaction], T], reserve: float) -> T:
        return self._with_reserve(lambda: self._run(change, True), reserve)

    def _with_reserve(self, work: Callable[[], T], share: float) -> T:
        """All within one turn of the write thread, so that no other write takes the room."""
        try:
            return work()
        except StoreUnavailable:
            if not (self._reserve and self._reserve.used < share):
                raise
        self._reserve.release()
        try:
            # Overwriting a large row would take its size in the log. `scrub` cuts its pages off the file instead.
            with self._outside_a_transaction() as connection:
                connection.execute("PRAGMA secure_delete=FAST")
            with suppress(StoreUnavailable):
                self._empty_log()
            return work()
        finally:
            with suppress(StoreUnavailable):
                with self._outside_a_transaction() as connection:
                    connection.execute("PRAGMA secure_delete=ON")
                self._empty_log()
            self._reserve.fill()

    def _empty_log(self) -> None:
        with self._outside_a_transaction() as connection:
            # A backup holds the log for as long as it reads; reconciling tries again.
            connection.execute("PRAGMA busy_timeout=100")
            try:
                connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
            finally:
                connection.execute("PRAGMA busy_timeout=30000")

    @contextmanager
    def _outside_a_transaction(self) -> Iterator[Any]:
        try:
            with closing(self._writer.raw_connection()) as connection:
                yield connection.cursor()
        except (OperationalError, sqlite3.OperationalError) as error:
            raise StoreUnavailable(str(getattr(error, "orig", error))) from error

    def _engine(self, **options: Any) -> sqlalchemy.Engine:
        engine = sqlalchemy.create_engine(self.url, connect_args=self.connect_args | options, hide_parameters=True)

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
