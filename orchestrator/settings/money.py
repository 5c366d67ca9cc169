"""Prices, and budgets in money. All are in US dollars."""

from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from orchestrator.settings.people import user_name
from orchestrator.settings.section import Section

BILLION = 10**9
MAX_USD = 10**9  # In billionths, it fits a database's integer.
SCRIPTED = "scripted"  # In `[prices]`, the provider of the scripted model's own names.

Usd = Annotated[Decimal, Field(ge=0, le=MAX_USD, decimal_places=9)]
Rate = Annotated[Decimal, Field(ge=0, le=10_000, decimal_places=9)]
PaidTool = Literal["web_search", "file_search", "code_execution"]


class Rates(Section):
    """For a million tokens."""

    input: Rate
    output: Rate
    cache_read: Rate | None = None  # Unset, these two cost as much as other input.
    cache_write: Rate | None = None
    cache_write_1h: Rate | None = None


class LongRates(Rates):
    above: PositiveInt  # A call with more input tokens than this has these rates for all its tokens.


class ModelRates(Rates):
    long: LongRates | None = None

    @model_validator(mode="after")
    def _both_or_neither(self) -> Self:
        for name in Rates.model_fields if self.long else ():
            if (getattr(self, name) is None) != (getattr(self.long, name) is None):
                raise ValueError(f"set both {name} and long.{name}, or neither")
        return self


class ProviderPrices(Section):
    list: Annotated[str, Field(min_length=1)] | None = None  # Whose list prices apply, by the library's name.
    factor: Annotated[Decimal, Field(gt=0, le=100, decimal_places=9)] = Decimal(1)  # Of list prices.
    tools: dict[PaidTool, Rate] = Field(default={})  # For one use.
    models: dict[str, ModelRates] = Field(default={})


PriceSettings = dict[str, ProviderPrices]  # By provider.


def price_problems(prices: PriceSettings, models: Mapping[str, list[str]]) -> Iterator[str]:
    """`models` has each provider's. Under a misspelt name, a price would leave another in force."""
    for provider, own in prices.items():
        if provider not in (*models, SCRIPTED):
            yield f"prices.{provider}: there is no such provider"
        for model in own.models if provider in models else ():
            if model not in models[provider]:
                yield f"prices.{provider}.models.{model}: that provider has no such model"


class PeriodBudgets(Section):
    usd_per_day: Usd | None = None
    usd_per_month: Usd | None = None


class MoneyBudgets(PeriodBudgets):
    usd_per_task: Usd | None = None
    each_user: PeriodBudgets = PeriodBudgets()
    users: dict[str, PeriodBudgets] = Field(default={})  # What one leaves unset is as in `each_user`.

    @field_validator("users", mode="before")
    @classmethod
    def _as_stored(cls, users: Any) -> Any:
        if not isinstance(users, dict):
            return users
        folded = {user_name(name): budgets for name, budgets in users.items()}
        if len(folded) < len(users):
            raise ValueError("a user is named twice")
        return folded
