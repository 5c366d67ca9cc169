"""Runs as root in a container of its own, as `python3 -c SOURCE ARGUMENTS`, and never sees a session's files.

It makes each disk a filesystem in a file with no name, on a loop device that lets go when its last user does. So the
kernel frees a disk when its sandbox stops, whatever else has died. It holds the disks until they have been mounted.
"""

import errno
import fcntl
import json
import os
import shutil
import stat
import struct
import subprocess
import sys
import time

STORE, NODES = "/store", "/nodes"
READY, NO_ROOM = "ready", "no room"
HOLD_SECONDS = 600

_BLOCK, _INODE = 4096, 256
_INODES_IN_BLOCK = _BLOCK // _INODE
_MOST_IN_GROUP = 8 * _BLOCK  # Of blocks and of inodes: a group has one block for each bitmap.
_RESERVED_INODES = 10
LOOP_MAJOR = 7
_LOOP_CTL_GET_FREE, _LOOP_CONFIGURE = 0x4C82, 0x4C0A
_AUTOCLEAR, _DIRECT_IO = 4, 16
_LOOP_CONFIG = struct.Struct("=II52xI240x")  # The file, the block size and the flags.


def _filesystem(size: int, files: int, owner: int, mode: int) -> int:
    """It holds a little less than was asked, never more: mkfs would round up, past what a checkpoint accepts."""
    inodes = files + _RESERVED_INODES
    blocks = size // _BLOCK + inodes // _INODES_IN_BLOCK
    groups = -(-max(blocks, inodes) // _MOST_IN_GROUP)
    group_blocks = blocks // groups // 8 * 8
    group_inodes = max(1, inodes // groups // _INODES_IN_BLOCK) * _INODES_IN_BLOCK
    # An attempt that cannot succeed would fill the host's disk for a moment, under everything else that runs there.
    if shutil.disk_usage(STORE).free < blocks * _BLOCK:
        sys.exit(NO_ROOM)
    file = os.open(f"{STORE}/disk", os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    os.unlink(f"{STORE}/disk")
    # All of it now: if the host filled up later, writes that had succeeded would be lost.
    os.posix_fallocate(file, 0, groups * group_blocks * _BLOCK)
    path = f"/proc/self/fd/{file}"
    sizes = f"-b {_BLOCK} -I {_INODE} -g {group_blocks} -N {groups * group_inodes} -m 0"
    # No sandbox outlives a crash of its host, so a journal would only cost time.
    features = "-O ^has_journal,^resize_inode,sparse_super2"
    extended = f"-E nodiscard,num_backup_sb=0,root_owner={owner}:{owner}"
    subprocess.run(["mkfs.ext4", *f"-qF {sizes} {features} {extended}".split(), path], pass_fds=[file], check=True)
    for change in ("rmdir lost+found", f"set_inode_field / mode 0{stat.S_IFDIR | mode:o}"):
        subprocess.run(["debugfs", "-wR", change, path], pass_fds=[file], check=True, capture_output=True)
    return file


def _attach(file: int, node: str) -> None:
    """The device is left open."""
    control = os.open("/dev/loop-control", os.O_RDWR)
    while True:
        number = fcntl.ioctl(control, _LOOP_CTL_GET_FREE)
        os.mknod(node, stat.S_IFBLK | 0o600, os.makedev(LOOP_MAJOR, number))
        device = os.open(node, os.O_RDWR)
        try:
            fcntl.ioctl(device, _LOOP_CONFIGURE, _LOOP_CONFIG.pack(file, _BLOCK, _AUTOCLEAR | _DIRECT_IO))
            return
        except OSError as error:
            os.close(device)
            os.unlink(node)
            if error.errno != errno.EBUSY:  # Another took the device first.
                raise


if __name__ == "__main__":
    try:
        for index, disk in enumerate(json.loads(sys.argv[1])):
            _attach(_filesystem(*disk), f"{NODES}/{index}")
    except OSError as failure:
        sys.exit(NO_ROOM if failure.errno == errno.ENOSPC else str(failure))
    print(READY, flush=True)
    time.sleep(HOLD_SECONDS)
