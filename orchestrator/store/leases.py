"""Replicas, and their leases on sessions."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from sqlalchemy import delete, tuple_
from sqlmodel import col, select

from orchestrator.store import turns
from orchestrator.store.database import Transaction
from orchestrator.store.tables import Json, LeaseRow, ReplicaRow, SandboxRow, SessionRow, SiteRow

Heartbeat = tuple[int, int]  # A replica's boot, and how often it has beaten.


class Taken(NamedTuple):
    epoch: int  # Outranks that of every earlier holder.
    idle: tuple[SessionRow, SandboxRow] | None  # If the session has a sandbox and no turn.


def remove_all_replicas(tx: Transaction) -> None:
    for table in (ReplicaRow, LeaseRow):
        tx.connection().execute(delete(table))


def living(tx: Transaction) -> set[int]:
    return set(tx.exec(select(ReplicaRow.boot)))


def beat(tx: Transaction, boot: int) -> list[Heartbeat]:
    """Returns the heartbeats of the others."""
    tx.get_one(ReplicaRow, boot).beat += 1
    return [(row.boot, row.beat) for row in tx.exec(select(ReplicaRow).where(ReplicaRow.boot != boot))]


def remove_replica(tx: Transaction, boot: int) -> None:
    for table in (ReplicaRow, LeaseRow):
        tx.connection().execute(delete(table).where(col(table.boot) == boot))


def held_by_others(tx: Transaction, boot: int) -> set[str]:
    return set(tx.exec(select(LeaseRow.session_id).where(LeaseRow.boot != boot)))


def wanted_from(tx: Transaction, boot: int) -> list[str]:
    return list(tx.exec(select(LeaseRow.session_id).where(LeaseRow.boot == boot, col(LeaseRow.wanted))))


def create(tx: Transaction, session_id: str, boot: int) -> None:
    """For a new session, whose first epoch is its replica's boot."""
    tx.add(LeaseRow(session_id=session_id, boot=boot, epoch=boot))
    tx.flush()


def take(tx: Transaction, session_id: str, boot: int) -> Taken | None:
    """None if another replica holds it."""
    lease = tx.get(LeaseRow, session_id) or LeaseRow(session_id=session_id, boot=boot)
    if lease.boot != boot:
        return None
    site = tx.exec(select(SiteRow)).one()
    site.boots += 1
    lease.epoch, lease.wanted = site.boots, False
    tx.add(lease)
    session, sandbox = tx.get(SessionRow, session_id), tx.get(SandboxRow, session_id)
    if not (session and sandbox) or turns.has_started_in(tx, session_id):
        return Taken(lease.epoch, None)
    handed = SandboxRow(**sandbox.model_dump())
    sandbox.cli = None  # It is true only until the CLI is next used.
    return Taken(lease.epoch, (session, handed))


def ask_for(tx: Transaction, session_id: str) -> bool:
    """Whether its holder is to hand it over. A session whose turn has started stays where it is."""
    lease = tx.get_one(LeaseRow, session_id)
    lease.wanted = not turns.has_started_in(tx, session_id)
    return lease.wanted


def hand_over(tx: Transaction, session_id: str, boot: int, cli: Json | None) -> None:
    if (lease := tx.get(LeaseRow, session_id)) and lease.boot == boot:
        tx.delete(lease)
        if cli and (sandbox := tx.get(SandboxRow, session_id)):
            sandbox.cli = cli


def give_up(tx: Transaction, epochs: Mapping[str, int]) -> None:
    """One that has been taken anew since stays."""
    chosen: Collection[tuple[str, int]] = list(epochs.items())
    tx.connection().execute(delete(LeaseRow).where(tuple_(col(LeaseRow.session_id), col(LeaseRow.epoch)).in_(chosen)))
