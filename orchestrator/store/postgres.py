"""The database that several servers share.

Writes are SERIALIZABLE: they run side by side, and one that could have changed another's outcome is run again.
"""

import random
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

from orchestrator.store import postgres_driver
from orchestrator.store import postgres_receipts as receipts
from orchestrator.store.database import (
    FORMATS,
    Database,
    StoreError,
    StoreOutage,
    Transaction,
    known_format,
    migrate,
)
from orchestrator.store.postgres_hosts import WHICH_SERVER
from orchestrator.store.postgres_receipts import Receipt, Receipts
from orchestrator.store.watchdog import Watchdog
from orchestrator.store.writer import Writer

T = TypeVar("T")
log = structlog.get_logger()

MIGRATION_LOCK = int.from_bytes(b"fh:write")
BACKUP_LOCK = int.from_bytes(b"fh:blobs")
READ_THREADS = 6
REST_SECONDS = 1  # After a failure, calls fail at once for this long, or each in a queue would wait out its own.
ATTEMPTS, BACKOFF_SECONDS = 5, 0.004
UNREACHABLE = "the database is unavailable"
LOST_COMMITS = (
    "its server lacks commits that were reported as stored, so it is not used: it is a former primary, or was promoted "
    "from an asynchronous standby. Bring back the server that has them, or restart every replica to go on without them"
)

# Nothing is set for a whole session, since a pooler may give each transaction another.
_READ = (
    "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; "
    "SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL tcp_keepalives_idle = 30"
)
# A server that is paused or cut off loses its locks, so that the others can go on.
_LIMITS = (
    "SET LOCAL idle_in_transaction_session_timeout = '5s'; SET LOCAL tcp_user_timeout = '5s'; "
    "SET LOCAL lock_timeout = '30s'; SET LOCAL synchronous_commit = on"
)
_PLAIN = f"BEGIN ISOLATION LEVEL READ COMMITTED; {_LIMITS}"
# Writes share their lock on `site`. It keeps out only one that has to run alone.
_WRITE = f"BEGIN ISOLATION LEVEL SERIALIZABLE; {_LIMITS}; LOCK site IN ROW SHARE MODE; {receipts.LEAVE}"
_WRITE_ALONE = f"{_PLAIN}; LOCK site IN EXCLUSIVE MODE; {receipts.LEAVE}"
_APPEND = f"{_PLAIN}; {receipts.LEAVE}"
_CONFLICTS = (psycopg.errors.SerializationFailure, psycopg.errors.DeadlockDetected, psycopg.errors.UniqueViolation)
# A standby refuses SERIALIZABLE before it comes to the write.
_TAKES_NO_WRITES = (psycopg.errors.ReadOnlySqlTransaction, psycopg.errors.FeatureNotSupported)
# Standbys that are connected show as rows to every user.
_ASYNCHRONOUS = (
    "SELECT current_setting('synchronous_standby_names') = '' AND (%s > 1 OR EXISTS (SELECT FROM pg_stat_replication))"
)


class _WrongServer(Exception):
    """It answers, but is not the site's primary."""


