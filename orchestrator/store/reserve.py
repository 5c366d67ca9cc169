"""Room on the data disk that is kept back, because deleting takes a little before it gives any."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

RESERVE = "reserve"
MOST_BYTES = 32 << 20
LEAST_BYTES = 4 << 20
# What a start needs for its small files, and for the index of the database's log.
SLACK_BYTES = 512 << 10


class Reserve:
    """An empty file with blocks behind it. These calls block."""

    def __init__(self, folder: Path, min_free_bytes: int) -> None:
        self._path = folder / RESERVE
        self._size = max(LEAST_BYTES, min(MOST_BYTES, min_free_bytes // 2))

    @property
    def used(self) -> float:
        """The share of it that is not held."""
        with suppress(FileNotFoundError):
            return 1 - self._path.stat().st_size / self._size
        return 1

    def release(self) -> None:
        self._path.unlink(missing_ok=True)

    def release_if_needed(self) -> bool:
        if is_needed := self._path.exists() and self._free() < self._size:
            self.release()
        return is_needed

    def fill(self) -> None:
        """Takes as much of it as the disk has."""
        if self.used > 0:
            with suppress(OSError), open(self._path, "ab", opener=lambda n, flags: os.open(n, flags, 0o600)) as file:
                if (size := min(self._size, file.tell() + self._free() - SLACK_BYTES)) > file.tell():
                    os.posix_fallocate(file.fileno(), 0, size)

    def _free(self) -> int:
        return shutil.disk_usage(self._path.parent).free
