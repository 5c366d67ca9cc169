"""Facts about a pod that no workload has touched, as JSON. The server judges them.

Arguments: `control` or `sandbox`, then a JSON object for that function.
"""

import errno
import hashlib
import ipaddress
import json
import os
import re
import select
import socket
import sys
import time
from pathlib import Path
from typing import Any

from sandbox_agent import layout

Target = tuple[str, str, str, int]  # What it is, "tcp" or "udp", address, port.

# Long enough for a lost SYN to be sent again.
SILENCE_SECONDS = 1.2
_BLOCKED = {errno.EHOSTUNREACH, errno.ENETUNREACH, errno.EPERM, errno.EACCES}
# Asks for the root's name servers, without recursion.
_DNS_QUERY = bytes.fromhex("f00d 0000 0001 0000 0000 0000 00 0002 0001")


def control(targets: list[Target], processes: int) -> dict[str, Any]:
    lines = (line.split() for line in Path("/etc/resolv.conf").read_text().splitlines())
    for address in (words[1] for words in lines if words[:1] == ["nameserver"]):
        if not ipaddress.ip_address(address).is_loopback:
            targets += [("dns", protocol, address, 53) for protocol in ("udp", "tcp")]
    return {"reach": reach(targets), "limits_processes": _stops_short_of(processes)}


def sandbox(targets: list[Target]) -> dict[str, Any]:
    fields = (line.split(" ")[1] for line in Path("/proc/self/mounts").read_text().splitlines())
    points = {re.sub(r"\\(\d{3})", lambda escape: chr(int(escape[1], 8)), field) for field in fields}
    disks = {point: os.statvfs(point) for point in points if _can_write_in(point)}
    sources = Path(layout.AGENT_DIR).glob("sandbox_agent/**/*.py")
    return {
        "reach": reach(targets),
        "writable": {point: disk.f_blocks * disk.f_frsize for point, disk in disks.items()},
        "agent": sorted(hashlib.sha256(source.read_bytes()).hexdigest() for source in sources),
    }


def reach(targets: list[Target]) -> list[tuple[Target, str]]:
    """Each target is `open`, `refused` or `silent`."""
    outcomes = ["silent"] * len(targets)
    tcp: dict[socket.socket, int] = {}
    udp: dict[socket.socket, int] = {}
    for index, (_, protocol, address, port) in enumerate(targets):
        kind = socket.SOCK_STREAM if protocol == "tcp" else socket.SOCK_DGRAM
        probe = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, kind | socket.SOCK_NONBLOCK)
        try:
            probe.connect((address, port))
            if protocol == "udp":
                probe.send(_DNS_QUERY)
        except BlockingIOError:
            pass
        except OSError as error:
            outcomes[index] = _outcome(error.errno or 0)
            continue
        (tcp if protocol == "tcp" else udp)[probe] = index
    deadline = time.monotonic() + SILENCE_SECONDS
    while tcp or udp:
        answered, connected, _ = select.select(udp, tcp, [], max(0, deadline - time.monotonic()))
        if not answered and not connected:
            break
        for probe in answered + connected:
            index = (tcp if probe in tcp else udp).pop(probe)
            outcomes[index] = _outcome(probe.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR))
    return list(zip(targets, outcomes, strict=True))


def _can_write_in(point: str) -> bool:
    if not (os.path.isdir(point) or os.path.isfile(point)) or os.statvfs(point).f_flag & os.ST_RDONLY:
        return False
    below = () if f"{point}/".startswith(("/proc/", "/sys/", "/dev/")) else os.walk(point)
    paths = (point, *(os.path.join(folder, name) for folder, folders, files in below for name in folders + files))
    # An owner can give itself the right.
    return any(
        not os.path.islink(path) and (os.access(path, os.W_OK) or os.lstat(path).st_uid == layout.UID) for path in paths
    )


def _outcome(code: int) -> str:
    if code in _BLOCKED:
        return "silent"
    if code not in (0, errno.ECONNREFUSED):
        raise OSError(code, os.strerror(code))
    return "refused" if code else "open"


def _stops_short_of(processes: int) -> bool:
    """The pod's cgroup is out of sight, so its limit is tried. A child that has exited counts until it is reaped."""
    try:
        for _ in range(processes):
            if os.fork() == 0:
                os._exit(0)
    except BlockingIOError:
        return True
    finally:
        try:
            while True:
                os.wait()
        except ChildProcessError:
            pass
    return False


if __name__ == "__main__":
    arguments = json.loads(sys.argv[2])
    print(json.dumps(control(**arguments) if sys.argv[1] == "control" else sandbox(**arguments)))
