"""What needs a person's yes."""

from orchestrator.settings.section import Section


class ApprovalSettings(Section):
    pass
