"""How many tasks may wait for room, and for how long."""

from orchestrator.settings.section import Section


class QueueSettings(Section):
    pass
