"""What has been spent."""

import base64
import json
import math
from contextlib import suppress
from datetime import date, timedelta
from functools import reduce
from typing import Annotated, Any, cast, get_args

from fastapi import APIRouter, Depends, Query

from orchestrator.api.callers import Caller, MayReadUsage
from orchestrator.api.listings import JsonStream
from orchestrator.api.queries import refuse_unknown
from orchestrator.api.routing import Route
from orchestrator.protocol.answers.usage import BudgetLeft, Spent, UsageReport
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.money import cost_json, dollars
from orchestrator.protocol.times import moment
from orchestrator.protocol.validation import invalid
from orchestrator.settings.people import UserName
from orchestrator.store import budgets, usage
from orchestrator.store.database import Transaction
from orchestrator.store.usage import Group, Key, Tally
from orchestrator.tenants.budgets import DAY_SECONDS, EPOCH, month_of, today

router = APIRouter(tags=["usage"], dependencies=[Depends(refuse_unknown)], route_class=Route)

GROUPS: tuple[Group, ...] = get_args(Group)
Name = Annotated[str | None, Query(min_length=1, max_length=500)]
Day = Annotated[str | None, Query(description="A UTC date, which is included, or how long ago, such as 7d.")]


@router.get("/v1/usage")
async def read_usage(
    caller: MayReadUsage,
    group_by: Annotated[list[str], Query(max_length=4, description="Any of user, harness, model and day.")] = [],  # noqa: B006
    month: Annotated[str | None, Query(description="YYYY-MM. Default: this month.")] = None,
    since: Day = None,
    until: Day = None,
    user: UserName | None = None,
    harness: Name = None,
    model: Name = None,
    cursor: Annotated[str | None, Query(max_length=4000)] = None,
    limit: Annotated[int, Query(ge=1, le=5000)] = 1000,
) -> JsonStream[UsageReport]:
    """Model calls, their tokens and their cost. A member sees their own."""
    if caller.reach.user and user not in (None, caller.reach.user):
        raise UhpError("insufficient_scope", "A member may read only their own usage.", param="user")
    by, days, tenant = _groups(group_by), _days(month, since, until), caller.tenant
    wanted: dict[Group, str | None] = {"user": caller.reach.user or user, "harness": harness, "model": model}
    only, after = {name: value.strip() for name, value in wanted.items() if value}, _after(cursor, by)

    def read(tx: Transaction) -> UsageReport:
        rows = usage.sums(tx, tenant, days, only, by, after, limit + 1)
        has_more, page = len(rows) > limit, rows[:limit] if by else []
        totals = usage.sums(tx, tenant, days, only) if has_more or after else rows
        names = usage.harness_names(tx, tenant) if "harness" in by else {}
        return {
            "object": "list",
            "since": _date(days[0]),
            "until": _date(days[-1]),
            "data": [_spent(tally, _labels(dict(zip(by, key, strict=True)), names)) for key, tally in page],
            "has_more": has_more,
            "next_cursor": base64.urlsafe_b64encode(json.dumps(page[-1][0]).encode()).decode() if has_more else None,
            "total": _spent(reduce(Tally.plus, (tally for _, tally in totals), Tally()), {}),
            "budgets": _budgets(tx, caller, user or caller.user),
        }

    return JsonStream.of(caller, read)


def _groups(given: list[str]) -> list[Group]:
    names = [name.strip().lower() for each in given for name in each.split(",")]
    if not set(names) <= set(GROUPS):
        raise invalid("group_by", f"group_by takes {', '.join(GROUPS)}, or several with commas between them.")
    return cast(list[Group], list(dict.fromkeys(names)))


def _days(month: str | None, since: str | None, until: str | None) -> range:
    def day(param: str, text: str, *, is_end: bool = False) -> float:
        try:
            return min(max(moment(text, is_end=is_end) / DAY_SECONDS, 0), (date(9999, 1, 1) - EPOCH).days)
        except ValueError as error:
            raise invalid(param, f"{param} is not valid: {error}.") from None

    if month is not None:
        with suppress(UhpError):
            if since is None and until is None:
                return month_of(int(day("month", f"{month.strip()}-01")))
        raise invalid("month", "month should be like 2027-01, and goes without since and until.")
    stop = today() + 1 if until is None else math.ceil(day("until", until, is_end=True))
    start = month_of(stop - 1).start if since is None else int(day("since", since))
    if start >= stop:
        raise invalid("since", f"since is after {'today' if until is None else 'until'}.")
    return range(start, stop)


def _after(cursor: str | None, by: list[Group]) -> Key:
    if cursor is None:
        return ()
    with suppress(ValueError, TypeError, RecursionError):
        key = tuple(json.loads(base64.urlsafe_b64decode(cursor)))
        fits = (
            type(part) is int and 0 <= part < 2**31 if name == "day" else isinstance(part, str) and part.isprintable()
            for name, part in zip(by, key, strict=True)
        )
        if all(fits):
            return key
    raise invalid("cursor", "cursor should be the next_cursor of a page with the same group_by.")


def _date(day: int) -> str:
    return (EPOCH + timedelta(day)).isoformat()


def _labels(key: dict[Group, Any], harness_names: dict[str, str]) -> dict[str, Any]:
    labels: dict[str, Any] = {name: _date(value) if name == "day" else value or None for name, value in key.items()}
    return labels | ({"harness_name": harness_names.get(key["harness"])} if "harness" in key else {})


def _spent(tally: Tally, labels: dict[str, Any]) -> Spent:
    cost = cost_json(tally.cost, tally.unpriced_calls, tally.estimated_calls)
    return cast(Spent, labels | tally._asdict() | {"cost": cost})


def _budgets(tx: Transaction, caller: Caller, user: str | None) -> list[BudgetLeft]:
    """The tenant's would tell a member what the others have spent."""
    return [
        {
            "limit": setting,
            "user": counted.user,
            "usd": dollars(size),
            "left_usd": dollars(max(0, size - budgets.spent(tx, caller.tenant, counted))),
            "resets_at": counted.days.stop * DAY_SECONDS,
        }
        for setting, size, counted in caller.account.budgets(user)
        if counted.unit == "cost" and (counted.user or not caller.reach.user)
    ]
