"""JSON in pieces, so that a large answer neither holds the interpreter's lock for long nor has to be whole."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

SLICE = 64 * 1024
# In ASCII, because an agent's text may hold half a surrogate pair, which UTF-8 cannot.
dumps = json.JSONEncoder(separators=(",", ":")).encode
PAUSE = ""


def pieces(value: Any) -> Iterator[str]:
    """An iterator of lists stands for one array. `PAUSE` follows each of its lists, once that has been let go."""
    if _is_small(value):
        yield dumps(value)
    elif isinstance(value, str):
        yield '"'
        yield from (dumps(value[at : at + SLICE])[1:-1] for at in range(0, len(value), SLICE))
        yield '"'
    elif isinstance(value, dict):
        for index, (key, item) in enumerate(value.items()):
            yield "," if index else "{"
            yield from pieces(key)
            yield ":"
            yield from pieces(item)
        yield "}"
    else:
        yield "["
        is_first = True
        for batch in value if isinstance(value, Iterator) else [value]:
            yield from _items(batch, is_first=is_first)
            is_first &= not batch
            if batch is not value:
                batch.clear()
                yield PAUSE
        yield "]"


def _items(items: Iterable[Any], *, is_first: bool) -> Iterator[str]:
    for index, item in enumerate(items):
        if index or not is_first:
            yield ","
        yield from pieces(item)


def _is_small(value: Any) -> bool:
    if isinstance(value, dict):
        return len(value) < 32 and all(map(_is_short, (*value, *value.values())))
    return _is_short(value)


def _is_short(value: Any) -> bool:
    return len(value) <= SLICE if isinstance(value, str) else value is None or isinstance(value, int | float)
