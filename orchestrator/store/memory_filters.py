"""Filters on a record's type, attributes and times.

A record's values are in the full-text index beside its words, so a filter narrows a search and does not sift its
results. A number or a time is there as the four nested ranges that hold it. Where the index can only come close, the
records that it finds are checked.
"""

import json
import math
import operator
import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from orchestrator.store.memory_words import fold

DAY_MICROSECONDS = 86400 * 10**6
LAST_BUCKET = 0xFFFF
LONGEST_FIELD = 300  # In the index. Or one long key would be hashed again for each value below it.
WRITTEN_AT = "time.written_at"
_RANGES = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}


class Test(NamedTuple):
    """A time is in microseconds. None stands for a value that is not set."""

    field: str
    op: str
    value: Any


class Group(NamedTuple):
    op: Literal["and", "or"]
    parts: Sequence["Test | Group"]


Filter = Test | Group


class Terms(NamedTuple):
    """A question for the index. All of no parts is every record, and any of no parts is none."""

    op: Literal["and", "or"]
    parts: Sequence["str | Terms"]


EVERY, NONE = Terms("and", ()), Terms("or", ())


def terms_of(record: Mapping[str, Any]) -> Iterator[str]:
    """`record` has `type`, `attributes` and `time`."""
    left = list(record.items())
    while left:
        field, value = left.pop()
        if len(field) > LONGEST_FIELD or value is None:
            continue
        if isinstance(value, dict):
            left += [(f"{field}.{key}", inner) for key, inner in value.items()]
        elif isinstance(value, list):
            yield from (_term(field, "has", item) for item in value if not isinstance(item, dict | list))
        else:
            yield _term(field, "is", value)
            if isinstance(value, str):
                yield _term(field, "is", "text", "")
            elif _is_number(value):
                yield from (_term(field, "in", f"{_bucket(field, value):04x}"[:digits]) for digits in (1, 2, 3, 4))


def narrowing(which: Filter) -> str | Terms:
    """What every record that passes has in the index."""
    if isinstance(which, Group):
        if which.op == "or":
            return Terms("or", [narrowing(part) for part in which.parts])
        bounds: dict[str, list[Test]] = {}
        for test in (parts := _all_of(which)):
            if isinstance(test, Test) and _is_bound(test):
                bounds.setdefault(test.field, []).append(test)
        others = [narrowing(part) for part in parts if not (isinstance(part, Test) and _is_bound(part))]
        return Terms("and", [*others, *map(_between, bounds.values())])
    field, op, value = which
    if op == "in":
        return Terms("or", [narrowing(Test(field, "eq", each)) for each in value])
    if not _is_indexed(field) or value is None:
        return EVERY
    if _is_bound(which):
        return _between([which])
    if op == "eq":
        return _term(field, "is", value)
    is_text = [_term(field, "is", "text", "")] if isinstance(value, str) else []
    return Terms("or", [*is_text, *([_term(field, "has", value)] if op == "contains" else [])])


def is_exact(which: Filter) -> bool:
    """Whether `narrowing` finds nothing that fails."""
    if isinstance(which, Group):
        return all(map(is_exact, which.parts))
    values = which.value if which.op == "in" else [which.value]
    return which.op in ("eq", "in") and _is_indexed(which.field) and None not in values


def texts_read(which: Filter) -> int:
    """How often `passes` may read through a text."""
    return sum(map(texts_read, which.parts)) if isinstance(which, Group) else int(which.op == "contains")


def written_between(which: Filter) -> tuple[float, float]:
    """Bounds, both left out, on when a record that passes was written."""
    after, before = -math.inf, math.inf
    for test in _all_of(which):
        if isinstance(test, Test) and test.field == WRITTEN_AT and _is_number(test.value):
            if test.op in ("gt", "gte", "eq"):
                after = max(after, test.value - 1)
            if test.op in ("lt", "lte", "eq"):
                before = min(before, test.value + 1)
    return after, before


def passes(which: Filter, record: Mapping[str, Any]) -> bool:
    if isinstance(which, Group):
        return (all if which.op == "and" else any)(passes(part, record) for part in which.parts)
    field, op, value = which
    found = _at(record, field)
    if op in ("eq", "in"):
        return any(_is_same(found, each) for each in (value if op == "in" else [value]))
    are_texts = isinstance(found, str) and isinstance(value, str)
    if op == "contains":
        if are_texts:
            return fold(value) in fold(found)
        return isinstance(found, list) and any(_is_same(item, value) for item in found)
    return (are_texts or (_is_number(found) and _is_number(value))) and _RANGES[op](found, value)


def _at(value: Any, path: str) -> Any:
    """The last key may have dots in it."""
    while isinstance(value, dict):
        if path in value or "." not in path:
            return value.get(path)
        key, _, path = path.partition(".")
        value = value.get(key)
    return None


def _all_of(which: Filter) -> list[Filter]:
    if isinstance(which, Group) and which.op == "and":
        return [each for part in which.parts for each in _all_of(part)]
    return [which]


def _is_indexed(field: str) -> bool:
    return field not in (WRITTEN_AT, "time.invalidated_at") and len(field) <= LONGEST_FIELD


def _is_bound(test: Test) -> bool:
    return test.op in _RANGES and _is_number(test.value) and _is_indexed(test.field)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _is_same(one: object, other: object) -> bool:
    return one == other and isinstance(one, bool) == isinstance(other, bool)


def _term(field: str, relation: str, *values: object) -> str:
    whole = [int(value) if isinstance(value, float) and value.is_integer() else value for value in values]
    return json.dumps([field, relation, *whole])


def _bucket(field: str, value: float) -> int:
    """Never less for a larger value: a time's day, or the first 16 bits of a number."""
    if field.startswith("time."):
        return int(min(max(value // DAY_MICROSECONDS, 0), LAST_BUCKET))
    bits = int.from_bytes(struct.pack(">d", min(abs(value), 1e308))[:2])
    return 0x7FFF - bits if value < 0 else 0x8000 + bits


def _between(bounds: list[Test]) -> Terms:
    """The fewest ranges that cover what these bounds on one field leave."""
    field, parts = bounds[0].field, []
    low = max((_bucket(field, test.value) for test in bounds if test.op.startswith("g")), default=0)
    high = min((_bucket(field, test.value) for test in bounds if test.op.startswith("l")), default=LAST_BUCKET)
    while low <= high:
        spare = next(n for n in (3, 2, 1, 0) if low % 16**n == 0 and low + 16**n - 1 <= high)
        parts.append(_term(field, "in", f"{low:04x}"[: 4 - spare]))
        low += 16**spare
    return Terms("or", parts)
