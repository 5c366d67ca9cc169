"""Connections to PostgreSQL on which the tables behave as they do in SQLite."""

from typing import Any, Self

import psycopg
import sqlalchemy
from psycopg.abc import Buffer
from psycopg.adapt import Dumper, Loader
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy.ext.compiler import compiles

from orchestrator.settings.sandbox import is_loopback
from orchestrator.store.database import StoreError
from orchestrator.store.postgres_hosts import Hosts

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
# Transactions are begun by a statement of our own. A pooler cannot follow prepared statements.
_FIXED = {"client_encoding": "utf8", "autocommit": True, "prepare_threshold": None}


def hosts_of(url: str, setting: str = "storage.database_url") -> Hosts:
    try:
        given = conninfo_to_dict(url)
    except psycopg.Error:  # Its message may quote the password.
        raise StoreError(f"{setting} is not valid. Percent-encode the punctuation in a password.") from None
    if not all(given.get(part) for part in ("host", "user", "dbname")) or "@" in str(given["host"]):
        raise StoreError(f"{setting} needs a user, a host and a database. Write @ in a password as %40.")
    if "sslmode" not in given and not all(h.startswith("/") or is_loopback(h) for h in str(given["host"]).split(",")):
        raise StoreError(
            f"{setting} must say how the connection is protected: add ?sslmode=verify-full&sslrootcert=FILE, "
            "or ?sslmode=disable on a network that you trust."
        )
    return Hosts(_DEFAULTS | given | _FIXED, setting)


def create_engine(hosts: Hosts, pool_size: int) -> sqlalchemy.Engine:
    def connect() -> psycopg.Connection[Any]:
        connection = psycopg.connect(**hosts.arguments(), cursor_factory=_Cursor)
        hosts.prefer(connection.info)
        connection.adapters.register_dumper(str, _TextDumper)
        for kind in ("text", "varchar"):
            connection.adapters.register_loader(kind, _TextLoader)
        return connection

    options = {"pool_size": pool_size, "max_overflow": -1, "hide_parameters": True, "use_native_hstore": False}
    return sqlalchemy.create_engine("postgresql+psycopg://", creator=connect, **options)


class _Cursor(psycopg.Cursor[Any]):
    """Of several statements that are sent together, it gives the last one's rows."""

    def execute(self, *arguments: Any, **options: Any) -> Self:
        super().execute(*arguments, **options)
        while self.nextset():
            pass
        return self


# PostgreSQL's text cannot hold NUL. This escape is reversible, and keeps the order of strings.
class _TextDumper(Dumper):
    def dump(self, obj: str) -> Buffer:
        return obj.encode().replace(b"\1", b"\1\3").replace(b"\0", b"\1\2")


class _TextLoader(Loader):
    def load(self, data: Buffer) -> str:
        return bytes(data).replace(b"\1\2", b"\0").replace(b"\1\3", b"\1").decode()


@compiles(sqlalchemy.Integer, "postgresql")
def _with_64_bits(*_: Any, **__: Any) -> str:
    return "BIGINT"


@compiles(sqlalchemy.String, "postgresql")
def _sorted_by_bytes(*_: Any, type_expression: Any = None, **__: Any) -> str:
    return 'VARCHAR COLLATE "C"' if isinstance(type_expression, sqlalchemy.Column) else "VARCHAR"
