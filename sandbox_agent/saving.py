"""The agent's half of a checkpoint: list a tree, then send the files that the server asks for."""

import errno
import hashlib
import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import TypeVar

from sandbox_agent import jobs, records
from sandbox_agent.channels import Channel
from sandbox_agent.jobs import Job
from sandbox_agent.listings import Listing, Listings, split
from sandbox_agent.unlocking import Unlocker

T = TypeVar("T")

unlocker = Unlocker()  # `scan` and `read` have to run under it.

# File times advance in kernel ticks, so a file touched this recently can change again and keep its times.
UNSETTLED_NS = 20_000_000
BATCH_BYTES = 128 * 1024
CHUNK_BYTES = 256 * 1024  # It is copied several times, and at this size stays in the processor's cache.
BLOCKS_AT_ONCE = 256
ENTRIES_AT_ONCE = 1000
_TIME_MAPPED_WRITES = (b"ext4", b"xfs", b"btrfs")
_END_OF_FILE = records.CHUNK.pack(0)
# tmpfs keeps dates beyond the year 2262, which 64 bits of nanoseconds cannot.
_EARLIEST, _LATEST = -(2**63), 2**63 - 1
# A running process removed the path or put another kind of thing there. A path too long to open is already in the
# listing, which the server refuses with the reason.
_OUT_OF_REACH = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENXIO, errno.EINVAL, errno.ENAMETOOLONG)


def scan(channel: Channel, base: str, roots: list[str], listings: Listings) -> Job[None]:
    """Lists `roots` under `base`, or all of `base` if there are none, parents first.

    The request's body names the paths to leave out, with a NUL after each. It may end with `/EARLIER/NAME`: the listing
    to compare with, and a name for this one.
    """
    *left_out, names = (yield from jobs.read_to_end(channel)).split(b"\0")
    earlier, _, name = names[1:].partition(b"/")
    listing = Listing((base, *roots))
    known = listings.take_up(listing.tree, earlier)
    batch = bytearray(records.ONLY_CHANGES if known else b"")
    known = known or Listing(listing.tree)
    walk, looked_at = _Walk(base, set(left_out), known.missed), 0
    unsent_links: list[tuple[int, bytes]] = []
    sent_inodes: set[int] = set()
    for folder, listed, links in walk.folders([os.fsencode(root) for root in roots]):
        if listed == (before := known.folders.get(folder, b"")):
            listed, changes = before, b""  # Shared, to save memory.
        else:
            batch += (changes := known.changes(folder, listed))
        listing.folders[folder] = listed
        if links:
            sent = {record for _, record in split(changes)}
            sent_inodes.update(inode for inode, record in links if record in sent)
            unsent_links += (link for link in links if link[1] not in sent)
        if len(batch) >= BATCH_BYTES:
            yield from jobs.write(channel, batch)
            batch = bytearray()
        if walk.count - looked_at >= ENTRIES_AT_ONCE:
            looked_at = walk.count
            yield jobs.STILL_BUSY
    # The server tells hard links by their inodes, so it gets all the names of a file or none.
    batch += b"".join(record for inode, record in unsent_links if inode in sent_inodes)
    listings.add(name, listing)
    yield from jobs.write(channel, batch)


class _Walk:
    def __init__(self, base: str, left_out: set[bytes], missed: set[bytes]) -> None:
        self.count = 0
        self._prefix = os.fsencode(base) + b"/"
        self._left_out = left_out
        self._missed = missed
        self._now = time.time_ns()
        # Elsewhere a write through a memory map may move no time, but making the map moves atime.
        self._needs_atime = _filesystem(base) not in _TIME_MAPPED_WRITES
        # As in a pod. There, atime stops moving once it is past ctime.
        self._is_relatime = os.statvfs(base).f_flag & os.ST_RELATIME

    def folders(self, roots: list[bytes]) -> Iterator[tuple[bytes, bytes, list[tuple[int, bytes]]]]:
        """Each with the records of what is in it, and again those of its files that have other names, by inode."""
        prefix, now, left_out, missed = self._prefix, self._now, self._left_out, self._missed
        settled_before, is_relatime, pack = now - UNSETTLED_NS, self._is_relatime, records.LISTED.pack
        needs_atime = self._needs_atime
        mapped: set[int] | None = None
        waiting = [b""]
        while waiting:
            if (folder := waiting.pop()) or not roots:
                found = _entries(prefix, folder)
            else:
                found = [(root, info) for root in roots if (info := _if_there(os.lstat, prefix + root))]
            self.count += len(found)
            listed, links = [], []
            for path, info in found:
                mode = 0 if left_out and path in left_out else info.st_mode
                if not _EARLIEST <= (mtime := info.st_mtime_ns) <= _LATEST:
                    mtime = _LATEST
                if stat.S_ISREG(mode):
                    # While a map is open, a page that is dirty can be written to unseen.
                    mapped = _mapped_inodes(prefix) if mapped is None else mapped
                    ctime, atime, inode = info.st_ctime_ns, info.st_atime_ns if needs_atime else 0, info.st_ino
                    may_hide_writes = inode in mapped or (is_relatime and atime > ctime) or (missed and path in missed)
                    if ctime > settled_before or atime > settled_before or may_hide_writes:
                        ctime, atime = now, min(atime, now)  # Matches no other listing, so the content is compared.
                    listed.append(pack(mode, info.st_size, mtime, ctime, atime, inode, len(path), 0) + path)
                    if info.st_nlink > 1:
                        links.append((inode, listed[-1]))
                elif stat.S_ISDIR(mode):
                    listed.append(pack(mode, 0, mtime, 0, 0, 0, len(path), 0) + path)
                    waiting.append(path + b"/")
                elif stat.S_ISLNK(mode) and (target := _if_there(os.readlink, prefix + path)):
                    listed.append(pack(mode, 0, mtime, 0, 0, 0, len(path), len(target)) + path + target)
            yield folder, b"".join(listed), links


