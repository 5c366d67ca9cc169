"""Both databases find the same records, in the same order."""

import random

import pytest

from orchestrator.store import memory_filters, memory_index, memory_records
from orchestrator.store.memory_filters import DAY_MICROSECONDS as DAY
from orchestrator.store.memory_filters import Group
from orchestrator.store.memory_filters import Test as Is
from tests.store.remembering import new_memory, remember, revise, search, texts

FOUND_BY = {
    "The service deploys on Fridays": ["DEPLOYED", "deploying", "when is it deployed?", "\ufefffriday\r\n"],
    "Le café de la Straße": ["cafe", "CAFE\u0301", "strasse"],
    "Сервер стоит в Москве": ["сервер", "москве"],
    "数据库密码每月更换": ["密码", "数据库", "月"],
    "東京のサーバーはLinuxです": ["サーバー", "ｻｰﾊﾞｰ", "東京", "linux"],
    "서울에서 배포합니다": ["서울", "배포"],
    "ฐานข้อมูลอยู่ที่กรุงเทพ": ["ข้อมูล"],
    "किताब मेज़ पर है": ["किताब"],
    "الكِتَاب جديد": ["الكتاب"],
    "Diyarbakır İzmir Łódź": ["DIYARBAKIR", "izmir", "lodz"],  # noqa: RUF001
    "set max_pool_size=8080\0now": ["pool", "8080", "max_pool_size", "now"],
    "NEAR OR NOT": ["near", "OR", '"not', "NEAR(x y)", "not:* & !(", "terms:near", "near'); --", "\ud800 near\0"],
}


@pytest.fixture
def tx(store):
    with store.db.transaction() as transaction:
        yield transaction


def test_words_of_any_script_are_found_and_none_is_syntax(tx):
    scope = [memory := new_memory(tx)]
    assert texts(tx, scope, "empty") == texts(tx, [], "empty") == []
    for text in FOUND_BY:
        remember(tx, memory, text)
    for text, searches in FOUND_BY.items():
        for each in searches:
            assert texts(tx, scope, each) == [text], each
    for each in ("", " ", "*", '"', "()", "dep*", "क", "密钥", memory.id, "active", f"{memory.id} active", "fact"):
        assert texts(tx, scope, each) == [], each
    assert search(tx, scope, " ".join(f"w{n}" for n in range(33)))[1] == ["text:capped_at_32_words"]
    with pytest.raises(memory_records.TooManyWords):
        remember(tx, memory, " ".join(map(str, range(memory_index.MOST_TERMS))))
    assert memory.records == len(FOUND_BY)


def test_rare_words_and_more_words_come_first_whatever_others_store(tx):
    scope = [memory := new_memory(tx)]
    for text in ("staging database", "staging port database", "zebra", "database a", "database b", "staging c"):
        remember(tx, memory, text)
    before = search(tx, scope, "staging port database")
    assert list(before[0]) == ["staging port database", "staging database", "staging c", "database b", "database a"]
    assert texts(tx, scope, "zebra database")[0] == "zebra" and all(0 < score <= 1 for score in before[0].values())
    for other in (new_memory(tx, "two"), new_memory(tx)):
        for _ in range(8):
            remember(tx, other, "staging port")
    assert search(tx, scope, "staging port database", limit=5, per_word=5) == before


@pytest.mark.parametrize("newest_rows", [4, 2000])
def test_an_old_record_is_found_behind_many_of_its_common_words(tx, monkeypatch, newest_rows):
    monkeypatch.setattr(memory_index, "NEWEST_ROWS", newest_rows)
    scope = [root := new_memory(tx), child := new_memory(tx, parent=root)]
    first = remember(tx, child, "red rare", attributes={"n": -1, "team": "a"}, valid_from=3 * DAY, type="note")
    remember(tx, root, "red blue")
    for n in range(40):
        remember(tx, scope[n % 2], f"{'red' if n % 4 else 'blue'} {n}", attributes={"n": n}, valid_from=(9 + n) * DAY)
    capped = {"limit": 2, "per_word": 2}
    found, degraded = search(tx, scope, "red", **capped)
    assert (list(found), degraded) == (["red 39", "red 38"], ["text:capped_at_2_newest_per_word"])
    assert texts(tx, scope, "blue red rare", **capped)[0] == "red rare"
    assert texts(tx, scope, "blue red absent", **capped)[0] == "red blue"
    assert texts(tx, scope, "red", types=["note"], **capped) == ["red rare"]
    for only in (
        Is("attributes.team", "eq", "a"),
        Is("attributes.n", "lt", 0),
        Is("time.valid_from", "lte", 4 * DAY),
        Is("time.written_at", "lte", first.written_at),
    ):
        found, degraded = search(tx, scope, "red", only, limit=1, per_word=1)
        assert (list(found), degraded) == (["red rare"], []), only
    unindexed = Is("time.invalidated_at", "gt", 0)
    for n in range(200):
        remember(tx, root, str(n))
    assert search(tx, scope, None, unindexed, limit=1, per_word=1) == ({}, ["filters:capped_at_20_records"])


