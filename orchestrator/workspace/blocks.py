"""A transcript is compared block by block, so that only what it has gained is sent and stored.

That serves a log, which grows at its end, and a database, whose pages change in place. No I/O.
"""

import hashlib
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from typing import NamedTuple

from msgspec.structs import replace

from orchestrator.workspace.manifest import Entry, Piece, joined
from sandbox_agent import records
from sandbox_agent.link import Violation
from sandbox_agent.records import BLOCK_BYTES

_DIGEST_BYTES = len(records.NO_DIGEST)
_HELD = ""  # As a piece's pack: the file as it was.


class Held(NamedTuple):
    """A file as it is stored."""

    pieces: tuple[Piece, ...] = ()
    size: int = 0
    digests: bytes = b""  # Of its blocks, end to end. The last may be short.

    def digest(self, number: int) -> bytes:
        return self.digests[number * _DIGEST_BYTES : (number + 1) * _DIGEST_BYTES]

    def offer(self) -> bytes:
        """The requests that tell the agent which blocks it may leave out."""
        return b"".join(records.WANTED.pack(self.digest(number), 0) for number in range(self.size // BLOCK_BYTES))


class Saved(NamedTuple):
    entry: Entry
    digests: bytes
    keeps_end: bool  # The file's last block, as it was, is still in its place.


def digests_of(chunks: Iterable[bytes]) -> bytes:
    return b"".join(hashlib.sha256(block).digest() for block in _blocks(chunks) if block)


def save(entry: Entry, held: Held, chunks: Iterable[bytes | None], write: Callable[[bytes], Piece]) -> Saved:
    """None stands for a whole block of `held`. If the agent is wrong about that, its own file is saved wrong."""
    runs, digests, size, keeps_end = [], bytearray(), 0, not held.size
    for number, block in enumerate(_blocks(chunks)):
        known, kept = held.digest(number), max(0, min(BLOCK_BYTES, held.size - size))
        if block is None and kept < BLOCK_BYTES:
            raise Violation("it sent a malformed checkpoint")
        digest = known if block is None else hashlib.sha256(block).digest()
        if block and digest != known and not (kept < len(block) and hashlib.sha256(block[:kept]).digest() == known):
            kept = 0
        runs.append(Piece(_HELD, size, kept))
        if block and block[kept:]:
            runs.append(write(block[kept:]))
        keeps_end |= bool(kept) and size + kept == held.size
        digests += digest
        size += len(block) if block else BLOCK_BYTES
    # Not SHA-256, which needs every byte, and under which a file of these digests would pass for this one.
    entry = replace(entry, size=size, digest=hashlib.blake2s(digests).digest())
    return Saved(entry.placed(_resolved(joined(runs), held.pieces)), bytes(digests), keeps_end)


def _blocks(chunks: Iterable[bytes | None]) -> Iterator[bytes | None]:
    rest = b""
    for chunk in chunks:
        if chunk is None:
            if rest:
                raise Violation("it sent a malformed checkpoint")
            yield None
            continue
        data = rest + chunk
        whole = len(data) - len(data) % BLOCK_BYTES
        yield from (data[at : at + BLOCK_BYTES] for at in range(0, whole, BLOCK_BYTES))
        rest = data[whole:]
    if rest:
        yield rest


def _resolved(runs: list[Piece], held: tuple[Piece, ...]) -> Iterator[Piece]:
    ends = list(accumulate(piece.size for piece in held))
    for pack, at, size in runs:
        if pack != _HELD:
            yield Piece(pack, at, size)
            continue
        end = at + size
        while at < end:
            piece, piece_end = held[number := bisect_right(ends, at)], ends[number]
            yield Piece(piece.pack, piece.offset + piece.size - (piece_end - at), min(end, piece_end) - at)
            at = piece_end
