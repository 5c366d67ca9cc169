"""Putting files into the sandbox, and clearing the CLI's own out of the home folder."""

import os
import stat
from contextlib import suppress

from sandbox_agent import jobs, records
from sandbox_agent.channels import Channel
from sandbox_agent.jobs import Job


def write(channel: Channel) -> Job[None]:
    folders = []
    while not (yield from jobs.at_end(channel)):
        header = yield from jobs.read_exactly(channel, records.WRITTEN.size)
        kind, mode, mtime, size, path_length, target_length = records.WRITTEN.unpack(header)
        path = yield from jobs.read_exactly(channel, path_length)
        target = yield from jobs.read_exactly(channel, target_length)
        if not os.path.isdir(parent := os.path.dirname(path)):
            os.makedirs(parent)
        if kind == records.FOLDER:
            os.makedirs(path, exist_ok=True)
            folders.append((path, mode, mtime))
            continue
        with suppress(FileNotFoundError):
            os.unlink(path)
        if kind == records.HARD_LINK:
            os.link(target, path)
        elif kind == records.SYMLINK:
            os.symlink(target, path)
        else:
            with open(path, "xb") as file:
                while size:
                    size -= file.write((yield from jobs.read_some(channel, size)))
            os.chmod(path, mode)
        os.utime(path, ns=(0, mtime), follow_symlinks=False)
    # Last, because filling a folder moves its time and may need more rights than it keeps.
    for path, mode, mtime in reversed(folders):
        os.utime(path, ns=(0, mtime))
        os.chmod(path, mode)


def clear(folder: str, paths: list[str], keep: list[str]) -> None:
    """Removes `paths` from `folder`, except for `keep`. All are absolute. Links are removed, never followed."""
    os.chmod(folder, 0o700)
    for name in os.listdir(folder):
        path = f"{folder}/{name}"
        is_listed = any(f"{path}/".startswith(f"{listed}/") for listed in paths)
        leads_to_listed = any(listed.startswith(f"{path}/") for listed in paths)
        if not (is_listed or leads_to_listed) or (path in keep and not os.path.islink(path)):
            continue
        if not stat.S_ISDIR(os.lstat(path).st_mode):
            os.unlink(path)
            continue
        clear(path, paths, keep)
        if is_listed and not any(kept.startswith(path + "/") for kept in keep):
            os.rmdir(path)
