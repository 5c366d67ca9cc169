"""Small pieces of a download, gathered: each one that is handed out crosses threads."""

from collections.abc import Iterable, Iterator

BATCH_BYTES = 256 * 1024


def batched(pieces: Iterable[bytes]) -> Iterator[bytes]:
    batch = bytearray()
    for piece in pieces:
        batch += piece
        if len(batch) >= BATCH_BYTES:
            yield bytes(batch)
            batch.clear()
    yield bytes(batch)
