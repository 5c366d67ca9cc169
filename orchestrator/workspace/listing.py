"""Checks the agent's listing of a tree. Nothing in it is trusted. No I/O."""

import stat
import struct
from collections.abc import Callable
from dataclasses import dataclass

from orchestrator.workspace.manifest import Entry
from sandbox_agent import records
from sandbox_agent.link import Violation

OUT_OF_STORAGE = "this tenant has used up its storage (stored_bytes)"
MAX_PATH_BYTES = 4000
MAX_LISTING_BYTES = 64 << 20
_SLASH = ord("/")


class CheckpointError(Exception):
    """The files could not be saved or restored. The message is fit for the client."""


@dataclass(frozen=True, slots=True)
class Tree:
    """A part of the sandbox that is saved."""

    base: str
    roots: tuple[str, ...]  # Paths under `base`, or none for all of it.
    max_bytes: int
    max_files: int
    bytes_setting: str
    left_out: tuple[str, ...] = ()  # Paths under `base`.
    transcripts: tuple[str, ...] = ()  # The roots that are compared by block, and have secrets masked.
    is_compacted: bool = False  # Only for a tree that is never pinned: a pinned pack stays, so a copy would add to it.

    def too_many(self) -> CheckpointError:
        return CheckpointError(f"{self.base} holds more than {self.max_files} files (sandbox.workspace_files)")

    def too_large(self) -> CheckpointError:
        return CheckpointError(
            f"the files in {self.base} add up to more than {self.max_bytes} bytes ({self.bytes_setting}), "
            "counting sparse files and hard links in full"
        )


def check(
    tree: Tree, listing: bytes, earlier: Callable[[bytes], Entry | None] = lambda _: None
) -> dict[bytes, Entry | None]:
    """Each path, parents first. A file has the size that the agent claims, and no content yet.

    None is for a path that is removed or not to be saved. A listing of changes refers to the tree `earlier`.
    """
    roots = {root.encode() for root in tree.roots}
    folders = set() if roots else {b""}
    left_out = tuple(f"{path}/".encode() for path in tree.left_out)
    found: dict[bytes, Entry | None] = {}
    first_names: dict[int, bytes] = {}
    is_partial = listing.startswith(records.ONLY_CHANGES)
    at, total, removed = len(records.ONLY_CHANGES) * is_partial, 0, 0
    while at < len(listing):
        try:
            mode, size, mtime, _, _, inode, path_length, target_length = records.LISTED.unpack_from(listing, at)
        except struct.error:
            raise Violation("it sent a listing that is cut short") from None
        path_end = (start := at + records.LISTED.size) + path_length
        if (at := path_end + target_length) > len(listing):
            raise Violation("it sent a listing that is cut short")
        path, target = listing[start:path_end], listing[path_end:at]
        if is_partial and not mode:
            if path not in found and earlier(path):
                found[path] = None
                removed += 1
            continue
        parent, _, name = path.rpartition(b"/")
        if is_partial and parent not in folders and parent not in found and is_folder(earlier(parent)):
            folders.add(parent)
        # A parent must be a folder that was listed, so no path can lead out through a link.
        placed = path in roots or (parent in folders and name not in (b"", b".", b"..") and path[0] != _SLASH)
        if not placed or path in found or 0 in path or 0 in target or len(name) > 255:
            raise Violation("it listed a path outside the folder that was asked for")
        if len(found) - removed >= tree.max_files:
            raise tree.too_many()
        if path_length > MAX_PATH_BYTES:
            raise CheckpointError(f"a path in {tree.base} is longer than {MAX_PATH_BYTES} bytes")
        file_type, permissions = mode & 0o170000, mode & 0o7777
        if left_out and _is_left_out(path + b"/", file_type, left_out):
            if file_type == stat.S_IFDIR:
                folders.add(path)
            found[path] = None
        elif file_type == stat.S_IFREG and not target:
            if (total := total + size) > tree.max_bytes:
                raise tree.too_large()
            first = first_names.setdefault(inode, path)
            kind, target = (records.FILE, b"") if first is path else (records.HARD_LINK, first)
            found[path] = Entry(path, kind, permissions, mtime, target, size)
        elif file_type == stat.S_IFDIR and not target:
            folders.add(path)
            found[path] = Entry(path, records.FOLDER, permissions, mtime)
        elif file_type == stat.S_IFLNK and 0 < len(target) < 4096:
            found[path] = Entry(path, records.SYMLINK, permissions, mtime, target)
        else:
            raise Violation("it listed something that is not a file, a folder or a link")
    return found


def is_folder(entry: Entry | None) -> bool:
    return entry is not None and entry.kind == records.FOLDER


def _is_left_out(path: bytes, file_type: int, left_out: tuple[bytes, ...]) -> bool:
    """A link in place of a folder above such a path would, once restored, put other files there."""
    return path.startswith(left_out) or (file_type != stat.S_IFDIR and any(each.startswith(path) for each in left_out))
