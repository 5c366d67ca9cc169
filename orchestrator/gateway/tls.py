"""The server name in a TLS ClientHello (RFC 8446, 4.1.2; RFC 6066, 3). No I/O."""

HANDSHAKE = 22
MAX_HELLO = 32 * 1024


class Incomplete(Exception):
    """More bytes are needed."""


def server_name(data: bytes) -> str | None:
    """Raises `Incomplete`, or `ValueError` for anything but one well-formed hello with at most one name."""
    hello = _handshake(data)[2 + 32 :]  # After the version and the random.
    for width in (1, 2, 1):  # The session id, cipher suites and compression methods.
        _, hello = _vector(hello, width)
    extensions = _vector(hello, 2)[0] if hello else b""
    names: list[str] = []
    while extensions:
        kind = extensions[:2]
        body, extensions = _vector(extensions[2:], 2)
        if kind == b"\0\0":
            entries, after_list = _vector(body, 2)
            name, after_name = _vector(entries[1:], 2)
            if entries[0] != 0 or after_list or after_name or names:
                raise ValueError("more than one server name")
            names.append(name.decode("ascii"))
    return names[0] if names else None


def _handshake(data: bytes) -> bytes:
    """A hello may be spread over any number of records."""
    message, at = bytearray(), 0
    while len(message) < 4 or len(message) < 4 + int.from_bytes(message[1:4]):
        size = int.from_bytes(data[at + 3 : at + 5])
        if data[at : at + 1] not in (b"", bytes([HANDSHAKE])) or at + size > MAX_HELLO:
            raise ValueError("not a ClientHello")
        if at + 5 + size > len(data):
            raise Incomplete
        message += data[at + 5 : at + 5 + size]
        at += 5 + size
    if message[0] != 1:
        raise ValueError("not a ClientHello")
    return _vector(bytes(message[1:]), 3)[0]


def _vector(data: bytes, width: int) -> tuple[bytes, bytes]:
    end = width + int.from_bytes(data[:width])
    if end > len(data):
        raise ValueError("a length runs past the end")
    return data[width:end], data[end:]
