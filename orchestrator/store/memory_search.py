"""Finds and ranks records by their words. Scores depend only on the memories that are searched.

The newest matches of each word are ranked: all of them if the word is rare. So an old record is found by any rare word,
or by having the common ones together, and the work does not grow with the number of records.
"""

import json
import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import String, cast
from sqlmodel import col, select

from orchestrator.store import memory_filters, memory_records, memory_words
from orchestrator.store.database import Transaction
from orchestrator.store.memory_filters import Filter, Group, Terms, Test
from orchestrator.store.memory_index import Index, Match
from orchestrator.store.memory_index import Which as Which
from orchestrator.store.memory_records import Head
from orchestrator.store.tables.memories import MemoryRow, VersionRow

MOST_WORDS = 32
CHECKS_PER_MATCH = 20  # How many records a filter may turn down, for each that is ranked of one word.
BYTES_PER_CHECK = 2048
# As in BM25, a long record counts for less. Here mildly, so that one more word of the search outweighs it.
USUAL_WORDS, LENGTH_WEIGHT = 100, 0.25
_STATED = Test("type", "in", ("fact", "note", "procedure", "link", "entity"))
_TIMES = ("valid_from", "valid_to", "written_at", "invalidated_at")


class Found(NamedTuple):
    hits: list[tuple[Head, float]]
    degraded: list[str]


def search(
    tx: Transaction,
    memories: Sequence[MemoryRow],
    text: str | None,
    filter: Filter | None,
    which: Which,
    limit: int,
    per_word: int = 100,
) -> Found:
    """With no text, the newest that pass."""
    words = memory_words.of_search(text or "")
    degraded = [f"text:capped_at_{MOST_WORDS}_words"] * (len(words) > MOST_WORDS)
    words, checks = words[:MOST_WORDS], per_word * CHECKS_PER_MATCH
    matches = _Matches(tx, Index(tx, memories, which, words), filter or Group("and", ()), which.as_of, checks)

    def best(scores: dict[int, float]) -> list[tuple[Head, float]]:
        keys = sorted(scores, key=lambda key: (-scores[key], -key))[:limit]
        return [(head, scores[head.written_at]) for head in memory_records.heads_at(tx, keys, which.as_of)]

    if text is None:
        hits = best({match.written_at: 1.0 for match in matches.newest(memory_filters.EVERY, limit)})
    else:
        per_word = max(per_word, limit)
        found, weights, is_capped = _candidates(matches, memories, words, per_word, limit)
        hits = best(_scores(found, weights))
        # Every turn leaves an episode, and those that repeat a fact's words must not bury it.
        if is_capped and 2 * sum(head.type == "episode" for head, _ in hits) > len(hits):
            matches.narrow(_STATED)
            hits = best(_scores(found + _candidates(matches, memories, words, per_word, limit)[0], weights))
        degraded += [f"text:capped_at_{per_word}_newest_per_word"] * is_capped
    return Found(hits, degraded + [f"filters:capped_at_{checks}_records"] * matches.is_capped)


