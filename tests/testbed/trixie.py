"""Docker 26 and Podman 5 from Debian 13's packages. Each runs in that release's root, whatever this machine has."""

import fcntl
import json
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.testbed import debian
from tests.testbed.engine import Engine

ROOT = Path("/var/lib/fumehood-testbed-trixie")
PACKAGES = ("docker.io", "docker-cli", "docker-buildx", "podman", "runc", "crun", "iproute2", "mount", "uidmap")
# The root is the lower layer of an overlay, and what the engine's `etc` holds lies on top. runc refuses a chroot.
_ENTER = """
folder=$1; lower=$2; shift 2; new=$folder/root
mkdir -p "$new" "$folder/upper" "$folder/work"
mount -t overlay -o "lowerdir=$lower,upperdir=$folder/upper,workdir=$folder/work" overlay "$new"
for each in proc sys dev; do mount --rbind /$each "$new/$each"; done
mount -t tmpfs tmpfs "$new/run"
mkdir -p "$new$folder" "$new/old"
mount --bind "$folder" "$new$folder"
cd "$new"; pivot_root . old; umount -l /old; mount --make-rshared /
exec env -i PATH=/usr/sbin:/usr/bin "$@"
"""


def root(folder=ROOT, packages=PACKAGES):
    """Made on first use, and shared by every clone."""
    with folder.with_suffix(".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            draft = folder.with_suffix(".new")
            shutil.rmtree(draft, ignore_errors=True)
            debian.bootstrap("trixie", draft, "--variant=apt", f"--include=ca-certificates,{','.join(packages)}")
            draft.rename(folder)
    return folder


@dataclass(frozen=True)
class _InTrixie(Engine):
    variables: tuple[str, ...] = ()  # NAME=value, for the engine's own environment.

    def write(self, path, text):
        """A file of the engine's host. Call it before the engine starts."""
        file = self.folder / "upper" / path.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)

    def run(self, *command):
        """On the engine's host."""
        enter = ["nsenter", f"--target={self._pid('dockerd.pid')}", "--mount", "--net", "env", "-i", "PATH=/usr/bin"]
        return subprocess.run([*enter, *command], check=True, capture_output=True, text=True).stdout

    def _entering(self):
        private = ("unshare", "--mount", "--propagation=private")
        return [*self.prefix, *private, "sh", "-ec", _ENTER, "sh", self.folder, root(), *self.variables]


@dataclass(frozen=True)
class Docker26(_InTrixie):
    """With the containerd image store."""

    def _command(self):
        config = self._config() | {"features": {"containerd-snapshotter": True}}
        return [*self._entering(), *self._dockerd(config)]


@dataclass(frozen=True)
class Podman5(_InTrixie):
    def _command(self):
        storage = {"driver": "overlay", "graphroot": f"{self.folder}/data", "runroot": f"{self.folder}/run"}
        # crun does not start on a host that mounts both versions of cgroups.
        engine = {"cgroup_manager": "cgroupfs", "runtime": "runc", "events_logger": "file", "lock_type": "file"}
        # Its own defaults are above the hard limits where root lacks CAP_SYS_RESOURCE.
        containers = {"default_ulimits": ["nofile=1024:4096", "nproc=32768:32768"], "oom_score_adj": 0}
        self.write("/etc/containers/storage.conf", _toml(storage=storage))
        self.write("/etc/containers/containers.conf", _toml(engine=engine, containers=containers))
        service = f'echo $$ > {self.folder}/dockerd.pid; exec podman system service --time=0 "$@"'
        return [*self._entering(), "sh", "-c", service, "sh", *self.flags, self.host]


def _toml(**tables):
    return "".join(
        f"[{name}]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in table.items())
        for name, table in tables.items()
    )
