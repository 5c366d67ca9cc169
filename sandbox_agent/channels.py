"""Many byte streams on one link, each with its own credit, so that a slow reader stalls no other. No I/O."""

import struct
from collections.abc import Callable

from sandbox_agent.link import MAX_PAYLOAD, Frame, Kind, Link, Violation

# The server opens calls, on odd numbers. The agent opens tunnels, on even ones.
CALL_WINDOW = 2 * 1024 * 1024
# A tunnel's two directions. What waits of a download is in the sandbox's own memory, so it can be more.
TUNNEL_WINDOW = 128 * 1024
DOWNLOAD_WINDOW = 1024 * 1024
MAX_TUNNELS = 128

_NUMBER = struct.Struct(">Q")


class Channel:
    def __init__(self, channels: "Channels", number: int, window: int) -> None:
        self._channels = channels
        self._number = number
        self._window = window if number % 2 else channels.tunnel_window
        self._taken = 0
        self.received = bytearray()
        self.credit = 0
        self.accepted = False
        self.ended = False
        self.peer_ended = False
        self.peer_stored: int | None = None
        self.closed: str | None = None  # The reason, once nothing more can pass. What was received stays readable.
        self.on_change: Callable[[], object] = lambda: None

    def send(self, data: bytes | bytearray | memoryview) -> int:
        """Sends what credit allows and returns how much that was."""
        count = 0 if self.closed is not None else min(len(data), self.credit)
        for start in range(0, count, MAX_PAYLOAD):
            self._emit(Kind.DATA, bytes(data[start : min(start + MAX_PAYLOAD, count)]))
        self.credit -= count
        return count

    def take(self, limit: int = CALL_WINDOW) -> bytes:
        data = bytes(memoryview(self.received)[:limit])
        del self.received[:limit]
        self._taken += len(data)
        if self._taken >= self._window // 4:
            self._emit(Kind.CREDIT, _NUMBER.pack(self._taken))
            self._taken = 0
        return data

    def lend(self, count: int) -> None:
        """Lets the peer send this much past its window, once. What is taken pays it back."""
        if count + self._taken >= self._window // 4:
            self._emit(Kind.CREDIT, _NUMBER.pack(count + self._taken))
            self._taken = -count

    def grant_window(self) -> None:
        self._emit(Kind.CREDIT, _NUMBER.pack(self._window))

    def report_stored(self, offset: int) -> None:
        self._emit(Kind.STORED, _NUMBER.pack(offset))

    def end(self) -> None:
        if not self.ended:
            self.ended = True
            self._emit(Kind.END)

    def close(self, reason: str = "") -> None:
        self._emit(Kind.RESET, reason.encode(errors="replace")[:1000])
        self.drop(reason)

    def drop(self, reason: str) -> None:
        if self.closed is None:
            self.closed = reason
            del self._channels.open_channels[self._number]
            self.on_change()

    def handle(self, frame: Frame) -> None:
        if frame.kind == Kind.DATA:
            if self.peer_ended or len(self.received) + self._taken + len(frame.payload) > self._window:
                raise Violation("it sent more than its credit")
            self.received += frame.payload
        elif frame.kind == Kind.END:
            self.peer_ended = True
        elif frame.kind == Kind.RESET:
            self.drop(frame.payload[:1000].decode(errors="replace"))
        elif frame.kind == Kind.CREDIT and len(frame.payload) == _NUMBER.size:
            self.accepted = True
            self.credit = min(self.credit + _NUMBER.unpack(frame.payload)[0], CALL_WINDOW)
        elif frame.kind == Kind.STORED and len(frame.payload) == _NUMBER.size:
            self.peer_stored = _NUMBER.unpack(frame.payload)[0]
        else:
            raise Violation("it sent a malformed frame")
        self.on_change()

    def _emit(self, kind: Kind, payload: bytes = b"") -> None:
        if self.closed is None:
            self._channels.link.send(kind, self._number, payload)
            self._channels.on_output()


class Channels:
    """The channels of one epoch."""

    def __init__(self, link: Link, *, is_server: bool, on_open: Callable[[Channel, bytes], object]) -> None:
        self.link = link
        self.tunnel_window = TUNNEL_WINDOW if is_server else DOWNLOAD_WINDOW
        self.open_channels: dict[int, Channel] = {}
        self.on_output: Callable[[], object] = lambda: None
        self._on_open = on_open
        self._next_number = 1 if is_server else 2

    def open(self, request: bytes = b"", window: int = CALL_WINDOW) -> Channel:
        """`window` is how much of a call's answer may wait at this end."""
        number = self._next_number
        self._next_number += 2
        self.link.send(Kind.OPEN, number, request)
        return self._add(number, window)

    def handle(self, frame: Frame) -> None:
        if frame.kind == Kind.OPEN:
            if frame.channel % 2 == self._next_number % 2 or frame.channel in self.open_channels:
                raise Violation("it opened a channel that is not its to open")
            if len(self.open_channels) >= 2 * MAX_TUNNELS:
                raise Violation("it opened too many channels")
            self._on_open(self._add(frame.channel), frame.payload)
        elif channel := self.open_channels.get(frame.channel):
            channel.handle(frame)

    def drop_all(self, reason: str) -> None:
        for channel in list(self.open_channels.values()):
            channel.drop(reason)

    def _add(self, number: int, window: int = CALL_WINDOW) -> Channel:
        channel = self.open_channels[number] = Channel(self, number, window)
        channel.grant_window()
        return channel
