"""Each connection's latest write leaves a numbered receipt in the database.

It tells whether a commit held if its answer was lost, and whether a server that has taken over has all that this
process was told is stored. `pg_xact_status` cannot: after a crash or a failover, a transaction's number may be given
out again.
"""

import itertools
import threading
from dataclasses import dataclass, field

import sqlalchemy

PREPARE = """
    CREATE TABLE IF NOT EXISTS receipts (connection text PRIMARY KEY, receipt text NOT NULL, at timestamptz NOT NULL);
    DELETE FROM receipts WHERE at < now() - interval '30 days'
"""
LEAVE = (
    "INSERT INTO receipts VALUES ('{receipt.connection}', '{receipt.number}', now()) "
    "ON CONFLICT (connection) DO UPDATE SET receipt = excluded.receipt, at = excluded.at"
)
# Unlike a query, this waits until the transaction that wrote the row has ended one way or the other.
_SETTLE = (
    "INSERT INTO receipts VALUES (%s, '0', now()) "
    "ON CONFLICT (connection) DO UPDATE SET at = excluded.at RETURNING receipt"
)
_FIND = "SELECT receipt FROM receipts WHERE connection = %s"


@dataclass(eq=False, slots=True)
class Receipt:
    connection: str
    number: int
    server: str = ""  # Where it was last known to be.
    follows: list["Receipt"] = field(default_factory=list)  # Whichever server has it has these too.

    def has_held(self, connection: sqlalchemy.Connection) -> bool:
        held = int(connection.exec_driver_sql(_SETTLE, (self.connection,)).scalar_one()) == self.number
        connection.commit()  # Waits for a synchronous standby, which the commit in doubt may never have reached.
        return held


class Receipts:
    """Of the commits that this process has reported as stored, those that no other is known to follow."""

    def __init__(self) -> None:
        self._numbers = itertools.count(1)
        self._latest: list[Receipt] = []
        self._lock = threading.Lock()

    def new(self, connection: str) -> Receipt:
        return Receipt(connection, next(self._numbers))

    def latest(self) -> list[Receipt]:
        return self._latest

    def add(self, receipt: Receipt) -> None:
        with self._lock:
            self._latest = [each for each in self._latest if each not in receipt.follows] + [receipt]
        receipt.follows = []


def are_all_on(server: str, receipts: list[Receipt], connection: sqlalchemy.Connection) -> bool:
    for receipt in receipts:
        if int(connection.exec_driver_sql(_FIND, (receipt.connection,)).scalar() or 0) < receipt.number:
            return False
        receipt.server = server
    return True
