"""The tables. A change here needs a migration, and a test that the stored fixture still opens."""

from typing import Literal

from sqlalchemy import Index, String, UniqueConstraint, false, text
from sqlmodel import Field, SQLModel

from orchestrator.store.tables import approvals as approvals
from orchestrator.store.tables import chats as chats
from orchestrator.store.tables import memories as memories
from orchestrator.store.tables import queue as queue
from orchestrator.store.tables import sign_in as sign_in
from orchestrator.store.tables import steering as steering
from orchestrator.store.tables import webhooks as webhooks
from orchestrator.store.tables.audit import AuditRow as AuditRow
from orchestrator.store.tables.columns import Json as Json
from orchestrator.store.tables.columns import big, json_column
from orchestrator.store.tables.people import CollaboratorRow as CollaboratorRow
from orchestrator.store.tables.people import KeyRow as KeyRow
from orchestrator.store.tables.people import UserRow as UserRow
from orchestrator.store.tables.spending import TokensRow as TokensRow

# What is still to be erased of a session: what its deleted responses left, all its content, or its ids too.
Erasure = Literal["responses", "content", "session"]

# PostgreSQL cannot index a whole path. A query must spell this the same way to use the index.
FILENAME_START_LENGTH = 500
FILENAME_START = f"substr(filename, 1, {FILENAME_START_LENGTH})"


class SiteRow(SQLModel, table=True):
    __tablename__ = "site"

    instance: str = Field(primary_key=True)
    boots: int = 0
    sealed_authority: str | None = None


class HarnessRow(SQLModel, table=True):
    __tablename__ = "harnesses"
    __table_args__ = (UniqueConstraint("tenant", "idempotency_key", name="harness_once"),)

    id: str = Field(primary_key=True)
    tenant: str
    base: str
    created_at_ms: int = big()
    config: Json | None = json_column()  # None marks a ready-made harness as deleted, so that it is not made again.
    sealed_credentials: str = ""
    etag: str = ""
    idempotency_key: str | None = None
    request_digest: str = ""
    # The most that a grant gives its agent, "read" or "write", so that a task with no memory need not look.
    memory_access: str = Field(default="", sa_column_kwargs={"server_default": ""})


class SessionRow(SQLModel, table=True):
    __tablename__ = "sessions"
    __table_args__ = (
        Index("sessions_by_tenant", "tenant", "created_at_ns"),
        Index("sessions_by_harness", "harness_id", "created_at_ns"),
        Index("sessions_by_user", "tenant", "user", "created_at_ns"),
        Index("sessions_by_link", "tenant", "share_id"),
    )

    id: str = Field(primary_key=True)
    tenant: str
    harness_id: str
    base: str
    title: str
    status: str = "in_progress"
    created_at_ns: int = big()
    updated_at: int = big(index=True)
    turns: int = 0
    expired: bool = False
    share_id: str | None = Field(default=None, unique=True)
    branched_from: Json | None = json_column(default=None)
    environment: str | None = None  # Of its latest turn.
    environment_version: int | None = None

    # The last checkpoint, and the workspace as the last turn left it.
    workspace: Json | None = json_column(default=None)
    home: Json | None = json_column(default=None)  # The CLI's transcripts and the plugins' data.
    conversation: str | None = None
    turn_workspace: Json | None = json_column(default=None)

    question: Json | None = json_column(default=None)
    resumable_id: str | None = None
    sealed_answers: str = ""

    agent_home: Json | None = json_column(default=None)  # The rest of the home folder, at the last checkpoint.
    repository: Json | None = json_column(default=None)  # Where it came from, and the workspace as it came in.

    share_key: str | None = None  # The key that made the link.
    erasure: Erasure | None = Field(default=None, sa_type=String, index=True)
    unstored_since: int | None = big(default=None, index=True)  # Set while it has a turn with `store: false`.
    user: str | None = None  # Its owner.
    share_expires_at: int | None = big(default=None)
    memory: Json | None = json_column(default=None)  # Its default memory, and what it has been shown of any.
    named_after: int | None = None  # How many turns it had when a person gave it its title.


class SandboxRow(SQLModel, table=True):
    """A container that holds a session's files. One without a row is an orphan."""

    __tablename__ = "sandboxes"

    session_id: str = Field(primary_key=True)
    handle: Json = json_column()
    cli: Json | None = json_column(default=None)  # Its idle CLI, while it passes from one replica to another.


class ResponseRow(SQLModel, table=True):
    __tablename__ = "responses"
    __table_args__ = (
        UniqueConstraint("session_id", "number", name="turn_once"),
        UniqueConstraint("tenant", "idempotency_key", name="task_once"),
    )

    id: str = Field(primary_key=True)
    tenant: str
    session_id: str
    number: int
    status: str = "in_progress"
    created_at: int = big()
    completed_at: int | None = big(default=None)
    imported: bool = False
    deleted: bool = False
    idempotency_key: str | None = None
    workspace: Json | None = json_column(default=None)  # Where a branch starts.
    size: int = big(default=0)
    user_text: str = ""
    input_items: list[Json] = json_column()
    body: Json = json_column()
    agent_home: Json | None = json_column(default=None)  # Goes with `workspace` into a branch.
    workspace_before: Json | None = json_column(default=None)  # Where the turn's own patch starts.
    unstored: bool = Field(default=False, sa_column_kwargs={"server_default": false()})  # Kept only to be continued.
    user: str | None = None  # Who sent the task.


