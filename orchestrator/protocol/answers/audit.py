"""Entries of the audit record."""

from typing import Literal, NotRequired

from pydantic import ConfigDict, with_config
from typing_extensions import TypedDict

from orchestrator.protocol.answers.common import Count


class AuditActor(TypedDict):
    type: Literal["user", "key", "anonymous", "operator", "server", "unknown"]
    user: str | None
    key: str | None


@with_config(ConfigDict(extra="allow"))
class AuditEntry(TypedDict):
    """Each kind of entry has further fields of its own."""

    chain: str
    number: Count
    tenant: str
    at: float
    kind: str
    actor: NotRequired[AuditActor]
    owner: NotRequired[str]
    response: NotRequired[str]
    digest: NotRequired[str]
    content_cut: NotRequired[dict[str, Count]]
    mac: str


class AuditPage(TypedDict):
    object: Literal["list"]
    data: list[AuditEntry]
    has_more: bool


@with_config(ConfigDict(extra="allow"))
class FoundAuditEntry(AuditEntry):
    """One with a `problem` has failed its check, and nothing in it can be trusted."""

    content: NotRequired[dict[str, str]]
    content_state: NotRequired[Literal["intact", "masked", "erased"]]
    problem: NotRequired[str]


class FoundAuditPage(TypedDict):
    object: Literal["list"]
    data: list[FoundAuditEntry]
    has_more: bool
    next_cursor: str | None
    kinds: list[str]  # All that can be asked for.
