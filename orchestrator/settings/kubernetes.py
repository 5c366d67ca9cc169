"""Sandboxes as pods. With this table set, Docker is not used."""

from pathlib import Path
from typing import Self

from pydantic import ByteSize, Field, IPvAnyAddress, PositiveFloat, model_validator

from orchestrator.settings.section import MIB, Section, Size

_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class KubernetesSettings(Section):
    namespace: str = Field(pattern=r"^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$")
    images: dict[str, str] = Field(min_length=1)  # From a base's `image` to what the nodes pull.
    canary_host: IPvAnyAddress  # This server's address, as pods see it.
    canary_port: int = Field(default=8751, ge=0, le=65535)
    api_url: str = Field(default="https://kubernetes.default.svc", pattern=r"^https://[^\s?#]+$")
    token_file: Path = _SERVICE_ACCOUNT / "token"
    ca_file: Path = _SERVICE_ACCOUNT / "ca.crt"
    memory_request_bytes: Size = ByteSize(512 * MIB)
    cpu_request: PositiveFloat = 0.1
    node_selector: dict[str, str] = Field(default={})
    tolerations: tuple[dict[str, str | int], ...] = ()
    image_pull_secrets: tuple[str, ...] = ()
    storage_class: str | None = Field(
        default=None, min_length=1
    )  # For workspaces on disk. None is the cluster's default.
    start_seconds: PositiveFloat = 180

    @model_validator(mode="after")
    def _canary_is_outside_the_pod(self) -> Self:
        if self.canary_host.is_loopback or self.canary_host.is_unspecified:
            raise ValueError("canary_host must be an address at which pods can reach this server")
        return self
