"""A request as the model is fed it: what it costs, and how much of it the prompt cache holds."""

import json
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

BYTES_PER_TOKEN = 4
IMAGE_TOKENS = 1600
SHORTEST_CACHED = 1024
# Anthropic looks for an earlier entry only this many blocks before a breakpoint.
LOOKBACK = 20
REMEMBERED_PREFIXES = 65536


class Image(NamedTuple):
    place: str
    media_type: str
    encoded: str


class Segment(NamedTuple):
    """The unit of caching: the tools, the system prompt, a message or a block."""

    value: Any
    images: Sequence[Image] = ()
    is_breakpoint: bool = False


@dataclass(frozen=True)
class Input:
    # Includes the other two.
    tokens: int
    cache_read: int = 0
    cache_written: int = 0


class _Prefix(NamedTuple):
    digest: int
    tokens: int


class Prompt:
    def __init__(self, model: str, segments: Iterable[Segment]) -> None:
        self.images: list[Image] = []
        self.prefixes: list[_Prefix] = []
        self.breakpoints: list[int] = []
        digest, size = hash(model), 0
        for segment in segments:
            text = json.dumps(segment.value, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")
            digest = hash((digest, text))
            size += len(text) + sum(IMAGE_TOKENS * BYTES_PER_TOKEN - len(image.encoded) for image in segment.images)
            self.images += segment.images
            if segment.is_breakpoint:
                self.breakpoints.append(len(self.prefixes))
            self.prefixes.append(_Prefix(digest, size // BYTES_PER_TOKEN))
        self.tokens = size // BYTES_PER_TOKEN


class Cache:
    def __init__(self) -> None:
        self._digests: OrderedDict[int, None] = OrderedDict()

    def use(self, prompt: Prompt, *, automatic: bool) -> Input:
        """An automatic cache keeps every prefix, at no charge. Otherwise only those that end at a breakpoint."""
        sought = kept = prompt.prefixes
        if not automatic:
            sought = [each for end in prompt.breakpoints for each in kept[max(end - LOOKBACK, 0) : end + 1]]
            kept = [kept[end] for end in prompt.breakpoints]
        read = max((prefix.tokens for prefix in sought if prefix.digest in self._digests), default=0)
        kept = [prefix for prefix in kept if prefix.tokens >= SHORTEST_CACHED]
        for prefix in kept:
            self._digests[prefix.digest] = None
            self._digests.move_to_end(prefix.digest)
        while len(self._digests) > REMEMBERED_PREFIXES:
            self._digests.popitem(last=False)
        return Input(prompt.tokens, read, kept[-1].tokens - read if kept and not automatic else 0)
