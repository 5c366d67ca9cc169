"""The folders that a sandbox can write, as volumes that each hold a filesystem of a fixed size. These calls block."""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import structlog
from docker.errors import APIError, NotFound

from orchestrator.sandbox import docker_formatter as formatter
from orchestrator.sandbox.docker_mounts import INSTANCE_LABEL
from orchestrator.sandbox.docker_podman import is_podman
from orchestrator.sandbox.engine import EngineError, Mount
from orchestrator.settings.sandbox import SandboxSettings
from orchestrator.settings.section import MIB
from sandbox_agent import layout

log = structlog.get_logger()

SANDBOX_LABEL = "fumehood.sandbox"
# It can open any loop device, so it runs from the image that holds no CLI and nothing of the operator's.
FORMATTER_IMAGE = "fumehood/base:tools"
# strictatime lets a checkpoint notice writes through a memory map.
_FLAGS = "rw,exec,nosuid,nodev,strictatime"
_CANNOT_CAP = (
    "The container engine cannot cap a workspace on disk: its host needs Linux 5.8 or newer, with ext4 and "
    '/dev/loop-control (`modprobe loop`). Or set sandbox.workspace_medium to "memory".'
)
_NO_ROOM = (
    "The container engine's disk has no room for a workspace: free some, or lower sandbox.workspace_bytes, which each "
    "running sandbox takes in full."
)


@dataclass(frozen=True, slots=True)
class Folder:
    path: str
    size: int
    files: int  # With the folder itself.
    on_disk: bool = False
    mode: int = 0o700

    @property
    def tmpfs_options(self) -> str:
        owner = f"mode=0{self.mode:o},uid={layout.UID},gid={layout.UID}"
        return f"{_FLAGS},{owner},size={self.size},nr_inodes={self.files}"


def writable_folders(limits: SandboxSettings, mount: Mount | None = None) -> list[Folder]:
    on_disk, count = limits.workspace_medium == "disk", limits.workspace_files
    folders = [Folder(path, int(limits.scratch_bytes), count) for path in (layout.HOME, "/tmp")]
    folders.append(Folder(layout.WORKSPACE, int(limits.workspace_bytes), count + 1, on_disk))
    if mount and not mount.tar:
        folders.append(Folder(mount.path, int(mount.size), count + 1, on_disk, 0o755))
    return folders


