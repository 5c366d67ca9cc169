"""Who may open a tenant's share links, and for how long."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from orchestrator.settings.section import Section

DAY_SECONDS = 86400


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _never(value: Any) -> Any:
    return None if _lower(value) == "never" else value


class LinkSettings(Section):
    access: Annotated[Literal["anyone", "signed-in", "off"], BeforeValidator(_lower)] = "anyone"
    expire_days: Annotated[Annotated[float, Field(gt=0, le=36500)] | None, BeforeValidator(_never)] = 30

    @property
    def seconds(self) -> int | None:
        """The longest that a new link may last."""
        return None if self.expire_days is None else max(1, round(self.expire_days * DAY_SECONDS))
