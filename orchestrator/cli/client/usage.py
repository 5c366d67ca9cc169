"""fumehood usage"""

import re
from decimal import Decimal
from typing import Annotated, Any

import typer

app = typer.Typer()


def _amount(text: str) -> float:
    if not (found := re.fullmatch(r"\s*\$?\s*([0-9]{0,9}\.?[0-9]{1,9})\s*", text)) or not float(found[1]):
        raise typer.BadParameter("give US dollars above zero, such as 2 or 0.50")
    return float(found[1])


MaxCost = Annotated[
    float | None, typer.Option(parser=_amount, metavar="USD", help="Stop the task before it costs more than this.")
]


def cost_text(cost: dict[str, Any]) -> str:
    if cost["usd"] is None:
        return f"unknown ({_dollars(cost['counted_usd'])} counted)" if cost.get("counted_usd") else "unknown"
    return _dollars(cost["usd"]) + (" (estimated)" if cost["estimated"] else "")


def _dollars(usd: float) -> str:
    return "<$0.0001" if 0 < usd < 0.0001 else f"${Decimal(str(usd)):,.4f}"
