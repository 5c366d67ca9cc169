"""How many tasks may wait for room, and for how long."""

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat

from orchestrator.settings.section import Section


class QueueSettings(Section):
    tasks_per_tenant: NonNegativeInt = 5000
    tasks_per_user: NonNegativeInt = 1000  # A tenant's keys without a user count as one.
    wait_seconds: PositiveFloat = 24 * 3600
    foreground_seconds: NonNegativeFloat = 30  # How long a place is kept for a foreground task that was refused.