class Postgres(Database):
    def __init__(self, url: str) -> None:
        self.hosts = postgres_driver.hosts_of(url)
        self.server = ""  # The one that the latest transaction was on.
        writer, reader = (postgres_driver.create_engine(self.hosts, size) for size in (2, READ_THREADS))
        super().__init__(writer, reader, READ_THREADS)
        self._appends = Writer("store-append", lambda work, _: self._attempt(_APPEND, self._as_member(work)))
        self._watchdog = Watchdog(self.hosts)
        self._receipts = Receipts()
        self._failed_at = -float("inf")
        self._in_doubt: set[Receipt] = set()
        self._closing = threading.Event()
        try:
            self._prepare()
        except BaseException as error:
            self.close()
            if isinstance(error, DBAPIError | _WrongServer):
                raise StoreError(f"Cannot use storage.database_url: {_reason(error)}") from None
            raise

    @contextmanager
    def transaction(self, *, writes: bool = True) -> Iterator[Transaction]:
        """Its body cannot be run again, so one that writes holds up all other writes but the appender's."""
        with self._transaction(_WRITE_ALONE if writes else _READ) as transaction:
            yield transaction

    async def write(self, change: Callable[[Transaction], T], *, reserve: float = 0) -> T:
        if self._in_doubt:
            raise StoreOutage(UNREACHABLE)
        return await super().write(change)

    async def append(self, change: Callable[[Transaction], T]) -> T:
        return await self._appends.write(change, 0)

    async def scrub(self) -> None:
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

    def is_replicated_late(self) -> bool:
        """Whether it seems to have a standby, and commits wait for none."""
        with self.transaction(writes=False) as transaction:
            return bool(transaction.connection().exec_driver_sql(_ASYNCHRONOUS, (self.hosts.count,)).scalar())

    def close(self) -> None:
        self._closing.set()
        self._appends.thread.shutdown()
        super().close()
        self._watchdog.close()

    def _write(self, change: Callable[[Transaction], T], reserve: float) -> T:
        for attempt in range(ATTEMPTS):
            try:
                return self._attempt(_WRITE, change)
            except DBAPIError as error:
                if not isinstance(error.orig, _CONFLICTS):
                    raise
            time.sleep(random.uniform(0, BACKOFF_SECONDS * 2**attempt))
        return self._attempt(_WRITE_ALONE, change)  # Or a long write might lose to short ones for ever.

    def _attempt(self, begin: str, change: Callable[[Transaction], T]) -> T:
        with self._transaction(begin) as transaction:
            return change(transaction)

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Transaction]:
        if time.monotonic() - self._failed_at < REST_SECONDS:
            raise StoreOutage(UNREACHABLE)
        committed = None
        try:
            with self._begin(begin) as (connection, receipt):
                with Transaction(connection, expire_on_commit=False) as transaction, transaction.begin():
                    yield transaction
                committed = None if begin is _READ else receipt
                connection.commit()
        except (DBAPIError, _WrongServer) as error:
            if isinstance(error, DBAPIError) and not _is_outage(error):
                raise
            log.warning("the database failed", reason=_reason(error))
            if not (committed and self._was_committed(committed)):
                self._failed_at = time.monotonic()
                raise StoreOutage(UNREACHABLE) from error
        if committed:
            self._receipts.add(committed)
        # Or a readiness check that waited out the outage would pass while requests were still refused.
        self._failed_at = -float("inf")

    @contextmanager
    def _begin(self, begin: str) -> Iterator[tuple[sqlalchemy.Connection, Receipt]]:
        """A connection from the pool may have died, or lead to a former primary. Then another is tried."""
        while True:
            engine = self._reader if begin is _READ else self._writer
            with engine.connect() as connection, self._watchdog.watching(connection) as watch:
                is_new = "name" not in connection.info
                receipt = self._receipts.new(connection.info.setdefault("name", secrets.token_hex(12)))
                try:
                    self._begin_on_primary(connection, begin, receipt)
                except (DBAPIError, _WrongServer) as error:
                    if isinstance(error, _WrongServer):
                        self.hosts.pass_over(watch.info)
                        connection.invalidate()
                    if is_new or watch.was_cut or not connection.invalidated:
                        raise
                else:
                    self.server = connection.info["server"] = watch.server = receipt.server
                    yield connection, receipt
                    return

    def _begin_on_primary(self, connection: sqlalchemy.Connection, begin: str, receipt: Receipt) -> None:
        """Every transaction asks which server it is on, since a pooler can change that under an open connection."""

        def begin_anew(statements: str) -> str:
            try:
                server = connection.exec_driver_sql(f"{statements}; {WHICH_SERVER}").scalar()
            except DBAPIError as error:
                if not isinstance(error.orig, _TAKES_NO_WRITES):
                    raise
                server = None
            if server is None:
                raise _WrongServer("its server is a standby, or is read-only")
            return str(server)

        while True:
            receipt.follows = self._receipts.latest()
            receipt.server = begin_anew(begin.format(receipt=receipt))
            if all(each.server == receipt.server for each in receipt.follows):
                return
            connection.rollback()  # It may have overwritten a receipt.
            if not receipts.are_all_on(begin_anew(_READ), receipt.follows, connection):
                raise _WrongServer(LOST_COMMITS)
            connection.rollback()

    def _prepare(self) -> None:
        with self._begin(_PLAIN) as (connection, _):
            run = connection.exec_driver_sql
            run("SET LOCAL idle_in_transaction_session_timeout = '60s'")  # Alembic is imported with the lock held.
            run(f"SELECT pg_advisory_xact_lock({MIGRATION_LOCK})")
            if run("SHOW server_encoding").scalar() != "UTF8":
                raise StoreError("The database of storage.database_url must have the encoding UTF8.")
            found = None
            if run("SELECT to_regclass('alembic_version')").scalar():
                found = known_format(run("SELECT version_num FROM alembic_version").scalar_one(), "The database")
            if found != FORMATS[-1]:
                migrate(connection)
            run(receipts.PREPARE)
            connection.commit()

    def _was_committed(self, receipt: Receipt) -> bool:
        """Waits for the database, since either guess could lose a write or make it twice."""
        self._in_doubt.add(receipt)
        try:
            while True:
                with suppress(DBAPIError, _WrongServer), self._begin(_PLAIN) as (connection, _):
                    return receipt.has_held(connection)
                if self._closing.wait(REST_SECONDS / 2):
                    self._failed_at = float("inf")  # Or the writes that shared it would be run again.
                    raise StoreError("The database went away during a commit, which may or may not have held.")
        finally:
            self._in_doubt.remove(receipt)


def _reason(error: DBAPIError | _WrongServer) -> str:
    """Without a statement's details, which may quote a row. A failure to connect says what each host answered."""
    cause = error.orig if isinstance(error, DBAPIError) else error
    headline = cause.diag.message_primary if isinstance(cause, psycopg.Error) else None
    return " ".join((headline or str(cause)).split())


def _is_outage(error: DBAPIError) -> bool:
    """As opposed to a conflict, or a statement that would fail again."""
    cause = error.orig
    if isinstance(cause, (psycopg.errors.ProgramLimitExceeded, *_CONFLICTS)):
        return False
    return error.connection_invalidated or isinstance(
        cause, psycopg.OperationalError | psycopg.errors.ReadOnlySqlTransaction
    )
