"""What each tenant has spent, against what it may."""

import asyncio
import math
import time

from sqlmodel import Session as Transaction
from sqlmodel import func, select, text

from orchestrator.protocol.errors import UhpError
from orchestrator.settings.tenants import TenantSettings
from orchestrator.store.database import Database
from orchestrator.store.tables import BlobRow, ResponseRow, TokensRow

DAY_SECONDS = 86400
_ADD_TOKENS = text(
    "INSERT INTO tokens (tenant, day, tokens) VALUES (:tenant, :day, :tokens) "
    "ON CONFLICT (tenant, day) DO UPDATE SET tokens = tokens.tokens + excluded.tokens"
)


def today() -> int:
    return int(time.time()) // DAY_SECONDS


class Account:
    def __init__(self, name: str, settings: TenantSettings, db: Database) -> None:
        self.name = name
        self.settings = settings
        self.running_tasks = 0
        self.reserved_tokens = 0
        self.computing = asyncio.Lock()  # Its patches and listings take one thread between them.
        self.tokens_released = asyncio.Event()
        self._db = db
        self._allowance = float(settings.requests_per_minute or 0)
        self._allowance_at = time.monotonic()
        self._day = today()
        with db.transaction(writes=False) as tx:
            row = tx.get(TokensRow, (name, self._day))
        self._spent = row.tokens if row else 0

    def count_request(self) -> None:
        now = time.monotonic()
        self._allowance, self._allowance_at = self.take_request(self._allowance, now - self._allowance_at), now

    def take_request(self, allowance: float, seconds_since: float) -> float:
        """What is left of an allowance of requests after one more."""
        if not (rate := self.settings.requests_per_minute):
            return 0
        allowance = min(rate, allowance + seconds_since * rate / 60)
        if allowance < 1:
            wait = math.ceil((1 - allowance) * 60 / rate)
            raise self._refusal("rate_limited", "requests_per_minute", f"may make {rate} requests a minute", wait)
        return allowance - 1

    def start_task(self, fair_share: int | None) -> None:
        self.require_room_for_task(self.running_tasks, self.settings.concurrent_tasks or fair_share, self.tokens_left())
        self.running_tasks += 1

    def require_room_for_task(self, running: int, limit: int | None, tokens_left: float) -> None:
        if limit and running >= limit:
            raise self._refusal("rate_limited", "concurrent_tasks", f"may run {limit} tasks at once", 1)
        if tokens_left <= 0:
            wait = DAY_SECONDS - int(time.time()) % DAY_SECONDS
            raise self._refusal("quota_exhausted", "tokens_per_day", "has used its tokens for today", wait)

    def learn_spent(self, tokens: int) -> None:
        """From the store, which knows what other replicas spent."""
        self.tokens_left()
        self._spent = max(self._spent, tokens)

    def end_task(self) -> None:
        self.running_tasks -= 1

    def tokens_left(self) -> float:
        """Reservations are not taken off."""
        if self._day != today():
            self._day, self._spent = today(), 0
        return (self.settings.tokens_per_day or math.inf) - self._spent

    def spend(self, tokens: int, reserved: int = 0) -> None:
        self.tokens_left()
        self._spent += tokens
        self.reserved_tokens -= reserved
        self.tokens_released.set()

    def record_spending(self, tx: Transaction, tokens: int) -> None:
        if tokens:
            tx.connection().execute(_ADD_TOKENS, {"tenant": self.name, "day": today(), "tokens": tokens})

    async def storage_left(self) -> float:
        return await self._db.read(self.storage_left_in) if self.settings.stored_bytes else math.inf

    def storage_left_in(self, tx: Transaction) -> float:
        if not self.settings.stored_bytes:
            return math.inf
        sums = (select(func.sum(row.size)).where(row.tenant == self.name) for row in (BlobRow, ResponseRow))
        return self.settings.stored_bytes - sum(int(tx.exec(query).one() or 0) for query in sums)

    async def require_storage(self, size: int) -> None:
        if size >= await self.storage_left():
            raise self.storage_refusal()

    def storage_refusal(self) -> UhpError:
        limit = f"may store {self.settings.stored_bytes} bytes, so delete sessions or files first"
        return self._refusal("quota_exhausted", "stored_bytes", limit, None)

    def unsaved_refusal(self, share: int) -> UhpError:
        limit = f"may hold {share} sandboxes, so shrink or delete its sessions whose files could not be saved"
        return self._refusal("rate_limited", "concurrent_tasks", limit, None)

    def _refusal(self, code: str, limit: str, explanation: str, retry_after: int | None) -> UhpError:
        return UhpError(code, f"This tenant {explanation} ({limit}).", detail={"limit": limit}, retry_after=retry_after)