@dataclass(frozen=True, slots=True)
class Volumes:
    """Those of one sandbox."""

    api: Any
    instance: str
    sandbox: str

    @contextmanager
    def made(self, folders: Sequence[Folder]) -> Iterator[dict[str, str]]:
        """Gives a volume's name for each path. Start the container inside: a disk can be mounted only until then."""
        names = {
            folder.path: self._create(str(index), type="tmpfs", device="tmpfs", o=folder.tmpfs_options)["Name"]
            for index, folder in enumerate(folders)
            if not folder.on_disk
        }
        if not (disks := [folder for folder in folders if folder.on_disk]):
            yield names
            return
        try:
            nodes = self._format(disks)
            # Zeroing the inode tables in the background would give their room back to the host.
            options = {"type": "ext4", "o": f"{_FLAGS},nobarrier,noinit_itable,errors=remount-ro"}
            for index, disk in enumerate(disks):
                names[disk.path] = self._create(f"disk{index}", device=f"{nodes}/{index}", **options)["Name"]
            yield names
            # Otherwise a device's number may have passed to another sandbox before it was mounted.
            if not self.api.inspect_container(self._name("formatter"))["State"]["Running"]:
                raise EngineError("The workspace's disk was let go before the sandbox had started.")
        finally:
            self._remove_formatter()

    def try_a_disk(self) -> None:
        try:
            with self.made([Folder(layout.WORKSPACE, 4 * MIB, 100, on_disk=True)]) as names:
                self._run("trial", ["true"], binds=[f"{names[layout.WORKSPACE]}:{layout.WORKSPACE}:nocopy"])
        except APIError as error:
            log.warning("engine refused a request", reason=str(error.explanation))
            raise EngineError(_CANNOT_CAP) from error
        finally:
            self.remove()

    def remove(self) -> None:
        """After the sandbox's container."""
        labelled = {"label": [f"{key}={value}" for key, value in self._labels.items()]}
        if not (volumes := self.api.volumes(labelled)["Volumes"]):
            return
        for container in self.api.containers(all=True, filters=labelled):  # Left by a crash in `made`.
            with suppress(NotFound):
                self.api.remove_container(container["Id"], force=True)
        for volume in volumes:
            if self._labels.items() <= volume["Labels"].items():  # Podman lists those that have either label.
                with suppress(NotFound):
                    self.api.remove_volume(volume["Name"])

    def _format(self, disks: Sequence[Folder]) -> str:
        """Returns the engine's own path to the folder of their devices. Those names go with the formatter."""
        try:
            self.api.inspect_image(FORMATTER_IMAGE)
        except NotFound:
            raise EngineError(
                f"A workspace on disk needs the image {FORMATTER_IMAGE}: run `fumehood images build`."
            ) from None
        store = self._create("store")
        nodes = self._create("nodes", type="tmpfs", device="tmpfs", o="size=4096,mode=0700")
        source = (files(__package__) / "docker_formatter.py").read_text()
        wanted = [(disk.size, disk.files, layout.UID, disk.mode) for disk in disks]
        # Podman alone forbids devices in a volume, and Docker knows no option that allows them.
        devices = ":dev" if is_podman(self.api) else ""
        name = self._run(
            "formatter",
            ["python3", "-IS", "-c", source, json.dumps(wanted)],
            binds=[f"{store['Name']}:{formatter.STORE}", f"{nodes['Name']}:{formatter.NODES}{devices}"],
            cap_add=["MKNOD"],
            devices=["/dev/loop-control:/dev/loop-control:rw"],
            device_cgroup_rules=[f"b {formatter.LOOP_MAJOR}:* rwm"],
        )
        said = b""
        with closing(self.api.logs(name, stream=True, follow=True)) as output:
            for piece in output:
                if formatter.READY.encode() in (said := said + piece).splitlines():
                    return str(nodes["Mountpoint"])
        log.warning("a workspace's disk was not made", reason=said.decode(errors="replace")[-2000:])
        raise EngineError(_NO_ROOM if formatter.NO_ROOM.encode() in said.splitlines() else _CANNOT_CAP)

    def _run(self, role: str, command: list[str], **options: Any) -> str:
        name = self._name(role)
        self.api.create_container(
            FORMATTER_IMAGE,
            command,
            name=name,
            user="0:0",
            stop_signal="SIGKILL",
            labels=self._labels,
            use_config_proxy=False,
            host_config=self.api.create_host_config(
                network_mode="none",
                read_only=True,
                cap_drop=["ALL"],
                security_opt=["no-new-privileges"],
                log_config={"type": "json-file"},
                **options,
            ),
        )
        self.api.start(name)
        return name

    def _remove_formatter(self) -> None:
        with suppress(NotFound):
            self.api.remove_container(self._name("formatter"), force=True)
        for role in ("nodes", "store"):
            with suppress(NotFound):
                self.api.remove_volume(self._name(role))

    def _create(self, role: str, **options: str) -> Any:
        return self.api.create_volume(self._name(role), "local", options, self._labels)

    def _name(self, role: str) -> str:
        return f"fumehood-{role}-{self.instance}-{self.sandbox}"

    @property
    def _labels(self) -> dict[str, str]:
        return {INSTANCE_LABEL: self.instance, SANDBOX_LABEL: self.sandbox}


def sandboxes_with_volumes(api: Any, instance: str) -> set[str]:
    volumes = api.volumes({"label": f"{INSTANCE_LABEL}={instance}"})["Volumes"] or ()
    return {volume["Labels"][SANDBOX_LABEL] for volume in volumes if SANDBOX_LABEL in volume["Labels"]}
