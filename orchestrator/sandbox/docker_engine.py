"""Sealed containers on Docker, or on Podman, which has the same API."""

import asyncio
import functools
import os
import secrets
import ssl
import struct
import threading
from collections.abc import Callable, Collection, Mapping
from contextlib import closing, suppress
from typing import Any, TypeVar
from urllib.parse import urlsplit
from weakref import WeakValueDictionary

import docker
import structlog
from docker.constants import MINIMUM_DOCKER_API_VERSION
from docker.errors import APIError, DockerException, NotFound

from orchestrator.sandbox import docker_fitness, docker_podman
from orchestrator.sandbox.docker_mounts import INSTANCE_LABEL, MountImages
from orchestrator.sandbox.docker_volumes import Volumes, sandboxes_with_volumes, writable_folders
from orchestrator.sandbox.engine import NO_LABELS, EngineError, ImageInfo, Labels, Mount, Presence
from orchestrator.sandbox.images import why_stale
from orchestrator.settings.sandbox import DockerSettings, SandboxSettings
from sandbox_agent import layout

T = TypeVar("T")
log = structlog.get_logger()

UNREACHABLE = (
    "The container engine does not answer: the operator should start Docker, or Podman's socket "
    "(`systemctl --user start podman.socket`), or set DOCKER_HOST."
)
FORBIDDEN = (
    "The container engine's socket is closed to this user: the operator should add the user to the group that owns it "
    "and log in again, or use a rootless engine."
)
UNREACHABLE_BY_TLS = (
    "The container engine does not answer over TLS: the operator should check docker.host, and ca.pem, cert.pem and "
    "key.pem in docker.cert_path."
)
# Ample for a burst of starts. The SDK closes pools that are in use, and a request that then finds its own full fails.
POOL_SIZE = 128
_CHUNK_HEADER = struct.Struct(">BxxxI")
_STDOUT = 1
_READ_BYTES = 256 * 1024


def connect(settings: DockerSettings, timeout: int = 60) -> docker.DockerClient:
    folder = settings.cert_path

    def client_of(version: str) -> docker.DockerClient:
        tls = None
        if folder:
            certificate = (str(folder / "cert.pem"), str(folder / "key.pem"))
            tls = docker.TLSConfig(client_cert=certificate, ca_cert=str(folder / "ca.pem"), verify=True)
        client = docker.DockerClient(
            settings.host, version=version, timeout=timeout, tls=tls or False, max_pool_size=POOL_SIZE
        )
        # A proxy or a certificate bundle in the environment is not meant for the engine.
        client.api.trust_env = False
        return client

    try:
        # With version="auto", the SDK would send this request before the environment could be shut out.
        with closing(client_of(MINIMUM_DOCKER_API_VERSION)) as probe:
            return client_of(probe.api.version(api_version=False)["ApiVersion"])
    except (DockerException, OSError) as error:
        if (url := urlsplit(settings.host)).scheme == "unix" and _is_forbidden(url.path):
            raise EngineError(FORBIDDEN) from error
        raise EngineError(UNREACHABLE_BY_TLS if folder else UNREACHABLE) from error


def _is_forbidden(path: str) -> bool:
    return os.path.exists(path) and not os.access(path, os.W_OK)


def container_options(limits: SandboxSettings, mount: Mount | None = None) -> dict[str, Any]:
    """Everything that makes a container a sandbox, as arguments of the SDK's `create_host_config`."""
    return {
        "network_mode": "none",
        "extra_hosts": {layout.HOSTNAME: "127.0.0.1"},
        "read_only": True,
        "cap_drop": ["ALL"],
        "security_opt": ["no-new-privileges"],
        "init": False,
        "ipc_mode": "private",
        "mem_limit": int(limits.memory_bytes),
        "memswap_limit": int(limits.memory_bytes),
        "nano_cpus": int(limits.cpus * 1e9),
        "pids_limit": limits.processes,
        "ulimits": [{"Name": "core", "Soft": 0, "Hard": 0}],
        "log_config": {"type": "none"},
        "runtime": limits.runtime,
        "tmpfs": {each.path: each.tmpfs_options for each in writable_folders(limits, mount) if not each.on_disk},
    }


