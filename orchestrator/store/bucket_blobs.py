"""Content in a bucket. The data folder holds only drafts, since an object cannot be rewound."""

import math
import secrets
import tempfile
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import IO

from cachetools import LRUCache

from orchestrator.store.blobs import CHUNK_BYTES, Blobs, Draft
from orchestrator.store.bucket import Bucket
from orchestrator.store.database import StoreUnavailable
from orchestrator.store.postgres import Postgres

REQUEST_BYTES = 4 * CHUNK_BYTES
CACHE_BYTES = 32 * CHUNK_BYTES
MIN_CACHED_BYTES = 8192  # What a block counts for at least, which bounds their number.
SKEW_SECONDS = 900  # S3 refuses a client whose clock differs from its own by more.


class BucketDraft(Draft):
    def __init__(self, blobs: Blobs, bucket: Bucket, key: Path) -> None:
        super().__init__(blobs, key)
        self._bucket = bucket

    def _open(self) -> IO[bytes]:
        return tempfile.SpooledTemporaryFile(CHUNK_BYTES, dir=str(self._blobs.root))

    def _write_back(self, file: IO[bytes]) -> None:
        """It need never reach the disk."""

    def _persist(self, file: IO[bytes]) -> None:
        file.seek(0)
        self._bucket.upload(str(self._path), file)

    def _discard(self) -> None:
        """The temporary file has no name."""


class BucketBlobs(Blobs):
    def __init__(self, drafts: Path, min_free_bytes: int, bucket: Bucket, db: Postgres) -> None:
        super().__init__(drafts, min_free_bytes)
        self._bucket = bucket
        self._db = db
        self._blocks = _Blocks(bucket)

    def draft(self, owner: str, name: str | None = None) -> Draft:
        return BucketDraft(self, self._bucket, Path(_key(owner, name or secrets.token_hex(8))))

    def read(self, owner: str, name: str, offset: int, size: int) -> Iterator[bytes]:
        """No connection stays open while the caller is slow."""
        key, end = _key(owner, name), offset + size
        while offset < end:
            if size > CHUNK_BYTES:
                data = self._bucket.get(key, offset, min(end - offset, REQUEST_BYTES))
            else:
                number, start = divmod(offset, CHUNK_BYTES)
                data = self._blocks.get(key, number)[start : start + end - offset]
            if not data:
                raise OSError(f"stored content {owner}/{name} is cut short")
            offset += len(data)
            for start in range(0, len(data), CHUNK_BYTES):
                yield data[start : start + CHUNK_BYTES]

    def owners(self) -> list[str]:
        return sorted({key.partition("/")[0] for key, _ in self._bucket.listing("blobs/")})

    def names(self, owner: str, written_before: float = math.inf) -> list[str]:
        return [name for name, at in self._bucket.listing(_key(owner, "")) if at + SKEW_SECONDS < written_before]

    def remove(self, owner: str, names: list[str]) -> None:
        """Does nothing during a backup or an outage; reconciling collects what is left."""
        keys = {_key(owner, name) for name in names}
        with suppress(StoreUnavailable):
            # A backup that begins after this check no longer finds the rows of this content.
            if keys and not self._db.is_content_held():
                self._blocks.forget(keys)
                for key in sorted(keys):
                    self._bucket.remove(key)

    def remove_owner(self, owner: str) -> None:
        with suppress(StoreUnavailable):
            super().remove_owner(owner)

    def held(self) -> AbstractContextManager[None]:
        return self._db.holding_content()


def _key(owner: str, name: str) -> str:
    return f"blobs/{owner}/{name}"


class _Blocks:
    """Small files lie end to end in a blob, so one request serves thousands. A blob never changes."""

    def __init__(self, bucket: Bucket) -> None:
        self._bucket = bucket
        self._recent: LRUCache[tuple[str, int], bytes] = LRUCache(
            CACHE_BYTES, getsizeof=lambda block: max(len(block), MIN_CACHED_BYTES)
        )
        self._lock = threading.Lock()

    def get(self, key: str, number: int) -> bytes:
        with self._lock:
            block = self._recent.get((key, number))
        if block is None:
            block = self._bucket.get(key, number * CHUNK_BYTES, CHUNK_BYTES)
            with self._lock:
                self._recent[key, number] = block
        return block

    def forget(self, keys: set[str]) -> None:
        with self._lock:
            for place in [place for place in self._recent if place[0] in keys]:
                del self._recent[place]
