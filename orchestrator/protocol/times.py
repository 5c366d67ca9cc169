"""The ends of a span of time, as people and programs write them."""

import re
import time
from contextlib import suppress
from datetime import UTC, datetime

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400, "y": 365 * 86400}


def moment(text: str, *, is_end: bool = False, ahead: bool = False) -> float:
    """In Unix seconds. Raises `ValueError`.

    As an end, a date stands for the end of that day. A length of time counts back from now, or with `ahead` on.
    """
    text = text.strip()
    if re.fullmatch(r"0|[0-9]{9,11}(\.[0-9]{1,9})?", text):  # Not 20270131, nor milliseconds.
        return float(text)
    if length := re.fullmatch(r"([0-9]{1,6}) ?([smhdwy])", text.lower()):
        return time.time() + (1 if ahead else -1) * int(length[1]) * _UNITS[length[2]]
    if written := re.fullmatch(r"[0-9]{4}-[0-9]{2}-[0-9]{2}([T ][0-9]{2}:.+)?", text.upper()):
        with suppress(ValueError):
            # In a query string, a plus that was not escaped arrives as a space.
            at = datetime.fromisoformat(re.sub(r"(:[0-9.]+) (?=[0-9])", r"\1+", written[0]))
            return at.replace(tzinfo=at.tzinfo or UTC).timestamp() + _UNITS["d"] * (is_end and not written[1])
    raise ValueError("expected a time such as 2027-01-31, 2027-01-31T09:30:00Z, 24h (ago) or Unix seconds")
