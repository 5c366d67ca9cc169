"""The engine, a sandbox's limits, and how many sandboxes there may be."""

from ipaddress import ip_address
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import ByteSize, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from orchestrator.settings import docker_host
from orchestrator.settings.section import GIB, MIB, Section, Size


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class DockerSettings(Section):
    host: str = ""  # Found, unless it is given.
    cert_path: Path | None = Field(default_factory=docker_host.standard_cert_path)

    @model_validator(mode="before")
    @classmethod
    def _found(cls, given: Any) -> Any:
        if not isinstance(given, dict) or "host" in given:
            return given
        host, cert_path = docker_host.find()
        return {"host": host, "cert_path": cert_path} | given

    @model_validator(mode="after")
    def _is_reached_safely(self) -> Self:
        url = urlsplit(self.host)
        if url.scheme != "unix" and not (url.scheme == "tcp" and url.hostname and url.port):
            raise ValueError("host (or DOCKER_HOST) must be unix://PATH or tcp://HOST:PORT")
        if url.scheme == "tcp" and not self.cert_path and not is_loopback(url.hostname or ""):
            raise ValueError("a remote engine needs TLS: set cert_path to a folder with ca.pem, cert.pem and key.pem")
        return self


class SandboxSettings(Section):
    runtime: str | None = Field(default=None, min_length=1)
    memory_bytes: Size = ByteSize(4 * GIB)
    workspace_medium: Literal["memory", "disk"] = "memory"
    workspace_bytes: Size = ByteSize(2 * GIB)
    workspace_files: PositiveInt = 200_000
    scratch_bytes: Size = ByteSize(512 * MIB)  # Each of /tmp and the home folder.
    cpus: float = Field(default=2, ge=0.01)  # Docker's least. A smaller figure could round to 0, which is no limit.
    processes: PositiveInt = 1024
    start_seconds: PositiveFloat = 120
    park_after_seconds: PositiveFloat = 300
    abandoned_after_seconds: PositiveFloat = 3600
    engine_grace_seconds: NonNegativeFloat = 8

    @model_validator(mode="after")
    def _files_fit_in_memory(self) -> Self:
        if self.workspace_medium == "disk":
            if 2 * self.scratch_bytes >= self.memory_bytes:
                raise ValueError(
                    "/tmp and the home folder are in memory, so memory_bytes must exceed 2 * scratch_bytes"
                )
        elif self.workspace_bytes + 2 * self.scratch_bytes >= self.memory_bytes:
            raise ValueError(
                "files are held in memory, so memory_bytes must exceed workspace_bytes + 2 * scratch_bytes, "
                'unless workspace_medium is "disk"'
            )
        return self


class CapacitySettings(Section):
    memory_bytes: Size | None = None  # None is four fifths of the engine's host.
    reserve_bytes: Size = ByteSize(512 * MIB)
    sandboxes: PositiveInt = 200
    wait_seconds: NonNegativeFloat = 10


class PoolSettings(Section):
    size: NonNegativeInt = 2
    harnesses: PositiveInt = 3
    for_parked: bool = True
