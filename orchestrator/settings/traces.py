"""Where traces go."""

from orchestrator.settings.section import Section


class TraceSettings(Section):
    pass
