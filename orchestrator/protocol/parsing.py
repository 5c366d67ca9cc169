"""Parsing and decoding what a client, a sandbox or a provider sends, at a bounded cost.

A parser holds the interpreter's lock until it is done, and a value takes far more memory than its text. So a document
is weighed first. All else here works a slice at a time, which lets other threads run.
"""

import base64
import binascii
import codecs
import io
import re
from collections.abc import Iterator
from typing import Any, AnyStr
from urllib.parse import unquote_to_bytes

import jiter

MAX_VALUES = 500_000  # Keys included. No context window holds more, and they parse in about 0.1 s.
MAX_WIDENING = 48 << 20  # One emoji makes each character of its string take four bytes.
BYTES_PER_VALUE = 64
DIGITS_PER_VALUE = 16  # Long integers take quadratic time.
SLICE = 64 * 1024
GROWN_BYTES, LARGE_BYTES, ROOM_BYTES = 4 << 20, 16 << 20, 64 << 20
WHITE_SPACE = b" \t\r\n\v\f"  # A data URL may hold any.

_DIGITS = b"0123456789"
_UNCOUNTED = bytes(set(range(256)) - set(b",:[{" + _DIGITS))
_CONTINUATIONS = bytes(range(0x80, 0xC0))
# Apart, because a pattern with two beginnings is tried at every byte.
_NOT_ASTRAL_LEADS, _ASTRAL_ESCAPE = bytes(range(0xF0)), re.compile(rb"\\u[dD][89a-fA-F]")
_SURROGATES = re.compile(rb"\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})", re.IGNORECASE)


class TooHeavy(ValueError):
    """The message is a clause that follows the document's name."""


class Gathered:
    """Bytes that come in pieces. Many get their room at once: a buffer that grows is moved, and so is there twice."""

    def __init__(self, most: int) -> None:
        self._room = min(most, ROOM_BYTES)
        self._buffer = io.BytesIO()  # Unlike a bytearray, it gives its bytes up without a copy.

    def __len__(self) -> int:
        return self._buffer.tell()

    def add(self, piece: bytes) -> None:
        if len(self) <= GROWN_BYTES < len(self) + len(piece):
            start, self._buffer = self._buffer.getvalue(), _buffer_for(self._room)
            self._buffer.write(start)
        self._buffer.write(piece)

    def take(self) -> bytes:
        """Leaves it empty."""
        buffer, self._buffer = self._buffer, io.BytesIO()
        buffer.truncate()
        return buffer.getvalue()


def weigh(raw: bytes, max_values: int = MAX_VALUES) -> int:
    """About how much memory the parsed form will take. Raises `TooHeavy`."""
    # Telling strings from the rest is slower, and seldom needed.
    if 3 * len(raw) <= MAX_WIDENING and (most := _values(raw)) <= max_values:
        return len(raw) + most * BYTES_PER_VALUE
    values = text = open_characters = 0
    open_width, in_string, cut_escape = 1, False, b""
    for piece in _slices(raw):
        if b"\\" in (piece := cut_escape + piece):  # One byte is found far sooner than a pair.
            piece = piece.replace(b"\\\\", b"_").replace(b'\\"', b"_")
        cut_escape = b"\\" if piece.endswith(b"\\") else b""
        parts = piece.split(b'"') if b'"' in piece else [piece]
        if (values := values + _values(b"".join(parts[in_string::2]))) > max_values:
            raise TooHeavy(f"holds more than {max_values} JSON values")
        in_string ^= len(parts) % 2 == 0
        characters, width = _characters(piece)
        open_characters, open_width = open_characters + characters, max(open_width, width)
        if len(parts) > 1:  # The string that was open has ended, and the next may have begun in this slice.
            text, open_characters, open_width = text + open_characters * open_width, 0, width
    if (text := text + open_characters * open_width) > len(raw) + MAX_WIDENING:
        raise TooHeavy(f"holds text that would take {text} bytes of memory, over {MAX_WIDENING} more than its size")
    return text + values * BYTES_PER_VALUE


