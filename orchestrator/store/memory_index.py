"""The full-text index of records: FTS5 in SQLite, and a GIN index of a `tsvector` in PostgreSQL.

Its terms are digests, of a tenant's name with a word, a value or a memory. So no text of a user's is ever query syntax,
and no two tenants share a list of matches. It is only asked for the newest matches, whose cost hardly grows
with the number of older ones.
"""

import hashlib
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any, NamedTuple

from sqlalchemy import CursorResult, bindparam, func, text, update
from sqlmodel import col

from orchestrator.store import memory_filters, memory_words
from orchestrator.store.database import Transaction
from orchestrator.store.memory_filters import EVERY, NONE, Terms
from orchestrator.store.tables.memories import MemoryRow, Status, TermsRow, VersionRow

MOST_TERMS = 20_000  # The writer is held while they are indexed. 64 KiB of prose has far fewer.
NEWEST_ROWS = 2000  # In which PostgreSQL looks first, at least.
ROWS_PER_MATCH = 2.5  # It reads that many in order in the time that it takes to fetch one for GIN.
SHORTCUT_TRIES = 8
COPIED_ROWS, COPIED_BYTES = 300, 128 << 10
ALL_ROWS = 2**63 - 1


class TooManyWords(Exception):
    """A record has more than `MOST_TERMS` different words and values."""


class Which(NamedTuple):
    """At most one version of each record: its latest, or the latest at `as_of`."""

    types: Sequence[str] = ()
    with_forgotten: bool = False
    as_of: int | None = None


class Match(NamedTuple):
    written_at: int
    memory_id: str
    place: int
    words: int
    held: int  # A bit for each of the words that were asked about.


def terms_row(row: VersionRow, words: str) -> dict[str, Any]:
    """All but `written_at` and `place`."""
    found = memory_words.of_record(words)
    time = {"valid_from": row.valid_from, "valid_to": row.valid_to}
    values = memory_filters.terms_of({"type": row.type, "attributes": row.attributes, "time": time})
    terms = [_in(row.memory_id, "active"), _in(row.memory_id, "any"), *found, *islice(values, MOST_TERMS)]
    if len(terms) > MOST_TERMS:
        raise TooManyWords
    columns = {"tenant": row.tenant, "memory_id": row.memory_id, "status": "active", "words": len(found)}
    return columns | {"terms": " ".join(_digests(row.tenant, dict.fromkeys(terms)))}


def invalidate(tx: Transaction, row: VersionRow, status: Status, at: int) -> None:
    """`row` still has its old status."""
    old, new = _digests(row.tenant, [_in(row.memory_id, row.status), _in(row.memory_id, status)])
    change = update(TermsRow).values(status=status, invalidated_at=at, terms=func.replace(TermsRow.terms, old, new))
    tx.connection().execute(change.where(col(TermsRow.written_at) == row.written_at))


