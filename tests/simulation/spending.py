"""Whatever the faults, each call that a response was charged for is in the usage, once."""

from orchestrator.settings.money import ProviderPrices
from tests.simulation.server import query


def prices(model):
    return {"simulated": ProviderPrices(models={model: {"input": 3, "output": 15}})}


def check_spending(world):
    [(by_day, in_usage)] = query(
        world.folder, "SELECT (SELECT coalesce(sum(cost), 0) FROM tokens), (SELECT coalesce(sum(cost), 0) FROM usage)"
    )
    # A deleted turn's end may not have been seen, and one that was given up has no cost.
    costs = [task.final and task.final["fumehood_cost"]["usd"] for task in world.clients.tasks if task.id]
    is_all = None not in costs and not any(task.may_exist and not task.id for task in world.clients.tasks)
    charged = sum(round(usd * 10**9) for usd in costs if usd)
    agrees = by_day == in_usage and (charged == in_usage if is_all else charged <= in_usage)
    world.expect(agrees, "the usage agrees with the responses' costs", by_day, in_usage, charged)
