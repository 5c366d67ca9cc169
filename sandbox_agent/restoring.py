"""Putting files into the sandbox, and clearing the CLI's own out of the home folder."""

import os
import stat
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from sandbox_agent import jobs, records
from sandbox_agent.channels import Channel
from sandbox_agent.jobs import Job
from sandbox_agent.listings import Listing, Listings

T = TypeVar("T")
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL


def write(channel: Channel, listings: Listings, base: str = "", name: str = "") -> Job[None]:
    """With a `name`, all of it is under `base`, and is kept as a listing, so that no file has to be read back."""
    request, folders, start = jobs.Reader(channel), [], len(os.fsencode(base)) + 1
    listed: defaultdict[bytes, bytearray] = defaultdict(bytearray)
    while request.has(records.WRITTEN.size) or (yield from request.more(records.WRITTEN.size)):
        kind, mode, mtime, size, path_length, target_length = records.WRITTEN.unpack(request.take(records.WRITTEN.size))
        if not request.has(path_length + target_length):
            yield from request.need(path_length + target_length)
        path, target = request.take(path_length), request.take(target_length)
        if kind == records.FILE:
            info = yield from _write_file(request, path, mode, mtime, size)
            facts = (stat.S_IFREG | mode, size, mtime, info.st_ctime_ns, 0, info.st_ino)
        elif kind == records.FOLDER:
            try:
                os.mkdir(path)
            except (FileExistsError, FileNotFoundError):
                os.makedirs(path, exist_ok=True)
            folders.append((path, mode, mtime))
            facts = (stat.S_IFDIR | mode, 0, mtime, 0, 0, 0)
        else:
            _create(partial(os.link if kind == records.HARD_LINK else os.symlink, target), path)
            os.utime(path, ns=(0, mtime), follow_symlinks=False)
            facts = (stat.S_IFLNK | mode, 0, mtime, 0, 0, 0)  # A hard link is no such thing, so it is compared.
        if name:
            record = records.LISTED.pack(*facts, path_length - start, target_length) + path[start:] + target
            listed[path[start : path.rfind(b"/") + 1]] += record
    # Last, because filling a folder moves its time and may need more rights than it keeps.
    for path, mode, mtime in reversed(folders):
        os.utime(path, ns=(0, mtime))
        os.chmod(path, mode)
    listing = Listing((base,))
    listing.folders = {folder: bytes(listed.pop(folder)) for folder in list(listed)}
    listings.add(name.encode(), listing)


def _write_file(request: jobs.Reader, path: bytes, mode: int, mtime: int, size: int) -> Job[os.stat_result]:
    descriptor = _create(lambda path: os.open(path, _NEW_FILE, mode), path)
    try:
        while size:
            if not request.has(1):
                yield from request.need(1)
            size -= len(data := request.take(size))
            while data := data[os.write(descriptor, data) :]:
                pass
        os.utime(descriptor, ns=(0, mtime))
        if stat.S_IMODE((info := os.fstat(descriptor)).st_mode) == mode:
            return info
        os.chmod(descriptor, mode)
        return os.fstat(descriptor)
    finally:
        os.close(descriptor)


def _create(make: Callable[[bytes], T], path: bytes) -> T:
    """In place of any file that is there, and with any folders that are not."""
    try:
        return make(path)
    except FileExistsError:
        os.unlink(path)
    except (FileNotFoundError, NotADirectoryError):
        os.makedirs(os.path.dirname(path), exist_ok=True)
    return make(path)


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
