"""A client's choice of an egress policy and of approval rules."""

from collections.abc import Sequence

from orchestrator.gateway.holds.names import unenforceable
from orchestrator.gateway.interface import Grant
from orchestrator.protocol.errors import UhpError
from orchestrator.settings.approvals import ApprovalRule
from orchestrator.settings.tenants import TenantSettings


def require_policy(tenant: TenantSettings, wanted: str, code: str) -> None:
    if wanted and wanted not in tenant.policies:
        message = f"fumehood_egress should be one of this tenant's: {', '.join(tenant.policies)}."
        raise UhpError(code, message, param="fumehood_egress", status=422)


def require_enforceable(rules: Sequence[ApprovalRule], grant: Grant) -> None:
    if problem := unenforceable(rules, grant):
        raise UhpError("fumehood_approval_unenforceable", problem, param="fumehood_approvals", status=422)
