"""Prices, and budgets in money."""

from orchestrator.settings.section import Section


class PriceSettings(Section):
    pass


class MoneyBudgets(Section):
    pass
