"""One turn's part in the budgets that turns share: what it holds, and what it has spent and not yet stored."""

from orchestrator.store import budgets, usage
from orchestrator.store.budgets import Amount, Counted
from orchestrator.store.database import Database, StoreUnavailable, Transaction
from orchestrator.store.usage import Tally
from orchestrator.tenants.budgets import Account, Budget, today

Calls = dict[str, Tally]  # By model.


class Tab:
    """The store has the last word, since other turns spend too. What it last said only serves to choose a cap."""

    def __init__(self, db: Database, account: Account, response_id: str, user: str | None, harness_id: str) -> None:
        self.held = Amount()  # By its open calls.
        self._db = db
        self._account = account
        self._response_id = response_id
        self._user = user
        self._harness_id = harness_id
        self._unstored: Calls = {}
        self._unstored_sum = Amount()
        self._spent: dict[Counted, int] = {}

    @property
    def owed(self) -> Amount:
        """What other turns have to leave for it. Another thread reads it, so charge a call before its hold ends."""
        return self.held + self._unstored_sum

    def left(self) -> dict[Budget, int]:
        """What others hold is not taken off."""
        return {each: each.size - self._spent.get(each.counted, 0) for each in self._account.budgets(self._user)}

    async def reserve(self, likely: Amount, most: Amount) -> bool:
        """Holds `most`, if every budget has room. A call that might not fit goes alone, so only one can pass it."""
        shared, owed, tenant = self._account.budgets(self._user), self.owed, self._account.name

        def write(tx: Transaction) -> tuple[bool, dict[Counted, int]]:
            spent = {each.counted: budgets.spent(tx, tenant, each.counted) for each in shared}
            others = {
                user: budgets.reserved_by_others(tx, tenant, self._response_id, user)
                for user in dict.fromkeys(each.user for each in spent)
            }

            def has_room(budget: Budget) -> bool:
                unit, taken = budget.counted.unit, others[budget.counted.user] + owed
                needed = taken + most if taken.of(unit) else likely
                return spent[budget.counted] + needed.of(unit) <= budget.size

            fits = all(map(has_room, shared))
            # Also if not: the turn's progress may have been stored with more, and others would wait for that.
            is_running = budgets.reserve(tx, self._response_id, owed + most if fits else owed)
            return fits and is_running, spent

        self.held += most  # Already, or progress that is stored meanwhile would give it back.
        is_granted = not shared
        try:
            if shared:
                is_granted, spent = await self._db.write(write)
                self._spent = {each: max(count, self._spent.get(each, 0)) for each, count in spent.items()}
        except StoreUnavailable:
            pass
        finally:
            if not is_granted:
                self.held -= most
        return is_granted

    def charge(self, model: str, call: Tally) -> None:
        amount = Amount(call.tokens, call.cost)
        self._unstored_sum += amount
        self._unstored[model] = self._unstored.get(model, Tally()).plus(call)
        for each in self._spent:
            self._spent[each] += amount.of(each.unit)

    def take(self) -> Calls:
        taken, self._unstored, self._unstored_sum = self._unstored, {}, Amount()
        return taken

    def record(self, tx: Transaction, taken: Calls) -> None:
        """The same write has to lower the turn's reservation to what is then `owed`."""
        for model, tally in taken.items():
            usage.record(tx, self._account.name, today(), self._user, self._harness_id, model, tally)
