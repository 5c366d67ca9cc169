"""A request that gets an error, in terms that each vendor puts in its own shape."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass
class Refusal(Exception):
    status: int
    message: str
    # The vendor's name for the cause, and the field at fault.
    code: str | None = None
    param: str | None = None
    details: Sequence[object] = ()
    # The seconds that the caller is told to wait.
    wait: float | None = None
    # A streamed request hears of it inside a 200.
    in_stream: bool = False
