"""Splits text into words here, and not in the database, so that every database finds the same."""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul: no space marks where their words end.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U000323af"
# Accents, Hebrew and Arabic vowel points, and what is not seen at all.
_IGNORED = re.compile(
    "[\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u0640\u064b-\u065f\u0670\xad\u200c\u200d\u2060\ufe00-\ufe0f\ufeff]"
)
_LETTERS = {"\u0131": "i", "\u0142": "l", "\xf8": "o", "\u0111": "d"}  # With no accent to take off.
_FILLERS = frozenset(
    """a about an and are as at be been by can d did do does for from had has have how i if in into is it its ll m me my
    of on or our re s should t that the their there they this to ve was we were what when where which who whom why will
    with would you your""".split()  # noqa: SIM905
)


def of_record(text: str) -> list[str]:
    """Each once. Text without spaces gives its characters, and each pair of them."""
    spaced, runs = _split(text)
    return _once([*_stems(spaced), *"".join(runs), *(pair for run in runs for pair in _pairs(run))])


def of_search(text: str) -> list[str]:
    """English filler words count only if there are no others."""
    spaced, runs = _split(text)
    pairs = [pair for run in runs for pair in _pairs(run)]
    return _once([*_stems([word for word in spaced if word not in _FILLERS]), *pairs] or _stems(spaced))


def fold(text: str) -> str:
    text = _IGNORED.sub("", unicodedata.normalize("NFKD", unicodedata.normalize("NFKC", text).casefold()))
    for letter, plain in _LETTERS.items():
        text = text.replace(letter, plain)
    return unicodedata.normalize("NFC", text)


def _split(text: str) -> tuple[list[str], list[str]]:
    words = _once(_word().findall(fold(text).replace("_", " ")))
    pieces = [piece for word in words for piece in ([(word, "")] if word.isascii() else _script().findall(word))]
    return [spaced for spaced, _ in pieces if spaced], [run for _, run in pieces if run]


def _pairs(run: str) -> Iterator[str]:
    return (run[start : start + 2] for start in range(max(len(run) - 1, 1)))


def _stems(words: list[str]) -> list[str]:
    import Stemmer  # Only a server that uses memories loads it. Threads cannot share a stemmer.

    return list(Stemmer.Stemmer("english", 0).stemWords(words))


def _once(words: list[str]) -> list[str]:
    return list(dict.fromkeys(words))


@cache
def _word() -> re.Pattern[str]:
    """`\\w` alone would cut a Hindi or Thai word at each vowel sign."""
    marks = "".join(each for each in map(chr, range(0x300, 0x10000)) if unicodedata.category(each).startswith("M"))
    return re.compile(rf"\w[\w{marks}]*")


@cache
def _script() -> re.Pattern[str]:
    return re.compile(f"([^{_UNSPACED}]+)|([{_UNSPACED}]+)")
