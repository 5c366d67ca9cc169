"""Sends entries to a log collector: each at least once, and those of a chain in order."""

import asyncio
import json
import sys
from contextlib import AsyncExitStack

import httpx
import structlog

from orchestrator.settings.audit import STDOUT, StreamSettings
from orchestrator.settings.server import Settings
from orchestrator.store import audit as stored
from orchestrator.store import leases
from orchestrator.store.database import StoreUnavailable, Transaction
from orchestrator.store.site import Store
from orchestrator.tenants.audit.proof import Proof

log = structlog.get_logger()

LOOK_SECONDS, MOST_WAIT_SECONDS, REQUEST_SECONDS = 0.5, 30, 30
ENTRIES_AT_ONCE, BYTES_AT_ONCE = 500, 512 << 10


class NotTaken(Exception):
    pass


class Stream:
    def __init__(self, settings: Settings, store: Store) -> None:
        self._settings = settings
        self._store = store
        self._proof = Proof(store)
        self._after_chain = ""  # Chains take turns, so that a busy one holds up no other.
        self._at_once = ENTRIES_AT_ONCE

    async def run(self) -> None:
        while True:
            if stream := self._settings.audit.stream:
                await self._follow(stream)
            await asyncio.sleep(LOOK_SECONDS)

    async def _follow(self, stream: StreamSettings) -> None:
        """Until the settings change."""
        wait = LOOK_SECONDS
        async with AsyncExitStack() as stack:
            client = None
            while stream == self._settings.audit.stream:
                try:
                    if not client and stream.to.get_secret_value() != STDOUT:
                        client = await stack.enter_async_context(await asyncio.to_thread(_client, stream))
                    is_more = await self._send_some(stream, client)
                except (NotTaken, StoreUnavailable, OSError) as error:
                    log.error("audit entries are waiting for the collector", reason=str(error))
                    # It may have been too much at once.
                    is_more, wait, self._at_once = False, min(2 * wait, MOST_WAIT_SECONDS), max(self._at_once // 4, 1)
                else:
                    wait = LOOK_SECONDS
                if not is_more:
                    await asyncio.sleep(wait)

    async def _send_some(self, stream: StreamSettings, client: httpx.AsyncClient | None) -> bool:
        """Whether there may be more."""
        db, was_first = self._store.db, not self._after_chain
        lines, last_numbers = await db.read(lambda tx: self._next(tx, with_content=stream.content))
        if not lines:
            self._after_chain = ""
            return not was_first
        await (_post(client, stream, lines) if client else asyncio.to_thread(_print, lines))
        await db.erase(lambda tx: stored.mark_sent(tx, last_numbers))
        is_full = len(lines) == self._at_once or sum(map(len, lines)) > BYTES_AT_ONCE
        self._after_chain, self._at_once = max(last_numbers) if is_full else "", min(2 * self._at_once, ENTRIES_AT_ONCE)
        return is_full or not was_first

    def _next(self, tx: Transaction, *, with_content: bool) -> tuple[list[str], dict[str, int]]:
        """The oldest replica sends. If two do for a moment, each still begins a chain at its first unsent entry."""
        lines: list[str] = []
        last_numbers, size = {}, 0
        if min(leases.living(tx), default=self._store.boot) == self._store.boot:
            for row in stored.unsent(tx, self._after_chain, self._at_once):
                lines.append(json.dumps(self._proof.shown(tx, row, with_content=with_content)) + "\n")
                last_numbers[row.chain] = row.number
                if (size := size + len(lines[-1])) > BYTES_AT_ONCE:
                    break
        return lines, last_numbers


def _client(stream: StreamSettings) -> httpx.AsyncClient:
    tls = httpx.create_ssl_context(trust_env=False)
    if stream.ca_file:
        tls.load_verify_locations(stream.ca_file)
    headers = httpx.Headers({"content-type": "application/x-ndjson"})
    headers.update({name: value.get_secret_value() for name, value in stream.headers.items()})
    return httpx.AsyncClient(headers=headers, verify=tls, timeout=None, trust_env=False)


async def _post(client: httpx.AsyncClient, stream: StreamSettings, lines: list[str]) -> None:
    """No message quotes the URL, which may hold a token."""
    try:
        async with (
            asyncio.timeout(REQUEST_SECONDS),
            client.stream("POST", stream.to.get_secret_value(), content="".join(lines)) as reply,
        ):
            async for _ in reply.aiter_raw():  # So that the connection can be used again.
                pass
    except (httpx.HTTPError, httpx.InvalidURL, TimeoutError, UnicodeError) as error:
        cause = str(error) if isinstance(error, httpx.ConnectError) else type(error).__name__
        raise NotTaken(f"audit.stream.to gave no answer: {cause}") from None
    if not reply.is_success:
        raise NotTaken(f"audit.stream.to answered {reply.status_code}")


def _print(lines: list[str]) -> None:
    for line in lines:  # One write each, so that the log cannot come between the halves of a line.
        sys.stdout.write(line)
        sys.stdout.flush()
