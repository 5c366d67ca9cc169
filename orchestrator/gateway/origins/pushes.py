"""The start of a git push, which names every ref that it changes (gitprotocol-pack). No I/O."""

import re
from fnmatch import fnmatchcase
from typing import NamedTuple

MAX_COMMAND_BYTES = 1 << 20
RESULT = ("content-type", "application/x-git-receive-pack-result")
_ID = rb"(?:[0-9a-f]{40}|[0-9a-f]{64})"
_SHALLOW = re.compile(rb"shallow %s\n?" % _ID)
_COMMAND = re.compile(rb"(%s) (%s) (refs/[^\x00-\x20\x7f]{1,1000})(?:\0([ -~]*))?\n?" % (_ID, _ID))
# What git-check-ref-format forbids, and Gerrit's way of giving options.
_NO_REF = re.compile(r"[~^:?*\[\\%]|\.\.|//|/\.|@\{|\.lock(/|$)|[./]$")
_MAX_BAND = 995  # Fits either size of side band.


class Update(NamedTuple):
    ref: str
    old: str
    new: str

    @property
    def deletes(self) -> bool:
        return not self.new.strip("0")

    def is_within(self, patterns: tuple[str, ...]) -> bool:
        return not self.deletes and any(fnmatchcase(self.ref, pattern) for pattern in patterns)


class Push:
    def __init__(self) -> None:
        self.received = bytearray()  # The commands, and whatever of the pack came with them.
        self.updates: list[Update] = []
        self.capabilities: set[bytes] = set()
        self._at = 0

    def feed(self, data: bytes) -> bool:
        """Whether all the commands are in. Raises `ValueError` for anything that git would not send."""
        self.received += data
        while len(length := self.received[self._at : self._at + 4]) == 4:
            if length == b"0000":
                return True
            if not re.fullmatch(rb"[0-9a-f]{4}", length) or (size := int(length, 16)) <= 4:
                raise ValueError("it is not in git's packet format")
            if self._at + size > MAX_COMMAND_BYTES:
                raise ValueError(f"its list of refs is longer than {MAX_COMMAND_BYTES} bytes")
            if self._at + size > len(self.received):
                break
            self._read(bytes(self.received[self._at + 4 : self._at + size]))
            self._at += size
        return False

    def refusal(self, reason: str) -> bytes:
        """In the form that makes git show the reason beside each ref."""
        lines = [b"unpack ok\n", *(f"ng {update.ref} {reason}\n".encode() for update in self.updates)]
        report = b"".join(map(_packet, lines)) + b"0000"
        if self.capabilities.isdisjoint((b"side-band", b"side-band-64k")):
            return report
        return (
            b"".join(_packet(b"\1" + report[at : at + _MAX_BAND]) for at in range(0, len(report), _MAX_BAND)) + b"0000"
        )

    def _read(self, line: bytes) -> None:
        if _SHALLOW.fullmatch(line):
            return
        if not (command := _COMMAND.fullmatch(line)):
            raise ValueError("it is signed, or holds a line that names no ref")
        if _NO_REF.search(ref := command[3].decode()):
            raise ValueError("it names a ref that is not valid")
        self.updates.append(Update(ref, command[1].decode(), command[2].decode()))
        self.capabilities.update((command[4] or b"").split())
        if b"push-options" in self.capabilities:
            raise ValueError("it has push options, with which a forge can be told to merge or to run jobs")


def _packet(data: bytes) -> bytes:
    return b"%04x%s" % (len(data) + 4, data)
