"""A recall's filters, checked and bounded."""

import re
from typing import Any

from orchestrator.protocol.memory import MAX_ITEMS, instant, refused
from orchestrator.store.memory_filters import Group, Test

MAX_TESTS = 32
MAX_DEPTH = 4
MAX_VALUE_LENGTH = 1000
_TIMES = ("time.valid_from", "time.valid_to", "time.written_at", "time.invalidated_at")
_ORDERS = ("gt", "gte", "lt", "lte")


def read_filter(whole: Any) -> Test | Group:
    tests: list[Test] = []

    def node(value: Any, depth: int) -> Test | Group:
        match value:
            case {"and": [_, *_] as parts} | {"or": [_, *_] as parts} if len(value) == 1:
                if depth == MAX_DEPTH:
                    raise ValueError(f"and and or may be nested {MAX_DEPTH} deep")
                return Group("and" if "and" in value else "or", [node(part, depth + 1) for part in parts])
            case {"field": str(field), "op": op, "value": wanted} if len(value) == 3:
                tests.append(_test(field.strip(), op, wanted))
                if len(tests) > MAX_TESTS or sum(len(t.value) if t.op == "in" else 1 for t in tests) > MAX_ITEMS:
                    raise ValueError(f"it may have at most {MAX_TESTS} conditions and {MAX_ITEMS} values")
                return tests[-1]
        raise ValueError('a filter is {"field", "op", "value"}, {"and": [filters]} or {"or": [filters]}')

    try:
        return node(whole, 0)
    except ValueError as error:
        raise refused("filters", f"filters is not valid: {error}.") from None


def _test(field: str, op: Any, value: Any) -> Test:
    if field not in (*_TIMES, "type") and not re.fullmatch(r'attributes(\.[^."\\\x00-\x1f]{1,200}){1,8}', field):
        raise ValueError(f"field should be type, attributes.KEY or one of {', '.join(_TIMES)}")
    if op not in ("eq", "in", "contains", *_ORDERS) or (op == "contains" and field in _TIMES):
        raise ValueError("op should be eq, in, gt, gte, lt, lte or, except for a time, contains")
    if op != "in":
        return Test(field, op, _value(field, op, value))
    if not (isinstance(value, list) and 0 < len(value) <= MAX_ITEMS):
        raise ValueError(f"the value for in should be a list of 1 to {MAX_ITEMS}")
    return Test(field, op, [_value(field, op, each) for each in value])


def _value(field: str, op: str, value: Any) -> Any:
    if value is None and op == "eq" and field != "type":
        return None
    if field in _TIMES:
        return instant(value)
    if isinstance(value, str) and len(value) <= MAX_VALUE_LENGTH:
        return value
    if field == "type" or not isinstance(value, int | float) or abs(value) >= 2**63:
        raise ValueError(
            f"a value should be a string of at most {MAX_VALUE_LENGTH} characters, or an attribute's number or boolean"
        )
    if isinstance(value, bool) and op in _ORDERS:
        raise ValueError("true and false have no order")
    return value
