"""What every change to a memory has: one transaction, an idempotency key, the budget, and an audit entry."""

import hmac
import json
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel

from orchestrator.memories.members import Member
from orchestrator.memories.reader import Reader
from orchestrator.protocol.answers.common import Json
from orchestrator.protocol.errors import UhpError
from orchestrator.settings.limits import Limits
from orchestrator.store import memories
from orchestrator.store.database import Transaction
from orchestrator.store.site import Store
from orchestrator.tenants.audit import Recorder
from orchestrator.tenants.budgets import Account

T = TypeVar("T")


class Request(NamedTuple):
    """One that came with an idempotency key."""

    key: str
    digest: str


class Changes:
    def __init__(
        self, limits: Limits, store: Store, account: Account, member: Member, recorder: Recorder, key: str | None
    ) -> None:
        self._limits = limits
        self._store = store
        self._account = account
        self._member = member
        self._tenant = member.tenant
        self._recorder = recorder
        self._key = key

    def _request(self, *names: str, body: BaseModel | None = None, part: int = 0) -> Request | None:
        """`names` are its operation and the ids in its path. Each member has keys of their own."""
        if not self._key:
            return None
        whole = [names, body and body.model_dump(exclude_unset=True)]
        return Request(self._digest([self._member.principal, self._key, part]), self._digest(whole))

    async def _once(
        self,
        request: Request | None,
        change: Callable[[Reader], Json],
        show: Callable[[Reader, Json], T],
        *,
        removes: bool = False,
    ) -> T:
        """`change` gives only ids, so that a key keeps no content. From those `show` makes each answer."""

        def write(tx: Transaction) -> T:
            if (result := self._earlier(tx, request)) is None:
                left_before = self._account.storage_left_in(tx)
                result = change(self._reader(tx))
                if not removes:
                    self._account.require_storage_in(tx, left_before)
                if request:
                    memories.note_write(tx, self._tenant, request.key, request.digest, result)
            return show(self._reader(tx), result)

        return await (self._store.db.erase if removes else self._store.db.write)(write)

    def _earlier(self, tx: Transaction, request: Request | None) -> Json | None:
        if not (request and (first := memories.earlier_write(tx, self._tenant, request.key))):
            return None
        if first.digest != request.digest:
            raise UhpError("idempotency_key_reused", "This Idempotency-Key was used for another request.")
        return first.result

    def _reader(self, tx: Transaction) -> Reader:
        return Reader(tx, self._member, self._limits)

    def _audit(self, tx: Transaction, operation: str, memory_id: str | None, **facts: Any) -> None:
        member = self._member.principal
        self._recorder.append(tx, "memory_written", operation=operation, memory=memory_id, member=member, **facts)

    def _digest(self, value: Any) -> str:
        """Keyed, so that one which outlasts its record lets nobody guess at what that said."""
        encoded = json.dumps(value, sort_keys=True).encode()
        return hmac.digest(self._store.key_for("memories"), encoded, "sha256")[:16].hex()
