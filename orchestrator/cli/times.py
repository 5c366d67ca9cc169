"""Times in options and in tables."""

import time
from datetime import UTC, datetime

import typer

from orchestrator.protocol.times import moment

_LATEST = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


def expiry(text: str) -> float:
    """The value of `--expires`, in Unix seconds."""
    try:
        if (at := moment(text, ahead=True)) < _LATEST and at > time.time():
            return at
        problem = f"that is {'too far' if at >= _LATEST else 'not'} in the future"
    except ValueError:
        problem = "give a length of time such as 12h, 90d or 1y, or a date such as 2031-01-31 or 2031-01-31T18:00Z"
    raise typer.BadParameter(problem, param_hint="--expires")


def in_utc(seconds: int | None) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M}Z" if seconds else ""
