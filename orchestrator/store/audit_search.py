"""Finding audit entries, newest first, in steps that each read a bounded part of the record."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import ColumnElement, func, literal_column, or_, select, tuple_

from orchestrator.store.audit import AUDIT, STORED, Stored, each_of
from orchestrator.store.database import Transaction
from orchestrator.store.tables.audit import BY_TIME_ALONE

ROWS_IN_A_STEP = 5000
_AT = AUDIT.c.at_ms
_ORDER = (_AT, AUDIT.c.chain, AUDIT.c.number)


class Place(NamedTuple):
    """In the order of all entries. With no chain, it is before those of its millisecond."""

    at_ms: int
    chain: str = ""
    number: int = 0


@dataclass(frozen=True)
class Filters:
    tenant: str
    since_ms: int = 0
    chain: str | None = None
    host: str | None = None
    actor: str | None = None
    owner: str | None = None
    kinds: tuple[str, ...] = ()
    text: str = ""  # Case-folded.


def step(tx: Transaction, filters: Filters, before: Place, limit: int) -> tuple[Iterator[Stored], Place | None]:
    """Entries that may hold the text. If there are fewer than `limit`, the next step starts at the place."""
    indexed, others = _conditions(filters)
    indexed.append(before.at_ms >= _AT if before.chain else before.at_ms > _AT)
    times = select(_AT).where(*indexed, filters.since_ms <= _AT).order_by(_AT.desc())
    floor = tx.connection().execute(times.offset(ROWS_IN_A_STEP).limit(1)).scalar()
    others += [tuple_(*_ORDER) < tuple(before), *_might_hold(filters.text)]
    query = STORED.where(*indexed, (filters.since_ms if floor is None else floor) <= _AT, *others)
    found = each_of(tx, query.order_by(*(column.desc() for column in _ORDER)).limit(limit))
    return found, None if floor is None else Place(floor)


def _conditions(filters: Filters) -> tuple[list[ColumnElement[bool]], list[ColumnElement[bool]]]:
    """Those of the one index to go by, and the rest. A planner without statistics would choose badly."""
    kind = filters.kinds[0] if len(filters.kinds) == 1 else None
    narrowest_first = {name: getattr(filters, name) for name in ("chain", "owner", "host", "actor")} | {"kind": kind}
    wanted = {name: value for name, value in narrowest_first.items() if value is not None}
    indexed = list(wanted)[:1] + ["tenant"] * (filters.chain is None)
    wanted["tenant"] = filters.tenant
    others = [_unindexed(name) == value for name, value in wanted.items() if name not in indexed]
    if len(filters.kinds) > 1:
        others.append(_unindexed("kind").in_(filters.kinds))
    by_time: list[ColumnElement[bool]] = [literal_column(BY_TIME_ALONE)] if indexed == ["tenant"] else []
    return [*(AUDIT.c[name] == wanted[name] for name in indexed), *by_time], others


def _unindexed(name: str) -> ColumnElement[str]:
    return AUDIT.c[name].concat(literal_column("''"))


def _might_hold(text: str) -> list[ColumnElement[bool]]:
    """Only a sieve. Both columns are JSON in ASCII, on which the two databases agree.

    Any other character is an escape, and might fold to a part of the text. Of the text, only what JSON never escapes
    is looked for.
    """
    plain = max(re.split(r'["\\/]|[^ -~]', text), key=len)
    parts = ["\\u", plain] if text.isascii() else ["\\u"]
    columns = (func.lower(AUDIT.c.entry), func.lower(AUDIT.c.content))
    return [or_(*(column.contains(part, autoescape=True) for column in columns for part in parts))] if text else []
