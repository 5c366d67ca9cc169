"""JSON answers of any size. Each is made in a thread, a part at a time, as fast as its client reads."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Any, Generic, TypeVar

from fastapi import Query
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from orchestrator.api.allowances import SMALL_BYTES
from orchestrator.api.callers import Caller
from orchestrator.protocol import encoding
from orchestrator.protocol.answers.common import Page, PageEnds
from orchestrator.store.database import Transaction
from orchestrator.store.listings import Place

K = TypeVar("K")
T = TypeVar("T")
Item = TypeVar("Item", bound=Mapping[str, Any])
PageSize = Annotated[int, Query(ge=1, le=1000)]
Cursor = Annotated[str, Query(pattern=r"^([0-9]{1,19}\.[A-Za-z0-9_]{1,64})?$")]  # \w would take 3 MiB.


class JsonStream(Response, Generic[T]):
    """`build` gives the document, in which a long array is an iterator of lists. It may block, and raise `UhpError`."""

    media_type = "application/json"

    def __init__(self, caller: Caller, build: Callable[[], T], headers: Mapping[str, str] | None = None) -> None:
        self.status_code, self.background = 200, None
        self.init_headers(headers)
        self._caller = caller
        self._pieces = _pieces(build)
        self._is_made = False

    @staticmethod
    def of(caller: Caller, query: Callable[[Transaction], T]) -> "JsonStream[T]":
        return JsonStream(caller, lambda: read(caller, query))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        part = await self._next()
        if self._is_made:
            self.headers["content-length"] = str(sum(map(len, part)))
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        while True:
            while part:
                body = part.popleft()
                await send({"type": "http.response.body", "body": body, "more_body": bool(part) or not self._is_made})
            if self._is_made:
                return
            part = await self._next()

    async def _next(self) -> deque[bytes]:
        answers, visit = self._caller.allowance.answers, self._caller.visit
        async with answers.turn(visit):
            part = await asyncio.to_thread(self._make)
            answers.hold(visit, sum(map(len, part)))
        return part

    def _make(self) -> deque[bytes]:
        part, gathered = deque[bytes](), bytearray()
        for piece in self._pieces:
            gathered += piece.encode()
            if len(gathered) >= SMALL_BYTES:
                part.append(bytes(gathered))
                gathered.clear()
            if piece == encoding.PAUSE and part:
                break
        else:
            self._is_made = True
        part.append(bytes(gathered))
        return part


def read(caller: Caller, query: Callable[[Transaction], T]) -> T:
    """Blocks."""
    with caller.db.transaction(writes=False) as tx:
        return query(tx)


def each(caller: Caller, keys: Iterable[K], load: Callable[[Transaction, K], list[T]]) -> Iterator[list[T]]:
    """One short transaction for each key, so that none stays open while the client is waited for."""
    return (read(caller, lambda tx: load(tx, key)) for key in keys)  # noqa: B023


def place_of(cursor: str) -> Place | None:
    time, _, last_id = cursor.partition(".")
    return (min(int(time), 2**63 - 1), last_id) if cursor else None


def cursor_of(place: Place | None) -> str | None:
    return "{}.{}".format(*place) if place else None


def ends_of(ids: list[str]) -> PageEnds:
    return {"first_id": ids[0], "last_id": ids[-1]} if ids else {}


def page_of(rows: Sequence[K], limit: int, view: Callable[[K], Item]) -> tuple[list[Item], Page]:
    """A page's data, and the rest of it. `rows` has one more than `limit` if more follow."""
    data = list(map(view, rows[:limit]))
    return data, {"object": "list", "has_more": len(rows) > limit, **ends_of([item["id"] for item in data])}


def _pieces(build: Callable[[], object]) -> Iterator[str]:
    yield from encoding.pieces(build())
