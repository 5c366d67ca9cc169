"""What a tenant is running, and what it has spent or holds of its requests, tokens and money."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from sqlmodel import col, func, select

from orchestrator.store import queue, rows
from orchestrator.store.database import Transaction
from orchestrator.store.tables import BuildRow, EnvironmentRow, PlanRow, ProgressRow, RateRow, ResponseRow, TokensRow
from orchestrator.store.tables.spending import UsageRow

Unit = Literal["tokens", "cost"]


@dataclass(frozen=True, slots=True)
class Amount:
    tokens: int = 0
    cost: int = 0  # In billionths of a dollar.

    def of(self, unit: Unit) -> int:
        return self.tokens if unit == "tokens" else self.cost

    def __add__(self, other: "Amount") -> "Amount":
        return Amount(self.tokens + other.tokens, self.cost + other.cost)

    def __sub__(self, other: "Amount") -> "Amount":
        return Amount(self.tokens - other.tokens, self.cost - other.cost)


class Counted(NamedTuple):
    """The spending that a budget bounds."""

    unit: Unit
    days: range
    user: str | None = None  # Otherwise the whole tenant's. A user's is counted only in money.


class Requests(NamedTuple):
    left: float
    at: float


def requests(tx: Transaction, tenant: str) -> Requests | None:
    row = tx.get(RateRow, tenant)
    return Requests(row.allowance, row.at) if row else None


def set_requests(tx: Transaction, tenant: str, now: Requests) -> None:
    if not rows.update(tx, RateRow, tenant, allowance=now.left, at=now.at):
        rows.insert(tx, RateRow, tenant=tenant, allowance=now.left, at=now.at)


def running_tasks(tx: Transaction, tenant: str) -> int:
    turns = (
        select(func.count())
        .select_from(PlanRow)
        .where(PlanRow.response_id == ResponseRow.id, ResponseRow.tenant == tenant, queue.has_started())
    )
    builds = (
        select(func.count())
        .select_from(BuildRow)
        .where(
            BuildRow.status == "building", BuildRow.environment_id == EnvironmentRow.id, EnvironmentRow.tenant == tenant
        )
    )
    return tx.exec(turns).one() + tx.exec(builds).one()


def spent(tx: Transaction, tenant: str, counted: Counted) -> int:
    kind = UsageRow if counted.user else TokensRow
    # With the days named one by one, the primary key leads straight to a user's rows.
    query = select(func.sum(getattr(kind, counted.unit))).where(kind.tenant == tenant, col(kind.day).in_(counted.days))
    return int(tx.exec(query.where(UsageRow.user == counted.user) if counted.user else query).one() or 0)


def reserved_by_others(tx: Transaction, tenant: str, response_id: str, user: str | None = None) -> Amount:
    query = select(func.sum(ProgressRow.reserved_tokens), func.sum(ProgressRow.reserved_cost)).where(
        ProgressRow.response_id == ResponseRow.id, ResponseRow.tenant == tenant, ResponseRow.id != response_id
    )
    tokens, cost = tx.exec(query.where(ResponseRow.user == user) if user else query).one()
    return Amount(int(tokens or 0), int(cost or 0))


def reserve(tx: Transaction, response_id: str, amount: Amount) -> bool:
    """Makes that all that the turn holds. Returns whether it is still running."""
    return rows.update(tx, ProgressRow, response_id, reserved_tokens=amount.tokens, reserved_cost=amount.cost)
