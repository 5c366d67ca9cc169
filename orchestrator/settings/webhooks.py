"""Where calls may be sent, and how often they are tried."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from orchestrator.settings.gateway import AddressRange
from orchestrator.settings.section import Section
from orchestrator.settings.web import HostPattern

LONGEST_WAIT_SECONDS = 3600


class Receivers(Section):
    """A tenant's add to those of the whole server. The defaults allow none."""

    hosts: tuple[Literal["*"] | HostPattern, ...] = ()
    private_addresses: tuple[AddressRange, ...] = ()


class WebhookSettings(Receivers):
    timeout_seconds: float = Field(default=10, gt=0, le=300)
    retry_seconds: float = Field(default=5, gt=0, le=LONGEST_WAIT_SECONDS)
    retry_hours: NonNegativeFloat = 72
    keep_days: float = Field(default=7, gt=0, le=3650)
    per_user: PositiveInt = 10
    per_tenant: PositiveInt = 100
    calls_per_endpoint: PositiveInt = 4
    calls_per_tenant: PositiveInt = 32
