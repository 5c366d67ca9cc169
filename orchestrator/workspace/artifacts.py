"""Which saved files are offered to the client, and under what names."""

import asyncio
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import chain

from zipstream import ZipStream

from orchestrator.protocol.ids import new_ids
from orchestrator.store import artifacts, charges
from orchestrator.store.blobs import Blobs
from orchestrator.store.database import Transaction
from orchestrator.store.site import Store
from orchestrator.store.tables import SessionRow
from orchestrator.workspace import manifest
from orchestrator.workspace.batches import batched, in_lists, in_order
from orchestrator.workspace.manifest import Entry, Index, Snapshot

ARTIFACT_PURPOSE = artifacts.PURPOSE
# Saved, but not the agent's own work.
NOT_ARTIFACTS = frozenset(
    b".git .hg .svn node_modules .venv venv __pycache__ .cache .mypy_cache .pytest_cache .ruff_cache .tox".split()
)
ROWS_AT_ONCE = 500


def filename(path: bytes) -> str:
    """Bytes that are not text become escapes. So does a backslash that looks like one, or two names could be equal."""
    return re.sub(rb"\\(?=x[0-9a-f]{2})", rb"\\x5c", path).decode(errors="backslashreplace")


def path_of(name: str) -> bytes:
    """Undoes `filename`."""
    return re.sub(rb"\\x([0-9a-f]{2})", lambda escape: bytes.fromhex(escape[1].decode()), name.encode())


def artifacts_in(entries: Iterable[Entry]) -> Iterator[Entry]:
    for entry in entries:
        if entry.has_content and NOT_ARTIFACTS.isdisjoint(entry.path.split(b"/")[:-1]):
            yield entry


def written_between(
    blobs: Blobs, session_id: str, before: Snapshot, after: Snapshot, attached: Mapping[bytes, bytes]
) -> list[Entry]:
    """`attached` maps the turn's input files to their hashes: they are artifacts only once changed."""
    if before == after:
        return []
    if before.packs:
        earlier, later = (Index(blobs, session_id, snapshot) for snapshot in (before, after))
        pairs = ((old, new) for path, old, new in earlier.differing(later) if path not in attached)
        changed = (new for old, new in pairs if new and (not old or old.digest != new.digest))
        edited = (new for path, digest in attached.items() if (new := later.get(path)) and new.digest != digest)
        written = artifacts_in(chain(changed, edited))
    else:
        written = (e for e in artifacts_in(manifest.load(blobs, session_id, after)) if attached.get(e.path) != e.digest)
    return in_order(written, lambda entry: entry.path.count(b"/").to_bytes(2) + entry.path)


async def cost_of_names(entries: list[Entry]) -> int:
    def add_up() -> int:
        return sum(charges.of_name(entry.path) for entry in entries)

    return await asyncio.to_thread(add_up) if len(entries) > ROWS_AT_ONCE else add_up()


def record(tx: Transaction, session: SessionRow, entries: Iterable[Entry], ids: Iterable[str] = ()) -> None:
    """Lists each as the newest version of its path. The first ones take `ids`, under which they were cited."""
    ids = chain(ids, new_ids("file"))
    for batch in in_lists(entries, ROWS_AT_ONCE):
        versions = [artifacts.Version(next(ids), filename(e.path), e.pack, e.offset, e.size) for e in batch]
        artifacts.add(tx, session, versions)


async def record_in_parts(store: Store, session: SessionRow, entries: list[Entry]) -> None:
    """Other writes get their turn between the parts."""
    for part in in_lists(entries, ROWS_AT_ONCE):
        await store.db.write(partial(record, session=session, entries=part))


def archive(blobs: Blobs, session_id: str, snapshot: Snapshot) -> Iterator[bytes]:
    """A ZIP of the artifacts as they stand, made while it is read."""
    return batched(_zipped(blobs, session_id, snapshot))


def _zipped(blobs: Blobs, session_id: str, snapshot: Snapshot) -> Iterator[bytes]:
    stream = ZipStream()
    names = set()
    for entry in artifacts_in(manifest.load(blobs, session_id, snapshot)):
        # Windows would read a backslash as a folder, and a colon as a drive.
        name = filename(entry.path).replace("\\", "%5C").replace(":", "%3A")
        while name in names:
            name += "_"
        names.add(name)
        stream.add(manifest.content(blobs, session_id, entry), name, size=entry.size)
        yield from stream.all_files()
    yield from stream.footer()
