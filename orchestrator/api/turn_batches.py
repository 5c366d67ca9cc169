"""A session's turns, read a few at a time, so that a long one is never in memory whole."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from orchestrator.api.callers import Caller
from orchestrator.api.listings import each
from orchestrator.store import listings
from orchestrator.store.database import Transaction
from orchestrator.store.tables import ResponseRow

T = TypeVar("T")
_BYTES_AT_ONCE = 256 * 1024


def each_turn(
    caller: Caller, session_id: str, sizes: Sequence[tuple[str, int]], view: Callable[[Transaction, ResponseRow], T]
) -> Iterator[list[T]]:
    """Blocks. `sizes` has the id and the stored bytes of each turn that is wanted."""
    batches: list[list[str]] = [[]]
    total = 0
    for response_id, size in sizes:
        if (total := total + size) > _BYTES_AT_ONCE:
            batches.append([])
            total = size
        batches[-1].append(response_id)
    return each(caller, batches, lambda tx, ids: [view(tx, row) for row in listings.turns(tx, session_id, ids)])