def load(raw: bytes, *, finite: bool = False, unique_keys: bool = False, mend: bool = False) -> Any:
    """Parses what has been weighed. Raises `ValueError`.

    `mend` replaces half a surrogate pair, which CLIs leave when they cut long text in the middle of an emoji.
    """
    if len(raw) > LARGE_BYTES:
        fault_in(len(raw) * (2 if b"\\" in raw else 1))  # A string with an escape is copied twice.
    try:
        return jiter.from_json(raw, allow_inf_nan=not finite, cache_mode="none", catch_duplicate_keys=unique_keys)
    except ValueError:
        if not mend or (whole := _mended(raw)) == raw:
            raise
    return load(whole, finite=finite, unique_keys=unique_keys)


def load_leniently(raw: bytes, max_values: int = MAX_VALUES) -> Any:
    """Raises `ValueError`, of which `TooHeavy` is one."""
    weigh(raw, max_values)
    return load(raw, mend=True)


def as_utf8(raw: bytes) -> bytes:
    """With a replacement character for each byte that is not."""
    return raw if raw.isascii() else b"".join(map(str.encode, codecs.iterdecode(_slices(raw), "utf-8", "replace")))


def from_base64(text: str, start: int = 0, ignoring: bytes = b"\r\n") -> bytes:
    """Encoders wrap their lines, but a space may be a `+` that was mangled on its way. Raises `ValueError`."""
    data, rest = Gathered(len(text) * 3 // 4), b""
    for piece in _slices(text, start):
        rest += piece.encode("ascii")
        if any(byte in rest for byte in ignoring):
            rest = rest.translate(None, ignoring)
        whole = max(0, len(rest) // 4 * 4 - 4)  # The last group is held back: only that one may be padded.
        if b"=" in rest[:whole]:
            raise binascii.Error("padding before the end")
        data.add(base64.b64decode(rest[:whole], validate=True))
        rest = rest[whole:]
    data.add(base64.b64decode(rest, validate=True))
    return data.take()


def from_percents(text: str, start: int = 0) -> bytes:
    data, rest = Gathered(len(text)), ""
    for piece in _slices(text, start):
        rest += piece
        whole = cut if (cut := rest.find("%", -2)) >= 0 else len(rest)
        data.add(unquote_to_bytes(rest[:whole]))
        rest = rest[whole:]
    data.add(unquote_to_bytes(rest))
    return data.take()


def fault_in(size: int) -> None:
    """In a virtual machine a page's first use costs several times a later one. The next to ask gets these pages."""
    pages, zeros = _buffer_for(size), bytes(SLICE)
    for _ in range(size // SLICE):
        pages.write(zeros)


def _buffer_for(size: int) -> io.BytesIO:
    """Truncate it once it is written."""
    return io.BytesIO(bytes(size))  # Its pages are touched only as they are written, a slice at a time.


def _slices(data: AnyStr, start: int = 0) -> Iterator[AnyStr]:
    return (data[at : at + SLICE] for at in range(start, len(data), SLICE))


def _values(text: bytes) -> int:
    counted = text.translate(None, _UNCOUNTED)
    marks = len(counted.translate(None, _DIGITS))
    return marks + (len(counted) - marks) // DIGITS_PER_VALUE


def _characters(piece: bytes) -> tuple[int, int]:
    """How many there are, and the bytes that Python would take for each."""
    if not (escapes := piece.count(b"\\u") if b"\\" in piece else 0) and piece.isascii():
        return len(piece), 1
    is_astral = piece.translate(None, _NOT_ASTRAL_LEADS) or (escapes and _ASTRAL_ESCAPE.search(piece))
    return len(piece.translate(None, _CONTINUATIONS)) - 5 * escapes, 4 if is_astral else 2


def _mended(raw: bytes) -> bytes:
    mended = io.BytesIO(raw)
    for found in _SURROGATES.finditer(raw):
        if found[1]:
            mended.seek(found.start())
            mended.write(rb"\ufffd")
    return mended.getvalue()
