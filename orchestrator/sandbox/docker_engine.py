"""Sealed containers on a Docker engine."""

import asyncio
import functools
import ssl
import struct
from collections.abc import Callable, Collection
from contextlib import closing, suppress
from typing import Any, TypeVar
from urllib.parse import urlsplit

import docker
import structlog
from docker.constants import MINIMUM_DOCKER_API_VERSION
from docker.errors import APIError, DockerException, NotFound

from orchestrator.sandbox.docker_mounts import INSTANCE_LABEL, MountImages
from orchestrator.sandbox.engine import NO_LABELS, EngineError, ImageInfo, Labels, Mount, Presence
from orchestrator.sandbox.images import why_stale
from orchestrator.settings.sandbox import DockerSettings, SandboxSettings
from sandbox_agent import layout

T = TypeVar("T")
log = structlog.get_logger()

UNREACHABLE = "The container engine does not answer: the operator should start Docker, or set DOCKER_HOST."
UNREACHABLE_BY_TLS = (
    "The container engine does not answer over TLS: the operator should check docker.host, and ca.pem, cert.pem and "
    "key.pem in docker.cert_path."
)
_ENFORCED = {"MemoryLimit": "memory", "PidsLimit": "process", "CpuCfsQuota": "CPU"}
_CHUNK_HEADER = struct.Struct(">BxxxI")
_STDOUT = 1


def connect(settings: DockerSettings, timeout: int = 60) -> docker.DockerClient:
    folder = settings.cert_path

    def client_of(version: str) -> docker.DockerClient:
        tls = None
        if folder:
            certificate = (str(folder / "cert.pem"), str(folder / "key.pem"))
            tls = docker.TLSConfig(client_cert=certificate, ca_cert=str(folder / "ca.pem"), verify=True)
        client = docker.DockerClient(settings.host, version=version, timeout=timeout, tls=tls or False)
        # A proxy or a certificate bundle in the environment is not meant for the engine.
        client.api.trust_env = False
        return client

    try:
        # With version="auto", the SDK would send this request before the environment could be shut out.
        with closing(client_of(MINIMUM_DOCKER_API_VERSION)) as probe:
            return client_of(probe.api.version(api_version=False)["ApiVersion"])
    except (DockerException, OSError) as error:
        raise EngineError(UNREACHABLE_BY_TLS if folder else UNREACHABLE) from error


def container_options(limits: SandboxSettings) -> dict[str, Any]:
    """Everything that makes a container a sandbox, as arguments of the SDK's `create_host_config`."""
    # strictatime lets a checkpoint notice writes through a memory map.
    writable = f"rw,exec,nosuid,nodev,strictatime,mode=0700,uid={layout.UID},gid={layout.UID}"
    scratch = f"{writable},size={limits.scratch_bytes},nr_inodes={limits.workspace_files}"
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
        "tmpfs": {
            layout.WORKSPACE: f"{writable},size={limits.workspace_bytes},nr_inodes={limits.workspace_files + 1}",
            layout.HOME: scratch,
            "/tmp": scratch,
        },
    }


