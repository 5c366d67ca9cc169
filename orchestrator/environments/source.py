"""An environment's source: a stored tree of regular files and folders, changed a whole edit at a time."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from weakref import WeakValueDictionary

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
from orchestrator.workspace.checkpoint import snapshot_of
from orchestrator.workspace.manifest import Entry, Snapshot
from sandbox_agent import records

Files = dict[bytes, Entry]

# Another replica may replace the manifest between our reading its row and its content.
ATTEMPTS = 20


def place(files: Files, entries: Iterable[Entry]) -> None:
    """Lays entries over the tree, making the folders above them."""
    for entry in entries:
        parts = entry.path.split(b"/")
        parents = (
            Entry(b"/".join(parts[:depth]), records.FOLDER, 0o755, entry.mtime) for depth in range(1, len(parts))
        )
        for new in (*parents, entry):
            old = files.setdefault(new.path, new)
            if old.kind != new.kind:
                raise refusal(f"{filename(new.path)} cannot be both a file and a folder.", "path")
        files[entry.path] = entry


def remove(files: Files, path: bytes) -> None:
    if path not in files:
        raise UhpError("file_not_found", "The environment has no such file or folder.")
    for gone in [other for other in files if other == path or other.startswith(path + b"/")]:
        del files[gone]


def drop_unneeded_blobs(tx: Transaction, row: EnvironmentRow) -> list[str]:
    snapshots = (row.source, *environments.build_snapshots(tx, row.id))
    return environments.keep_only_blobs(tx, row.id, {pack for each in snapshots for pack in snapshot_of(each).packs})


class Sources:
    def __init__(self, limits: SandboxSettings, store: Store, accounts: Mapping[str, Account]) -> None:
        self._limits = limits
        self._store = store
        self._accounts = accounts
        self._editing: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def read(self, tenant: str, environment_id: str) -> tuple[EnvironmentRow, Files]:
        """Blocks."""
        store = self._store

        def load(row: EnvironmentRow) -> Files:
            return {entry.path: entry for entry in manifest.load(store.blobs, row.id, snapshot_of(row.source))}

        for _ in range(ATTEMPTS):
            with store.db.transaction(writes=False) as tx:
                row = find_environment(tx, tenant, environment_id)
            with suppress(FileNotFoundError):
                return row, load(row)
        raise _contended()

    async def edit(
        self,
        action: Action,
        environment_id: str,
        change: Callable[[Files], None],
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
        self, action: Action, environment_id: str, change: Callable[[Files], None], unrecorded: dict[str, int]
    ) -> EnvironmentRow | None:
        store, tenant = self._store, action.tenant
        account = self._accounts[tenant]
        before, files = await asyncio.to_thread(self.read, tenant, environment_id)
        await asyncio.to_thread(change, files)
        snapshot, count, size = await asyncio.to_thread(self._write_manifest, environment_id, files)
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

    def _write_manifest(self, environment_id: str, files: Files) -> tuple[Snapshot, int, int]:
        """The manifest gets a blob to itself, so that the next edit can drop it."""
        limits = self._limits
        sizes = [entry.size for entry in files.values() if entry.has_content]
        if sum(sizes) > limits.workspace_bytes or len(files) > limits.workspace_files:
            raise too_large(limits.workspace_bytes, limits.workspace_files)
        with self._store.blobs.draft(environment_id) as draft:
            entries = sorted(files.values(), key=lambda entry: entry.path.replace(b"/", b"\0"))
            return manifest.finish_snapshot(draft, entries), len(sizes), sum(sizes)


def too_large(max_bytes: int, max_files: int) -> UhpError:
    message = (
        f"An environment may hold {max_bytes} bytes in {max_files} files "
        "(sandbox.workspace_bytes, sandbox.workspace_files)."
    )
    return UhpError("file_too_large", message, detail={"max_bytes": max_bytes, "max_files": max_files})


def _contended() -> UhpError:
    return UhpError("environment_unavailable", "The environment is changing too fast: try again.", retry_after=1)
