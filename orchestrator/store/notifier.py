"""Carries signals between replicas by PostgreSQL's NOTIFY."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import suppress

import psycopg
from sqlalchemy import text

from orchestrator.store.database import StoreError, Transaction
from orchestrator.store.postgres import Postgres
from orchestrator.store.postgres_hosts import WHICH_SERVER, Hosts
from orchestrator.store.signals import RECHECK_SECONDS

CHANNEL = "fumehood"
TRIAL_SECONDS = 5
PAYLOAD_BYTES = 7900  # PostgreSQL takes less than 8,000.
_NOTIFY = text(f"SELECT pg_notify('{CHANNEL}', payload) FROM unnest(CAST(:payloads AS text[])) AS payload")


class Notifier:
    def __init__(self, hosts: Hosts, db: Postgres) -> None:
        self._hosts = hosts
        self._db = db
        self._name = secrets.token_hex(8)  # PostgreSQL tells the sender too.

    def require_hearing(self) -> None:
        """Blocks. A pooler in transaction mode accepts LISTEN, and then passes nothing on."""
        channel = f"{CHANNEL}_{self._name}"
        try:
            with psycopg.connect(**self._hosts.arguments()) as connection:
                connection.execute(f"LISTEN {channel}")
                with self._db.transaction(writes=False) as tx:
                    tx.connection().exec_driver_sql(f"NOTIFY {channel}")
                is_heard = bool(list(connection.notifies(timeout=TRIAL_SECONDS, stop_after=1)))
        except psycopg.Error as error:
            raise StoreError(f"Cannot listen for signals (storage.listen_url): {str(error).strip()}") from None
        if not is_heard:
            raise StoreError(
                "Signals between replicas do not arrive. Set storage.listen_url to the database of "
                "storage.database_url, reached directly or through a pooler in session mode."
            )

    def send(self, tx: Transaction, lines: list[str]) -> None:
        payloads, size = [[self._name]], 0
        for line in lines:
            if (size := size + (length := len(line.encode()) + 1)) > PAYLOAD_BYTES:
                payloads.append([self._name])
                size = length
            payloads[-1].append(line)
        tx.connection().execute(_NOTIFY, {"payloads": ["\n".join(payload) for payload in payloads]})

    async def receive(self) -> AsyncIterator[list[str]]:
        while True:
            with suppress(psycopg.Error, TimeoutError):  # A standby behind a pooler refuses LISTEN.
                async with await psycopg.AsyncConnection.connect(**self._hosts.arguments()) as connection:
                    async with asyncio.timeout(TRIAL_SECONDS):
                        await connection.execute(f"LISTEN {CHANNEL}")
                        [(server,)] = await (await connection.execute(WHICH_SERVER)).fetchall()
                    # A former primary may keep the connection open for ever, with nothing to say.
                    while server == self._db.server:
                        async for notice in connection.notifies(timeout=RECHECK_SECONDS):
                            if not notice.payload.startswith(self._name):
                                yield notice.payload.split("\n")[1:]
                    self._hosts.pass_over(connection.info)
            await asyncio.sleep(RECHECK_SECONDS)
