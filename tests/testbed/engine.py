"""A Docker engine of our own, with everything it keeps in one folder. Needs root."""

import ctypes
import json
import os
import select
import shutil
import signal
import subprocess
import time
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import docker
from docker.errors import DockerException
from requests import RequestException

from tests.testbed.transfer import copy_images

NO_BRIDGE = ("--bridge=none", "--iptables=false", "--ip-forward=false", "--ip-masq=false")
LONGEST_FOLDER = 60  # containerd's sockets lie deep in the folder, and a socket's path is at most 104 bytes.
PATIENCE_SECONDS = 90


class SetupError(Exception):
    pass


def answers(environment):
    """Whether the engine that these DOCKER_* variables name is up."""
    try:
        with closing(docker.from_env(environment=environment, timeout=10)) as client:
            return client.ping()
    except (DockerException, RequestException):
        return False


def _enter_namespace(file):
    if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), 0):  # os.setns needs Python 3.12.
        raise OSError(ctypes.get_errno(), "setns failed")


@dataclass(frozen=True)
class Engine:
    """Outlives the process that starts it; another Engine on the same folder takes it over.

    As a context manager it is started, and afterwards destroyed.
    """

    folder: Path
    live_restore: bool = True
    bridge: bool = False
    flags: tuple[str, ...] = ()
    other_hosts: tuple[str, ...] = ()  # Where it listens besides its socket.
    # Must end by executing dockerd, as nsenter does. The default gives the engine a network namespace of its own,
    # because an engine with no bridge deletes the docker0 of any other engine beside it.
    prefix: tuple[str, ...] = ("unshare", "--net")

    @property
    def host(self):
        return f"unix://{self.folder}/docker.sock"

    def client(self):
        return docker.DockerClient(base_url=self.host, timeout=300)

    def answers(self):
        return answers({"DOCKER_HOST": self.host})

    def start(self):
        if len(bytes(self.folder)) > LONGEST_FOLDER:
            raise SetupError(f"{self.folder} is too long a path for an engine's sockets (over {LONGEST_FOLDER} bytes).")
        process = None if self._pid("dockerd.pid") else self._spawn()
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not self.answers():
            if (process and process.poll() is not None) or time.monotonic() > deadline:
                log = (self.folder / "dockerd.log").read_text().splitlines()
                raise SetupError("\n  ".join([f"The engine in {self.folder} did not start:", *log[-10:]]))
            time.sleep(0.1)

    def stop(self):
        """Stops the daemon. With live-restore, its containers keep running."""
        self._signal("dockerd.pid", signal.SIGTERM)

    def kill(self):
        self._signal("dockerd.pid", signal.SIGKILL)

    def remove_containers(self):
        with closing(self.client()) as client:
            for container in client.api.containers(all=True):
                client.api.remove_container(container["Id"], force=True, v=True)

    def destroy(self):
        """Removes the containers, the daemon and the folder."""
        self.start()
        self.remove_containers()
        self.stop()
        mounts = [line.split()[1] for line in Path("/proc/self/mounts").read_text().splitlines()]
        for mount in reversed(mounts):
            if Path(mount).is_relative_to(self.folder):
                subprocess.run(["umount", mount], check=True)
        shutil.rmtree(self.folder)

    def copy_images(self, source, *tags):
        """Brings images in from the engine behind the client `source`."""
        with closing(self.client()) as client:
            copy_images(source, client, *tags)

    @contextmanager
    def network(self):
        """Moves this thread, and the processes that it starts meanwhile, into the engine's network namespace."""
        with open("/proc/thread-self/ns/net") as ours, open(f"/proc/{self._pid('dockerd.pid')}/ns/net") as its:
            _enter_namespace(its)
            try:
                subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
                yield
            finally:
                _enter_namespace(ours)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.destroy()

    def _spawn(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        # dockerd believes a pid file if any process has that number, a zombie or a stranger too.
        containerd = "run/containerd/containerd.pid"
        self._signal(containerd, signal.SIGKILL)
        for name in ("dockerd.pid", containerd):
            (self.folder / name).unlink(missing_ok=True)

        with (self.folder / "dockerd.log").open("w") as log:
            return subprocess.Popen(
                self._command(),
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def _command(self):
        config = self._config()
        if runsc := shutil.which("runsc"):
            config["runtimes"] = {"runsc": {"path": runsc, "runtimeArgs": ["--network=none"]}}
        return [*self.prefix, *self._dockerd(config)]

    def _config(self):
        return {
            "hosts": [self.host, *self.other_hosts],
            "data-root": f"{self.folder}/data",
            "exec-root": f"{self.folder}/run",
            "pidfile": f"{self.folder}/dockerd.pid",
            "live-restore": self.live_restore,
        }

    def _dockerd(self, config):
        (self.folder / "daemon.json").write_text(json.dumps(config))
        # Where the system runs a containerd, every engine uses that one.
        namespace = f"--containerd-namespace=fumehood-{self.folder.stat().st_ino}"
        flags = (*self.flags, *(() if self.bridge else NO_BRIDGE))
        return ["dockerd", f"--config-file={self.folder}/daemon.json", namespace, *flags]

    def _pid(self, pid_file):
        """The process that the file names, if it is alive and belongs to this engine."""
        with suppress(FileNotFoundError, ProcessLookupError, ValueError):
            pid = int((self.folder / pid_file).read_text())
            if bytes(self.folder) + b"/" in Path(f"/proc/{pid}/cmdline").read_bytes():
                return pid
        return None

    def _signal(self, pid_file, number):
        if not (pid := self._pid(pid_file)):
            return
        with suppress(ProcessLookupError), open(os.pidfd_open(pid), "rb", buffering=0) as process:
            signal.pidfd_send_signal(process.fileno(), number)
            if not select.select([process], [], [], PATIENCE_SECONDS)[0]:
                raise SetupError(f"Process {pid} of the engine in {self.folder} did not end.")
