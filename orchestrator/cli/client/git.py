"""Running the user's own git."""

import os
import subprocess
from pathlib import Path

from orchestrator.cli.terminal import Failure, one_line

# As in a hook, these would point git at another repository than the folder's.
_REDIRECTS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR", "GIT_NAMESPACE")


class GitFailed(Failure):
    pass


def git(folder: Path, *arguments: str | Path, given: bytes = b"", variables: dict[str, str] | None = None) -> bytes:
    environment = {name: value for name, value in os.environ.items() if name not in _REDIRECTS}
    environment |= {"GIT_OPTIONAL_LOCKS": "0"} | (variables or {})
    try:
        done = subprocess.run(["git", "-C", folder, *arguments], input=given, capture_output=True, env=environment)
    except FileNotFoundError:
        raise Failure("This needs git, which is not on PATH.") from None
    if done.returncode:
        lines = done.stderr.decode(errors="replace").strip().split("\n")
        raise GitFailed("\n".join(map(one_line, lines[:20])))
    return done.stdout


def git_path(folder: Path, *arguments: str) -> Path:
    return folder / os.fsdecode(git(folder, "rev-parse", *arguments).removesuffix(b"\n"))


def names(listing: bytes) -> list[str]:
    return [os.fsdecode(name) for name in listing.split(b"\0") if name]


def top_of(folder: Path) -> Path:
    if not folder.is_dir():
        raise Failure(f"{folder} is neither a folder nor a URL.")
    try:
        return git_path(folder, "--show-toplevel")
    except GitFailed as failure:
        raise Failure(f"{folder} is not a git checkout: {failure}") from None
