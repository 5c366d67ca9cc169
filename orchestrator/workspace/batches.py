"""Work for a thread, in pieces of a size that suits the event loop."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TypeVar

T = TypeVar("T")
BATCH_BYTES = 256 * 1024
SORTED_AT_ONCE = 10_000


def batched(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Small pieces of a download, gathered: each one that is handed out crosses threads."""
    batch = bytearray()
    for piece in pieces:
        batch += piece
        if len(batch) >= BATCH_BYTES:
            yield bytes(batch)
            batch.clear()
    yield bytes(batch)


def in_order(items: Iterable[T], key: Callable[[T], bytes]) -> list[T]:
    """As `sorted`, which would hold the interpreter until it had finished."""
    rest, runs = iter(items), []
    while run := sorted(islice(rest, SORTED_AT_ONCE), key=key):
        runs.append(run)
    return list(heapq.merge(*runs, key=key))