class _Matches:
    """The index's matches that pass a filter."""

    def __init__(self, tx: Transaction, index: Index, which: Filter, as_of: int | None, checks: int) -> None:
        self.is_capped = False
        self._tx, self._index, self._filter, self._as_of, self._checks_left = tx, index, which, as_of, checks
        self._narrowing = memory_filters.narrowing(which)
        self._after, self._before = memory_filters.written_between(which)

    def narrow(self, exact: Test) -> None:
        self._narrowing = Terms("and", [self._narrowing, memory_filters.narrowing(exact)])

    def newest(self, wanted: Terms, limit: int, before: float = math.inf, share: float = 1) -> list[Match]:
        wanted, before, size = Terms("and", [self._narrowing, wanted]), min(before, self._before), limit
        found: list[Match] = []
        while True:
            some = self._index.newest(wanted, size, self._after, before, share)
            found += some if memory_filters.is_exact(self._filter) else self._passing(some)
            if len(found) >= limit or len(some) < size or self.is_capped:
                return found[:limit]
            before, size = some[-1].written_at, max(size, 200)

    def _passing(self, some: list[Match]) -> list[Match]:
        """Large attributes use up checks even if they pass, or one search could keep a reader for minutes."""
        times = [getattr(VersionRow, name) for name in _TIMES]
        query = select(VersionRow.type, cast(VersionRow.attributes, String), *times)
        query = query.where(col(VersionRow.written_at).in_([match.written_at for match in some]))
        passed, readings = set(), max(1, memory_filters.texts_read(self._filter))
        newest_first = query.order_by(col(VersionRow.written_at).desc())
        for kind, attributes, *values in self._tx.exec(newest_first).all() if some else ():
            if self._checks_left <= 0:
                self.is_capped = True
                break
            self._checks_left -= readings * len(attributes) // BYTES_PER_CHECK
            time = dict(zip(_TIMES, values, strict=True))
            if self._as_of is not None and (time["invalidated_at"] or 0) > self._as_of:
                time["invalidated_at"] = None
            if memory_filters.passes(self._filter, {"type": kind, "attributes": json.loads(attributes), "time": time}):
                passed.add(time["written_at"])
            else:
                self._checks_left -= 1
        return [match for match in some if match.written_at in passed]


def _candidates(
    matches: _Matches, memories: Sequence[MemoryRow], words: list[str], per_word: int, limit: int
) -> tuple[list[Match], list[float], bool]:
    """The matches to rank, each word's weight, and whether a word has matches that were not seen."""
    found, holders, common = _newest_of_each(matches, memories, words, per_word)
    total = sum(memory.versions for memory in memories)
    common.sort(key=lambda bit: holders[bit])
    for size in sorted({len(common), 4, 3, 2}, reverse=True):
        if 2 <= size <= len(common):
            share = math.prod(holders[bit] / total for bit in common[:size])
            together = matches.newest(Terms("and", [words[bit] for bit in common[:size]]), limit, share=share)
            found += together
            if len(together) == limit:
                break
    return found, [math.log(1 + (total - count + 0.5) / (count + 0.5)) for count in holders], bool(common)


def _scores(found: list[Match], weights: list[float]) -> dict[int, float]:
    shares = {
        held: sum(weight for bit, weight in enumerate(weights) if held >> bit & 1) / sum(weights)
        for held in {match.held for match in found}
    }
    return {
        match.written_at: shares[match.held] * (1 - LENGTH_WEIGHT * match.words / (match.words + USUAL_WORDS))
        for match in found
    }


def _newest_of_each(
    matches: _Matches, memories: Sequence[MemoryRow], words: list[str], per_word: int
) -> tuple[list[Match], list[float], list[int]]:
    """Goes back in time, and stops asking for a word once it has enough of it.

    Also returns how many records hold each word, and the words that it stopped asking for, whose counts are estimates.
    """
    found: list[Match] = []
    holders, wanted, common = [0.0] * len(words), list(range(len(words))), []
    versions = {memory.id: memory.versions for memory in memories}
    share = 1.0
    while wanted:
        size = (per_word + 1) * min(len(wanted), 2)
        before = found[-1].written_at if found else math.inf
        found += (some := matches.newest(Terms("or", [words[bit] for bit in wanted]), size, before, share))
        for held, count in Counter(match.held for match in some).items():
            for bit in wanted:
                holders[bit] += count * (held >> bit & 1)
        if len(some) < size:
            break
        oldest = {match.memory_id: match.place for match in found}
        passed_over = sum(versions[memory_id] - place + 1 for memory_id, place in oldest.items())
        for bit in [bit for bit in wanted if holders[bit] > per_word]:
            holders[bit] *= sum(versions.values()) / passed_over
            wanted.remove(bit)
            common.append(bit)
        share = sum(holders[bit] for bit in wanted) / passed_over
    return found, holders, common
