"""A tenant's users and keys, and those with whom a session is shared."""

from typing import Literal

from typing_extensions import TypedDict

from orchestrator.protocol.answers.common import Page, Seconds
from orchestrator.settings.people import Access, Role


class Identity(TypedDict):
    object: Literal["fumehood.caller"]
    tenant: str
    user: str | None
    role: Role | None
    key_id: str | None
    rights: list[str]


class User(TypedDict):
    id: str
    object: Literal["fumehood.user"]
    created_at: Seconds
    disabled_at: Seconds | None


class UserPage(Page):
    data: list[User]


class Key(TypedDict):
    id: str
    object: Literal["fumehood.key"]
    name: str
    user: str | None
    role: Role
    created_at: Seconds
    expires_at: Seconds | None
    revoked_at: Seconds | None
    successor: str | None


class KeyPage(Page):
    data: list[Key]


class Collaborator(TypedDict):
    id: str
    object: Literal["fumehood.collaborator"]
    access: Access
    created_at: Seconds


class CollaboratorPage(Page):
    data: list[Collaborator]
