"""Notices a PostgreSQL server that has gone silent, and a paused replica that holds a lock which we wait for.

A frozen server's kernel keeps the socket alive. Only a new connection tells it from a slow statement. It goes
to the same address, and must find the same server there: after a failover, another would answer for the frozen one.
"""

import os
import socket
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import psycopg
import sqlalchemy
from psycopg.pq import TransactionStatus

from orchestrator.store.postgres_hosts import WHICH_SERVER, Hosts

LOOK_SECONDS, LOOKS = 0.5, 4
ANSWER_SECONDS = 3
# The idle time-out misses a process that was paused in the middle of a statement, or of a batch of them.
_END_STALLED_WRITERS = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND usename = current_user
    AND state = 'active' AND wait_event_type = 'Client' AND state_change < now() - interval '5s'
    AND pid IN (SELECT unnest(pg_blocking_pids(pid)) FROM pg_stat_activity WHERE wait_event_type = 'Lock')
"""


class Watch:
    def __init__(self, connection: psycopg.Connection[Any], server: str = "") -> None:
        self.server = server  # The one that it was last known to lead to.
        self.busy_looks = 0
        self.was_cut = False
        self.info = info = connection.info
        self.address = {"host": info.host, "hostaddr": info.hostaddr, "port": info.port}
        self._socket = socket.socket(fileno=os.dup(connection.fileno()))  # The original's number may be reused.

    def look(self) -> None:
        self.busy_looks = self.busy_looks + 1 if self.info.transaction_status == TransactionStatus.ACTIVE else 0

    def cut(self) -> None:
        """Whoever waits on the connection gets an error."""
        self.was_cut = True
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._socket.close()


class Watchdog:
    def __init__(self, hosts: Hosts) -> None:
        self._hosts = hosts
        self._watches: list[Watch] = []
        self._lock = threading.Lock()
        self._closed = threading.Event()
        threading.Thread(target=self._run, name="store-watchdog", daemon=True).start()

    @contextmanager
    def watching(self, connection: sqlalchemy.Connection) -> Iterator[Watch]:
        driver = connection.connection.driver_connection
        assert driver
        with closing(Watch(driver, connection.info.get("server", ""))) as watch:
            with self._lock:
                self._watches.append(watch)
            try:
                yield watch
            finally:
                with self._lock:
                    self._watches.remove(watch)

    def close(self) -> None:
        self._closed.set()

    def _run(self) -> None:
        while not self._closed.wait(LOOK_SECONDS):
            with self._lock:
                for watch in self._watches:
                    watch.look()
                due = [watch.address for watch in self._watches if watch.busy_looks >= LOOKS]
            for address in due[:1]:
                answers, server = self._probe(address)
                with self._lock:
                    for watch in (watch for watch in self._watches if watch.address == address):
                        watch.look()
                        is_replaced = server and watch.server and server != watch.server
                        if watch.busy_looks and (is_replaced or not answers):
                            watch.cut()
                        watch.busy_looks = 0

    def _probe(self, address: dict[str, Any]) -> tuple[bool, str | None]:
        """Whether it answers, and as which server. A refusal, as for too many clients, is an answer.

        A pooler's welcome is none.
        """
        arguments: dict[str, Any] = self._hosts.arguments() | address | {"target_session_attrs": "any"}
        try:
            probe = psycopg.connect(**arguments)
        except psycopg.Error as error:
            return not isinstance(error, psycopg.errors.ConnectionTimeout), None
        server = None
        with closing(probe), closing(Watch(probe)) as watch:
            (timer := threading.Timer(ANSWER_SECONDS, watch.cut)).start()
            with suppress(psycopg.Error):
                [(server,)] = probe.execute(WHICH_SERVER)
                probe.execute(_END_STALLED_WRITERS)
            timer.cancel()
            timer.join()
        return not watch.was_cut, server
