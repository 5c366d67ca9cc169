"""An environment's source: a stored tree of regular files and folders, changed a whole edit at a time."""

import asyncio
import heapq
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, groupby, islice
from operator import attrgetter
from weakref import WeakValueDictionary

from msgspec.structs import replace

from orchestrator.harnesses.mounting import find_environment
from orchestrator.protocol.environment import refusal
from orchestrator.protocol.errors import UhpError
from orchestrator.settings.sandbox import SandboxSettings
from orchestrator.store import environments
from orchestrator.store.database import Transaction
from orchestrator.store.site import Store
from orchestrator.store.tables import EnvironmentRow
from orchestrator.tenants.actors import Action
from orchestrator.tenants.budgets import Account
from orchestrator.workspace import manifest
from orchestrator.workspace.artifacts import filename
from orchestrator.workspace.batches import in_order
from orchestrator.workspace.checkpoint import snapshot_of
from orchestrator.workspace.manifest import Entry, Snapshot
from sandbox_agent import records

# From a tree's entries to those of the next, both in `_order`. Only what is added is in memory whole.
Edit = Callable[[Iterator[Entry]], Iterable[Entry]]

# Another replica may replace the manifest between our reading its row and its content.
ATTEMPTS = 20


def _order(entry: Entry) -> bytes:
    return entry.path.replace(b"/", b"\0")


def with_entries(tree: Iterable[Entry], entries: Iterable[Entry], *, keep_modes: bool = False) -> Iterator[Entry]:
    """Lays entries over the tree, making the folders above them."""
    added = in_order(entries, _order)
    layers = heapq.merge(_parents(added), tree, added, key=_order)
    for path, same in groupby(layers, attrgetter("path")):
        *below, top = same
        if any(entry.kind != top.kind for entry in below):
            raise refusal(f"{filename(path)} cannot be both a file and a folder.", "path")
        yield replace(top, mode=below[-1].mode) if below and keep_modes and top.has_content else top


def _parents(entries: Iterable[Entry]) -> Iterator[Entry]:
    previous = b""
    for entry in entries:
        for slash in re.finditer(b"/", entry.path):
            if not previous.startswith(entry.path[: slash.end()]):
                yield Entry(entry.path[: slash.start()], records.FOLDER, 0o755, entry.mtime)
        previous = entry.path


def without(tree: Iterable[Entry], path: bytes) -> Iterator[Entry]:
    is_found, inside = False, path + b"/"
    for entry in tree:
        if entry.path == path:
            is_found = True
        elif not entry.path.startswith(inside):
            yield entry
    if not is_found:
        raise UhpError("file_not_found", "The environment has no such file or folder.")


def drop_unneeded_blobs(tx: Transaction, row: EnvironmentRow) -> list[str]:
    snapshots = (row.source, *environments.build_snapshots(tx, row.id))
    return environments.keep_only_blobs(tx, row.id, {pack for each in snapshots for pack in snapshot_of(each).packs})


class Sources:
    def __init__(self, limits: SandboxSettings, store: Store, accounts: Mapping[str, Account]) -> None:
        self._limits = limits
        self._store = store
        self._accounts = accounts
        self._editing: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def read(self, tenant: str, environment_id: str) -> tuple[EnvironmentRow, Iterator[Entry]]:
        """Blocks."""
        store = self._store
        for _ in range(ATTEMPTS):
            with store.db.transaction(writes=False) as tx:
                row = find_environment(tx, tenant, environment_id)
            with suppress(FileNotFoundError):
                entries = manifest.load(store.blobs, row.id, snapshot_of(row.source))
                return row, chain(list(islice(entries, 1)), entries)  # The first one reads the manifest.
        raise _contended()

    async def edit(
        self,
        action: Action,
        environment_id: str,
        change: Edit,
        new_blob: tuple[str, int] | None = None,
    ) -> EnvironmentRow:
        """`new_blob` is the name and size of the content that the change brings in. It goes if the change fails."""
        unrecorded = dict([new_blob] if new_blob else [])
        try:
            async with self._editing.setdefault(environment_id, asyncio.Lock()):
                for _ in range(ATTEMPTS):
                    if row := await self._try_edit(action, environment_id, change, unrecorded):
                        return row
            raise _contended()
        except UhpError:
            await asyncio.to_thread(self._store.blobs.remove, environment_id, list(unrecorded))
            raise

    async def _try_edit(
        self, action: Action, environment_id: str, change: Edit, unrecorded: dict[str, int]
    ) -> EnvironmentRow | None:
        store, tenant = self._store, action.tenant
        account = self._accounts[tenant]
        before, tree = await asyncio.to_thread(self.read, tenant, environment_id)
        snapshot, count, size = await asyncio.to_thread(self._write_manifest, environment_id, change(tree))
        if snapshot.packs:
            unrecorded[snapshot.packs[0]] = snapshot.size

        def record(tx: Transaction) -> tuple[EnvironmentRow | None, list[str]]:
            row = find_environment(tx, tenant, environment_id)
            if row.source != before.source:
                return None, []
            left_before = account.storage_left_in(tx)
            environments.change(tx, row.id, source=snapshot.model_dump(), files=count, size=size)
            environments.add_blobs(tx, row, unrecorded)
            garbage = drop_unneeded_blobs(tx, row)
            if size >= before.size:
                account.require_storage_in(tx, left_before)
            action.append(tx, row.id)
            return row, garbage

        row, garbage = await store.db.write(record)
        if garbage:
            await asyncio.to_thread(store.blobs.remove, environment_id, garbage)
        return row

    def _write_manifest(self, environment_id: str, tree: Iterable[Entry]) -> tuple[Snapshot, int, int]:
        """The manifest gets a blob to itself, so that the next edit can drop it."""
        limits, files, size = self._limits, 0, 0

        def counted() -> Iterator[Entry]:
            nonlocal files, size
            for count, entry in enumerate(tree, 1):
                files, size = files + entry.has_content, size + entry.size
                if size > limits.workspace_bytes or count > limits.workspace_files:
                    raise too_large(limits.workspace_bytes, limits.workspace_files)
                yield entry

        with self._store.blobs.draft(environment_id) as draft:
            return manifest.finish_snapshot(draft, counted()), files, size


def too_large(max_bytes: int, max_files: int) -> UhpError:
    message = (
        f"An environment may hold {max_bytes} bytes in {max_files} files "
        "(sandbox.workspace_bytes, sandbox.workspace_files)."
    )
    return UhpError("file_too_large", message, detail={"max_bytes": max_bytes, "max_files": max_files})


def _contended() -> UhpError:
    return UhpError("environment_unavailable", "The environment is changing too fast: try again.", retry_after=1)
