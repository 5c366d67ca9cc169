"""Runs in a sandbox, never on the server: unpack.py ARCHIVE MAX_BYTES MAX_FILES

Unpacks a ZIP or a tar into the current folder, and prints the outcome as JSON.
"""

import json
import os
import shutil
import stat
import sys
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import IO

_NAME_IS_UTF8 = 0x800
Member = tuple[str, int, int, Callable[[], IO[bytes] | None]]  # name, mode, size, opener


def members(archive: str) -> Iterator[Member]:
    # A tar comes first: one that ends with a ZIP file would pass for that ZIP.
    if not tarfile.is_tarfile(archive):
        zipped = zipfile.ZipFile(archive)
        for info in zipped.infolist():
            name, mode = info.filename.replace("\\", "/"), info.external_attr >> 16
            if not info.flag_bits & _NAME_IS_UTF8:
                with suppress(UnicodeError):  # macOS and Info-ZIP write UTF-8 without saying so.
                    name = name.encode("cp437").decode()
            kind = stat.S_IFDIR if name.endswith("/") else stat.S_IFMT(mode) or stat.S_IFREG
            yield name, kind | stat.S_IMODE(mode), info.file_size, partial(zipped.open, info)
        return
    with tarfile.open(archive) as tar:
        for member in tar:
            kind = stat.S_IFDIR if member.isdir() else stat.S_IFREG if member.isreg() else stat.S_IFLNK
            yield member.name, kind | member.mode & 0o777, member.size, partial(tar.extractfile, member)


def unpack(archive: str, max_bytes: int, max_files: int) -> dict[str, object]:
    skipped = total = 0
    for count, (name, mode, size, opener) in enumerate(members(archive), 1):
        # Neither library reads more of a member than the size that it declares.
        if (total := total + size) > max_bytes or count > max_files:
            return {"too_large": True}
        parts = [part for part in name.split("/") if part not in ("", ".")]
        if (
            name.startswith("/")
            or ".." in parts
            or parts[:1] == ["__MACOSX"]
            or not (stat.S_ISDIR(mode) or stat.S_ISREG(mode))
        ):
            skipped += 1
        elif stat.S_ISDIR(mode):
            os.makedirs(os.path.join(".", *parts), exist_ok=True)
        elif source := opener():
            os.makedirs(os.path.join(".", *parts[:-1]), exist_ok=True)
            with open(path := os.path.join(".", *parts), "wb") as file:
                shutil.copyfileobj(source, file)
            os.chmod(path, 0o755 if mode & 0o100 else 0o644)
    return {"skipped": skipped}


if __name__ == "__main__":
    try:
        outcome = unpack(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
    except Exception as error:
        outcome = {"error": str(error)[:200] or type(error).__name__}
    print(json.dumps(outcome))
