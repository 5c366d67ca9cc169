"""Transactions, run off the event loop.

Every database promises the same: writes behave as if they ran one at a time across all processes, and a read sees one
snapshot.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TypeVar

import sqlalchemy
from sqlmodel import Session, select

from orchestrator.store.tables import ReplicaRow
from orchestrator.store.writer import Work, Writer

T = TypeVar("T")
# Outside this package it is only handed on, to the functions of the repositories.
Transaction = Session

MIGRATIONS = Path(__file__).with_name("migrations")
FORMATS = sorted(path.name.split("_")[0] for path in (MIGRATIONS / "versions").glob("[0-9]*.py"))
# The lock keeps the row until the write has ended, and does not stand in the way of a heartbeat.
_MEMBER = (
    select(ReplicaRow.boot)
    .where(ReplicaRow.boot == sqlalchemy.bindparam("boot"))
    .with_for_update(read=True, key_share=True)
)


class StoreError(Exception):
    """The site's data cannot be used. The message is for the operator, and says why."""


class StoreUnavailable(Exception):
    """The store cannot take this now, as when its disk is full. Nothing was changed. Clients see the message."""


class StoreOutage(StoreUnavailable):
    """A storage server does not answer. Unlike a full disk, this is worth waiting out."""


class Evicted(StoreUnavailable):
    """The other replicas have removed this one's row. It can never write again."""


class Fenced(Exception):
    """The session's lease has passed on. Nothing was changed, and trying again is no use."""


def known_format(found: str, place: object) -> str:
    if found not in FORMATS:
        raise StoreError(
            f"{place} has format {found}, from a newer Fumehood; this one reads up to {FORMATS[-1]}. "
            "Upgrade Fumehood. Nothing was changed."
        )
    return found


def migrate(connection: sqlalchemy.Connection) -> None:
    # Imported here because it is large and seldom needed.
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(config, "head")


class Database(ABC):
    def __init__(self, writer: sqlalchemy.Engine, reader: sqlalchemy.Engine, read_threads: int) -> None:
        self.is_evicted = False
        self.read_threads = read_threads
        self._boot: int | None = None
        self._writer = writer
        self._reader = reader
        self._writes = Writer("store-write", lambda work, reserve: self._write(self._as_member(work), reserve))
        self._write_thread = self._writes.thread
        self._read_threads = ThreadPoolExecutor(read_threads, "store-read")

    @abstractmethod
    def transaction(self, *, writes: bool = True) -> AbstractContextManager[Transaction]:
        """Blocks."""

    @abstractmethod
    async def scrub(self) -> None:
        """Drops the copies of deleted rows and gives their space back, as far as a client of the database can."""

    async def keep_room_back(self) -> None:  # noqa: B027
        """For `erase`, where the disk is this server's own."""

    async def read(self, query: Callable[[Transaction], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._read_threads, self._run, query, False)

    async def write(self, change: Callable[[Transaction], T], *, reserve: float = 0) -> T:
        """Durable on return. This process's writes run one at a time, in the order asked.

        `change` may share its transaction, and be called again after a rollback. On a full disk it may use that share
        of the room kept back.
        """
        return await self._writes.write(change, reserve)

    async def append(self, change: Callable[[Transaction], T]) -> T:
        """The appender's write. It may run beside the others, so it has to lock the rows that it relies on."""
        return await self.write(change)

    async def join(self, boot: int) -> None:
        """Makes this server a replica. Once its row is removed, each `write` and `append` raises `Evicted`."""
        await self.erase(lambda tx: tx.add(ReplicaRow(boot=boot)))
        self._boot = boot

    async def erase(self, change: Callable[[Transaction], T]) -> T:
        """A write that takes content or a right away, and so has to work on a full disk."""
        return await self.write(change, reserve=1)

    async def earlier_writes(self) -> None:
        await asyncio.get_running_loop().run_in_executor(self._write_thread, lambda: None)

    def close(self) -> None:
        for threads in (self._write_thread, self._read_threads):
            threads.shutdown()
        self._reader.dispose()
        self._writer.dispose()

    def _as_member(self, work: Work) -> Work:
        def fenced(tx: Transaction) -> None:
            if self._boot is not None and not tx.connection().execute(_MEMBER, {"boot": self._boot}).first():
                self.is_evicted = True
                raise Evicted("this replica has lost its lease")
            work(tx)

        return fenced

    def _write(self, change: Callable[[Transaction], T], reserve: float) -> T:
        return self._run(change, True)

    def _run(self, work: Callable[[Transaction], T], writes: bool) -> T:
        with self.transaction(writes=writes) as transaction:
            return work(transaction)
