"""The hunks of a unified diff, at a bounded cost. No I/O."""

import io
from collections.abc import Iterator
from difflib import Match, SequenceMatcher
from itertools import accumulate

FIRST_STEPS, STEPS_PER_LINE = 5_000_000, 50
CONTEXT_LINES = 3


class Differ:
    """One for a whole patch. Past its budget a hunk replaces more lines than it has to, and still applies."""

    def __init__(self, context: int = CONTEXT_LINES) -> None:
        self.steps_left = FIRST_STEPS
        self._context = context

    def hunks(self, old: bytes, new: bytes) -> Iterator[bytes]:
        before, after = io.BytesIO(old).readlines(), io.BytesIO(new).readlines()
        self.steps_left += STEPS_PER_LINE * (len(before) + len(after))
        for group in _Matcher(self, before, after).get_grouped_opcodes(self._context):
            yield b"@@ -%s +%s @@\n" % (_range(group[0][1], group[-1][2]), _range(group[0][3], group[-1][4]))
            for tag, start, end, new_start, new_end in group:
                if tag == "equal":
                    yield _marked(b" ", before[start:end])
                else:
                    yield _marked(b"-", before[start:end]) + _marked(b"+", after[new_start:new_end])


class _Matcher(SequenceMatcher[bytes]):
    """difflib alone is cubic at worst."""

    b2j: dict[bytes, list[int]]

    def __init__(self, differ: Differ, before: list[bytes], after: list[bytes]) -> None:
        super().__init__(None, before, after)
        self._differ, self._before, self._after = differ, before, after
        self._steps = [0, *accumulate(1 + len(self.b2j.get(line, ())) for line in before)]

    def find_longest_match(self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None) -> Match:
        assert ahi is not None and bhi is not None
        before, after, most = self._before, self._after, min(ahi - alo, bhi - blo)
        # Equal ends cost nothing to find, and are most of a file.
        if size := next((n for n in range(most) if before[alo + n] != after[blo + n]), most):
            return Match(alo, blo, size)
        if size := next((n for n in range(most) if before[ahi - 1 - n] != after[bhi - 1 - n]), most):
            return Match(ahi - size, bhi - size, size)
        if (steps := self._steps[ahi] - self._steps[alo]) > self._differ.steps_left:
            return Match(alo, blo, 0)
        self._differ.steps_left -= steps
        return super().find_longest_match(alo, ahi, blo, bhi)


def _range(start: int, end: int) -> bytes:
    return b"%d" % (start + 1) if end - start == 1 else b"%d,%d" % (start + (end > start), end - start)


def _marked(mark: bytes, lines: list[bytes]) -> bytes:
    if not lines:
        return b""
    return mark + mark.join(lines) + (b"" if lines[-1].endswith(b"\n") else b"\n\\ No newline at end of file\n")
