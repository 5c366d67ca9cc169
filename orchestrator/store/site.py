"""A site's data: the database, the blobs, the audit heads and the key that seals secrets."""

import asyncio
import base64
import fcntl
import hmac
import json
import secrets
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import structlog
from cryptography.fernet import Fernet
from sqlmodel import select

from orchestrator.settings.server import Settings
from orchestrator.settings.storage import StorageSettings
from orchestrator.store.appender import Appender
from orchestrator.store.blobs import Blobs
from orchestrator.store.database import Database, Evicted, StoreError, StoreOutage, StoreUnavailable
from orchestrator.store.disk import locked, sync_folder
from orchestrator.store.disk import write_private as write_private
from orchestrator.store.heads import AUDIT_HEADS, FolderHeads, Heads
from orchestrator.store.reserve import Reserve
from orchestrator.store.signals import Carrier, Signals
from orchestrator.store.sqlite import Sqlite, stored_format
from orchestrator.store.tables import SiteRow

if TYPE_CHECKING:
    from orchestrator.store.shared import Shared

T = TypeVar("T")
log = structlog.get_logger()

DATABASE = "fumehood.db"
MASTER_KEY = "master.key"
BLOBS = "blobs"
LOCAL_CLIENT = "local-client.json"  # While a server runs: its URL, and a key that ends with it.
RETRY_SECONDS = 0.5
CHECK_SECONDS = 4
CHECK_LASTS_SECONDS = 1


def open_store(settings: Settings, *, serving: bool = False, create: bool = True) -> "Store":
    limit = settings.limits.min_free_disk_bytes
    return Store(settings.data_dir, limit, serving=serving, create=create, storage=settings.storage)


def new_instance() -> str:
    return secrets.token_hex(6)


def connect_shared(storage: StorageSettings, folder: Path, min_free_bytes: int) -> "Shared":
    try:
        from orchestrator.store.shared import Shared
    except ModuleNotFoundError as error:
        raise StoreError(f"[storage] needs {error.name}: install Fumehood with the extras postgres and s3.") from None
    return Shared(storage, folder, min_free_bytes)


@contextmanager
def private_folder(folder: Path, *, alone: bool) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder.chmod(0o700)
            if alone:
                stack.enter_context(locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB))
        except BlockingIOError:
            raise StoreError(f"Another Fumehood server is using {folder}.") from None
        except OSError as error:
            raise StoreError(f"Cannot use {folder} as a private data folder: {error.strerror}.") from None
        yield