class Index:
    """Of some memories of one tenant, within one transaction."""

    def __init__(self, tx: Transaction, memories: Sequence[MemoryRow], which: Which, words: Sequence[str] = ()) -> None:
        self._connection = tx.connection()
        self._tenant = memories[0].tenant if memories else ""
        statuses = ["active", "forgotten"] if which.with_forgotten else ["active"]
        memories = [memory for memory in memories if memory.versions]
        self._versions = sum(memory.versions for memory in memories)
        self._end = max((memory.last_written_at for memory in memories), default=0) + 1
        is_seen = "status IN ('active', 'forgotten')" if which.with_forgotten else "status = 'active'"
        if which.as_of is not None:
            self._end, statuses = min(self._end, which.as_of + 1), ["any"]
            is_seen += " OR invalidated_at > :as_of"
        self._condition = f"memory_id IN :memories AND ({is_seen})"
        self._scope = Terms("or", tuple(_in(memory.id, status) for memory in memories for status in statuses))
        self._types = memory_filters.narrowing(memory_filters.Test("type", "in", which.types)) if which.types else EVERY
        self._values = {"tenant": self._tenant, "memories": [memory.id for memory in memories], "as_of": which.as_of}
        self._table = _live_table(tx)
        self._is_planner_set = False
        holds = "instr(t.terms, '{}') > 0" if self._table else "fts @@ CAST('{}' AS tsquery)"
        bits = (
            f"CASE WHEN {holds.format(digest)} THEN {1 << bit} ELSE 0 END"
            for bit, digest in enumerate(_digests(self._tenant, words))
        )
        self._columns = f"written_at, memory_id, place, words, {' + '.join(bits) or 0}"

    def newest(
        self, wanted: str | Terms, limit: int, after: float = 0, before: float = ALL_ROWS, share: float = 1
    ) -> list[Match]:
        """`share` is how many of the records are thought to match. It changes only how they are looked for."""
        asked = _simplified(Terms("and", [self._types, wanted]))
        if NONE in (asked, self._scope) or max(after, 0) + 1 >= (before := min(before, self._end)):
            return []
        values = self._values | {"limit": limit, "after": int(max(after, 0)), "before": int(before)}
        return self._in_sqlite(asked, values) if self._table else self._in_postgresql(asked, values, share)

    def _in_sqlite(self, asked: str | Terms, values: dict[str, Any]) -> list[Match]:
        """Each memory's term costs a look-up, so it first tries without them."""
        fts, limit = self._table, values["limit"]
        matches = (
            f"FROM {fts} CROSS JOIN memory_terms t ON written_at = {fts}.rowid "
            f"WHERE {fts} MATCH :query AND {fts}.rowid > :after AND {fts}.rowid < :before"
        )
        if asked != EVERY:
            statement = f"SELECT {self._columns}, {self._condition} {matches} ORDER BY {fts}.rowid DESC"
            found: list[Match] = []
            with self._run(statement, asked, values) as rows:
                for _ in range(SHORTCUT_TRIES):
                    some = rows.fetchmany(missing := limit - len(found))
                    found += [Match._make(row[:-1]) for row in some if row[-1]]
                    if len(found) == limit or len(some) < missing:
                        return found
        statement = f"SELECT {self._columns} {matches} AND {self._condition} ORDER BY {fts}.rowid DESC LIMIT :limit"
        return list(map(Match._make, self._run(statement, self._in_scope(asked), values)))

    def _in_postgresql(self, asked: str | Terms, values: dict[str, Any], share: float) -> list[Match]:
        """GIN gives all matches or none, so what is common is first looked for in the newest rows.

        The planner goes by counts over all tenants, so each statement leaves it one sensible way.
        """
        matches, newest_first = "fts @@ CAST(:query AS tsquery)", "ORDER BY tenant DESC, written_at DESC"
        if share and (needed := values["limit"] / share) < ROWS_PER_MATCH * share * self._versions:
            statement = (
                f"SELECT {self._columns} FROM (SELECT * FROM memory_terms "
                "WHERE (tenant, written_at) > (:tenant, :after) AND (tenant, written_at) < (:tenant, :before) "
                f"{newest_first} LIMIT {max(NEWEST_ROWS, int(2 * needed))}) t "
                f"WHERE {self._condition} AND {'true' if asked == EVERY else matches} {newest_first} LIMIT :limit"
            )
            if len(found := self._run(statement, asked, values).all()) == values["limit"]:
                return list(map(Match._make, found))
        if not self._is_planner_set:
            self._connection.exec_driver_sql("SET LOCAL enable_seqscan = off; SET LOCAL jit = off")
            self._is_planner_set = True
        statement = (
            f"SELECT {self._columns} FROM memory_terms t WHERE written_at = ANY (ARRAY (SELECT written_at FROM "
            f"(SELECT written_at, memory_id, status, invalidated_at FROM memory_terms WHERE {matches} OFFSET 0) m "
            f"WHERE written_at > :after AND written_at < :before AND {self._condition} "
            "ORDER BY written_at DESC LIMIT :limit)) ORDER BY written_at + 0 DESC"
        )
        return list(map(Match._make, self._run(statement, self._in_scope(asked), values)))

    def _in_scope(self, asked: str | Terms) -> str | Terms:
        return _simplified(Terms("and", [self._scope, asked]))

    def _run(self, statement: str, asked: str | Terms, values: dict[str, Any]) -> CursorResult[Any]:
        query = text(statement).bindparams(bindparam("memories", expanding=True))
        return self._connection.execute(query, values | {"query": self._written(asked)})

    def _written(self, terms: str | Terms) -> str:
        if isinstance(terms, str):
            return _digests(self._tenant, [terms])[0]
        operator = terms.op.upper() if self._table else {"and": "&", "or": "|"}[terms.op]
        return f"({f' {operator} '.join(map(self._written, terms.parts))})"


