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


def in_lists(items: Iterable[T], size: int = 1000) -> Iterator[list[T]]:
    rest = iter(items)
    return iter(lambda: list(islice(rest, size)), [])


def in_order(items: Iterable[T], key: Callable[[T], bytes]) -> list[T]:
    """As `sorted`, which would hold the interpreter until it had finished."""
    runs = [sorted(run, key=key) for run in in_lists(items, SORTED_AT_ONCE)]
    return list(heapq.merge(*runs, key=key))
