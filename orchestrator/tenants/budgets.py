"""What each tenant has spent, against what it may.

The store has the last word, since other replicas spend too. What this server remembers only lets it refuse early.
"""

import asyncio
import math
import time
from contextlib import suppress
from datetime import date, timedelta
from typing import NamedTuple

from orchestrator.protocol.errors import UhpError, rate_limited
from orchestrator.protocol.money import billionths
from orchestrator.settings.tenants import TenantSettings
from orchestrator.store import budgets, charges
from orchestrator.store.budgets import Counted, Requests
from orchestrator.store.database import Database, StoreUnavailable, Transaction
from orchestrator.tenants.contest import Contest

DAY_SECONDS = 86400
EPOCH = date(1970, 1, 1)


class Budget(NamedTuple):
    """One that turns share."""

    setting: str
    size: int
    counted: Counted


def today() -> int:
    return int(time.time()) // DAY_SECONDS


def month_of(day: int) -> range:
    first = (EPOCH + timedelta(day)).replace(day=1)
    return range((first - EPOCH).days, ((first + timedelta(31)).replace(day=1) - EPOCH).days)


def take_one(allowance: float, seconds_since: float, rate: int, who: str, limit: str) -> float:
    """A token bucket that holds a minute's worth."""
    allowance = min(rate, allowance + seconds_since * rate / 60)
    if allowance < 1:
        raise rate_limited(f"{who} may make {rate} requests a minute", limit, math.ceil((1 - allowance) * 60 / rate))
    return allowance - 1


class Account:
    def __init__(self, name: str, settings: TenantSettings, db: Database) -> None:
        self.name = name
        self.settings = settings
        self.running_tasks = 0  # On this server.
        self.contest = Contest()
        self.computing = asyncio.Lock()  # Its patches and listings take one thread between them.
        self._db = db
        self._requests: Requests | None = None

    async def admit_request(self) -> None:
        """A flood costs no writes. On a full disk this server's count has to do, so that a tenant can still delete."""
        if self.settings.requests_per_minute:
            self._requests = self._one_less(self._requests)
            with suppress(StoreUnavailable):
                await self._db.write(self._count_request)

    def _count_request(self, tx: Transaction) -> None:
        budgets.set_requests(tx, self.name, self._one_less(budgets.requests(tx, self.name)))

    def _one_less(self, requests: Requests | None) -> Requests:
        rate, now = self.settings.requests_per_minute or 0, time.time()
        left, then = requests or (rate, now)
        now = max(now, then)  # Clocks differ, and are set back.
        return Requests(take_one(left, now - then, rate, "This tenant", "requests_per_minute"), now)

    def start_task(self, fair_share: int | None) -> None:
        self._require_room(
            self.running_tasks + self.contest.kept_for_queue, self.settings.concurrent_tasks or fair_share
        )
        self.running_tasks += 1

    def has_place_for_queue(self, fair_share: int | None, foreground_seconds: float) -> bool:
        most = self.settings.concurrent_tasks or fair_share or math.inf
        return self.running_tasks + self.contest.kept_for_foreground(foreground_seconds) < most

    def require_place_in(self, tx: Transaction) -> None:
        if tasks := self.settings.concurrent_tasks:
            self._require_room(budgets.running_tasks(tx, self.name), tasks)

    def _require_room(self, running: int, limit: int | None) -> None:
        if limit and running >= limit:
            raise self.contest.refuse(rate_limited(f"This tenant may run {limit} tasks at once", "concurrent_tasks", 1))

    def require_room_in(self, tx: Transaction) -> None:
        """Call it in the write that admits a task or a build, before adding its rows."""
        self.require_place_in(tx)
        self._require_left(tx, [each for each in self.budgets(None) if each.counted.unit == "tokens"])

    def end_task(self) -> None:
        self.running_tasks -= 1

    def budgets(self, user: str | None) -> list[Budget]:
        """Those that a task of that user's counts in now, the longer periods first."""
        money, day, found = self.settings.money, today(), []
        named = {f"money.users.{user}": money.users[user]} if user in money.users else {}
        for key, days in (("usd_per_month", month_of(day)), ("usd_per_day", range(day, day + 1))):
            if (usd := getattr(money, key)) is not None:
                found.append(Budget(f"money.{key}", billionths(usd), Counted("cost", days)))
            for table, sizes in (named | {"money.each_user": money.each_user}).items() if user else ():
                if (usd := getattr(sizes, key)) is not None:
                    found.append(Budget(f"{table}.{key}", billionths(usd), Counted("cost", days, user)))
                    break
        if tokens := self.settings.tokens_per_day:
            found.append(Budget("tokens_per_day", tokens, Counted("tokens", range(day, day + 1))))
        return found

    async def require_funds(self, user: str | None) -> None:
        if shared := self.budgets(user):
            await self._db.read(lambda tx: self._require_left(tx, shared))

    def _require_left(self, tx: Transaction, shared: list[Budget]) -> None:
        for setting, size, counted in shared:
            if budgets.spent(tx, self.name, counted) >= size:
                what = "tokens" if counted.unit == "tokens" else "budget"
                explanation = f"has used its {what} for {'today' if len(counted.days) == 1 else 'this month'}"
                wait = counted.days.stop * DAY_SECONDS - int(time.time())
                raise _exhausted(explanation, setting, wait, counted.user)

    async def storage_left(self) -> float:
        return await self._db.read(self.storage_left_in) if self.settings.stored_bytes else math.inf

    def storage_left_in(self, tx: Transaction) -> float:
        if not self.settings.stored_bytes:
            return math.inf
        return self.settings.stored_bytes - charges.stored_bytes(tx, self.name)

    async def require_storage(self, size: int) -> None:
        if size >= await self.storage_left():
            raise self.storage_refusal()

    def require_storage_in(self, tx: Transaction, left_before: float = 0) -> None:
        """Call it last in a write that adds something: there, saves that ran side by side come one at a time.

        With `left_before`, a change that takes no more room is allowed even past the budget.
        """
        if self.storage_left_in(tx) < min(0, left_before):
            raise self.storage_refusal()

    async def hold_storage(self, owner: str, size: int) -> bool:
        """Whether there is room. The write that records the content drops the charge."""

        def hold(tx: Transaction) -> None:
            charges.put(tx, self.name, owner, "saving", size)
            self.require_storage_in(tx)

        try:
            if size and self.settings.stored_bytes:
                await self._db.write(hold)
        except UhpError:
            return False
        return True

    def storage_refusal(self) -> UhpError:
        limit = f"may store {self.settings.stored_bytes} bytes, so delete sessions or files first"
        return _exhausted(limit, "stored_bytes", None)

    def unsaved_refusal(self, share: int) -> UhpError:
        advice = "leave its shells and forwarded ports, or shrink or delete its sessions whose files could not be saved"
        message = f"This tenant may hold {share} sandboxes, so {advice}"
        return rate_limited(message, "concurrent_tasks", 0)  # Waiting would not help.


def _exhausted(explanation: str, limit: str, retry_after: int | None, user: str | None = None) -> UhpError:
    message = f"{f'The user {user}' if user else 'This tenant'} {explanation} ({limit})."
    return UhpError("quota_exhausted", message, detail={"limit": limit}, retry_after=retry_after)
