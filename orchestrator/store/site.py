"""A data folder: the database, the blobs and the key that seals secrets."""

import base64
import fcntl
import hmac
import json
import os
import secrets
from pathlib import Path
from typing import Any

from cryptography.fernet import Fernet
from sqlmodel import select

from orchestrator.settings.server import Settings
from orchestrator.store.blobs import Blobs, sync_folder
from orchestrator.store.database import Database, StoreError, stored_format
from orchestrator.store.tables import SiteRow

DATABASE = "fumehood.db"
MASTER_KEY = "master.key"
BLOBS = "blobs"
AUDIT_HEADS = "audit-heads"
LOCAL_CLIENT = "local-client.json"  # While a server runs: its URL, and a key that ends with it.


def write_private(path: Path, data: bytes) -> None:
    """All or nothing, and readable by this user alone."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def open_store(settings: Settings, *, serving: bool = False, create: bool = True) -> "Store":
    if not create and not (settings.data_dir / DATABASE).exists():
        raise StoreError(f"{settings.data_dir} holds no Fumehood data. Set FUMEHOOD_DATA_DIR as for the server.")
    return Store(settings.data_dir, settings.limits.min_free_disk_bytes, serving=serving)


class Store:
    def __init__(self, folder: Path, min_free_bytes: int = 0, *, serving: bool = False) -> None:
        """Commands may open a folder beside its server; a second server may not."""
        self.folder = folder
        is_new = stored_format(folder / DATABASE) is None
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder.chmod(0o700)
            self._lock = os.open(folder, os.O_RDONLY)
        except OSError as error:
            raise StoreError(f"Cannot use {folder} as a private data folder: {error.strerror}.") from None
        if serving:
            try:
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                os.close(self._lock)
                raise StoreError(f"Another Fumehood server is using {folder}.") from None
        if not (folder / MASTER_KEY).exists():
            if not is_new:
                raise StoreError(f"{folder / MASTER_KEY} is missing: restore it from a backup.")
            write_private(folder / MASTER_KEY, secrets.token_hex(32).encode())
            sync_folder(folder)
        self._master_key = (folder / MASTER_KEY).read_bytes().strip()
        self._fernet = Fernet(base64.urlsafe_b64encode(self.key_for("sealing")))
        self.db = Database(folder / DATABASE)
        self.blobs = Blobs(folder / BLOBS, min_free_bytes)
        with self.db.transaction() as tx:
            site = tx.exec(select(SiteRow)).first() or SiteRow(instance=secrets.token_hex(6))
            site.boots += serving
            tx.add(site)
        self.instance, self.boot = site.instance, site.boots

    def key_for(self, purpose: str) -> bytes:
        return hmac.digest(self._master_key, purpose.encode(), "sha256")

    def seal(self, values: dict[str, Any]) -> str:
        return self._fernet.encrypt(json.dumps(values).encode()).decode() if values else ""

    def unseal(self, sealed: str) -> dict[str, Any]:
        return dict(json.loads(self._fernet.decrypt(sealed))) if sealed else {}

    def close(self) -> None:
        self.db.close()
        os.close(self._lock)
