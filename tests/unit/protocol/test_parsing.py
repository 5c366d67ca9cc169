import base64
import json
import sys
import tracemalloc
from urllib.parse import unquote_to_bytes

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.protocol import encoding, parsing

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)
TEXT = st.text('a,:[{"\\é中🚀', max_size=12)
DOCUMENTS = st.recursive(
    st.none() | TEXT,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXT, inner, max_size=4),
    max_leaves=20,
)


@pytest.fixture(autouse=True, scope="module")
def tiny_slices():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parsing, "SLICE", 7)
        patch.setattr(encoding, "SLICE", 3)
        yield


@pytest.fixture
def usual_slices(monkeypatch):
    monkeypatch.setattr(parsing, "SLICE", 64 * 1024)


def marks(value):
    if isinstance(value, dict):
        return max(1, 2 * len(value)) + sum(map(marks, value.values()))
    return max(1, len(value)) + sum(map(marks, value)) if isinstance(value, list) else 0


@seeded
@given(DOCUMENTS, st.booleans())
def test_only_what_is_outside_strings_counts_wherever_a_slice_ends(document, in_ascii):
    raw, count = json.dumps([document], ensure_ascii=in_ascii).encode(), marks([document])
    parsing.weigh(raw, count)
    with pytest.raises(parsing.TooHeavy):
        parsing.weigh(raw, count - 1)


def test_honest_text_is_taken(usual_slices):
    table = "1,2,[3],{4}:é\n" * 1_500_000
    assert parsing.load_leniently(json.dumps({"csv": table}, ensure_ascii=False).encode()) == {"csv": table}


@pytest.mark.parametrize(
    "make",
    [
        lambda: b"[%s0]" % (b"{}," * 10_000_000),
        lambda: b"[%s0]" % ((b"9" * 4000 + b",") * 3000),
        lambda: b'"%s\\ud83d\\ude80"' % (b"a" * 20_000_000),
        lambda: b'"%s%s"' % ("🚀".encode(), b"a" * 20_000_000),
    ],
    ids=["objects", "integers", "escaped emoji last", "emoji first"],
)
def test_what_would_cost_too_much_is_refused_in_little_memory(usual_slices, make):
    raw = make()
    tracemalloc.start()
    with pytest.raises(parsing.TooHeavy):
        parsing.weigh(raw)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30_000_000


@pytest.mark.parametrize(
    "text", ["a" * 20_000_000, "中" * 7_000_000, "🚀" + "中" * 7_000_000], ids=["a", "CJK", "emoji"]
)
def test_the_weight_of_text_is_about_its_memory(usual_slices, text):
    size = sys.getsizeof(text)
    assert 0.99 * size < parsing.weigh(json.dumps(text, ensure_ascii=False).encode()) < 1.01 * size


def test_half_an_emoji_is_mended_and_bytes_that_are_not_text_are_replaced():
    line = parsing.as_utf8(rb'["\ud83d", "\\ud83d", "\ud83d\ude80", "' + "é🚀".encode() + b'\xff"]')
    assert parsing.load_leniently(line) == ["\ufffd", "\\ud83d", "🚀", "é🚀\ufffd"]


@seeded
@given(st.text("QUI= \n-", max_size=24) | st.binary(max_size=30).map(lambda data: base64.encodebytes(data).decode()))
def test_base64_in_slices_is_base64(text):
    try:
        decoded = parsing.from_base64("skip" + text, 4, ignoring=parsing.WHITE_SPACE)
    except ValueError:
        compact = "".join(text.split())
        assert not any(base64.b64encode(data).decode() == compact for data in decodings(compact))
    else:
        assert [decoded] == decodings("".join(text.split()))


@pytest.mark.parametrize("text", ["AAAA    AAAA", "AAAA\tAAAA"])
def test_base64_may_be_wrapped_but_holds_no_spaces(text):
    assert parsing.from_base64("\r\n".join(text.split())) == bytes(6)
    with pytest.raises(ValueError):
        parsing.from_base64(text)


def decodings(text):
    try:
        return [base64.b64decode(text, validate=True)]
    except ValueError:
        return []


@seeded
@given(st.text("%41fé", max_size=30))
def test_percent_escapes_in_slices(text):
    assert parsing.from_percents(text) == unquote_to_bytes(text)


@seeded
@given(st.lists(st.lists(DOCUMENTS, max_size=3), max_size=4))
def test_a_document_in_pieces_is_that_document(batches):
    whole = [item for batch in batches for item in batch]
    assert "".join(encoding.pieces({"a": iter(batches), "b": whole})) == encoding.dumps({"a": whole, "b": whole})


@pytest.mark.parametrize("most", [0, parsing.GROWN_BYTES + 1, 1 << 40])
def test_gathered_bytes_are_those_that_were_added(most):
    gathered = parsing.Gathered(most)
    for pieces in ([b"a" * parsing.GROWN_BYTES, b"b", b"c" * 1000], [b"d", b""], []):
        for piece in pieces:
            gathered.add(piece)
        assert len(gathered) == sum(map(len, pieces))
        assert gathered.take() == b"".join(pieces)
