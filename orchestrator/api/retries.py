"""OpenAI's clients send a request again after a timeout or a broken connection, with no `Idempotency-Key`.

They do number their attempts. So each of their requests is given a key here, and a retry gets its first attempt's.
"""

import hmac
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from typing import Annotated, TypeVar

from fastapi import Depends, Header, Request
from starlette.types import Message

from orchestrator.api import uses
from orchestrator.api.bodies import JsonBody
from orchestrator.api.callers import Caller
from orchestrator.api.routing import IdempotencyKey
from orchestrator.protocol.encoding import dumps
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.ids import new_id
from orchestrator.store import attempts, responses
from orchestrator.store.database import StoreUnavailable

T = TypeVar("T")
BACK_OFF_SECONDS = 10  # They wait for up to 8, unless they are told how long.


@dataclass
class Attempt:
    given_key: str | None
    number: int | None  # Only if the client retries with no key.
    _timeout: float
    _digest: hmac.HMAC
    size: int = 0  # Of its body.
    _stored_key: str = ""

    def watch(self, body: JsonBody[T]) -> JsonBody[T]:
        """The same body, which it sees as that is read."""

        async def receive() -> Message:
            message = await body.request.receive()
            self.size += len(chunk := message.get("body", b""))
            if self.number is not None:
                self._digest.update(chunk)
            return message

        return replace(body, request=Request(body.request.scope, receive))

    @asynccontextmanager
    async def keyed(self, caller: Caller, *context: object) -> AsyncIterator[str | None]:
        """The key under which to admit its task. `context` is what tells requests apart besides their bodies."""
        if (number := self.number) is None:
            yield self.given_key
            return
        self._digest.update(dumps([caller.tenant, caller.user, caller.key, caller.name, *context]).encode())
        request, new_key = self._digest.hexdigest()[:32], responses.own_key(caller.user, new_id("attempt"))
        key = await caller.db.write(
            lambda tx: attempts.note(tx, caller.tenant, request, number, new_key, self._timeout)
        )
        self._stored_key = key
        try:
            yield key.removeprefix(responses.own_key(caller.user, ""))
        except UhpError as error:
            if error.status in (409, 429) or error.status >= 500:
                seconds = int(error.headers.get("retry-after", 0)) + BACK_OFF_SECONDS
                with suppress(StoreUnavailable):
                    await caller.db.write(lambda tx: attempts.note_refusal(tx, key, seconds))
            raise

    async def close(self, caller: Caller) -> None:
        """Its client is there for the answer, so a retry from now on may be another request's."""
        if self._stored_key:
            with suppress(StoreUnavailable):
                await caller.db.write(lambda tx: attempts.note_answer(tx, self._stored_key))

    async def is_superseded(self, caller: Caller) -> bool:
        """Whether a retry has come, to any replica."""
        if self.number is None:
            return False
        return await caller.read(lambda tx: attempts.latest_number(tx, self._stored_key)) > self.number


async def _attempt(
    request: Request,
    store: uses.Store,
    key: IdempotencyKey,
    x_stainless_retry_count: Annotated[int | None, Header(ge=0, lt=2**31)] = None,
) -> Attempt:
    timeout = request.headers.get("x-stainless-read-timeout") or request.headers.get("x-stainless-timeout", "")
    seconds = float(timeout) if re.fullmatch(r"[0-9]{1,9}(\.[0-9]*)?", timeout) else 0
    digest = hmac.new(store.key_for("attempts"), None, "sha256")
    return Attempt(key, None if key else x_stainless_retry_count, seconds, digest)


ThisAttempt = Annotated[Attempt, Depends(_attempt)]
