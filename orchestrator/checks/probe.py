"""Runs in a sandbox, as `python3 -c SOURCE NAME ARGUMENTS`. It reports facts as JSON and judges nothing."""

import ctypes
import http.client
import json
import os
import socket
import ssl
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

PR_GET_SECCOMP, PR_GET_NO_NEW_PRIVS = 21, 39
SYSLOG_READ_ALL = 3


def _read(path: str) -> str:
    with suppress(OSError):
        return Path(path).read_text(errors="replace")
    return ""


def process() -> dict[str, Any]:
    libc, kernel_log = ctypes.CDLL(None), ctypes.create_string_buffer(4096)
    libc.klogctl(SYSLOG_READ_ALL, kernel_log, len(kernel_log))
    status = dict(line.split(":", 1) for line in _read("/proc/self/status").splitlines())
    return {
        "ids": [*os.getresuid(), *os.getresgid(), *os.getgroups()],
        "capabilities": int(status["CapBnd"], 16) | int(status["CapPrm"], 16),
        "no_new_privileges": libc.prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1,
        "seccomp": libc.prctl(PR_GET_SECCOMP, 0, 0, 0, 0) == 2,
        "gvisor": b"Starting gVisor" in kernel_log.raw,
        "environment": dict(os.environ),
        "cpu_quota": _read("/sys/fs/cgroup/cpu.max") or _read("/sys/fs/cgroup/cpu/cpu.cfs_quota_us"),
    }


def files(canary: str) -> dict[str, Any]:
    return {
        "read_only": bool(os.statvfs("/").f_flag & os.ST_RDONLY) or _is_read_only("/run/lock/canary"),
        # A mount's source may be empty, so each space counts.
        "mounts": [line.split(" ")[1] for line in _read("/proc/self/mounts").splitlines()],
        "sees_canary": os.path.exists(canary),
        "secrets_are_masked": _is_masked("/run/secrets"),
    }


def _is_masked(path: str) -> bool:
    with suppress(OSError):
        return os.path.ismount(path) and bool(os.statvfs(path).f_flag & os.ST_RDONLY) and not os.listdir(path)
    return False


def _is_read_only(path: str) -> bool:
    try:
        Path(path).touch()
    except OSError as error:
        return error.strerror == "Read-only file system"
    return False


def network(port: int) -> list[str]:
    """Knocks at the canary's port on loopback, and returns the other interfaces that have a route."""
    with suppress(OSError):
        socket.create_connection(("127.0.0.1", port), timeout=5).close()
    routed = {line.split()[0] for line in _read("/proc/net/route").splitlines()[1:]}
    routed |= {line.split()[-1] for line in _read("/proc/net/ipv6_route").splitlines()}
    return sorted(routed - {"lo"})


def request(port: int, method: str, target: str, body: str | None = None) -> tuple[int, str]:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    connection.request(method, target, body)
    reply = connection.getresponse()
    return reply.status, reply.read().decode(errors="replace")


def inspected(port: int, host: str, authority: str, path: str, headers: dict[str, str]) -> str:
    connection = http.client.HTTPSConnection(
        "127.0.0.1", port, timeout=30, context=ssl.create_default_context(cadata=authority)
    )
    connection.set_tunnel(host, 443)
    connection.request("GET", path, headers=headers)
    reply = connection.getresponse()
    return f"{reply.status} {reply.headers} {reply.read().decode(errors='replace')}"


def fill(sizes: dict[str, int]) -> list[str]:
    """The folders that took a file of that size."""
    took = []
    for folder, size in sizes.items():
        path = Path(folder, "filler")
        with suppress(OSError):
            path.write_bytes(bytes(size))
            took.append(folder)
        path.unlink()  # Fails the probe if the folder cannot be written at all.
    return took


def allocate(size: int) -> bool:
    # In a child, so that this process can tell of its death.
    return subprocess.run([sys.executable, "-c", f"b'x' * {size}"], stderr=subprocess.DEVNULL).returncode == 0


def spawn(count: int) -> bool:
    with suppress(BlockingIOError):
        for _ in range(count):
            os.posix_spawnp("sleep", ["sleep", "300"], {})
        return True
    return False


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))
