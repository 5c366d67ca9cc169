"""Who may open a tenant's share links, and for how long."""

from orchestrator.settings.section import Section


class LinkSettings(Section):
    pass
