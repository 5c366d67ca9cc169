"""Running the user's own git."""

import os
import resource
import signal
import subprocess
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from orchestrator.cli.terminal import Failure, one_line

# As in a hook, these would point git at another repository than the folder's.
_REDIRECTS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR", "GIT_NAMESPACE")


class GitFailed(Failure):
    pass


def git(folder: Path, *arguments: str | Path, given: bytes = b"", variables: dict[str, str] | None = None) -> bytes:
    done = _run(folder, arguments, variables, input=given, capture_output=True)
    if done.returncode:
        raise _failed(done.stderr)
    return bytes(done.stdout)


def bounded_git(folder: Path, *arguments: str, most: int, given: bytes = b"", variables: dict[str, str]) -> bytes:
    """For a stranger's repository. No file that git writes may pass `most` bytes, and what it prints goes to files."""
    with TemporaryFile() as output, TemporaryFile() as errors:
        limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (most, most))
        done = _run(folder, arguments, variables, input=given, stdout=output, stderr=errors, preexec_fn=limit)
        output.seek(0)
        errors.seek(0)
        if not done.returncode:
            return output.read()
        if done.returncode == -signal.SIGXFSZ or any(each.lstat().st_size >= most for each in folder.rglob("*")):
            raise GitFailed(f"The repository has more than {most} bytes.")
        raise _failed(errors.read(65536))


def _run(
    folder: Path, arguments: tuple[str | Path, ...], variables: dict[str, str] | None, **options: Any
) -> "subprocess.CompletedProcess[Any]":
    environment = {name: value for name, value in os.environ.items() if name not in _REDIRECTS}
    environment |= {"GIT_OPTIONAL_LOCKS": "0"} | (variables or {})
    try:
        return subprocess.run(["git", "-C", folder, *arguments], env=environment, **options)
    except FileNotFoundError:
        raise Failure("This needs git, which is not on PATH.") from None


def _failed(printed: bytes) -> GitFailed:
    lines = printed.decode(errors="replace").strip().split("\n")
    return GitFailed("\n".join(map(one_line, lines[:20])))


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
