"""Gets an engine's programs and an operating-system image from the distribution's packages, with no registry."""

import fcntl
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.testbed.engine import SetupError

OS_IMAGE = "fumehood-testbed/debian:bookworm"


def can_install():
    if sys.platform != "linux" or os.geteuid() != 0:
        return False
    return platform.freedesktop_os_release()["ID"] in ("debian", "ubuntu")


def announce(plan):
    print(plan, flush=True)
    if sys.stdin.isatty() and input("Go ahead? [y/N] ").strip().lower() not in ("y", "yes"):
        raise SetupError("Stopped. Start Docker, or point DOCKER_HOST at an engine, and try again.")


def install_engine():
    packages = {"dockerd": "docker.io", "ip": "iproute2", "runsc": "runsc"}
    missing = [package for program, package in packages.items() if not shutil.which(program)]
    if missing:
        _run("apt-get", "update")
    if "runsc" in missing and not _run("apt-cache", "search", "--names-only", "^runsc$"):
        missing.remove("runsc")  # Older Ubuntu releases have no gVisor.
    if missing:
        _install(*missing)


def require(program, *packages):
    ensure(lambda: shutil.which(program), *packages)
    return shutil.which(program)


def ensure(is_there, *packages):
    """One test process at a time: apt fails while another holds its locks, and unpacks files before they work."""
    with Path(tempfile.gettempdir(), f"fumehood-apt-{os.getuid()}.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not is_there():
            if not can_install():
                raise SetupError(f"This needs programs that are missing: apt-get install {' '.join(packages)}")
            _run("apt-get", "update")
            _install(*packages)


def bootstrap(release, target, *options):
    require("mmdebstrap", "mmdebstrap", "debian-archive-keyring")
    slim = [f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "info", "locale", "man")]
    _run("mmdebstrap", *options, *slim, release, target)


def build_os_image(client):
    print(f"Building {OS_IMAGE} from Debian's packages", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        tar = Path(scratch, "root.tar")
        bootstrap("bookworm", tar, "--variant=minbase")
        repository, tag = OS_IMAGE.split(":")
        path = "ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
        client.api.import_image(str(tar), repository, tag, changes=[path])


def _install(*packages):
    print(f"Installing {', '.join(packages)}", flush=True)
    _run("apt-get", "install", "-y", "--no-install-recommends", *packages)


def _run(*command):
    environment = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
    done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise SetupError("\n  ".join([f"{command[0]} {command[1]} failed:", *done.stderr.splitlines()[-15:]]))
    return done.stdout
