"""What has been spent."""

from typing import Annotated, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from orchestrator.protocol.answers.common import Count, Seconds
from orchestrator.protocol.answers.responses import Cost

Day = Annotated[str, Field(description="YYYY-MM-DD, in UTC.")]


class Spent(TypedDict):
    """It has the fields that it is grouped by."""

    user: NotRequired[Annotated[str | None, Field(description="Null for keys with no user.")]]
    harness: NotRequired[str | None]
    harness_name: NotRequired[Annotated[str | None, Field(description="Null once it is deleted.")]]
    model: NotRequired[str]
    day: NotRequired[Day]
    calls: Count
    input_tokens: Count
    output_tokens: Count
    cache_read_tokens: Count
    cache_write_tokens: Count
    reasoning_tokens: Count
    unpriced_calls: Count
    estimated_calls: Count
    cost: Cost


class BudgetLeft(TypedDict):
    limit: Annotated[str, Field(description="Its setting.")]
    user: Annotated[str | None, Field(description="Null for the tenant's.")]
    usd: float
    left_usd: float
    resets_at: Seconds


class UsageReport(TypedDict):
    object: Literal["list"]
    since: Day
    until: Day
    data: list[Spent]
    has_more: bool
    next_cursor: str | None
    total: Annotated[Spent, Field(description="Of all pages.")]
    budgets: list[BudgetLeft]
