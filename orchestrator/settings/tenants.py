"""What one tenant may use. An unset budget is no limit."""

from typing import Annotated

from pydantic import AfterValidator, Field, PositiveInt, SecretStr

from orchestrator.settings.approvals import TenantApprovalSettings
from orchestrator.settings.audit import TenantAuditSettings
from orchestrator.settings.links import LinkSettings
from orchestrator.settings.money import MoneyBudgets
from orchestrator.settings.section import Section, Size
from orchestrator.settings.web import HeaderValue
from orchestrator.settings.webhooks import Receivers

DEFAULT_TENANT = "default"
DEFAULT_POLICY = "default"


def _not_empty(key: SecretStr) -> SecretStr:
    if not key:
        raise ValueError("the key is empty; remove it if this tenant should use the operator's")
    return key


class TenantSettings(Section):
    egress: tuple[str, ...] = ()  # Policies that its harnesses may choose, besides `default`.
    provider_keys: dict[str, Annotated[HeaderValue, AfterValidator(_not_empty)]] = Field(default={})
    own_keys_only: bool = False
    concurrent_tasks: PositiveInt | None = None  # Unset, tenants get equal shares of the host.
    requests_per_minute: PositiveInt | None = None
    stored_bytes: Size | None = None
    tokens_per_day: PositiveInt | None = None
    tokens_per_task: PositiveInt | None = None
    money: MoneyBudgets = MoneyBudgets()
    approvals: TenantApprovalSettings = TenantApprovalSettings()
    audit: TenantAuditSettings = TenantAuditSettings()
    links: LinkSettings = LinkSettings()
    webhooks: Receivers = Receivers()

    @property
    def policies(self) -> tuple[str, ...]:
        """The egress policies that it may use."""
        return (DEFAULT_POLICY, *self.egress)
