"""Ordered, exactly-once frames over Docker's attach stream. No I/O; both ends use it.

Attach is a shared pipe, not a connection: around a re-attach it drops bytes, starts mid-frame and delivers stale
input late. So each frame has checksums, a number and the epoch of its attach, and is sent again until it is
acknowledged. A new epoch starts both directions afresh; `durable.py` carries what has to outlive that.
"""

import struct
from collections import deque
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple
from zlib import crc32

VERSION = 1
# Random for each sandbox and unknown to its workload, so a payload cannot pose as a frame.
MARKER_BYTES = 8
MAX_PAYLOAD = 128 * 1024
ACK_AFTER_SECONDS = 0.1
ACK_AFTER_BYTES = 1024 * 1024
FIRST_RESEND_SECONDS = 0.5
LAST_RESEND_SECONDS = 8.0

# marker, epoch, number, acknowledged, kind, channel, payload length, payload checksum
_HEADER = struct.Struct(f">{MARKER_BYTES}sQQQBIII")
_CHECKSUM = struct.Struct(">I")
_OVERHEAD = _HEADER.size + _CHECKSUM.size


class Violation(Exception):
    """The peer broke the protocol in a way that a lossy pipe cannot explain."""


class Kind(IntEnum):
    ACK = 0
    HELLO = 1
    OPEN = 2
    DATA = 3
    CREDIT = 4
    STORED = 5
    END = 6
    RESET = 7


class Frame(NamedTuple):
    kind: int
    channel: int
    payload: bytes


class Link:
    """The server gives a marker and an epoch. The agent gives neither and follows the newest hello."""

    def __init__(self, marker: bytes = b"", epoch: int = 0) -> None:
        self._follows = not marker
        self._marker = marker
        self._incoming = bytearray()
        self._searched = 0  # How much of a frame that is still arriving is known to hold no marker.
        self.discarded_bytes = 0
        self._restart(epoch)

    def _restart(self, epoch: int) -> None:
        self.epoch = epoch
        self.unacknowledged_bytes = 0
        self._unacknowledged: deque[bytes] = deque()
        self._unsent: list[bytes] = []
        self._acknowledged = 0
        self._received = 0
        self._owed_bytes = 0
        self._ack_at: float | None = None
        self._resend_at: float | None = None
        self._resend_after = FIRST_RESEND_SECONDS

    def send(self, kind: Kind, channel: int = 0, payload: bytes = b"") -> None:
        frame = self._encode(self._acknowledged + len(self._unacknowledged), kind, channel, payload)
        self._unacknowledged.append(frame)
        self.unacknowledged_bytes += len(frame)
        self._unsent.append(frame)

    def outgoing(self, now: float) -> bytes:
        """What to write next. Call it once the last result is written, so that resends cannot pile up."""
        frames, self._unsent = self._unsent, []
        if self._resend_at is not None and now >= self._resend_at:
            frames = list(self._unacknowledged)
            self._resend_at = None
            self._resend_after = min(self._resend_after * 2, LAST_RESEND_SECONDS)
        if self._unacknowledged and self._resend_at is None:
            self._resend_at = now + self._resend_after
        if self._owed_bytes and self._ack_at is None:
            self._ack_at = now + ACK_AFTER_SECONDS
        if self._ack_at is not None and (now >= self._ack_at or self._owed_bytes >= ACK_AFTER_BYTES):
            frames.append(self._encode(0, Kind.ACK, 0, b""))
        return b"".join(frames)

    @property
    def deadline(self) -> float | None:
        """When `outgoing` will have more to give even if nothing happens."""
        return min((at for at in (self._ack_at, self._resend_at) if at is not None), default=None)

    def receive(self, data: bytes) -> Iterator[Frame]:
        self._incoming += data
        if not self._marker and len(self._incoming) >= MARKER_BYTES:
            # The first bytes come from the server, before any workload exists.
            self._marker = bytes(self._incoming[:MARKER_BYTES])
        while self._marker and (parsed := self._next_intact()):
            epoch, number, acknowledged, frame = parsed
            if self._follows and epoch > self.epoch and frame.kind == Kind.HELLO:
                self._restart(epoch)
            if epoch != self.epoch:
                self.discarded_bytes += _OVERHEAD + len(frame.payload)
                continue
            self._forget_up_to(acknowledged)
            if frame.kind == Kind.ACK:
                continue
            self._owed_bytes += _OVERHEAD + len(frame.payload)
            if number == self._received:
                self._received += 1
                yield frame

    def _encode(self, number: int, kind: Kind, channel: int, payload: bytes) -> bytes:
        self._owed_bytes, self._ack_at = 0, None
        header = _HEADER.pack(
            self._marker, self.epoch, number, self._received, kind, channel, len(payload), crc32(payload)
        )
        return b"".join((header, _CHECKSUM.pack(crc32(header)), payload))

    def _forget_up_to(self, acknowledged: int) -> None:
        if acknowledged > self._acknowledged + len(self._unacknowledged):
            raise Violation("it acknowledged a frame that was never sent")
        while self._acknowledged < acknowledged:
            self.unacknowledged_bytes -= len(self._unacknowledged.popleft())
            self._acknowledged += 1
            self._resend_at, self._resend_after = None, FIRST_RESEND_SECONDS

    def _next_intact(self) -> tuple[int, int, int, Frame] | None:
        buffer = self._incoming
        while True:
            start = buffer.find(self._marker)
            self._discard(start if start >= 0 else max(0, len(buffer) - MARKER_BYTES + 1))
            if len(buffer) < _OVERHEAD:
                return None
            _, epoch, number, acknowledged, kind, channel, length, checksum = _HEADER.unpack_from(buffer)
            if _CHECKSUM.unpack_from(buffer, _HEADER.size)[0] == crc32(buffer[: _HEADER.size]):
                if length > MAX_PAYLOAD:
                    raise Violation("it sent an oversized frame")
                end = _OVERHEAD + length
                if len(buffer) >= end:
                    payload = bytes(memoryview(buffer)[_OVERHEAD:end])
                    if crc32(payload) == checksum:
                        del buffer[:end]
                        self._searched = 0
                        return epoch, number, acknowledged, Frame(kind, channel, payload)
                elif buffer.find(self._marker, max(_OVERHEAD, self._searched - MARKER_BYTES)) < 0:
                    # A marker inside the payload would mean that the rest of this frame is never coming.
                    self._searched = len(buffer)
                    return None
            self._discard(1)

    def _discard(self, count: int) -> None:
        del self._incoming[:count]
        self.discarded_bytes += count
        self._searched = max(0, self._searched - count)