def read(channel: Channel, base: str, listings: Listings) -> Job[None]:
    prefix = os.fsencode(base) + b"/"
    request, batch = jobs.Reader(channel), bytearray()
    offered: list[bytes] = []
    while request.has(records.WANTED.size) or (yield from request.more(records.WANTED.size)):
        known, length = records.WANTED.unpack(request.take(records.WANTED.size))
        if not request.has(length):
            yield from request.need(length)
        if not (path := request.take(length)):
            offered.append(known)
            batch += records.GONE
            continue
        blocks, offered = offered, []
        descriptor = _if_there(_open, prefix + path)
        try:
            if descriptor is None or not stat.S_ISREG((info := os.fstat(descriptor)).st_mode):
                listings.note_missed(base, path)
                batch += records.GONE
            elif known != records.NO_DIGEST and known == (yield from _digest(descriptor, info.st_size)):
                batch += records.SAME
            else:
                batch += records.CONTENT
                for number, chunk in enumerate(_chunks(descriptor, blocks, info.st_size), 1):
                    batch += records.CHUNK.pack(len(chunk) or records.KEPT)
                    batch += chunk
                    if len(batch) >= BATCH_BYTES:
                        yield from jobs.write(channel, batch)
                        batch = bytearray()
                    elif number % BLOCKS_AT_ONCE == 0:
                        yield jobs.STILL_BUSY
                batch += _END_OF_FILE
        finally:
            if descriptor is not None:
                os.close(descriptor)
    yield from jobs.write(channel, batch)


def _chunks(descriptor: int, offered: list[bytes], size: int) -> Iterator[bytes]:
    """An empty one stands for a block that the server holds. What a file gains past `size` waits for the next time."""
    for known in offered:
        if block := os.read(descriptor, records.BLOCK_BYTES):
            yield b"" if hashlib.sha256(block).digest() == known else block
        if len(block) < records.BLOCK_BYTES:
            return
        size -= len(block)
    while size > 0 and (chunk := os.read(descriptor, min(size, CHUNK_BYTES))):
        size -= len(chunk)
        yield chunk


def _open(path: bytes) -> int:
    return os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOATIME)


def _digest(descriptor: int, size: int) -> Job[bytes]:
    digest = hashlib.sha256()
    for chunk in _chunks(descriptor, [], size):
        digest.update(chunk)
        if len(chunk) == CHUNK_BYTES:
            yield jobs.STILL_BUSY
    os.lseek(descriptor, 0, os.SEEK_SET)
    return digest.digest()


def _entries(prefix: bytes, folder: bytes) -> list[tuple[bytes, os.stat_result]]:
    def stat_all(path: bytes) -> list[tuple[bytes, os.stat_result]]:
        descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        found, lstat = [], os.lstat
        try:
            # A name that is made anew while the folder is being read can come twice.
            for name in dict.fromkeys(os.listdir(path)):
                try:
                    found.append((folder + name, lstat(name, dir_fd=descriptor)))
                except FileNotFoundError:
                    continue
        finally:
            os.close(descriptor)
        return found

    return _if_there(stat_all, (prefix + folder).rstrip(b"/")) or []


def _if_there(action: Callable[[bytes], T], path: bytes) -> T | None:
    try:
        return unlocker.attempt(action, path)
    except OSError as error:
        if error.errno in _OUT_OF_REACH:
            return None
        raise


@cache
def _filesystem(mount_point: str) -> bytes:
    found = b""
    with suppress(OSError), open("/proc/self/mounts", "rb") as mounts:
        for _, place, kind, *_ in (line.split(b" ") for line in mounts):  # The source may be empty.
            found = kind if place == os.fsencode(mount_point) else found
    return found


def _mapped_inodes(prefix: bytes) -> set[int]:
    """Each tmpfs numbers its own inodes, so only maps of files under `prefix` count."""
    inodes: set[int] = set()
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError), open(f"/proc/{pid}/maps", "rb") as maps:
            inodes.update(int(line.split()[4]) for line in maps if b" rw-s " in line[:45] and prefix in line)
    return inodes
