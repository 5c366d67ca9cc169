"""What the audit record keeps, and where else it goes."""

from orchestrator.settings.section import Section


class AuditSettings(Section):
    pass


class TenantAuditSettings(Section):
    pass
