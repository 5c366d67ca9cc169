"""Server-sent events as bytes, so that a relay need not decode what it only passes on."""

from orchestrator.gateway.documents import Json, serialise
from orchestrator.gateway.limits import Share, too_large

COMMENT = b": waiting\n\n"


class EventSplitter:
    """Gives whole events with LF line ends, without the blank line that closes them."""

    def __init__(self, limit: int, memory: Share) -> None:
        self._limit = limit
        self._memory = memory
        self._partial = bytearray()
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        if self._after_cr or b"\r" in chunk:
            ends_in_cr = chunk.endswith(b"\r")
            chunk = chunk.removeprefix(b"\n") if self._after_cr else chunk
            chunk, self._after_cr = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n"), ends_in_cr
        before = len(self._partial)
        self._partial += chunk
        end = self._partial.rfind(b"\n\n", max(before - 1, 0))
        whole = b""
        if end >= 0:
            whole = bytes(self._partial[:end])
            del self._partial[: end + 2]
        if len(self._partial) != before:
            self._memory.add(len(self._partial) - before)
        if len(self._partial) > self._limit:
            raise too_large(self._limit)
        return [event for part in whole.split(b"\n\n") if (event := part.strip(b"\n"))]


def field(event: bytes, name: bytes = b"data") -> bytes:
    prefix = name + b":"
    return b"\n".join(line[len(prefix) :].removeprefix(b" ") for line in event.split(b"\n") if line.startswith(prefix))


def with_data(event: bytes, document: Json) -> bytes:
    """An event that held no document stays as it is."""
    others = [line for line in event.split(b"\n") if not line.startswith(b"data:")]
    return b"\n".join([*others, b"data: " + serialise(document)]) if document else event


def joined(events: list[bytes]) -> bytes:
    return b"\n\n".join([*events, b""])