class Store:
    db: Database
    blobs: Blobs
    heads: Heads

    def __init__(
        self,
        folder: Path,
        min_free_bytes: int = 0,
        *,
        serving: bool = False,
        create: bool = True,
        storage: StorageSettings | None = None,
        carrier: Carrier | None = None,
    ) -> None:
        """Commands may open a folder beside its server; a second server may not."""
        self.folder = folder
        self.shared = bool(storage and storage.shared)  # Other servers, each with its own folder, may be running.
        self._remote: Shared | None = None
        self._checked_at = -float("inf")
        self._checking: asyncio.Future[None] | None = None
        reserve = Reserve(folder, min_free_bytes)
        was_released = False
        with suppress(OSError):
            was_released = reserve.release_if_needed()
        is_embedded = stored_format(folder / DATABASE) is not None
        if not (create or is_embedded or self.shared):
            raise StoreError(f"{folder} holds no Fumehood data. Set FUMEHOOD_DATA_DIR as for the server.")
        with ExitStack() as stack:
            stack.enter_context(private_folder(folder, alone=serving))
            if storage and self.shared:
                remote = self._remote = stack.enter_context(closing(connect_shared(storage, folder, min_free_bytes)))
                if remote.site() is None and is_embedded:
                    raise StoreError(f"{folder} holds an embedded site. Move it with `fumehood backup` and `restore`.")
                if remote.site() is None and not create:
                    raise StoreError("The database of storage.database_url holds no Fumehood data.")
                remote.join(new_instance())
                if serving:
                    remote.prepare_to_serve()
                self.master_key, self.db, self.blobs, self.heads = remote.key, remote.db, remote.blobs, remote.heads
            else:
                self.master_key = _master_key(folder, is_new=not is_embedded)
                self.db = embedded = stack.enter_context(closing(Sqlite(folder / DATABASE, reserve)))
                if serving or not is_embedded:
                    embedded.allow_shrinking()
                self.blobs, self.heads = Blobs(folder / BLOBS, min_free_bytes), FolderHeads(folder / AUDIT_HEADS)
            with self.db.transaction() as tx:
                site = tx.exec(select(SiteRow)).first() or SiteRow(instance=new_instance())
                site.boots += serving
                tx.add(site)
            self._opened = stack.pop_all()
        if was_released and not serving:  # A server takes it again once it has started.
            reserve.fill()
        self.signals = Signals(carrier or (self._remote.notifier if self._remote else None))
        self.appender = Appender(self.db, self.signals)
        self.instance, self.boot = site.instance, site.boots
        self._fernet = Fernet(base64.urlsafe_b64encode(self.key_for("sealing")))

    async def check(self, *, just_read: bool = False) -> None:
        """Raises `StoreUnavailable` while the database or the content cannot be used. Cheap enough for each task."""
        self.blobs.require_room()
        if self.shared or not just_read:  # A read says nothing of the object store.
            await self._reach()

    async def retry_during_outage(self, work: Callable[[], Awaitable[T]], *, full_disk: bool = False) -> T:
        """Starts `work` again after each outage, however long. With `full_disk`, it waits for room too."""
        is_away = False
        while True:
            try:
                if is_away and not full_disk:  # Such work may be long, or need the object store only at its end.
                    await self._reach()
                return await work()
            except StoreUnavailable as error:
                if isinstance(error, Evicted) or not (full_disk or isinstance(error, StoreOutage)):
                    raise
                if not is_away:
                    log.error("waiting for the store", reason=str(error))
            is_away = True
            await asyncio.sleep(RETRY_SECONDS)

    async def remove_content(self, owner: str, names: list[str] | None = None) -> None:
        """Ends a deletion, once its rows are gone: those blobs or all of the owner's, and the database's copies."""
        if names is None:
            await asyncio.to_thread(self.blobs.remove_owner, owner)
        elif names:
            await asyncio.to_thread(self.blobs.remove, owner, names)
        with suppress(StoreUnavailable):
            await self.db.scrub()

    def key_for(self, purpose: str) -> bytes:
        return hmac.digest(self.master_key, purpose.encode(), "sha256")

    def seal(self, values: dict[str, Any]) -> str:
        return self._fernet.encrypt(json.dumps(values).encode()).decode() if values else ""

    def unseal(self, sealed: str) -> dict[str, Any]:
        return dict(json.loads(self._fernet.decrypt(sealed))) if sealed else {}

    def close(self) -> None:
        self._opened.close()

    async def _reach(self) -> None:
        if time.monotonic() - self._checked_at > CHECK_LASTS_SECONDS:
            if self._checking is None or self._checking.done():
                self._checking = asyncio.ensure_future(asyncio.to_thread(self._probe))
                self._checking.add_done_callback(lambda probe: probe.cancelled() or probe.exception())
            try:
                await asyncio.wait_for(asyncio.shield(self._checking), CHECK_SECONDS)
            except TimeoutError:
                raise StoreOutage("the store does not answer") from None

    def _probe(self) -> None:
        with self.db.transaction(writes=False) as tx:
            tx.get(SiteRow, self.instance)
        if self._remote and not self._remote.is_marked(self.instance):
            raise StoreOutage("the object store does not hold this site")
        self._checked_at = time.monotonic()


def _master_key(folder: Path, *, is_new: bool) -> bytes:
    if not (folder / MASTER_KEY).exists():
        if not is_new:
            raise StoreError(f"{folder / MASTER_KEY} is missing: restore it from a backup.")
        write_private(folder / MASTER_KEY, secrets.token_hex(32).encode())
        sync_folder(folder)
    return (folder / MASTER_KEY).read_bytes().strip()
