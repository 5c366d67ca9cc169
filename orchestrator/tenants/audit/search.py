"""A question to the audit record, answered a step at a time."""

import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from orchestrator.protocol.times import moment
from orchestrator.protocol.validation import invalid
from orchestrator.settings.people import user_name
from orchestrator.store import audit_search
from orchestrator.store.audit import END_OF_TIME_MS, host_name
from orchestrator.store.audit_search import Filters, Place
from orchestrator.store.site import Store
from orchestrator.store.tables import Json
from orchestrator.tenants.audit.kinds import KINDS
from orchestrator.tenants.audit.proof import Proof

T = TypeVar("T")

ENTRIES_IN_A_STEP = 200
BYTES_IN_A_STEP = 1 << 20
MAX_TEXT = 1000
_CURSOR = re.compile(r"(-?[0-9]{1,15})~([!-}]{0,200})~(-?[0-9]{1,18})")
_UNSEARCHED = ("mac", "digest", "content_state", "problem")


class Search:
    """Raises `UhpError` for a filter that makes no sense, since an empty answer would pass for a true one."""

    def __init__(
        self,
        store: Store,
        tenant: str,
        owner: str | None = None,
        *,
        user: str | None = None,
        since: str | None = None,
        until: str | None = None,
        kind: Sequence[str] = (),
        session: str | None = None,
        host: str | None = None,
        text: str | None = None,
        cursor: str | None = None,
    ) -> None:
        self.size = 0  # Of what it has found.
        self._store, self._proof = store, Proof(store)
        self._filters = Filters(
            tenant,
            since_ms=_read("since", since, _milliseconds) or 0,
            chain=_read("session", session, _id),
            host=_read("host", host, _host),
            actor=_read("user", user, user_name),
            owner=owner,
            kinds=tuple(sorted({_read("kind", name, _kind) or "" for names in kind for name in names.split(",")})),
            text=_read("text", text, _text) or "",
        )
        end = _read("until", until, lambda text: _milliseconds(text, is_end=True))
        if end is not None and end <= self._filters.since_ms:
            raise invalid("until", "until should be later than since.")
        start = Place(END_OF_TIME_MS if end is None else end)
        self._place: Place | None = min(start, _read("cursor", cursor, _place) or start)

    @property
    def cursor(self) -> str | None:
        """None once there is nothing left to look at."""
        return "~".join(map(str, self._place)) if self._place else None

    def step(self, limit: int = ENTRIES_IN_A_STEP) -> list[Json]:
        """Blocks, briefly. It may find nothing, and yet not be at the end."""
        assert self._place
        found: list[Json] = []
        size, text = 0, self._filters.text
        most = ENTRIES_IN_A_STEP if text else min(limit + 1, ENTRIES_IN_A_STEP)
        with self._store.db.transaction(writes=False) as tx:
            rows, following = audit_search.step(tx, self._filters, self._place, most)
            for count, row in enumerate(rows, 1):
                entry, length = self._proof.shown(tx, row), len(row.entry) + len(row.content or "")
                # In what is shown, so that a search tells nothing of a secret that has yet to be masked in the store.
                if not text or any(text in each.casefold() for each in _texts(entry)):
                    if len(found) == limit:
                        return found
                    found.append(entry)
                    self.size += length
                self._place, size = Place(row.at_ms or 0, row.chain, row.number), size + length
                if count == most or size > BYTES_IN_A_STEP:
                    return found
        self._place = following
        return found

    def __iter__(self) -> Iterator[Json]:
        while self._place:
            yield from self.step()


def _texts(entry: Json) -> Iterator[str]:
    """Arguments are JSON, and a command is looked for as it would be typed."""
    left: list[Any] = [value for name, value in entry.items() if name not in _UNSEARCHED]
    for part in entry.get("content", {}).values():
        with suppress(ValueError, RecursionError):
            left.append(json.loads(part))
    while left:
        if isinstance(value := left.pop(), str):
            yield value
        elif isinstance(value, dict | list):
            left += value.values() if isinstance(value, dict) else value


def _read(name: str, given: str | None, read: Callable[[str], T]) -> T | None:
    try:
        return None if given is None else read(given)
    except ValueError as error:
        raise invalid(name, f"{name}: {error}.") from None


def _milliseconds(text: str, *, is_end: bool = False) -> int:
    return math.ceil(round(moment(text, is_end=is_end) * 1000, 3))


def _id(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_.-]{1,200}", text := text.strip()):
        raise ValueError("expected a session's id")
    return text


def _kind(text: str) -> str:
    if (text := text.strip().lower()) not in KINDS:
        raise ValueError(f"expected one of {', '.join(KINDS)}")
    return text


def _host(text: str) -> str:
    if not (host := host_name(text.strip())):
        raise ValueError("expected a host's name or address, with no scheme, path or wildcard")
    return host


def _text(text: str) -> str:
    if not 0 < len(text.strip()) <= MAX_TEXT:
        raise ValueError(f"expected 1 to {MAX_TEXT} characters")
    return text.strip().casefold()


def _place(cursor: str) -> Place:
    if not (parts := _CURSOR.fullmatch(cursor)):
        raise ValueError("expected the next_cursor of an earlier page")
    return Place(int(parts[1]), parts[2], int(parts[3]))
