"""An environment as clients read it, with its builds and its source files."""

from typing import Annotated, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from orchestrator.protocol.answers.common import Count, Many, Milliseconds, Seconds


class Installed(TypedDict):
    manager: str
    name: str
    version: str


class Declared(TypedDict):
    spec: str
    name: str
    version: str


class SourceSize(TypedDict):
    count: Count
    bytes: Count


class EnvironmentRuntime(TypedDict):
    python: str


class _Version(TypedDict):
    version: Count
    status: Literal["building", "ready", "failed"]
    stage: NotRequired[str]
    started_at: Seconds | None
    finished_at: Seconds | None
    error: str
    files: Count
    bytes: Count


class Version(_Version):
    packages: Count


class Build(_Version):
    id: str
    object: Literal["environment.build"]
    log: str
    packages: list[Installed]


class VersionList(TypedDict):
    id: str
    active: int | None
    versions: list[Version]


class Environment(TypedDict):
    id: str
    object: Literal["environment"]
    name: str
    slug: str
    description: str
    entry: str
    status: Literal["empty", "building", "ready", "failed"]
    mount: str
    version: int | None
    latestVersion: int | None
    files: SourceSize
    packages: list[Installed]
    declared: dict[str, list[Declared]]
    runtime: EnvironmentRuntime
    versions: list[Version]
    build: Version | None
    fumehood_egress: str
    fumehood_base: str
    createdAt: Milliseconds
    updatedAt: Milliseconds


class EnvironmentList(TypedDict):
    environments: Many[Environment]


class HarnessName(TypedDict):
    id: str
    name: str
    base: str


class EnvironmentHarnesses(TypedDict):
    id: str
    harnesses: Many[HarnessName]


class System(TypedDict, total=False):
    name: str
    version: str


class Runtimes(TypedDict):
    python: list[str]
    node: list[str]
    os: System
    apt: bool


class PackageCheck(TypedDict):
    object: Literal["environment.package"]
    manager: Literal["pip", "npm"]
    name: str
    spec: str
    exists: Annotated[bool | None, Field(description="Null if the registry could not be asked.")]
    latest: NotRequired[str]
    version: NotRequired[str]
    error: NotRequired[str]


class SourceEntry(TypedDict):
    path: str
    dir: bool
    bytes: NotRequired[Count]
    mtime: NotRequired[Seconds]


class SourceListing(SourceSize):
    entries: Many[SourceEntry]


class SourceDeleted(TypedDict):
    path: str
    deleted: Literal[True]


class ImportResult(SourceSize):
    written: Count
    skipped: Count