class PlanRow(SQLModel, table=True):
    """What an unfinished turn is to do. Apart from its progress, so that a long prompt is written once."""

    __tablename__ = "plans"

    response_id: str = Field(primary_key=True)
    plan: Json = json_column()
    cancelled: bool = False  # By a replica that is not running it.


class ProgressRow(SQLModel, table=True):
    __tablename__ = "progress"

    response_id: str = Field(primary_key=True)
    state: str
    unsent_input: bytes = b""
    reserved_tokens: int = big(default=0)  # Held or spent, and not yet in `tokens`.
    reserved_cost: int = big(default=0, sa_column_kwargs={"server_default": "0"})
    as_of: int = big(default=0, sa_column_kwargs={"server_default": "0"})  # How many events `state` covers.


class EventsRow(SQLModel, table=True):
    __tablename__ = "events"

    response_id: str = Field(primary_key=True)
    last_number: int = Field(primary_key=True)
    lines: str  # One JSON event to a line.
    delta: str | None = None  # How the turn's state, after these events, differs from its row in `progress`.
    pieces: int | None = None  # How many other rows hold the lines, if this one does not.


class FileRow(SQLModel, table=True):
    """An upload, an inline attachment or one version of an artifact: a range of one blob."""

    __tablename__ = "files"
    __table_args__ = (
        Index("files_by_session", "session_id", "listed", text(FILENAME_START)),
        Index("files_by_tenant", "tenant", "session_id", "created_at"),
    )

    id: str = Field(primary_key=True)
    tenant: str
    session_id: str | None = None
    filename: str
    purpose: str
    size: int = big()
    blob: str
    offset: int = big(default=0)
    created_at: int = big()
    listed: bool = False  # The newest version of an artifact.
    user: str | None = None  # Whose upload it is. A session's files go with the session.
    media_type: str | None = None  # As its uploader gave it.

    @property
    def owner(self) -> str:
        return self.session_id or self.id


class BlobRow(SQLModel, table=True):
    """Content is written before its row and removed after it, so content without a row is garbage."""

    __tablename__ = "blobs"
    __table_args__ = (Index("blobs_by_pin", "owner", "pinned"),)

    owner: str = Field(primary_key=True)
    name: str = Field(primary_key=True)
    tenant: str = Field(index=True)
    size: int = big()
    pinned: bool = True  # Otherwise it lasts only while the session's last checkpoint needs it.


class ChargeRow(SQLModel, table=True):
    """Bytes that count in `stored_bytes`, and are in no blob and no response."""

    __tablename__ = "charges"

    owner: str = Field(primary_key=True)
    purpose: str = Field(primary_key=True)
    tenant: str = Field(index=True)
    size: int = big()


class TotalRow(SQLModel, table=True):
    """The sum of `size` in `blobs`, `charges` and `responses`. Only the triggers on those tables write it."""

    __tablename__ = "totals"

    tenant: str = Field(primary_key=True)
    part: str = Field(primary_key=True)  # The last character of the owners' ids, so that their writes seldom collide.
    size: int = big()


class RateRow(SQLModel, table=True):
    """A tenant's allowance of requests, when replicas share it."""

    __tablename__ = "rates"

    tenant: str = Field(primary_key=True)
    allowance: float
    at: float


class ReplicaRow(SQLModel, table=True):
    """A server that may write. Removing its row fences it off for good."""

    __tablename__ = "replicas"

    boot: int = Field(primary_key=True, sa_column_kwargs={"autoincrement": False})
    beat: int = big(default=0)


class LeaseRow(SQLModel, table=True):
    """Which replica may change a session and hold its sandbox. It lapses with that replica's row."""

    __tablename__ = "leases"

    session_id: str = Field(primary_key=True)
    boot: int = Field(index=True)
    wanted: bool = False
    epoch: int = big(default=0, sa_column_kwargs={"server_default": "0"})  # A turn's writes have to name it.


class EnvironmentRow(SQLModel, table=True):
    __tablename__ = "environments"
    __table_args__ = (UniqueConstraint("tenant", "slug", name="slug_once"),)

    id: str = Field(primary_key=True)
    tenant: str
    slug: str
    name: str
    description: str = ""
    entry: str = ""
    declared: Json = json_column(default_factory=dict)
    python: str = ""
    egress: str = ""
    base: str = ""
    source: Json | None = json_column(default=None)
    files: int = 0
    size: int = big(default=0)
    version: int | None = None
    latest_version: int = 0
    created_at_ms: int = big()
    updated_at_ms: int = big()


class BuildRow(SQLModel, table=True):
    __tablename__ = "builds"

    environment_id: str = Field(primary_key=True)
    version: int = Field(primary_key=True)
    boot: int  # Of the server that runs it.
    status: str = Field(default="building", index=True)
    stage: str = ""
    started_at: int = big()
    finished_at: int | None = big(default=None)
    error: str = ""
    log: str = ""
    packages: list[Json] = json_column(default_factory=list)
    files: int = 0
    size: int = big(default=0)
    source: Json | None = json_column(default=None)  # While it builds.
    content: Json | None = json_column(default=None)
