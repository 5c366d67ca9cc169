"""PostgreSQL and S3 as one site. One object, the mark, ties the bucket to the database and to the master key."""

import hmac
from pathlib import Path

import structlog
from sqlmodel import select

from orchestrator.settings.storage import StorageSettings
from orchestrator.store.bucket import Bucket
from orchestrator.store.bucket_blobs import BucketBlobs
from orchestrator.store.database import StoreError, StoreUnavailable
from orchestrator.store.heads import BucketHeads
from orchestrator.store.notifier import Notifier
from orchestrator.store.postgres import Postgres
from orchestrator.store.postgres_driver import hosts_of
from orchestrator.store.tables import SiteRow

log = structlog.get_logger()

MARK = "site"
DRAFTS = "drafts"


class Shared:
    def __init__(self, settings: StorageSettings, folder: Path, min_free_bytes: int) -> None:
        assert settings.database_url and settings.master_key
        self.key = settings.master_key.get_secret_value().encode()
        self.bucket = Bucket(settings)
        try:
            self.was_empty = next(self.bucket.listing(""), None) is None
        except StoreUnavailable as error:
            raise StoreError(f"Cannot use storage.s3_url and storage.s3_bucket: {error.__cause__}") from None
        setting = "listen_url" if settings.listen_url else "database_url"
        listen_url = (settings.listen_url or settings.database_url).get_secret_value()
        listen_hosts = hosts_of(listen_url, f"storage.{setting}")
        self.db = Postgres(settings.database_url.get_secret_value())
        self.notifier = Notifier(listen_hosts, self.db)
        self.blobs = BucketBlobs(folder / DRAFTS, min_free_bytes, self.bucket, self.db)
        self.heads = BucketHeads(self.bucket)

    def site(self) -> SiteRow | None:
        with self.db.transaction(writes=False) as tx:
            return tx.exec(select(SiteRow)).first()

    def join(self, instance_if_new: str) -> None:
        """Several servers may start a new site at once, so its row comes before its mark."""
        with self.db.transaction() as tx:
            if not (site := tx.exec(select(SiteRow)).first()):
                self.require_empty_bucket()
                tx.add(site := SiteRow(instance=instance_if_new))
        if self.was_empty and not site.boots and self._read_mark() is None:
            self.mark(site.instance)
        if not (self._read_mark() or "").startswith(f"{site.instance} "):
            raise StoreError("storage.s3_bucket and storage.s3_prefix do not hold the content of this database's site.")
        if not self.is_marked(site.instance):
            raise StoreError("storage.master_key is not the key of this site.")

    def prepare_to_serve(self) -> None:
        self.notifier.require_hearing()
        if self.db.is_replicated_late():
            log.warning(
                "a failover could lose what clients have seen: commits wait for no standby",
                advice="set synchronous_standby_names in PostgreSQL, and promote only a synchronous standby",
            )

    def require_empty_bucket(self) -> None:
        """Reconciling removes content that the database does not name, so a site must have its prefix to itself."""
        if not self.was_empty:
            raise StoreError(
                "storage.s3_bucket already holds objects under storage.s3_prefix, and they are not this database's. "
                "Choose another prefix, or the database that goes with them."
            )

    def mark(self, instance: str) -> None:
        self.bucket.put(MARK, self._mark_of(instance).encode())

    def is_marked(self, instance: str) -> bool:
        return self._read_mark() == self._mark_of(instance)

    def close(self) -> None:
        self.db.close()
        self.bucket.close()

    def _mark_of(self, instance: str) -> str:
        return f"{instance} {hmac.digest(self.key, f'mark/{instance}'.encode(), 'sha256').hex()}\n"

    def _read_mark(self) -> str | None:
        try:
            return self.bucket.get(MARK, 0, 200).decode(errors="replace")
        except FileNotFoundError:
            return None
