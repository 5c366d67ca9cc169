"""A container's files in memory, behind as much of `os` as the agent uses to save and restore them."""

import errno
import itertools
import os
import posixpath
import stat
import time
from types import SimpleNamespace

from sandbox_agent import layout


def _error(number, path=None):
    return OSError(number, os.strerror(number), path)


class Node:
    def __init__(self, mode, inode, disk):
        self.st_mode, self.st_ino, self.st_nlink = mode, inode, 1
        self.st_mtime_ns = self.st_ctime_ns = self.st_atime_ns = time.time_ns()
        self.disk = disk  # The writable folder that it is in, if any.
        self.content = bytearray()  # Of a link: its target.
        self.children = {}

    @property
    def st_size(self):
        return len(self.content)

    def touch(self):
        self.st_mtime_ns = self.st_ctime_ns = time.time_ns()

    def bytes_within(self):
        return self.st_size + sum(child.bytes_within() for child in self.children.values())


class Files:
    """Links are kept, and never followed."""

    def __init__(self, limits):
        self.path = SimpleNamespace(isdir=self._is_folder, islink=self._is_link, dirname=posixpath.dirname)
        self._inodes = itertools.count(1)
        self._root = self._new(stat.S_IFDIR | 0o755, None)
        self._descriptors = {}
        self._disks = {}
        sizes = {layout.WORKSPACE: limits.workspace_bytes, layout.HOME: limits.scratch_bytes}
        for path, size in (sizes | {"/tmp": limits.scratch_bytes, "/proc": 0}).items():
            node = self._root
            for name in os.fsencode(path).split(b"/")[1:]:
                node = node.children.setdefault(name, self._new(stat.S_IFDIR | 0o700, None))
            if size:
                node.disk, self._disks[path] = path, (node, size)

    def __getattr__(self, name):
        if name.isupper() or name in ("fsencode", "fsdecode", "stat_result"):
            return getattr(os, name)
        raise AttributeError(f"the simulated files have no os.{name}")

    def used(self):
        return self._root.bytes_within()

    def room(self, disk):
        node, size = self._disks[disk]
        return size - node.bytes_within()

    def exists(self, path):
        return bool(self._kind(path))

    def content(self, path):
        return bytes(self.lstat(path).content)

    def open_file(self, path, mode):
        """The built-in `open`, for writing."""
        if mode == "xb" or not self.exists(path):
            self._add(path, stat.S_IFREG | 0o644)
        node = self.lstat(path)
        if stat.S_ISDIR(node.st_mode):
            raise _error(errno.EISDIR, path)
        if mode == "wb":
            node.content.clear()
            node.touch()
        return _Writer(self, node)

    def lstat(self, path, dir_fd=None):
        node = self._root if dir_fd is None else self.fstat(dir_fd)
        for name in filter(None, os.fsencode(path).split(b"/")):
            if not stat.S_ISDIR(node.st_mode):
                raise _error(errno.ENOTDIR, path)
            if (node := node.children.get(name)) is None:
                raise _error(errno.ENOENT, path)
        return node

    def statvfs(self, path):
        return SimpleNamespace(f_flag=0)

    def listdir(self, path):
        return [os.fsdecode(name) if isinstance(path, str) else name for name in self.lstat(path).children]

    def readlink(self, path):
        if not self._is_link(path):
            raise _error(errno.EINVAL, path)
        return self.content(path)

    def open(self, path, flags, mode=0o777):
        if flags & os.O_CREAT:
            self._add(path, stat.S_IFREG | (mode & 0o755))
        node = self.lstat(path)
        if stat.S_ISLNK(node.st_mode):
            raise _error(errno.ELOOP, path)
        if flags & os.O_DIRECTORY and not stat.S_ISDIR(node.st_mode):
            raise _error(errno.ENOTDIR, path)
        self._descriptors[descriptor := next(self._inodes)] = SimpleNamespace(node=node, at=0)
        return descriptor

    def fstat(self, descriptor):
        return self._descriptors[descriptor].node

    def read(self, descriptor, count):
        opened = self._descriptors[descriptor]
        data = bytes(opened.node.content[opened.at : opened.at + count])
        opened.at += len(data)
        return data

    def write(self, descriptor, data):
        return _Writer(self, self.fstat(descriptor)).write(data)

    def lseek(self, descriptor, at, whence):
        assert whence == os.SEEK_SET
        self._descriptors[descriptor].at = at

    def close(self, descriptor):
        del self._descriptors[descriptor]

    def mkdir(self, path):
        self._add(path, stat.S_IFDIR | 0o755)

    def makedirs(self, path, exist_ok=False):
        if not self.exists(parent := posixpath.dirname(path)):
            self.makedirs(parent)
        if not (exist_ok and self._is_folder(path)):
            self._add(path, stat.S_IFDIR | 0o755)

    def symlink(self, target, path):
        self._add(path, stat.S_IFLNK | 0o777).content += target

    def link(self, target, path):
        if self.exists(path):
            raise _error(errno.EEXIST, path)
        node, (parent, name) = self.lstat(target), self._place(path)
        node.st_nlink += 1
        parent.children[name] = node

    def unlink(self, path):
        if stat.S_ISDIR(self.lstat(path).st_mode):
            raise _error(errno.EISDIR, path)
        self.rmdir(path)

    def rmdir(self, path):
        if self.lstat(path).children:
            raise _error(errno.ENOTEMPTY, path)
        parent, name = self._place(path)
        del parent.children[name]

    def chmod(self, path, mode):
        node = self.fstat(path) if isinstance(path, int) else self.lstat(path)
        node.st_mode, node.st_ctime_ns = stat.S_IFMT(node.st_mode) | mode, time.time_ns()

    def utime(self, path, ns, follow_symlinks=True):
        node = self.fstat(path) if isinstance(path, int) else self.lstat(path)
        node.st_atime_ns, node.st_mtime_ns, node.st_ctime_ns = *ns, time.time_ns()

    def _new(self, mode, disk):
        return Node(mode, next(self._inodes), disk)

    def _place(self, path):
        folder, name = posixpath.split(os.fsencode(path))
        parent = self.lstat(folder)
        if not stat.S_ISDIR(parent.st_mode):
            raise _error(errno.ENOTDIR, path)
        if not parent.disk:
            raise _error(errno.EROFS, path)
        parent.touch()
        return parent, name

    def _add(self, path, mode):
        if self.exists(path):
            raise _error(errno.EEXIST, path)
        parent, name = self._place(path)
        return parent.children.setdefault(name, self._new(mode, parent.disk))

    def _kind(self, path):
        try:
            return stat.S_IFMT(self.lstat(path).st_mode)
        except OSError:
            return 0

    def _is_folder(self, path):
        return self._kind(path) == stat.S_IFDIR

    def _is_link(self, path):
        return self._kind(path) == stat.S_IFLNK


class _Writer:
    def __init__(self, files, node):
        self._files, self._node = files, node

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def write(self, data):
        room = self._files.room(self._node.disk)
        self._node.content += data[:room]
        self._node.touch()
        if len(data) > room:
            raise _error(errno.ENOSPC)
        return len(data)
