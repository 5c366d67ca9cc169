"""Connections to PostgreSQL on which the tables behave as they do in SQLite, and which notice a silent server."""

import time
from collections.abc import Generator
from typing import Any

import psycopg
import sqlalchemy
from psycopg.abc import Buffer
from psycopg.conninfo import conninfo_to_dict
from psycopg.types.string import StrDumperUnknown, TextLoader
from sqlalchemy.dialects import registry
from sqlalchemy.dialects.postgresql.base import PGTypeCompiler
from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg

from orchestrator.settings.sandbox import is_loopback
from orchestrator.store.database import StoreError

SILENCE_SECONDS = 2
WRITE_LOCK = int.from_bytes(b"fh:write")
# The idle time-out misses a process that was paused in the middle of a statement, or of a batch of them.
_END_STALLED_WRITER = f"""
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND granted AND (classid::bigint << 32 | objid::bigint) = {WRITE_LOCK}
    AND datname = current_database() AND state = 'active' AND wait_event_type = 'Client'
    AND state_change < now() - interval '5s'
"""
_DEFAULTS = {
    "connect_timeout": 3,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "tcp_user_timeout": 10_000,
    "application_name": "fumehood",
    # Only the setting gives credentials: not PGPASSWORD, and not ~/.pgpass.
    "password": "",
    "passfile": "/nonexistent",
}


def connect_args(url: str) -> dict[str, Any]:
    try:
        given = conninfo_to_dict(url)
    except psycopg.Error:  # Its message may quote the password.
        raise StoreError("storage.database_url is not valid. Percent-encode the punctuation in a password.") from None
    if not all(given.get(part) for part in ("host", "user", "dbname")) or "@" in str(given["host"]):
        raise StoreError("storage.database_url needs a user, a host and a database. Write @ in a password as %40.")
    if "sslmode" not in given and not all(h.startswith("/") or is_loopback(h) for h in str(given["host"]).split(",")):
        raise StoreError(
            "storage.database_url must say how the connection is protected: add ?sslmode=verify-full&sslrootcert=FILE, "
            "or ?sslmode=disable on a network that you trust."
        )
    return _DEFAULTS | given | {"client_encoding": "utf8"}


def create_engine(arguments: dict[str, Any], session: str, **options: Any) -> sqlalchemy.Engine:
    """`session` is SQL that each new connection runs."""

    def connect() -> _Connection:
        connection = _Connection.connect(autocommit=True, **arguments)
        connection.arguments = arguments
        connection.adapters.register_dumper(str, _TextDumper)
        for kind in ("text", "varchar"):
            connection.adapters.register_loader(kind, _TextLoader)
        connection.execute(session.encode())
        connection.autocommit = False
        return connection

    url = "postgresql+fumehood://"
    return sqlalchemy.create_engine(url, creator=connect, pool_pre_ping=True, hide_parameters=True, **options)


class _Connection(psycopg.Connection[Any]):
    arguments: dict[str, Any]

    def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().wait(self._watched(gen), *args, **kwargs)
        except psycopg.errors.ConnectionTimeout:
            self.pgconn.finish()
            raise

    def _watched(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """A frozen server's kernel keeps the socket alive. Only a new connection tells it from a slow statement."""
        heard_at = time.monotonic()
        try:
            wanted = next(steps)
            while True:
                if ready := (yield wanted):
                    heard_at = time.monotonic()
                elif time.monotonic() - heard_at > SILENCE_SECONDS:
                    self._probe()
                    heard_at = time.monotonic()
                wanted = steps.send(ready)
        except StopIteration as end:
            return end.value

    def _probe(self) -> None:
        try:
            with psycopg.connect(autocommit=True, **self.arguments) as probe:
                probe.execute(_END_STALLED_WRITER)
        except psycopg.errors.ConnectionTimeout:
            raise
        except psycopg.Error:
            pass  # A refusal, as for too many clients, is an answer.


# PostgreSQL's text cannot hold NUL. This escape is reversible, and keeps the order of strings.
class _TextDumper(StrDumperUnknown):
    def dump(self, obj: str) -> Buffer:
        return obj.encode().replace(b"\1", b"\1\3").replace(b"\0", b"\1\2")


class _TextLoader(TextLoader):
    def load(self, data: Buffer) -> str:
        return bytes(data).replace(b"\1\2", b"\0").replace(b"\1\3", b"\1").decode()


class _Types(PGTypeCompiler):
    """As in SQLite, every integer has 64 bits, and text sorts by its bytes."""

    def visit_integer(self, type_: Any, **options: Any) -> str:
        return "BIGINT"

    def visit_string(self, type_: Any, **options: Any) -> str:
        return 'VARCHAR COLLATE "C"' if isinstance(options.get("type_expression"), sqlalchemy.Column) else "VARCHAR"


class Dialect(PGDialect_psycopg):
    supports_statement_cache = True
    type_compiler_cls = _Types


registry.register("postgresql.fumehood", __name__, "Dialect")
