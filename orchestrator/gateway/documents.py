"""JSON from a peer that is not trusted."""

from typing import Any

import msgspec

from orchestrator.gateway.errors import Reject, printable
from orchestrator.gateway.limits import Share
from orchestrator.protocol import parsing
from orchestrator.workers.threads import compute

Json = dict[str, Any]


def parse(raw: bytes) -> Json:
    """A request's body, after `admit`. Peers disagree on what a repeated key means, so that is refused."""
    try:
        document = parsing.load(raw, finite=True, unique_keys=True, mend=True)
    except ValueError as error:
        raise Reject(400, f"the body is not valid JSON: {printable(error)}") from None
    if not isinstance(document, dict):
        raise Reject(400, "the body must be one JSON object")
    return document


def serialise(document: object) -> bytes:
    """Unlike pydantic, msgspec makes no second copy of what it has written."""
    return msgspec.json.encode(document)


def lenient(raw: bytes, max_values: int = parsing.MAX_VALUES) -> Json:
    """A reply's object, or an empty one."""
    try:
        parsing.weigh(raw, max_values)
    except parsing.TooHeavy:
        return {}
    return _object(raw)


async def decoded(raw: bytes, memory: Share) -> Json:
    """As `lenient`, for a reply that may be large: it counts against `memory`, and one too heavy is refused."""
    charged = await admit(raw, memory)
    try:
        return await compute(len(raw), lambda: _object(raw))
    finally:
        memory.add(-charged)


def _object(raw: bytes) -> Json:
    try:
        return table(parsing.load(raw, mend=True))
    except ValueError:
        return {}


def table(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def tables(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


async def admit(raw: bytes, memory: Share) -> int:
    """Charges for the parsed form of `raw` before it exists."""
    try:
        charge = await compute(len(raw), lambda: parsing.weigh(raw))
    except parsing.TooHeavy as error:
        raise Reject(413, f"a message {error}") from None
    memory.add(charge)
    return charge
