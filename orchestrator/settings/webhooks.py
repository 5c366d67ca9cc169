"""Where calls may be sent, and how often they are tried."""

from orchestrator.settings.section import Section


class WebhookSettings(Section):
    pass
