"""The entries of the audit chains."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from sqlalchemy import Select, bindparam, delete, text
from sqlmodel import SQLModel, col, select

from orchestrator.settings.web import split_authority
from orchestrator.store import rows
from orchestrator.store.database import Transaction
from orchestrator.store.heads import NO_HEAD, Head
from orchestrator.store.tables import AuditRow, Json, ResponseRow, SessionRow
from orchestrator.store.tables.audit import IS_TASK_START, AuditContentRow, AuditUnsentRow

END_OF_TIME_MS = 2**47
AUDIT = SQLModel.metadata.tables["audit"]
_BEFORE = AUDIT.alias("before")


class Index(NamedTuple):
    at_ms: int
    kind: str
    actor: str | None
    owner: str | None
    host: str | None


class Stored(NamedTuple):
    """An entry as it was found, with what is needed to check it alone."""

    chain: str
    number: int
    tenant: str
    entry: str
    mac: str
    at_ms: int | None
    kind: str | None
    actor: str | None
    owner: str | None
    host: str | None
    content_of: str | None
    seal: str | None
    content: str | None
    previous_mac: str | None
    sealed_answers: str | None  # That have yet to be masked in its content.


_PREVIOUS_MAC = select(_BEFORE.c.mac).where(_BEFORE.c.chain == AUDIT.c.chain, _BEFORE.c.number == AUDIT.c.number - 1)
_TO_MASK = select(AuditContentRow.sealed_answers).where(AuditContentRow.response_id == AUDIT.c.content_of)
STORED = AUDIT.select().add_columns(_PREVIOUS_MAC.scalar_subquery(), _TO_MASK.scalar_subquery())

_IN_CHAIN = AUDIT.c.chain == bindparam("chain")
_LAST = select(AUDIT.c.number, AUDIT.c.mac, AUDIT.c.owner).where(_IN_CHAIN).order_by(AUDIT.c.number.desc()).limit(1)
# One may be left of an entry that was cut off its chain.
_TO_SEND = text("INSERT INTO audit_unsent (chain, number) VALUES (:chain, :number) ON CONFLICT DO NOTHING")
_OWNER = select(SessionRow.user).where(SessionRow.id == bindparam("chain"))
_TASK_START = (
    STORED.where(_IN_CHAIN, text(IS_TASK_START), AUDIT.c.at_ms <= bindparam("at_ms"))
    .order_by(AUDIT.c.at_ms.desc())
    .limit(1)
)


def parsed(entry: str) -> Json | None:
    """None if it is damaged."""
    with suppress(ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError):
        facts = json.loads(entry)
        if 0 <= index_of(facts).at_ms < END_OF_TIME_MS and facts["kind"].isidentifier():
            return dict(facts)
    return None


def index_of(facts: Json) -> Index:
    """Entries of the first format name a host only as their target."""
    host = facts.get("host") or (facts.get("way") == "host" and facts.get("target"))
    actor = facts.get("actor", {}).get("user")
    return Index(round(facts["at"] * 1000), facts["kind"], actor, facts.get("owner"), host_name(host) if host else None)


def host_name(text: str) -> str | None:
    """In one spelling, without its port. None if it is no host."""
    with suppress(ValueError):
        return split_authority(f"[{text}]" if re.fullmatch(r"[^\[]*:.*:.*", text) else text)[0]
    return None


def add(tx: Transaction, entries: list[Json], *, to_send: bool) -> None:
    rows.insert_all(tx, AuditRow, entries)
    if to_send:
        tx.connection().execute(_TO_SEND, entries)


def end_of(tx: Transaction, chain: str) -> tuple[int, str, str | None]:
    """The last entry's number and MAC, and whose session it is. The chain remembers that after the session."""
    execute = tx.connection().execute
    found = execute(_LAST, {"chain": chain}).first()
    return (found[0], found[1], found[2]) if found else (*NO_HEAD, execute(_OWNER, {"chain": chain}).scalar())


def last(tx: Transaction, chain: str) -> Head:
    return end_of(tx, chain)[:2]


def holds(tx: Transaction, chain: str, head: Head) -> bool:
    return tx.exec(select(AuditRow.mac).where(AuditRow.chain == chain, AuditRow.number == head[0])).first() == head[1]


def task_start_before(tx: Transaction, chain: str, at: float) -> Stored | None:
    found = tx.connection().execute(_TASK_START, {"chain": chain, "at_ms": round(at * 1000)}).first()
    return Stored(*found) if found else None


def entries(tx: Transaction, chain: str, after: int = 0, limit: int | None = None) -> Iterator[Stored]:
    query = STORED.where(AUDIT.c.chain == chain, AUDIT.c.number > after).order_by(AUDIT.c.number).limit(limit)
    return each_of(tx, query)


def each_of(tx: Transaction, query: Select[Any]) -> Iterator[Stored]:
    with tx.connection().execute(query.execution_options(yield_per=50)) as found:
        yield from map(Stored._make, found)


def chains(tx: Transaction) -> set[str]:
    return set(tx.exec(select(AuditRow.chain).distinct()))


def tenants(tx: Transaction) -> list[str]:
    """By hopping through the index, which DISTINCT would read whole."""
    found = [""]
    query = select(AuditRow.tenant).order_by(AuditRow.tenant).limit(1)
    while following := tx.exec(query.where(AuditRow.tenant > found[-1])).first():
        found.append(following)
    return found[1:]


def is_undeleted(tx: Transaction, response_id: str) -> bool:
    query = select(ResponseRow.id).join(SessionRow, col(SessionRow.id) == ResponseRow.session_id)
    return bool(
        tx.exec(query.where(ResponseRow.id == response_id, ~col(ResponseRow.deleted), ~col(SessionRow.expired))).first()
    )


def unsent(tx: Transaction, after_chain: str, limit: int) -> Iterator[Stored]:
    """Each chain's from its first, in order."""
    chain, number = col(AuditUnsentRow.chain), col(AuditUnsentRow.number)
    there = select(_BEFORE.c.number).where(_BEFORE.c.chain == chain, _BEFORE.c.number == number).scalar_subquery()
    # The limit comes before the join, or a planner may go through the whole record.
    some = select(chain, number).where(chain > after_chain, there.is_not(None)).order_by(chain, number).limit(limit)
    keys = some.subquery()
    query = STORED.join(keys, (keys.c.chain == AUDIT.c.chain) & (keys.c.number == AUDIT.c.number))
    return each_of(tx, query.order_by(keys.c.chain, keys.c.number))


def mark_sent(tx: Transaction, last_numbers: dict[str, int]) -> None:
    which = col(AuditUnsentRow.chain) == bindparam("name"), col(AuditUnsentRow.number) <= bindparam("last")
    ends = [{"name": chain, "last": number} for chain, number in last_numbers.items()]
    tx.connection().execute(delete(AuditUnsentRow).where(*which), ends)
