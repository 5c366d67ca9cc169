"""The database that several servers share."""

import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

import psycopg
import sqlalchemy
import structlog
from sqlalchemy.exc import DBAPIError
from sqlmodel import Session as Transaction

from orchestrator.store import postgres_driver
from orchestrator.store.database import FORMATS, Database, StoreError, StoreOutage, known_format, migrate
from orchestrator.store.postgres_driver import WRITE_LOCK

T = TypeVar("T")
log = structlog.get_logger()

BACKUP_LOCK = int.from_bytes(b"fh:blobs")
READ_THREADS = 6
REST_SECONDS = 1  # After a failure, calls fail at once for this long, or each in a queue would wait out its own.
UNREACHABLE = "the database is unavailable"

# A server that is paused or cut off loses the write lock, so that the others can go on.
_WRITER = (
    "SET idle_in_transaction_session_timeout = '5s'; SET tcp_user_timeout = '5s'; SET lock_timeout = '30s'; "
    "SET synchronous_commit = on; SET default_transaction_isolation = 'read committed'"
)
_READER = (
    "SET idle_in_transaction_session_timeout = 0; SET tcp_keepalives_idle = 30; "
    "SET default_transaction_isolation = 'repeatable read'; SET default_transaction_read_only = on"
)
# Each connection's latest write leaves a receipt, which tells whether a commit held if its answer was lost.
# `pg_xact_status` cannot: after a crash or a failover, a transaction's number may be given out again.
_RECEIPTS = """
    CREATE TABLE IF NOT EXISTS receipts (connection text PRIMARY KEY, receipt text NOT NULL, at timestamptz NOT NULL);
    DELETE FROM receipts WHERE at < now() - interval '30 days'
"""
_BEGIN = f"""
    INSERT INTO receipts SELECT %s, %s, now() FROM pg_advisory_xact_lock({WRITE_LOCK})
    ON CONFLICT (connection) DO UPDATE SET receipt = excluded.receipt, at = excluded.at
"""
_LOCK = f"SELECT pg_advisory_xact_lock({WRITE_LOCK})"


class Postgres(Database):
    def __init__(self, url: str) -> None:
        self.url = sqlalchemy.URL.create("postgresql")
        self.connect_args = postgres_driver.connect_args(url)
        writer = postgres_driver.create_engine(self.connect_args, _WRITER, pool_size=1, max_overflow=-1)
        reader = postgres_driver.create_engine(self.connect_args, _READER, pool_size=READ_THREADS, max_overflow=-1)
        super().__init__(writer, reader, READ_THREADS)
        self._failed_at = -float("inf")
        self._in_doubt: set[str] = set()
        self._closing = threading.Event()
        try:
            self._prepare()
        except DBAPIError as error:
            raise StoreError(f"Cannot use storage.database_url: {str(error.orig).strip()}") from None

    @contextmanager
    def transaction(self, *, writes: bool = True) -> Iterator[Transaction]:
        if time.monotonic() - self._failed_at < REST_SECONDS:
            raise StoreOutage(UNREACHABLE)
        receipt, committing = secrets.token_hex(12), False
        engine = self._writer if writes else self._reader
        try:
            with Transaction(engine, expire_on_commit=False) as transaction, transaction.begin():
                if writes:
                    connection = transaction.connection()
                    name = connection.info.setdefault("name", secrets.token_hex(12))
                    connection.exec_driver_sql(_BEGIN, (name, receipt))
                yield transaction
                transaction.flush()
                committing = writes
        except DBAPIError as error:
            if not _is_outage(error):
                raise
            log.warning("the database failed", reason=str(error.orig).strip().partition("\n")[0])
            if committing and self._was_committed(receipt):
                return
            self._failed_at = time.monotonic()
            raise StoreOutage(UNREACHABLE) from error
        # Or a readiness check that waited out the outage would pass while requests were still refused.
        self._failed_at = -float("inf")

    async def write(self, change: Callable[[Transaction], T], *, reserve: float = 0) -> T:
        if self._in_doubt:
            raise StoreOutage(UNREACHABLE)
        return await super().write(change)

    async def scrub(self, rewrite_up_to: float = 0) -> None:
        """Left to PostgreSQL's vacuum."""

    @contextmanager
    def holding_content(self) -> Iterator[None]:
        with self.transaction(writes=False) as transaction:
            transaction.connection().exec_driver_sql(f"SELECT pg_advisory_xact_lock({BACKUP_LOCK})")
            yield

    def is_content_held(self) -> bool:
        with self.transaction(writes=False) as transaction:
            attempt = f"SELECT pg_try_advisory_xact_lock_shared({BACKUP_LOCK})"
            return not transaction.connection().exec_driver_sql(attempt).scalar()

    def close(self) -> None:
        self._closing.set()
        super().close()

    def _prepare(self) -> None:
        with self._writer.begin() as connection:
            run = connection.exec_driver_sql
            run("SET LOCAL idle_in_transaction_session_timeout = '60s'")  # Alembic is imported with the lock held.
            run(_LOCK)
            if run("SHOW server_encoding").scalar() != "UTF8":
                raise StoreError("The database of storage.database_url must have the encoding UTF8.")
            found = None
            if run("SELECT to_regclass('alembic_version')").scalar():
                found = known_format(run("SELECT version_num FROM alembic_version").scalar_one(), "The database")
            if found != FORMATS[-1]:
                migrate(connection)
            run(_RECEIPTS)

    def _was_committed(self, receipt: str) -> bool:
        """Waits for the database, since either guess could lose a write or make it twice."""
        self._in_doubt.add(receipt)
        try:
            while True:
                with suppress(DBAPIError), self._writer.connect() as connection:
                    connection.exec_driver_sql(_LOCK)  # By now, the transaction has ended one way or the other.
                    query = "SELECT count(*) FROM receipts WHERE receipt = %s"
                    return bool(connection.exec_driver_sql(query, (receipt,)).scalar())
                if self._closing.wait(REST_SECONDS / 2):
                    raise StoreError("The database went away during a commit, which may or may not have held.")
        finally:
            self._in_doubt.remove(receipt)


def _is_outage(error: DBAPIError) -> bool:
    """As opposed to a statement that would fail again."""
    cause = error.orig
    if isinstance(cause, psycopg.errors.ProgramLimitExceeded):
        return False
    return error.connection_invalidated or isinstance(
        cause, psycopg.OperationalError | psycopg.errors.ReadOnlySqlTransaction
    )
