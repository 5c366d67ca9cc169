"""The paths in git's index file (gitformat-index). It comes from a sandbox, so a damaged one simply lists fewer."""

import hashlib
import struct
from collections.abc import Container

MAX_BYTES = 64 << 20
_HEADER = struct.Struct(">4sII")
_STAT_BYTES = 40
_EXTENDED = 0x40
MAX_PATH_BYTES = 4096


def paths(data: bytes, among: Container[bytes]) -> set[bytes]:
    if len(data) < _HEADER.size:
        return set()
    signature, version, count = _HEADER.unpack_from(data)
    id_bytes = 32 if hashlib.sha256(memoryview(data)[:-32]).digest() == data[-32:] else 20
    found: set[bytes] = set()
    at, path = _HEADER.size, b""
    for _ in range(count if signature == b"DIRC" else 0):
        if (flags_at := at + _STAT_BYTES + id_bytes) + 6 >= len(data):
            break
        start, kept = flags_at + (4 if data[flags_at] & _EXTENDED else 2), b""
        if version == 4:  # How much of the path before it to drop comes first, in one or two bytes.
            dropped, start = data[start], start + 1
            if dropped & 0x80:
                dropped, start = ((dropped & 0x7F) + 1 << 7) + data[start], start + 1
            kept = path[: len(path) - dropped]
        if (end := data.find(b"\0", start)) < 0 or len(path := kept + data[start:end]) > MAX_PATH_BYTES:
            break
        if path in among:
            found.add(path)
        at = end + 1 if version == 4 else at + (end - at + 8) // 8 * 8
    return found
