"""The audit record: a keyed hash chain for each session, and one for each tenant's other actions."""

from orchestrator.tenants.audit.chains import Audit, Recorder, TurnPlan, tenant_chain
from orchestrator.tenants.audit.who import OPERATOR, SERVER, Who

__all__ = ["OPERATOR", "SERVER", "Audit", "Recorder", "TurnPlan", "Who", "tenant_chain"]