def test_a_search_sees_each_record_once_as_it_stood(tx):
    scope = [memory := new_memory(tx)]
    one = remember(tx, memory, "port one")
    two = revise(tx, one, "port two")
    gone = memory_records.forget(tx, two)
    assert texts(tx, scope, "port") == texts(tx, scope, "port", as_of=one.written_at - 1) == []
    assert texts(tx, scope, "port", with_forgotten=True) == ["port two"]
    assert texts(tx, scope, "port", as_of=two.written_at - 1, with_forgotten=True) == ["port one"]
    assert texts(tx, scope, "port", as_of=gone.invalidated_at - 1) == ["port two"]
    assert texts(tx, scope, "port", as_of=gone.invalidated_at) == texts(tx, scope, "port", as_of=-5) == []
    assert texts(tx, scope, "port", as_of=gone.invalidated_at, with_forgotten=True) == ["port two"]


@pytest.mark.parametrize(
    ("found", "op", "value", "expected"),
    [
        (1, "eq", 1.0, True),
        (1, "eq", True, False),
        ("1", "eq", 1, False),
        (None, "eq", None, True),
        ([1], "eq", 1, False),
        ("b", "in", ["a", "b"], True),
        (2, "gt", 2, False),
        (2, "gte", 2, True),
        ("2", "gte", 1, False),
        (True, "gte", 0, False),
        ("2027-02", "lt", "2027-10", True),
        (["ab"], "contains", "a", False),
        (["ab"], "contains", "ab", True),
        ("Crème", "contains", "REM", True),
    ],
)
def test_what_a_filter_means(found, op, value, expected):
    assert memory_filters.passes(Is("attributes.a.b", op, value), {"attributes": {"a": {"b": found}}}) is expected


def test_the_index_finds_just_what_checking_each_record_would(tx):
    chance, scope, kept = random.Random(1), [memory := new_memory(tx)], []
    numbers = [0, -0.0, 1, 1.0, 1.01, 2, -1, -1.01, 1e-300, 10**400, -(10**400), 2**53 + 1, 2.0**53]
    scalars = [*numbers, True, False, None, "", "1", "a", "Ab", "text", "\0"]
    times = [-DAY, 0, 1, 20_000 * DAY, 20_000 * DAY + 1, 20_001 * DAY, 20_500 * DAY, 10**17]
    for n in range(80):
        a, b, c = (chance.choice([*scalars, chance.sample(scalars, 3), {}]) for _ in range(3))
        fields = {"attributes": {"a": a, "b": {"c": b}, "d.e": c}, "valid_from": chance.choice([*times, None])}
        kept.append(remember(tx, memory, f"all {n}", type=chance.choice("ab"), **fields))

    def some_filter(depth):
        if depth and chance.random() < 0.6:
            return Group(chance.choice(("and", "or")), [some_filter(depth - 1) for _ in range(chance.randrange(4))])
        field = chance.choice(
            ["type", "attributes.a", "attributes.b.c", "attributes.d.e", "time.valid_from", "time.written_at"]
        )
        values = {"time.valid_from": times, "time.written_at": [row.written_at for row in kept]}.get(field, scalars)
        op = chance.choice(("eq", "in", "gt", "gte", "lt", "lte", "contains"))
        return Is(field, op, chance.sample(values, chance.randrange(3)) if op == "in" else chance.choice(values))

    for _ in range(250):
        which = some_filter(2)
        expected = [
            row.content[0]["text"]
            for row in reversed(kept)
            if memory_filters.passes(which, {"type": row.type, "attributes": row.attributes, "time": dict(row)})
        ]
        assert texts(tx, scope, chance.choice((None, "all")), which) == expected, which


def test_episodes_that_repeat_its_words_do_not_bury_a_fact(tx):
    scope = [memory := new_memory(tx)]
    remember(tx, memory, fact := "Staging listens on port 8443")
    for n in range(12):
        remember(tx, memory, f"user: which port does staging listen on? assistant: try {n}", type="episode")
    for text in ("port", "staging port"):
        assert texts(tx, scope, text, limit=3, per_word=3)[0] == fact
        assert fact not in texts(tx, scope, text, limit=3, per_word=3, types=["episode"])


def test_a_filter_reads_only_so_much_text_though_every_record_passes(tx):
    scope = [memory := new_memory(tx)]
    for n in range(6):
        remember(tx, memory, str(n), attributes={"a": "ab" * 4096})
    test = Is("attributes.a", "contains", "ba")
    assert search(tx, scope, None, test, per_word=2) == (dict.fromkeys("543210", 1.0), [])
    found, degraded = search(tx, scope, None, Group("and", [test] * 5), per_word=2)
    assert (list(found), degraded) == (["5", "4"], ["filters:capped_at_40_records"])
