"""The CLI's input and output, which outlive an attach and a server. No I/O; both ends use it.

Bytes are known by their offset in the stream. Each end keeps what it wrote until the other reports it stored, and on
a new channel starts from the offset that the other reports first. So a prompt is never delivered twice.
"""

from sandbox_agent.channels import Channel
from sandbox_agent.link import Violation


class DurableStream:
    def __init__(self, stored: int = 0, spool_start: int = 0, spool: bytes = b"") -> None:
        self.stored = stored
        self.spool_start = spool_start
        self.spool = bytearray(spool)
        self._channel: Channel | None = None
        self._sent: int | None = None

    @property
    def spool_end(self) -> int:
        return self.spool_start + len(self.spool)

    @property
    def all_sent(self) -> bool:
        return self._sent == self.spool_end

    def attach(self, channel: Channel) -> None:
        """The channel's first byte is the one at `stored`: forget anything read beyond it."""
        self._channel, self._sent = channel, None
        channel.report_stored(self.stored)

    def mark_stored(self, offset: int) -> None:
        if offset > self.stored:
            self.stored = offset
            if self._channel:
                self._channel.report_stored(offset)

    def flush(self, up_to: int) -> None:
        """Lets go of what the peer has stored, and sends what credit allows."""
        channel = self._channel
        if channel is None or channel.peer_stored is None:
            return
        if not self.spool_start <= channel.peer_stored <= up_to:
            raise Violation("it reported an offset outside the stream")
        del self.spool[: channel.peer_stored - self.spool_start]
        self.spool_start = channel.peer_stored
        self._sent = max(self._sent or 0, self.spool_start)
        start = self._sent - self.spool_start
        self._sent += channel.send(self.spool[start : min(start + channel.credit, up_to - self.spool_start)])
