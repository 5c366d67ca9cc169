"""Times as a person writes and reads them."""

import re
import time
from datetime import UTC, datetime

import typer

_UNITS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 7 * 86400, "year": 365 * 86400}
_SPELLINGS = {spelling: seconds for unit, seconds in _UNITS.items() for spelling in (unit, f"{unit}s", unit[0])}
_LATEST = datetime(9999, 1, 1, tzinfo=UTC).timestamp()


def seconds_from_now(text: str, option: str) -> int:
    """Of a length of time, or until a date. One with no zone is in UTC."""
    written, now = text.strip(), int(time.time())
    if (length := re.fullmatch(r"([0-9]{1,12}) *([a-z]+)", written.lower())) and length[2] in _SPELLINGS:
        seconds = int(length[1]) * _SPELLINGS[length[2]]
    else:
        try:
            moment = datetime.fromisoformat(written.upper())
        except ValueError:
            advice = "give a length of time such as 12h, 90d or 1y, or a date such as 2031-01-31 or 2031-01-31T18:00Z"
            raise typer.BadParameter(advice, param_hint=option) from None
        seconds = int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()) - now
    if not now < now + seconds < _LATEST:
        raise typer.BadParameter(f"that is {'too far' if seconds > 0 else 'not'} in the future", param_hint=option)
    return seconds


def in_utc(seconds: int | None) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M}Z" if seconds else ""
