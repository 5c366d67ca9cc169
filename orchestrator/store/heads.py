"""The last entry of each audit chain, kept outside the database. A head never moves backwards. These calls block."""

import fcntl
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from orchestrator.store.disk import locked, write_private

if TYPE_CHECKING:
    from orchestrator.store.bucket import Bucket

AUDIT_HEADS = "audit-heads"
Head = tuple[int, str]  # The entry's number and MAC.
NO_HEAD: Head = (0, "")


def head_text(head: Head) -> bytes:
    return f"{head[0]} {head[1]}\n".encode()


def parse_head(text: bytes) -> Head:
    number, mac = text.decode().split()
    return int(number), mac


class Heads(Protocol):
    def chains(self) -> set[str]: ...

    def read(self, chain: str) -> Head:
        """Raises `ValueError` if the head is damaged."""

    def advance(self, chain: str, head: Head) -> None: ...

    def remove(self, chain: str) -> None: ...


class FolderHeads:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(mode=0o700, exist_ok=True)

    def chains(self) -> set[str]:
        return {path.name for path in self._folder.iterdir() if not path.name.startswith(".")}

    def read(self, chain: str) -> Head:
        try:
            return parse_head((self._folder / chain).read_bytes())
        except FileNotFoundError:
            return NO_HEAD

    def advance(self, chain: str, head: Head) -> None:
        with locked(self._folder, fcntl.LOCK_EX):
            with suppress(ValueError):
                if self.read(chain)[0] >= head[0]:
                    return
            write_private(self._folder / chain, head_text(head))

    def remove(self, chain: str) -> None:
        (self._folder / chain).unlink(missing_ok=True)


class BucketHeads:
    """A head is the name of an empty object, and the highest counts. So a late write can undo nothing."""

    def __init__(self, bucket: "Bucket") -> None:
        self._bucket = bucket

    def chains(self) -> set[str]:
        return {key.partition("/")[0] for key, _ in self._bucket.listing(f"{AUDIT_HEADS}/")}

    def read(self, chain: str) -> Head:
        if not (names := self._names(chain)):
            return NO_HEAD
        number, mac = names[-1].split("-")
        return int(number), mac

    def advance(self, chain: str, head: Head) -> None:
        self._bucket.put(f"{AUDIT_HEADS}/{chain}/{head[0]:020}-{head[1]}", b"")
        for name in self._names(chain)[:-1]:
            self._bucket.remove(f"{AUDIT_HEADS}/{chain}/{name}")

    def remove(self, chain: str) -> None:
        for name in self._names(chain):
            self._bucket.remove(f"{AUDIT_HEADS}/{chain}/{name}")

    def _names(self, chain: str) -> list[str]:
        return sorted(name for name, _ in self._bucket.listing(f"{AUDIT_HEADS}/{chain}/"))
