"""Wake-up calls between replicas, over PostgreSQL's NOTIFY. One may be lost, so they carry no state."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from sqlalchemy import func, select
from sqlmodel import Session as Transaction

from orchestrator.store.database import Database

CHANNEL = "fumehood"
# How long a waiter goes on trusting that it has missed nothing.
RECHECK_SECONDS = 1

Listener = Callable[[list[str]], object]


class Signals:
    """A signal is a few words. Whoever listens for one of them is given them all."""

    def __init__(self, db: Database, *, shared: bool) -> None:
        self._db = db
        self._shared = shared
        self._listeners: defaultdict[str, set[Listener]] = defaultdict(set)

    def send(self, tx: Transaction, *words: str) -> None:
        """It goes out if and when the transaction commits."""
        if self._shared:
            tx.connection().execute(select(func.pg_notify(CHANNEL, " ".join(words))))

    @contextmanager
    def listening(self, word: str, listener: Listener) -> Iterator[None]:
        self._listeners[word].add(listener)
        try:
            yield
        finally:
            self._listeners[word].discard(listener)
            if not self._listeners[word]:
                del self._listeners[word]

    @contextmanager
    def alarm(self, word: str) -> Iterator["Alarm"]:
        """Set it before reading the state that the signal is about."""
        alarm = Alarm()
        with self.listening(word, lambda _: alarm.rung.set()):
            yield alarm

    async def run(self) -> None:
        import psycopg

        while True:
            with suppress(psycopg.OperationalError):
                connecting = psycopg.AsyncConnection.connect(autocommit=True, **self._db.connect_args)
                async with await connecting as connection:
                    await connection.execute(f"LISTEN {CHANNEL}")
                    async for notice in connection.notifies():
                        words = notice.payload.split()
                        for listener in [each for word in words for each in self._listeners.get(word, ())]:
                            listener(words)
            await asyncio.sleep(RECHECK_SECONDS)


class Alarm:
    def __init__(self) -> None:
        self.rung = asyncio.Event()

    async def wait(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(RECHECK_SECONDS):
                await self.rung.wait()
        self.rung.clear()
