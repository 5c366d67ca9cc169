"""Refuses a task that a budget or an approval rule could not hold, before it has a sandbox."""

from collections.abc import Mapping, Sequence

from orchestrator.gateway.holds.rules import Rules
from orchestrator.gateway.interface import Offer
from orchestrator.gateway.prices import Prices, paid_tools
from orchestrator.harnesses import vendors
from orchestrator.harnesses.policies import require_enforceable
from orchestrator.pool.blueprint import Blueprint
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.money import MAX_COST, UNKNOWN_PRICE, billionths
from orchestrator.settings.approvals import ApprovalRule
from orchestrator.settings.server import Settings
from orchestrator.tenants.budgets import Account


def require_enforceable_rules(
    settings: Settings, own: Sequence[ApprovalRule], blueprint: Blueprint, check: str
) -> None:
    require_enforceable(rules := (*settings.approval_rules(blueprint.tenant), *own), blueprint.grant)
    # Sending it is the sender's own yes.
    if check and (need := Rules(rules, blueprint.grant).for_command(check)) and need.other_person:
        message = f"The check needs another person's approval ({need.rule}): have the agent run it instead."
        raise UhpError("fumehood_other_person_required", message, param="fumehood_check")


async def require(
    settings: Settings,
    account: Account,
    user: str | None,
    blueprint: Blueprint,
    offers: Mapping[str, Offer],
    max_usd: float | None,
) -> None:
    vendors.require_no_limit(blueprint, account, user)
    await account.require_funds(user)
    prices = Prices(settings)
    shared = [each.setting for each in account.budgets(user) if each.counted.unit == "cost"]
    budget = next(iter([*task_budgets(account, max_usd), *shared]), None)
    for name, offer in offers.items():
        await prices.prepare(offer)
        if not budget:
            continue
        if not (tariff := prices.of(offer)):
            raise _refusal(budget, name, f'{prices.setting_of(offer)}.models."{name}"')
        for tool in paid_tools(blueprint.grant.policy.provider_tools, blueprint.profile.wire):
            if tariff.of_tool(tool) is None:
                raise _refusal(budget, f"{tool} on {name}", f"{prices.setting_of(offer)}.tools.{tool}")


def task_budgets(account: Account, own: float | None) -> dict[str, int]:
    """In money, by the setting or the field that gives each."""
    given = {"money.usd_per_task": account.settings.money.usd_per_task, MAX_COST: own}
    return {name: billionths(usd) for name, usd in given.items() if usd is not None}


def unpriced(budget: str, what: str, setting: str) -> str:
    return f"The price of {what} is unknown, so it cannot be held to {budget}: the operator should set {setting}."


def _refusal(budget: str, what: str, setting: str) -> UhpError:
    detail = {"limit": budget, "setting": setting}
    return UhpError(UNKNOWN_PRICE, unpriced(budget, what, setting), param="model", detail=detail, status=422)
