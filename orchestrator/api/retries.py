"""OpenAI's clients send a request again after a timeout or a broken connection, with no `Idempotency-Key`.

They do number their attempts. So each of their requests is given a key here, and a retry gets its first attempt's.
"""

import asyncio
import hmac
import re
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, TypeVar

from fastapi import Depends, Header, Request
from starlette.types import Message

from orchestrator.api import uses
from orchestrator.api.bodies import JsonBody
from orchestrator.api.callers import Caller
from orchestrator.api.replies import disconnect
from orchestrator.api.routing import IdempotencyKey
from orchestrator.protocol.encoding import dumps
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.ids import new_id
from orchestrator.store import attempts, responses
from orchestrator.store.database import StoreUnavailable, Transaction

T = TypeVar("T")
BACK_OFF_SECONDS = 10  # They wait for up to 8, unless they are told how long.
LEAVING_SECONDS = 0.25


@dataclass
class Attempt:
    given_key: str | None
    number: int | None  # Only if the client retries with no key.
    _timeout: float
    _digest: hmac.HMAC
    _boot: int
    size: int = 0  # Of its body.
    _noted: attempts.Noted | None = None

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
        if not number:
            await self._let_leaving_show(caller, request)
        sent = attempts.Sent(request, number, self._boot, time.time(), self._timeout)
        key = await caller.db.write(lambda tx: attempts.note(tx, caller.tenant, sent, new_key))
        self._noted = attempts.Noted(key, sent.at)
        try:
            with self.attended(caller):
                yield key.removeprefix(responses.own_key(caller.user, ""))
        except UhpError as error:
            is_retried = error.status in (409, 429) or error.status >= 500
            seconds = int(error.headers.get("retry-after", 0)) + BACK_OFF_SECONDS if is_retried else 0
            await self._write(caller, partial(attempts.note_refusal, seconds=seconds))
            raise

    @contextmanager
    def attended(self, caller: Caller) -> Iterator[None]:
        """Notes it at once if the client leaves meanwhile."""

        async def watch() -> None:
            with suppress(UhpError):
                await disconnect(caller.visit.receive)
            await self.end(caller, is_answered=False)

        with ExitStack() as stack:
            if self._noted:
                stack.callback(asyncio.create_task(watch()).cancel)
            yield

    async def end(self, caller: Caller, *, is_answered: bool) -> None:
        """Once its client has the answer, a retry may be another request's."""
        await self._write(caller, attempts.note_answer if is_answered else attempts.note_leaving)

    async def is_superseded(self, caller: Caller) -> bool:
        """Whether a retry has come, to any replica."""
        noted = self._noted
        return noted is not None and await caller.read(lambda tx: attempts.is_superseded(tx, noted))

    async def _write(self, caller: Caller, note: Callable[[Transaction, attempts.Noted], None]) -> None:
        if noted := self._noted:
            with suppress(StoreUnavailable):
                await caller.db.write(lambda tx: note(tx, noted))

    async def _let_leaving_show(self, caller: Caller, request: str) -> None:
        """A retry may come before its last connection is seen to be gone, or its replica to be dead."""
        doubted = await caller.read(lambda tx: attempts.waited_for(tx, request))
        while doubted:
            await caller.visit.wait(asyncio.sleep, LEAVING_SECONDS)
            still = await caller.read(lambda tx: attempts.waited_for(tx, request))
            doubted = [(boot, beat) for boot, beat in doubted if (boot, beat) in still and boot != self._boot]


async def _attempt(
    request: Request,
    store: uses.Store,
    key: IdempotencyKey,
    x_stainless_retry_count: Annotated[int | None, Header(ge=0, lt=2**31)] = None,
) -> Attempt:
    timeout = request.headers.get("x-stainless-read-timeout") or request.headers.get("x-stainless-timeout", "")
    seconds = float(timeout) if re.fullmatch(r"[0-9]{1,9}(\.[0-9]*)?", timeout) else 0
    digest = hmac.new(store.key_for("attempts"), None, "sha256")
    return Attempt(key, None if key else x_stainless_retry_count, seconds, digest, store.boot)


ThisAttempt = Annotated[Attempt, Depends(_attempt)]
