"""How files are described on the link. Names are bytes, since the filesystem allows names that are not text."""

import struct

# scan answers: mode, size, mtime, ctime, atime, inode, path length, link target length; then the path and the target.
LISTED = struct.Struct(">IQqqqQHH")
# An answer that begins with this lists only what differs from an earlier one. A mode of 0 then removes a path.
ONLY_CHANGES = bytes(LISTED.size)

# read asks: the SHA-256 that the server already holds (or zeros), path length; then the path.
WANTED = struct.Struct(">32sH")
NO_DIGEST = bytes(32)
# A request with no path is answered GONE, and offers a block: it gives the SHA-256 of one that the server holds of the
# next file. They come in order, from the file's start.
BLOCK_BYTES = 4096
# read answers with one of these. After CONTENT come chunks, each behind its length, and then a length of zero.
GONE, SAME, CONTENT = b"G", b"S", b"C"
CHUNK = struct.Struct(">I")
MAX_CHUNK = 1024 * 1024
KEPT = 0xFFFFFFFF  # In place of a length and a chunk: the block that was offered for this place.

# write asks: kind, permissions, mtime, size, path length, target length; then the path, the target and the content.
WRITTEN = struct.Struct(">cHqQHH")
FILE, FOLDER, SYMLINK, HARD_LINK = b"f", b"d", b"l", b"h"

# run answers with the command's output, and then this: its exit code.
EXIT = struct.Struct(">i")
# dial answers with this once it is connected.
CONNECTED = b"C"

# attend asks first for the launch, as JSON behind a CHUNK. From then on both ends send packets: a kind and a length.
PACKET = struct.Struct(">cH")
MAX_PACKET = 0xFFFF
INPUT, END_OF_INPUT, RESIZE = b"i", b"z", b"r"
OUTPUT, ERRORS, EXITED = b"o", b"e", b"x"
SIZE = struct.Struct(">HH")  # Rows and columns.


def removed(path: bytes) -> bytes:
    return LISTED.pack(0, 0, 0, 0, 0, 0, len(path), 0) + path


def packet(kind: bytes, data: bytes = b"") -> bytes:
    return PACKET.pack(kind, len(data)) + data
