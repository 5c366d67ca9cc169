"""The hosts of a database's URL, of which one is the primary. The one that was last found good is tried first."""

from typing import Any

import psycopg

from orchestrator.store.database import StoreError

# Tells one running server from another, whatever address, proxy or pooler leads to it. Null if it takes no writes.
WHICH_SERVER = (
    "SELECT CASE WHEN NOT (pg_is_in_recovery() OR CAST(current_setting('default_transaction_read_only') AS boolean)) "
    "THEN CAST(extract(epoch FROM pg_postmaster_start_time()) AS text) END"
)
_LISTS = ("host", "hostaddr", "port")


class Hosts:
    def __init__(self, arguments: dict[str, Any], setting: str) -> None:
        self._arguments = arguments
        self._lists = {name: str(arguments[name]).split(",") for name in _LISTS if name in arguments}
        self.count = len(self._lists["host"])
        if len(ports := self._lists.setdefault("port", [""])) == 1:
            ports *= self.count
        if any(len(values) != self.count for values in self._lists.values()):
            raise StoreError(f"{setting} needs a port for each host, as in @one:5432,two:5432/DATABASE.")
        self._first = 0

    def arguments(self) -> dict[str, Any]:
        """For a connection to the first host that takes writes."""
        if self.count == 1:
            return self._arguments
        first = self._first
        lists = {name: ",".join(each[first:] + each[:first]) for name, each in self._lists.items()}
        return self._arguments | lists | {"target_session_attrs": "read-write"}

    def prefer(self, info: psycopg.ConnectionInfo) -> None:
        """Or each new connection would first wait for a dead host."""
        self._first = self._index(info)

    def pass_over(self, info: psycopg.ConnectionInfo) -> None:
        self._first = (self._index(info) + 1) % self.count

    def _index(self, info: psycopg.ConnectionInfo) -> int:
        places = zip(self._lists["host"], self._lists["port"], strict=True)
        found = (n for n, (host, port) in enumerate(places) if host == info.host and port in ("", str(info.port)))
        return next(found, self._first)
