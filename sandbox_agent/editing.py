"""A person's change to one path of the workspace. The answer is empty, or the name of the errno that prevented it."""

import errno
import os
import stat
from contextlib import suppress

from sandbox_agent import jobs, layout, restoring
from sandbox_agent.channels import Channel
from sandbox_agent.jobs import Job


def answer(channel: Channel, change: Job[None]) -> Job[None]:
    try:
        yield from change
    except OSError as error:
        while not (yield from jobs.at_end(channel)):  # The server reads only once it has sent all.
            channel.take()
        yield from jobs.write(channel, errno.errorcode.get(error.errno or 0, "EIO").encode())


def put(channel: Channel, path: str, executable: bool | None) -> Job[None]:
    """The file changes whole or not at all. A link of that name is replaced, not followed."""
    target, mode = _inside(path), 0o644
    with suppress(FileNotFoundError):
        mode = stat.S_IMODE(found.st_mode) if stat.S_ISREG((found := os.lstat(target)).st_mode) else mode
    if executable is not None:
        mode = mode | 0o111 if executable else mode & ~0o111
    os.makedirs(folder := os.path.dirname(target), exist_ok=True)
    draft = f"{folder}/.fumehood-{os.urandom(8).hex()}"
    try:
        with open(draft, "xb") as file:
            while not (yield from jobs.at_end(channel)):
                file.write(channel.take())
            os.fchmod(file.fileno(), mode)
        os.replace(draft, target)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)


def remove(channel: Channel, path: str, recursive: bool) -> Job[None]:
    yield from jobs.read_to_end(channel)
    target = _inside(path)
    if not stat.S_ISDIR(os.lstat(target).st_mode):
        return os.unlink(target)
    if recursive:
        restoring.clear(target, [target], [])
    return os.rmdir(target)


def _inside(path: str) -> str:
    """Through a link, the change would be to another path than the one that was named."""
    target = f"{layout.WORKSPACE}/{path}"
    if os.path.realpath(folder := os.path.dirname(target)) != folder:
        raise OSError(errno.ELOOP, "")
    return target
