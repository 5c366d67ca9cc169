"""Statements that are built once, for the transactions that every turn waits on.

They take about half the time of the ORM's. They also bypass it: an object that it has loaded does not see them.
"""

from functools import cache
from typing import Any

import sqlalchemy
from sqlmodel import Session as Transaction
from sqlmodel import SQLModel


def insert(tx: Transaction, kind: type[SQLModel], **values: Any) -> None:
    insert_all(tx, kind, [values])


def insert_all(tx: Transaction, kind: type[SQLModel], rows: list[dict[str, Any]]) -> None:
    tx.connection().execute(_statements(kind)["insert"], rows)


def update(tx: Transaction, kind: type[SQLModel], key: str | int, **values: Any) -> bool:
    """Whether the row exists."""
    return bool(tx.connection().execute(_statements(kind)["update"], {"the_key": key, **values}).rowcount)


def delete(tx: Transaction, kind: type[SQLModel], key: str) -> None:
    tx.connection().execute(_statements(kind)["delete"], {"the_key": key})


@cache
def _statements(kind: type[SQLModel]) -> dict[str, sqlalchemy.Executable]:
    table = SQLModel.metadata.tables[str(kind.__tablename__)]
    by_key = [column == sqlalchemy.bindparam("the_key") for column in table.primary_key]
    return {"insert": table.insert(), "update": table.update().where(*by_key), "delete": table.delete().where(*by_key)}
