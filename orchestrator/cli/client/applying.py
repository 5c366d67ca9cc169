"""Applies a patch from a sandbox to a checkout: whole or not at all, and never to .git or outside."""

import os
import shutil
from contextlib import suppress
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from orchestrator.cli.client.git import GitFailed, git, git_path, names
from orchestrator.cli.terminal import one_line

# With no repository and no settings, git writes the bytes as they are and runs no filter that the patch could choose.
_RAW = {"GIT_DIR": os.devnull, "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_COUNT": "0"}


def is_applied(top: Path, patch: Path) -> bool:
    try:
        _apply(top, patch, "--reverse", "--check")
    except GitFailed:
        return False
    return True


def apply(top: Path, patch: Path) -> list[str]:
    """Returns the paths that it changed. Raises `GitFailed`, having changed nothing."""
    if not patch.stat().st_size:
        return []
    # Of a rename, each direction lists only one name.
    listings = (_apply(top, patch, "--numstat", "-z", *direction) for direction in ((), ("--reverse",)))
    paths = sorted({line.split("\t", 2)[2] for listing in listings for line in names(listing)})
    _require_inside(top, paths)
    _apply(top, patch, "--check")
    # git checks the whole patch first, but leaves it half done if a write then fails.
    with TemporaryDirectory(prefix="fumehood-") as scratch:
        saved = {path: Path(scratch, str(number)) for number, path in enumerate(paths) if _is_file(top, path)}
        folders = {folder for path in paths for folder in PurePosixPath(path, "_").parents if _is_folder(top, folder)}
        for path, copy in saved.items():
            shutil.copy2(top / path, copy, follow_symlinks=False)
        try:
            _apply(top, patch)
        except BaseException:
            _undo(top, paths, saved, folders)
            raise
    return paths


def _apply(top: Path, patch: Path, *options: str) -> bytes:
    return git(top, "apply", "--whitespace=nowarn", *options, patch.absolute(), variables=_RAW)


def _require_inside(top: Path, paths: list[str]) -> None:
    """git refuses most of these too. Its folder may be in the checkout under another name."""
    own = [git_path(top, option).resolve() for option in ("--git-dir", "--git-common-dir")]
    inside = [
        f"{folder.relative_to(top.resolve())}/".casefold() for folder in own if folder.is_relative_to(top.resolve())
    ]
    for path in paths:
        if {"", ".", "..", ".git"}.intersection(path.casefold().split("/")) or f"{path}/".casefold().startswith(
            tuple(inside)
        ):
            raise GitFailed(one_line(f"The patch names {path}, which is in git's own folder or outside the checkout."))


def _is_folder(top: Path, path: PurePosixPath) -> bool:
    """And reached through no link."""
    return all(os.path.isdir(top / part) and not os.path.islink(top / part) for part in (path, *path.parents))


def _is_file(top: Path, path: str) -> bool:
    is_there = _is_folder(top, PurePosixPath(path).parent) and os.path.lexists(top / path)
    return is_there and not _is_folder(top, PurePosixPath(path))


def _undo(top: Path, paths: list[str], saved: dict[str, Path], folders: set[PurePosixPath]) -> None:
    for path in paths:
        if _is_file(top, path):
            with suppress(PermissionError):  # Then git could not remove it either.
                (top / path).unlink()
    for folder in sorted({each for path in paths for each in PurePosixPath(path).parents} - folders, reverse=True):
        if _is_folder(top, folder):
            (top / folder).rmdir()
    for folder in sorted(folders):
        (top / folder).mkdir(exist_ok=True)
    for path, copy in saved.items():
        if not os.path.lexists(top / path):
            shutil.copy2(copy, top / path, follow_symlinks=False)
