"""Deletes many rows in small writes, which need little room on a full disk and hold up no others."""

from sqlalchemy import ColumnElement, tuple_
from sqlmodel import SQLModel

from orchestrator.store.database import Database

ROWS_AT_ONCE = 500


async def delete_in_parts(
    db: Database, kind: type[SQLModel], which: ColumnElement[bool], at_once: int = ROWS_AT_ONCE
) -> None:
    table = SQLModel.metadata.tables[str(kind.__tablename__)]
    some = table.select().with_only_columns(*table.primary_key).where(which).limit(at_once).correlate(None)
    statement = table.delete().where(tuple_(*table.primary_key).in_(some))
    while await db.erase(lambda tx: tx.connection().execute(statement).rowcount) == at_once:
        pass
