"""JSON from a peer that is not trusted."""

import asyncio
import re
from collections.abc import Callable
from typing import Any, TypeVar

import jiter
import pydantic_core

from orchestrator.gateway.errors import Reject, printable
from orchestrator.gateway.limits import Share

Json = dict[str, Any]
T = TypeVar("T")

MAX_VALUES = 1_000_000  # No context window holds more, and each costs memory that its two bytes of text do not show.
BYTES_PER_VALUE = 64
THREAD_BYTES = 256 * 1024  # Smaller documents take less time than the switch to a thread.
_NOT_BEFORE_A_VALUE = bytes(set(range(256)) - set(b",[{"))
_SURROGATES = re.compile(rb"(\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})|\\ud[89a-f][0-9a-f]{2}", re.IGNORECASE)


def _load(raw: bytes, *, strict: bool) -> object:
    """CLIs cut long text in the middle of an emoji, and providers refuse the half that is left, in every later call."""
    try:
        return jiter.from_json(raw, allow_inf_nan=not strict, cache_mode="none", catch_duplicate_keys=strict)
    except ValueError:
        if (whole := _SURROGATES.sub(lambda found: found[1] or rb"\ufffd", raw)) == raw:
            raise
        return _load(whole, strict=strict)


def parse(raw: bytes) -> Json:
    """A request's body. Peers disagree on what a repeated key means, so that is refused."""
    try:
        document = _load(raw, strict=True)
    except ValueError as error:
        raise Reject(400, f"the body is not valid JSON: {printable(error)}") from None
    if not isinstance(document, dict):
        raise Reject(400, "the body must be one JSON object")
    return document


def serialise(document: object) -> bytes:
    return pydantic_core.to_json(document, inf_nan_mode="null")


def lenient(raw: bytes) -> Json:
    """A reply's object, or an empty one."""
    try:
        return table(_load(raw, strict=False))
    except ValueError:
        return {}


def table(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def tables(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def most_values(raw: bytes) -> int:
    """Counts without parsing, so punctuation inside strings counts too."""
    return len(raw.translate(None, _NOT_BEFORE_A_VALUE))


def admit(raw: bytes, memory: Share) -> int:
    """Charges for the parsed form of `raw` before it exists."""
    values = most_values(raw)
    if values > MAX_VALUES:
        raise Reject(413, f"a message holds more than {MAX_VALUES} JSON values")
    memory.add(charge := len(raw) + values * BYTES_PER_VALUE)
    return charge


async def compute(size: int, work: Callable[[], T]) -> T:
    return await asyncio.to_thread(work) if size > THREAD_BYTES else work()
