"""Changes as a patch that `git apply` takes. It is made from checkpoints: no program runs on their content."""

import base64
import hashlib
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from orchestrator.workspace.batches import batched
from orchestrator.workspace.changes import Change, git_mode
from orchestrator.workspace.hunks import Differ
from orchestrator.workspace.manifest import Entry

Reader = Callable[[Entry], Iterator[bytes]]

MAX_TEXT_LINES = 200_000
_NO_OBJECT = b"0" * 40
_LINE_BYTES = 52  # Of a binary patch, before they are encoded.
_LENGTH_MARKS = b" ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"


def write(changes: Iterable[Change], read: Reader, max_text_bytes: int) -> Iterator[bytes]:
    """Blocks. A file that is larger than `max_text_bytes` goes in as binary, which is streamed."""
    differ = Differ()
    files = (_file(Side(read, old), Side(read, new), differ, max_text_bytes) for old, new in changes)
    return batched(chain.from_iterable(files))


class Side:
    def __init__(self, read: Reader, entry: Entry | None) -> None:
        self.entry = entry
        self.size = (entry.size if entry.has_content else len(entry.target)) if entry else 0
        self._read = read

    def read(self) -> Iterator[bytes]:
        return self._read(self.entry) if self.entry else iter(())

    def text(self, max_bytes: int) -> bytes | None:
        data = b"".join(self.read()) if self.size <= max_bytes else b"\0"
        return None if b"\0" in data or data.count(b"\n") > MAX_TEXT_LINES else data

    def object_id(self, text: bytes | None) -> bytes:
        digest = hashlib.sha1(b"blob %d\0" % self.size, usedforsecurity=False)
        for chunk in self.read() if text is None else [text]:
            digest.update(chunk)
        return digest.hexdigest().encode() if self.entry else _NO_OBJECT


def _file(before: Side, after: Side, differ: Differ, max_text_bytes: int) -> Iterator[bytes]:
    old, new = before.entry, after.entry
    first, last = old or new, new or old
    assert first and last
    source, target = _quoted(b"a/" + first.path), _quoted(b"b/" + last.path)
    yield b"diff --git %s %s\n" % (source, target)
    if first.path != last.path:
        yield b"similarity index 100%%\nrename from %s\nrename to %s\n" % (_quoted(first.path), _quoted(last.path))
        return
    same_mode = b""
    if not (old and new):
        yield b"%s file mode %o\n" % (b"new" if new else b"deleted", git_mode(first))
    elif git_mode(old) != git_mode(new):
        yield b"old mode %o\nnew mode %o\n" % (git_mode(old), git_mode(new))
        if old.digest == new.digest:
            return
    else:
        same_mode = b" %o" % git_mode(new)
    old_text, new_text = before.text(max_text_bytes), after.text(max_text_bytes)
    yield b"index %s..%s%s\n" % (before.object_id(old_text), after.object_id(new_text), same_mode)
    if old_text is None or new_text is None:
        yield b"GIT binary patch\n"
        yield from _literal(after)
        yield from _literal(before)
    elif old_text or new_text:
        tab = b"\t" if b" " in first.path else b""  # It ends a name that holds a space.
        yield b"--- %s\n+++ %s\n" % (source + tab if old else b"/dev/null", target + tab if new else b"/dev/null")
        yield b"".join(differ.hunks(old_text, new_text))


def _literal(side: Side) -> Iterator[bytes]:
    yield b"literal %d\n" % side.size
    compressor, rest = zlib.compressobj(1), b""
    for chunk in side.read():
        rest += compressor.compress(chunk)
        whole = len(rest) - len(rest) % _LINE_BYTES
        yield _base85_lines(rest[:whole])
        rest = rest[whole:]
    yield _base85_lines(rest + compressor.flush()) + b"\n"


def _base85_lines(data: bytes) -> bytes:
    text, width = base64.b85encode(data, pad=True), _LINE_BYTES // 4 * 5
    return b"".join(
        b"%c%s\n" % (_LENGTH_MARKS[min(_LINE_BYTES, len(data) - at)], text[number * width : (number + 1) * width])
        for number, at in enumerate(range(0, len(data), _LINE_BYTES))
    )


def _quoted(path: bytes) -> bytes:
    escaped = re.sub(rb'[^ -~]|["\\]', lambda found: b"\\%03o" % found[0][0], path)
    # git cannot tell where an unquoted name ends if it has a space at either end or before a slash.
    return path if escaped == path == path.strip() and b" /" not in path else b'"%s"' % escaped
