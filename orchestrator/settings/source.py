"""Where a running server's settings come from, and when they have changed."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path

from orchestrator.settings.server import DEFAULT_FILE, Settings, SettingsError, load_settings

LOOK_SECONDS = 1
_Stamps = dict[Path, tuple[int, int, int]]


class SettingsSource:
    def __init__(self, path: Path | None) -> None:
        """Make it before the settings are first read, so that no change falls in between."""
        self.asked = asyncio.Event()  # To read them again, changed or not.
        self._path = path
        self._file = path or DEFAULT_FILE
        self._read = self._stamps()
        self._had_content = self._has_content()

    async def changed(self) -> None:
        """A file has to stay the same from one look to the next, since it may be half written."""
        last = self._read
        while not self.asked.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(self.asked.wait(), LOOK_SECONDS)
            before, last = last, await asyncio.to_thread(self._stamps)
            if last == before != self._read:
                break
        self.asked.clear()

    def load(self) -> Settings:
        """Blocks. Raises `SettingsError`."""
        self._read = self._stamps()
        # It would be valid, and would end every tenant's work and lift every rule.
        if self._had_content and not self._has_content():
            raise SettingsError(f"{self._file} is missing or empty.")
        self._had_content = self._has_content()
        return load_settings(self._path)

    def _has_content(self) -> bool:
        return self._file in self._read and self._read[self._file][1] > 0

    def _stamps(self) -> _Stamps:
        secrets = os.environ.get("FUMEHOOD_SECRETS_DIR")
        stamps: _Stamps = {}
        for file in (self._file, *(Path(secrets).expanduser().glob("[!.]*") if secrets else ())):
            with suppress(OSError):
                found = file.stat()
                stamps[file] = found.st_ino, found.st_size, found.st_ctime_ns
        return stamps
