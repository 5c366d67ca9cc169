"""Immutable content, kept under the id of the session, upload or harness that owns it. These calls block."""

import asyncio
import fcntl
import io
import math
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO

from orchestrator.store.database import StoreUnavailable
from orchestrator.store.disk import locked, sync_folder

CHUNK_BYTES = 1 << 20
WRITE_BACK_BYTES = 8 << 20
DISK_FULL = "the server's disk is full (limits.min_free_disk_bytes)"


class Draft:
    """A blob being written. It is thrown away unless `keep` is called."""

    def __init__(self, blobs: "Blobs", path: Path) -> None:
        self.name = path.name
        self.size = 0
        self._blobs = blobs
        self._path = path
        self._file: IO[bytes] | None = None
        self._checked_at = -CHUNK_BYTES
        self._flushed = 0
        self._kept = False

    def write(self, data: bytes) -> None:
        if self.size + len(data) - self._checked_at >= CHUNK_BYTES:
            self._blobs.require_room(len(data))
            self._checked_at = self.size
        try:
            if self._file is None:
                self._file = self._open()
            self.size += self._file.write(data)
            if self.size - self._flushed >= WRITE_BACK_BYTES:
                self._write_back(self._file)
                self._flushed = self.size
        except OSError as error:
            raise _unavailable(error) from error

    def rewind(self, size: int) -> None:
        if self._file and size < self.size:
            with _as_unavailable():
                self._file.truncate(size)
                self.size = self._file.seek(size)
                self._flushed = min(self._flushed, size)

    def keep(self) -> None:
        self.write(b"")
        assert self._file
        with _as_unavailable():
            self._persist(self._file)
        self._kept = True

    def __enter__(self) -> "Draft":
        return self

    def __exit__(self, *_: object) -> None:
        if self._file:
            with suppress(OSError):  # Only a draft that was not kept has anything left to flush.
                self._file.close()
            if not self._kept:
                self._discard()

    async def __aenter__(self) -> "Draft":
        return self

    async def __aexit__(self, *_: object) -> None:
        """Removing a gigabyte takes a third of a second."""
        await asyncio.shield(asyncio.to_thread(self.__exit__))

    def _open(self) -> IO[bytes]:
        with suppress(FileExistsError):
            self._path.parent.mkdir(mode=0o700)
            sync_folder(self._path.parent.parent)
        return self._path.open("xb", buffering=CHUNK_BYTES // 4)

    def _write_back(self, file: IO[bytes]) -> None:
        """On Linux this advice starts the writing of dirty pages, and keeps them. So `keep` has little to wait for."""
        if hasattr(os, "posix_fadvise"):
            os.posix_fadvise(file.fileno(), self._flushed, 0, os.POSIX_FADV_DONTNEED)

    def _persist(self, file: IO[bytes]) -> None:
        file.flush()
        os.fsync(file.fileno())
        os.utime(self._path)  # Fails if reconciling took a long-stalled draft for garbage.
        sync_folder(self._path.parent)

    def _discard(self) -> None:
        self._path.unlink(missing_ok=True)


class Blobs:
    def __init__(self, root: Path, min_free_bytes: int) -> None:
        self.root = root
        self._min_free_bytes = min_free_bytes
        root.mkdir(mode=0o700, exist_ok=True)

    def require_room(self, size: int = 0) -> None:
        """Content stops short of a full disk, which leaves room to record why. Safe on the event loop."""
        if shutil.disk_usage(self.root).free - size < self._min_free_bytes:
            raise StoreUnavailable(DISK_FULL)

    def draft(self, owner: str, name: str | None = None) -> Draft:
        return Draft(self, self.root / owner / (name or secrets.token_hex(8)))

    def put(self, owner: str, *parts: bytes) -> str:
        with self.draft(owner) as draft:
            for part in parts:
                draft.write(part)
            draft.keep()
        return draft.name

    def read(self, owner: str, name: str, offset: int, size: int) -> Iterator[bytes]:
        if not size:
            return
        with (self.root / owner / name).open("rb", buffering=0) as file:
            file.seek(offset)
            while size:
                chunk = file.read(min(size, CHUNK_BYTES))
                if not chunk:
                    raise OSError(f"stored content {owner}/{name} is cut short")
                size -= len(chunk)
                yield chunk

    def get(self, owner: str, name: str, offset: int, size: int) -> bytes:
        content = io.BytesIO()
        content.writelines(self.read(owner, name, offset, size))
        return content.getvalue()

    def owners(self) -> list[str]:
        return _older(self.root, math.inf)

    def names(self, owner: str, written_before: float = math.inf) -> list[str]:
        return _older(self.root / owner, written_before)

    def remove(self, owner: str, names: list[str]) -> None:
        """Does nothing while a backup runs; reconciling collects what is left."""
        with suppress(BlockingIOError), locked(self.root, fcntl.LOCK_SH | fcntl.LOCK_NB):
            for name in names:
                (self.root / owner / name).unlink(missing_ok=True)
            with suppress(OSError):
                (self.root / owner).rmdir()

    def remove_owner(self, owner: str) -> None:
        self.remove(owner, self.names(owner))

    def held(self) -> AbstractContextManager[None]:
        """Keeps every process from removing content."""
        return locked(self.root, fcntl.LOCK_EX)


def _older(folder: Path, time: float) -> list[str]:
    found = []
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                if entry.stat().st_mtime < time:
                    found.append(entry.name)
    return found


@contextmanager
def _as_unavailable() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _unavailable(error) from error


def _unavailable(error: OSError) -> StoreUnavailable:
    return StoreUnavailable(f"the server could not write to its disk ({error.strerror})")