class DockerEngine:
    def __init__(self, settings: DockerSettings, limits: SandboxSettings, instance: str) -> None:
        self._settings = settings
        self._limits = limits
        self._instance = instance
        self._needs_builtin_seccomp = False
        self._needs_disk_trial = limits.workspace_medium == "disk"
        self._changing: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()
        self._mounts = MountImages(instance, lambda timeout: connect(settings, timeout))

    @functools.cached_property
    def _api(self) -> docker.APIClient:
        return connect(self._settings).api

    @functools.cached_property
    def _is_podman(self) -> bool:
        return docker_podman.is_podman(self._api)

    async def check(self) -> int:
        info = await self._call(lambda api: api.info())
        podman = await self._call(lambda api: docker_podman.host(api) if self._is_podman else None)
        docker_fitness.check(info, podman, self._limits)
        self._needs_builtin_seccomp = docker_fitness.needs_builtin_seccomp(info)
        # Docker refuses a CPU limit above what its host has.
        self._limits = self._limits.model_copy(update={"cpus": min(self._limits.cpus, info["NCPU"])})
        if self._needs_disk_trial:
            await self._call(lambda api: Volumes(api, self._instance, f"trial-{secrets.token_hex(4)}").try_a_disk())
            self._needs_disk_trial = False
        return int(info["MemTotal"])

    async def image(self, tag: str) -> ImageInfo | None:
        found = await self._unless_gone(lambda api: api.inspect_image(tag))  # type: ignore[no-untyped-call]
        if found is None:
            return None
        labels = found["Config"].get("Labels") or {}
        volumes = bool(found["Config"].get("Volumes"))
        return ImageInfo(found["Id"], labels.get("fumehood.agent.version", ""), volumes, why_stale(labels))

    async def start(self, name: str, image: str, mount: Mount | None = None, labels: Labels = NO_LABELS) -> None:
        if mount and mount.tar:
            image = await self._call(lambda api: self._mounts.image_with(api, image, mount, name))
        qualified, labels = self._qualified(name), {**labels, INSTANCE_LABEL: self._instance}

        def create_and_start(api: docker.APIClient) -> None:
            # Podman takes no owner, no strictatime and no number of files for a tmpfs, unless it is a volume.
            folders = [each for each in writable_folders(self._limits, mount) if each.on_disk or self._is_podman]
            with self._alone(name), Volumes(api, self._instance, name).made(folders) as volumes:
                if self._is_podman:
                    docker_podman.create(api, qualified, image, labels, self._limits, volumes)
                    docker_podman.start(api, qualified)
                else:
                    self._create(api, qualified, image, labels, mount, volumes)
                    api.start(qualified)

        await self._call(create_and_start)

    def _create(
        self,
        api: docker.APIClient,
        name: str,
        image: str,
        labels: Labels,
        mount: Mount | None,
        volumes: Mapping[str, str],
    ) -> None:
        options = container_options(self._limits, mount)
        options["binds"] = [f"{volume}:{path}:nocopy" for path, volume in volumes.items()]
        if self._needs_builtin_seccomp:
            options["security_opt"].append("seccomp=builtin")
        api.create_container(
            image,
            name=name,
            entrypoint=["python3", "-ES", "-m", "sandbox_agent"],
            command=[],
            working_dir=layout.AGENT_DIR,
            user=f"{layout.UID}:{layout.UID}",
            hostname=layout.HOSTNAME,
            environment={"HOME": layout.HOME},
            labels=dict(labels),
            healthcheck={"test": ["NONE"]},
            stdin_open=True,
            detach=True,  # Otherwise the SDK has stdin close with the first attachment.
            use_config_proxy=False,  # The client's proxy settings can hold a password.
            host_config=api.create_host_config(**options),
        )

    async def attach(self, name: str) -> "DockerAttachment":
        on_terminal = await self._call(lambda _: self._is_podman)
        # Podman would take Ctrl-P Ctrl-Q among the link's bytes for a wish to leave.
        query = "stream=1&stdin=1&stdout=1&stderr=1" + ("&detachKeys=" if on_terminal else "")
        # The SDK's attach socket loses whatever its HTTP reader had buffered, so the upgrade is sent from here.
        try:
            async with asyncio.timeout(30):
                reader, writer = await self._dial()
                attachment = (TerminalAttachment if on_terminal else DockerAttachment)(reader, writer)
                try:
                    writer.write(
                        f"POST /containers/{self._qualified(name)}/attach?{query} HTTP/1.1"
                        "\r\nHost: docker\r\nConnection: Upgrade\r\nUpgrade: tcp\r\nContent-Length: 0\r\n\r\n".encode()
                    )
                    if not (await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 101"):
                        raise EngineError("The container engine would not attach to the sandbox.")
                except BaseException:
                    attachment.close()
                    raise
        except (OSError, asyncio.IncompleteReadError) as error:
            raise EngineError(UNREACHABLE) from error
        return attachment

    async def presence(self, name: str) -> Presence:
        found = await self._unless_gone(lambda api: api.inspect_container(self._qualified(name)))
        return Presence(found["State"]["Running"], found["State"]["OOMKilled"]) if found else Presence(False)

    async def memory_used(self, name: str) -> int:
        found: Any = await self._unless_gone(lambda api: api.stats(self._qualified(name), stream=False, one_shot=True))
        memory = (found or {}).get("memory_stats", {})
        kinds = memory.get("stats") or {}
        # As `docker stats` does: what is cached of files on disk is given up when memory is needed.
        return max(0, int(memory.get("usage", 0) - kinds.get("total_inactive_file", kinds.get("inactive_file", 0))))

    async def remove(self, name: str) -> None:
        def remove_all(api: docker.APIClient) -> None:
            with self._alone(name):
                with suppress(NotFound):
                    api.remove_container(self._qualified(name), force=True, v=True)
                Volumes(api, self._instance, name).remove()

        await self._call(remove_all)

    async def prune_mounts(self, keep: Collection[str], of_peers: tuple[str, ...]) -> None:
        await self._call(lambda api: self._mounts.prune(api, keep, of_peers))

    async def names(self) -> set[str]:
        filters = {"label": f"{INSTANCE_LABEL}={self._instance}"}
        found = await self._call(lambda api: api.containers(all=True, filters=filters))
        prefix = "/" + self._qualified("")
        names = {name.removeprefix(prefix) for entry in found for name in entry["Names"] if name.startswith(prefix)}
        return names | await self._call(lambda api: sandboxes_with_volumes(api, self._instance))

    def _alone(self, name: str) -> threading.Semaphore:
        """A cancelled start goes on in its thread. Were its volume removed, the engine would make one with no cap."""
        return self._changing.setdefault(name, threading.Semaphore())

    def _qualified(self, name: str) -> str:
        return f"fumehood-{self._instance}-{name}"

    async def _dial(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        url = urlsplit(self._settings.host)
        if url.scheme == "unix":
            return await asyncio.open_unix_connection(url.path, limit=1 << 20)
        context = None
        if folder := self._settings.cert_path:
            context = ssl.create_default_context(cafile=folder / "ca.pem")
            context.load_cert_chain(folder / "cert.pem", folder / "key.pem")
        return await asyncio.open_connection(url.hostname, url.port, ssl=context, limit=1 << 20)

    async def _unless_gone(self, request: Callable[[docker.APIClient], T]) -> T | None:
        def attempt(api: docker.APIClient) -> T | None:
            with suppress(NotFound):
                return request(api)
            return None

        return await self._call(attempt)

    async def _call(self, request: Callable[[docker.APIClient], T]) -> T:
        try:
            return await asyncio.to_thread(lambda: request(self._api))
        except APIError as error:
            log.warning("engine refused a request", reason=str(error.explanation))
            raise EngineError("The container engine refused a request: the server's log has its reason.") from error
        except (OSError, DockerException) as error:
            raise EngineError(UNREACHABLE) from error


class DockerAttachment:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self._stderr = b""
        self._partial = b""

    async def read(self) -> bytes:
        """Docker's chunks have 32 KiB at most, so all that have come are given at once."""
        with suppress(OSError):
            while data := await self._reader.read(_READ_BYTES):
                rest, output = memoryview(self._partial + data), []
                while len(rest) >= _CHUNK_HEADER.size:
                    stream, length = _CHUNK_HEADER.unpack_from(rest)
                    if (end := _CHUNK_HEADER.size + length) > len(rest):
                        break
                    chunk, rest = rest[_CHUNK_HEADER.size : end], rest[end:]
                    if stream == _STDOUT:
                        output.append(chunk)
                    else:
                        self._stderr = (self._stderr + chunk)[-2000:]
                self._partial = bytes(rest)
                if any(output):
                    return b"".join(output)
        if self._stderr:
            log.warning("sandbox agent wrote to stderr", text=self._stderr.decode(errors="replace"))
        return b""

    async def write(self, data: bytes) -> None:
        if self._writer.is_closing():
            raise ConnectionResetError
        self._writer.write(data)
        await self._writer.drain()

    def close(self) -> None:
        self._writer.transport.abort()


class TerminalAttachment(DockerAttachment):
    """A terminal has one output, so its bytes come with no headers."""

    async def read(self) -> bytes:
        with suppress(OSError):
            return await self._reader.read(_READ_BYTES)
        return b""
