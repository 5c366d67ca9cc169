"""Run in the link container once the pod has passed inspection. Until then, no server can attach.

With a folder as its argument, it first unpacks an environment there from standard input.
"""

import os
import sys
import tarfile
from collections.abc import Iterator

from sandbox_agent.pod import CLOSED_SOCKET, OPEN_SOCKET


def unpack(root: str) -> None:
    def contained(archive: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
        # A link may point anywhere, as a virtual environment's does, but nothing is written through one.
        for member in archive:
            for name in (member.name, member.linkname) if member.islnk() else (member.name,):
                if os.path.commonpath([root, os.path.realpath(os.path.join(root, name))]) != root:
                    sys.exit("The archive reaches outside its folder.")
            yield member

    with tarfile.open(fileobj=sys.stdin.buffer, mode="r|") as archive:
        archive.extraction_filter = lambda member, _: member
        archive.extractall(root, contained(archive))
    sys.stdin.buffer.read()  # Padding, which the server is still writing.


if __name__ == "__main__":
    for folder in sys.argv[1:]:
        unpack(folder)
    os.rename(CLOSED_SOCKET, OPEN_SOCKET)
