"""Model calls, summed by day, user, harness and model."""

from collections.abc import Mapping, Sequence
from operator import add
from typing import Any, Literal, NamedTuple

from sqlalchemy import tuple_
from sqlmodel import SQLModel, col, func, select, text

from orchestrator.store.database import Transaction
from orchestrator.store.tables import HarnessRow

Group = Literal["user", "harness", "model", "day"]
Key = tuple[str | int, ...]


class Tally(NamedTuple):
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    cost: int = 0  # In billionths of a dollar. If any call is unpriced, it is not the whole cost.
    unpriced_calls: int = 0
    estimated_calls: int = 0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def plus(self, other: "Tally") -> "Tally":
        return Tally(*map(add, self, other))


_USAGE = SQLModel.metadata.tables["usage"]
_ADD = text(
    f'INSERT INTO usage (tenant, day, "user", harness, model, {", ".join(Tally._fields)}) '
    f"VALUES (:tenant, :day, :user, :harness, :model, :{', :'.join(Tally._fields)}) "
    'ON CONFLICT (tenant, day, "user", harness, model) DO UPDATE SET '
    + ", ".join(f"{name} = usage.{name} + excluded.{name}" for name in Tally._fields)
)
_ADD_TO_DAY = text(
    "INSERT INTO tokens (tenant, day, tokens, cost) VALUES (:tenant, :day, :tokens, :cost) ON CONFLICT (tenant, day) "
    "DO UPDATE SET tokens = tokens.tokens + excluded.tokens, cost = tokens.cost + excluded.cost"
)


def record(tx: Transaction, tenant: str, day: int, user: str | None, harness: str, model: str, tally: Tally) -> None:
    key: dict[str, Any] = {"tenant": tenant, "day": day}
    tx.connection().execute(_ADD_TO_DAY, key | {"tokens": tally.tokens, "cost": tally.cost})
    tx.connection().execute(_ADD, key | {"user": user or "", "harness": harness, "model": model} | tally._asdict())


def sums(
    tx: Transaction,
    tenant: str,
    days: range,
    only: Mapping[Group, str],
    by: Sequence[Group] = (),
    after: Key = (),
    limit: int = 1,
) -> list[tuple[Key, Tally]]:
    """In the order of their keys. With no groups, the one total."""
    columns = _USAGE.c
    groups = [columns[name] for name in by]
    query = (
        _USAGE.select()
        .with_only_columns(*groups, *(func.sum(columns[name]) for name in Tally._fields))
        .where(columns.tenant == tenant, columns.day >= days.start, columns.day < days.stop)
        .where(*(columns[name] == value for name, value in only.items()))
        .where(*([tuple_(*groups) > after] if after else []))
        .group_by(*groups)
        .order_by(*groups)
        .limit(limit)
    )
    rows = tx.connection().execute(query)
    return [(tuple(row[: len(by)]), Tally(*(int(each or 0) for each in row[len(by) :]))) for row in rows]


def harness_names(tx: Transaction, tenant: str) -> dict[str, str]:
    config = SQLModel.metadata.tables["harnesses"].c.config
    query = select(HarnessRow.id, config["name"].as_string(), HarnessRow.base)
    found = tx.exec(query.where(HarnessRow.tenant == tenant, col(HarnessRow.config).is_not(None)))
    return {harness_id: name or base for harness_id, name, base in found}
