"""Money is counted in whole billionths of a US dollar, and becomes a JSON number only to be shown."""

from decimal import Decimal

from orchestrator.protocol.answers.responses import Cost
from orchestrator.settings.money import BILLION

COST = "fumehood_cost"  # Not in `metadata`, where OpenAI's clients expect only strings.
MAX_COST = "fumehood_max_cost_usd"
UNKNOWN_PRICE = "fumehood_price_unknown"


def billionths(usd: Decimal | float) -> int:
    return int(Decimal(str(usd)) * BILLION)


def dollars(cost: int) -> float:
    """Below a million dollars, its JSON has exactly the digits of `cost`."""
    return cost / BILLION


def cost_json(cost: int, unpriced_calls: int, estimated_calls: int) -> Cost:
    if unpriced_calls:
        return {"usd": None, "estimated": bool(estimated_calls), "counted_usd": dollars(cost)}
    return {"usd": dollars(cost), "estimated": bool(estimated_calls)}
