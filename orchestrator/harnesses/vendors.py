"""A base whose CLI talks to its vendor's cloud. The gateway lends it the key, and sees nothing of its model."""

from typing import get_args

from orchestrator.gateway.origins.rules import OF_THE_BASE
from orchestrator.harnesses.config import HarnessConfig
from orchestrator.pool.blueprint import Blueprint
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.task import TaskRequest
from orchestrator.settings.bases import Profile
from orchestrator.settings.gateway import EgressPolicy, ProviderTool
from orchestrator.settings.providers import Model
from orchestrator.settings.server import Settings
from orchestrator.tenants.budgets import Account

MODEL = Model(name="vendor-default")  # Whichever the vendor runs.
_UNENFORCED = {
    "models": "a choice of model or effort",
    "token_budgets": "a budget of tokens",
    "money_budgets": "a budget in money",
    "step_budgets": "a budget of steps",
    "provider_tools": "a ban on the vendor's own tools",
    "disabled_tools": "a ban on a tool",
    "command_approvals": "an approval of a command or a tool",  # gateway/holds/names.py refuses these.
}


def unenforced(profile: Profile) -> list[str]:
    return [] if profile.wire else list(_UNENFORCED)


def serves(settings: Settings, base: str, tenant: str) -> bool:
    own = settings.tenants.get(tenant)
    return own is not None and tenant in settings.bases[base].tenants and not own.own_keys_only


def egress_of(settings: Settings, policy: str, base: str, tenant: str) -> EgressPolicy:
    """The policy, with the base's origins ahead of its own rules. An environment's job has no base."""
    egress, origins = settings.egress[policy], settings.bases[base].origins if base else None
    if not (origins and serves(settings, base, tenant)):
        return egress
    return egress.model_copy(update={"api": {OF_THE_BASE + name: rule for name, rule in origins.items()} | egress.api})


def require_enforceable(blueprint: Blueprint, config: HarnessConfig, request: TaskRequest) -> None:
    if blueprint.profile.wire:
        return
    for kind, param, is_wanted in (
        ("models", "reasoning.effort", request.reasoning and request.reasoning.effort),
        ("models", "reasoning_effort", config.reasoning_effort),
        ("token_budgets", "max_output_tokens", request.max_output_tokens),
        ("money_budgets", "fumehood_max_cost_usd", request.fumehood_max_cost_usd is not None),
        ("step_budgets", "max_step", request.max_step or config.max_step),
        ("disabled_tools", "fumehood_tools", request.fumehood_tools is False),
    ):
        if is_wanted:
            raise _refusal(blueprint, kind, f"leave out {param}", param)


def require_no_limit(blueprint: Blueprint, account: Account, user: str | None) -> None:
    """The operator's and the harness's, which may have changed while a task was queued."""
    if blueprint.profile.wire:
        return
    if blueprint.setup.disabled_tools:
        raise _refusal(blueprint, "disabled_tools", "leave out disabled_tools", "disabled_tools")
    tenant, grant = account.settings, blueprint.grant
    budgets = {each.setting: each.counted.unit for each in account.budgets(user)}
    budgets |= {"tokens_per_task": "tokens"} if tenant.tokens_per_task else {}
    budgets |= {"money.usd_per_task": "cost"} if tenant.money.usd_per_task is not None else {}
    for setting, unit in budgets.items():
        raise _refusal(
            blueprint, "token_budgets" if unit == "tokens" else "money_budgets", f"this tenant has {setting}"
        )
    if banned := [tool for tool in get_args(ProviderTool) if tool not in grant.policy.provider_tools]:
        cause = f"provider_tools of the egress policy '{grant.policy_name}' lacks {', '.join(banned)}"
        raise _refusal(blueprint, "provider_tools", cause, "fumehood_egress")


def _refusal(blueprint: Blueprint, kind: str, cause: str, param: str | None = None) -> UhpError:
    message = f"{blueprint.base} runs on its vendor's cloud, so it cannot enforce {_UNENFORCED[kind]}: {cause}."
    detail = {"needed": kind, "unenforced": unenforced(blueprint.profile)}
    return UhpError("fumehood_unenforceable", message, param=param, detail=detail)
