"""JSON from a peer that is not trusted."""

import asyncio
import json
from collections.abc import Callable
from typing import Any, TypeVar

from orchestrator.gateway.errors import Reject, printable
from orchestrator.gateway.limits import Share

Json = dict[str, Any]
T = TypeVar("T")

MAX_VALUES = 1_000_000  # No context window holds more, and each costs memory that its two bytes of text do not show.
BYTES_PER_VALUE = 64
THREAD_BYTES = 256 * 1024  # Smaller documents take less time than the switch to a thread.


def _unique(pairs: list[tuple[str, Any]]) -> Json:
    found = dict(pairs)
    if len(found) < len(pairs):
        raise ValueError("an object has the same key twice")
    return found


def parse(raw: bytes) -> Json:
    """A request's body. Peers disagree on what a repeated key means, so that is refused."""
    try:
        document = json.loads(raw, object_pairs_hook=_unique)
    except (ValueError, RecursionError) as error:
        raise Reject(400, f"the body is not valid JSON: {printable(error)}") from None
    if not isinstance(document, dict):
        raise Reject(400, "the body must be one JSON object")
    return document


def serialise(document: object) -> bytes:
    try:
        # A lone surrogate can only be inside a string, where its backslash form is the JSON escape.
        text = json.dumps(document, separators=(",", ":"), ensure_ascii=False, allow_nan=False)
        return text.encode(errors="backslashreplace")
    except (ValueError, RecursionError):
        raise Reject(400, "the JSON is nested too deep, or holds a number that is not finite") from None


def lenient(raw: bytes) -> Json:
    """A reply's object, or an empty one."""
    try:
        # The hook is Python code, which lets other threads run during a long parse.
        return table(json.loads(raw, object_hook=(lambda each: each) if len(raw) > THREAD_BYTES else None))
    except (ValueError, RecursionError):
        return {}


def table(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def tables(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def most_values(raw: bytes) -> int:
    """Counts without parsing, so punctuation inside strings counts too."""
    return raw.count(b",") + raw.count(b"[") + raw.count(b"{")


def admit(raw: bytes, memory: Share) -> int:
    """Charges for the parsed form of `raw` before it exists."""
    values = most_values(raw)
    if values > MAX_VALUES:
        raise Reject(413, f"a message holds more than {MAX_VALUES} JSON values")
    memory.add(charge := len(raw) + values * BYTES_PER_VALUE)
    return charge


async def compute(size: int, work: Callable[[], T]) -> T:
    return await asyncio.to_thread(work) if size > THREAD_BYTES else work()