class DockerEngine:
    def __init__(self, settings: DockerSettings, limits: SandboxSettings, instance: str) -> None:
        self._settings = settings
        self._limits = limits
        self._instance = instance
        self._cpus = limits.cpus
        self._mounts = MountImages(instance, lambda timeout: connect(settings, timeout))

    @functools.cached_property
    def _api(self) -> docker.APIClient:
        return connect(self._settings).api

    async def check(self) -> int:
        info = await self._call(lambda api: api.info())
        missing = [f"{limit} limit" for key, limit in _ENFORCED.items() if not info.get(key)]
        if not any(
            option.startswith("name=seccomp") and "unconfined" not in option
            for option in info.get("SecurityOptions") or ()
        ):
            missing.append("seccomp filter")
        if missing:
            raise EngineError(
                f"The container engine cannot enforce the {' or the '.join(missing)}: "
                "use an engine that runs as root, or a rootless one on cgroup v2 with those controllers delegated."
            )
        if self._limits.runtime and self._limits.runtime not in info["Runtimes"]:
            raise EngineError(
                f"The container engine has no runtime {self._limits.runtime!r} (sandbox.runtime): "
                "add it to `runtimes` in daemon.json, and restart the engine."
            )
        # Docker refuses a CPU limit above what its host has.
        self._cpus = min(self._limits.cpus, info["NCPU"])
        return int(info["MemTotal"])

    async def image(self, tag: str) -> ImageInfo | None:
        found = await self._unless_gone(lambda api: api.inspect_image(tag))  # type: ignore[no-untyped-call]
        if found is None:
            return None
        labels = found["Config"].get("Labels") or {}
        volumes = bool(found["Config"].get("Volumes"))
        return ImageInfo(found["Id"], labels.get("fumehood.agent.version", ""), volumes, why_stale(labels))

    async def start(self, name: str, image: str, mount: Mount | None = None, labels: Labels = NO_LABELS) -> None:
        options = container_options(self._limits.model_copy(update={"cpus": self._cpus}))
        if mount and mount.tar:
            image = await self._call(lambda api: self._mounts.image_with(api, image, mount, name))
        elif mount:
            options["tmpfs"][mount.path] = f"{options['tmpfs'][layout.WORKSPACE]},mode=0755,size={mount.size}"

        def create_and_start(api: docker.APIClient) -> None:
            api.create_container(
                image,
                name=self._qualified(name),
                entrypoint=["python3", "-ES", "-m", "sandbox_agent"],
                command=[],
                working_dir=layout.AGENT_DIR,
                user=f"{layout.UID}:{layout.UID}",
                hostname=layout.HOSTNAME,
                environment={"HOME": layout.HOME},
                labels={**labels, INSTANCE_LABEL: self._instance},
                healthcheck={"test": ["NONE"]},
                stdin_open=True,
                detach=True,  # Otherwise the SDK has stdin close with the first attachment.
                use_config_proxy=False,  # The client's proxy settings can hold a password.
                host_config=api.create_host_config(**options),
            )
            api.start(self._qualified(name))

        await self._call(create_and_start)

    async def attach(self, name: str) -> "DockerAttachment":
        # The SDK's attach socket loses whatever its HTTP reader had buffered, so the upgrade is sent from here.
        try:
            async with asyncio.timeout(30):
                reader, writer = await self._dial()
                attachment = DockerAttachment(reader, writer)
                try:
                    writer.write(
                        f"POST /containers/{self._qualified(name)}/attach?stream=1&stdin=1&stdout=1&stderr=1 HTTP/1.1"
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
        return int((found or {}).get("memory_stats", {}).get("usage", 0))

    async def remove(self, name: str) -> None:
        await self._unless_gone(lambda api: api.remove_container(self._qualified(name), force=True, v=True))

    async def prune_mounts(self, keep: Collection[str], of_peers: tuple[str, ...]) -> None:
        await self._call(lambda api: self._mounts.prune(api, keep, of_peers))

    async def names(self) -> set[str]:
        filters = {"label": f"{INSTANCE_LABEL}={self._instance}"}
        found = await self._call(lambda api: api.containers(all=True, filters=filters))
        prefix = "/" + self._qualified("")
        return {name.removeprefix(prefix) for entry in found for name in entry["Names"] if name.startswith(prefix)}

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

    async def read(self) -> bytes:
        with suppress(OSError, asyncio.IncompleteReadError):
            while True:
                stream, length = _CHUNK_HEADER.unpack(await self._reader.readexactly(_CHUNK_HEADER.size))
                chunk = await self._reader.readexactly(length)
                if stream == _STDOUT and chunk:
                    return chunk
                self._stderr = (self._stderr + chunk)[-2000:]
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
