"""The items of a conversation that a provider may refuse for good, and the request without them. No I/O."""

import hashlib
from collections.abc import Callable, Collection
from typing import NamedTuple

from orchestrator.gateway.documents import Json, serialise, table
from orchestrator.gateway.interface import ItemKind, LeftOut
from orchestrator.settings.section import Wire

# Where the wires keep their content. Tools' arguments and schemas are under other keys.
_HOLDERS = ("messages", "input", "contents", "content", "output", "parts", "functionResponse")
_KINDS: dict[str, ItemKind] = {
    **dict.fromkeys(("image", "image_url", "input_image"), "image"),
    **dict.fromkeys(("document", "file", "input_file", "input_audio"), "file"),
    **dict.fromkeys(("thinking", "redacted_thinking", "reasoning"), "reasoning"),
}
_TEXT: dict[Wire, Json] = {
    "anthropic": {"type": "text"},
    "chat": {"type": "text"},
    "responses": {"type": "input_text"},
    "gemini": {},
}
_NO_SIGNATURE = "skip_thought_signature_validator"  # Google's word for history that it did not sign.


class Item(NamedTuple):
    kind: ItemKind
    digest: str


def items(body: Json) -> list[Item]:
    """Oldest first."""
    found: list[Item] = []

    def note(part: Json, item: Item, _: str) -> list[Json]:
        found.append(item)
        return [part]

    _walk(body, note)
    return found


def without(body: Json, wire: Wire, left_out: Collection[LeftOut]) -> Json:
    """The same items always give the same request, so the provider's cache still serves."""
    if not left_out:
        return body
    unwanted = {Item(each.kind, each.digest) for each in left_out}
    if any(item.kind == "reasoning" for item in unwanted):
        reasoning = [item for item in items(body) if item.kind == "reasoning"]
        last = max((index for index, item in enumerate(reasoning) if item in unwanted), default=-1)
        unwanted.update(reasoning[: last + 1])

    def replace(part: Json, item: Item, holder: str) -> list[Json]:
        if item not in unwanted:
            return [part]
        if "thoughtSignature" in part and item.kind == "reasoning":
            return [part | {"thoughtSignature": _NO_SIGNATURE}]
        if item.kind == "reasoning" or holder == "functionResponse":  # Neither place takes text.
            return []
        cached = {key: part[key] for key in ("cache_control",) if key in part}
        return [_TEXT[wire] | {"text": f"[The model provider refused this {item.kind}, so it was left out.]"} | cached]

    return _walk(body, replace)


def _item(part: Json) -> Item | None:
    kind = _KINDS.get(str(part.get("type")))
    if "inlineData" in part:
        kind = "image" if str(table(part["inlineData"]).get("mimeType")).startswith("image/") else "file"
    elif part.get("thoughtSignature") not in (None, _NO_SIGNATURE):
        kind = "reasoning"
    if kind is None:
        return None
    content = {key: value for key, value in part.items() if key != "cache_control"}  # That moves from call to call.
    return Item(kind, hashlib.sha256(serialise(content)).hexdigest()[:32])


def _walk(holder: Json, change: Callable[[Json, Item, str], list[Json]], name: str = "") -> Json:
    copy = dict(holder)
    for key in _HOLDERS:
        if isinstance(value := holder.get(key), dict) and key == "functionResponse":
            copy[key] = _walk(value, change, key)
        elif isinstance(value, list) and holder.get("type") != "tool_use":
            copy[key] = [kept for part in value for kept in _changed(part, change, name)]
    return copy


def _changed(part: object, change: Callable[[Json, Item, str], list[Json]], holder: str) -> list[object]:
    if not isinstance(part, dict):
        return [part]
    if item := _item(part):
        return [*change(part, item, holder)]
    walked = _walk(part, change)
    # A reply that held only reasoning would now be empty, which is refused too.
    return [] if part.get("role") and part.get("content") and not walked["content"] else [walked]
