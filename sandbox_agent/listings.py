"""What the agent has listed, so that it can answer the next scan with only what differs. No I/O."""

from collections.abc import Iterator

from sandbox_agent import records

Tree = tuple[str, ...]  # A base, and then its roots.


class Listing:
    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.folders: dict[bytes, bytes] = {}  # From a folder, with its final slash, to the records of what is in it.
        self.missed: set[bytes] = set()  # Listed, but out of reach when they were asked for.

    def changes(self, folder: bytes, listed: bytes) -> bytes:
        """What is below a folder that has gone needs no record."""
        if not (known := self.folders.get(folder)):
            return listed
        before = dict(split(known))
        changed = [record for path, record in split(listed) if before.pop(path, None) != record]
        return b"".join((*changed, *map(records.removed, before)))


class Listings:
    """By the names that the server gave them. It may fail to store a checkpoint, so a tree has two."""

    def __init__(self) -> None:
        self._named: dict[bytes, Listing] = {}

    def take_up(self, tree: Tree, name: bytes) -> Listing | None:
        """Forgets the tree's others."""
        self._named = {key: each for key, each in self._named.items() if key == name or each.tree != tree}
        return self._named.get(name)

    def add(self, name: bytes, listing: Listing) -> None:
        if name:
            self._named[name] = listing

    def note_missed(self, base: str, path: bytes) -> None:
        for listing in self._named.values():
            if listing.tree[0] == base:
                listing.missed.add(path)


def split(listed: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each record, after its path."""
    at = 0
    while at < len(listed):
        path_length, target_length = records.LISTED.unpack_from(listed, at)[-2:]
        path_end = at + records.LISTED.size + path_length
        yield listed[at + records.LISTED.size : path_end], listed[at : (at := path_end + target_length)]