def is_stale(tx: Transaction) -> bool:
    """Whether SQLite's index still has the terms of an erased record."""
    return bool(_live_table(tx) and tx.connection().exec_driver_sql("SELECT max(is_stale) FROM fts_turns").scalar())


def renew_some(tx: Transaction) -> bool:
    """Copies some rows to the spare index, which takes over once it has all. Returns whether more are left.

    FTS5 only marks what is deleted. Its `optimize` drops that, but in SQLite 3.40 the thousandth corrupts the index.
    """
    if not is_stale(tx):
        return False
    run = tx.connection().exec_driver_sql
    (spare, start), (live, _) = run("SELECT number, up_to FROM fts_turns ORDER BY up_to").all()
    query = f"SELECT written_at, length(terms) FROM memory_terms WHERE written_at > ? ORDER BY 1 LIMIT {COPIED_ROWS}"
    end, total = ALL_ROWS, 0  # A step that is not full is the last, or steady writes would keep it from ending.
    with run(query, (start,)) as rows:
        for count, (written_at, size) in enumerate(rows, 1):
            if (total := total + size) > COPIED_BYTES or count == COPIED_ROWS:
                end = written_at
                break
    some = "SELECT written_at, terms FROM memory_terms WHERE written_at > ? AND written_at <= ?"
    run(f"INSERT INTO fts_{spare} (rowid, terms) {some}", (start, end))
    run("UPDATE fts_turns SET up_to = ? WHERE number = ?", (end, spare))
    if end == ALL_ROWS:
        run(f"INSERT INTO fts_{live} (fts_{live}) VALUES ('delete-all')")
        run("UPDATE fts_turns SET up_to = 0, is_stale = false WHERE number = ?", (live,))
    return bool(end != ALL_ROWS)


def _live_table(tx: Transaction) -> str | None:
    """None in PostgreSQL."""
    if (connection := tx.connection()).dialect.name != "sqlite":
        return None
    return f"fts_{connection.exec_driver_sql(f'SELECT number FROM fts_turns WHERE up_to = {ALL_ROWS}').scalar_one()}"


def _in(memory_id: str, status: str) -> str:
    return f"{memory_id} {status}"


def _digests(tenant: str, terms: Iterable[str]) -> list[str]:
    """Of one length, so that none is found inside another."""
    key = hashlib.blake2s(tenant.encode()).digest()
    return [hashlib.blake2s(key + term.encode(errors="surrogatepass"), digest_size=7).hexdigest() for term in terms]


def _simplified(terms: str | Terms) -> str | Terms:
    """With no `EVERY` or `NONE` inside it, since neither engine can say those."""
    if isinstance(terms, str):
        return terms
    neutral, decisive = (EVERY, NONE) if terms.op == "and" else (NONE, EVERY)
    parts = [part for part in map(_simplified, terms.parts) if part != neutral]
    return decisive if decisive in parts else parts[0] if len(parts) == 1 else Terms(terms.op, tuple(parts))
