"""What the server says of itself: what it offers, and whether it is well."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict

from orchestrator.protocol.answers.common import Many, Seconds


class Software(TypedDict):
    name: str
    version: str


class Discovery(TypedDict):
    object: Literal["uhp.discovery"]
    protocol: Literal["uhp"]
    versions: list[str]
    default_version: str
    conformance_class: Literal["full"]
    capabilities: dict[str, bool]
    plugin_schemas: list[str]
    implementation: Software


class Model(TypedDict):
    id: str
    backend: str
    available: bool
    default: bool
    reasoning: list[str]


class Models(TypedDict):
    default: str
    models: list[Model]


class HarnessModels(Models):
    harness_id: str
    backend: str
    fallback: str


class SdkModel(TypedDict):
    id: str
    object: Literal["model"]
    created: Seconds
    owned_by: str
    name: NotRequired[str]  # For people.


class ModelList(TypedDict):
    backends: dict[str, Models]
    object: Literal["list"]
    data: Many[SdkModel]


class HealthChecks(TypedDict):
    engine: bool
    store: bool


class Health(TypedDict):
    status: Literal["ok"]
    checks: NotRequired[HealthChecks]
