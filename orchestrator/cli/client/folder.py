"""Saving files under names that an agent chose: never outside the folder, and never over the user's work unasked."""

import errno
import hashlib
import os
import secrets
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from orchestrator.cli.terminal import Failure, one_line


class Unsaved(Exception):
    """Why one file was left out."""


class Found(NamedTuple):
    sha256: str  # Empty for anything but a file.
    executable: bool
    target: str | None  # Of a link.


class Folder:
    def __init__(self, path: Path, *, overwrite: bool) -> None:
        self.path = path
        self.overwrites = overwrite
        self._saved: set[str] = set()
        try:
            path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise Failure(f"Cannot use {path} as a folder: {error.strerror}.") from None
        if not os.access(path, os.W_OK | os.X_OK):
            raise Failure(f"Cannot write in {path}.")

    def save(self, name: str, content: Iterable[bytes], *, executable: bool = False) -> str:
        """Returns the name it took, which has a number if a different file was there. The file is whole or absent."""
        *folders, leaf = _parts(name)
        # Names that differ only in letter case are one file on some disks.
        overwrite = self.overwrites and "/".join([*folders, leaf]).casefold() not in self._saved
        try:
            with self._entered(folders) as folder:
                taken = "/".join([*folders, _write(folder, leaf, content, overwrite, executable)])
        except OSError as error:
            is_blocked = error.errno in (errno.ELOOP, errno.ENOTDIR)
            raise Unsaved("a link or a file stands where its folder would" if is_blocked else error.strerror) from None
        self._saved.add(taken.casefold())
        return taken

    def look(self, name: str) -> "Found | None":
        with suppress(Unsaved, OSError):
            *folders, leaf = _parts(name)
            with self._entered(folders, making=False) as folder:
                mode = os.lstat(leaf, dir_fd=folder).st_mode
                target = os.readlink(leaf, dir_fd=folder) if stat.S_ISLNK(mode) else None
                return Found((_digest(folder, leaf) or b"").hex(), bool(mode & 0o100), target)
        return None

    def remove(self, name: str) -> None:
        *folders, leaf = _parts(name)
        with self._entered(folders, making=False) as folder:
            os.unlink(leaf, dir_fd=folder)

    @contextmanager
    def _entered(self, folders: list[str], *, making: bool = True) -> Iterator[int]:
        """Step by step and by descriptor, so that no link is followed, even one that is made meanwhile."""
        with ExitStack() as opened:
            opened.callback(os.close, current := os.open(self.path, os.O_DIRECTORY))
            for name in folders:
                if making:
                    with suppress(FileExistsError):
                        os.mkdir(name, dir_fd=current)
                opened.callback(os.close, current := os.open(name, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=current))
            yield current


def _parts(name: str) -> list[str]:
    parts = one_line(name).split("/")
    if not {"", ".", ".."}.isdisjoint(parts):
        raise Unsaved("its path could lead outside the folder")
    if ".git" in map(str.casefold, parts):
        raise Unsaved("Git runs commands that it finds under .git")
    return parts


def _write(folder: int, name: str, content: Iterable[bytes], overwrite: bool, executable: bool) -> str:
    draft, digest = f".fumehood-{secrets.token_hex(8)}", hashlib.sha256()
    try:
        with open(_create(folder, draft, 0o777 if executable else 0o666), "wb") as file:
            for chunk in content:
                file.write(chunk)
                digest.update(chunk)
        for candidate in _candidates(name):
            try:
                if not overwrite:
                    os.close(_create(folder, candidate))  # Claims the name.
            except FileExistsError:
                if _digest(folder, candidate) != digest.digest():
                    continue
            else:
                os.replace(draft, candidate, src_dir_fd=folder, dst_dir_fd=folder)
            break
        return candidate
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=folder)


def _candidates(name: str) -> Iterator[str]:
    yield name
    yield from (f"{PurePosixPath(name).stem}-{number}{PurePosixPath(name).suffix}" for number in count(2))


def _create(folder: int, name: str, mode: int = 0o666) -> int:
    return os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder)


def _digest(folder: int, name: str) -> bytes | None:
    if not stat.S_ISREG(os.lstat(name, dir_fd=folder).st_mode):
        return None
    with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=folder), "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
