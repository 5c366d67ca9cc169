"""A sandbox on Podman. Its copy of Docker's API cannot turn off what Podman adds to a container, so this uses its own.

These calls block.
"""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

import docker
from docker.errors import create_api_error_from_http_exception
from requests import HTTPError

from orchestrator.sandbox.engine import Labels
from orchestrator.settings.sandbox import SandboxSettings
from sandbox_agent import layout

_CPU_PERIOD = 100_000


def is_podman(api: docker.APIClient) -> bool:
    return any(part["Name"] == "Podman Engine" for part in api.version().get("Components") or ())


def host(api: docker.APIClient) -> Any:
    return _request(api, "GET", "info")["host"]


def create(
    api: docker.APIClient, name: str, image: str, labels: Labels, limits: SandboxSettings, volumes: Mapping[str, str]
) -> None:
    """The counterpart of `container_options`. `volumes` has the name of the volume for each writable folder."""
    sealed = ["nosuid", "nodev", "noexec", "notmpcopyup"]
    specification = {
        "name": name,
        "image": image,
        "labels": dict(labels),
        "entrypoint": ["python3", "-ES", "-m", "sandbox_agent.terminal"],
        "work_dir": layout.AGENT_DIR,
        "user": f"{layout.UID}:{layout.UID}",
        "hostname": layout.HOSTNAME,
        "stdin": True,
        "terminal": True,
        "env": {"HOME": layout.HOME},
        "unsetenv": ["TERM", "container"],
        "env_host": False,
        "httpproxy": False,  # The engine's proxy settings can hold a password.
        "netns": {"nsmode": "none"},
        "pidns": {"nsmode": "private"},
        "ipcns": {"nsmode": "private"},
        "utsns": {"nsmode": "private"},
        "use_image_hosts": False,
        "base_hosts_file": "none",
        "hostadd": [f"{layout.HOSTNAME}:127.0.0.1"],
        "privileged": False,
        "cap_drop": ["ALL"],
        "no_new_privileges": True,
        "init": False,
        "stop_timeout": 0,  # Podman asks first even when forced, and the agent takes no signal.
        "systemd": "false",
        "sdnotifyMode": "ignore",
        "read_only_filesystem": True,
        "read_write_tmpfs": False,  # It would add /run and /var/tmp, with no limit.
        "image_volume_mode": "ignore",
        "volumes": [
            {"Name": volume, "Dest": path, "Options": ["rw", "exec", "nosuid", "nodev", "nocopy"]}
            for path, volume in volumes.items()
        ],
        "mounts": [
            {"type": "tmpfs", "destination": "/dev/shm", "options": [*sealed, "rw", "mode=1777", "size=64m"]},
            # Takes the place of the host's subscription keys, which Fedora and RHEL put in every container.
            {"type": "tmpfs", "destination": "/run/secrets", "options": [*sealed, "ro", "size=4k"]},
        ],
        "resource_limits": {
            "memory": {"limit": int(limits.memory_bytes), "swap": int(limits.memory_bytes)},
            "cpu": {"quota": int(limits.cpus * _CPU_PERIOD), "period": _CPU_PERIOD},
            "pids": {"limit": limits.processes},
        },
        "r_limits": [{"type": "core", "soft": 0, "hard": 0}],
        "log_configuration": {"driver": "none"},
        "healthconfig": {"Test": ["NONE"]},
        "oci_runtime": limits.runtime or "",
    }
    _request(api, "POST", "containers/create", json=specification)


def start(api: docker.APIClient, name: str) -> None:
    """Returns once the terminal passes every byte, or the container has stopped."""
    with closing(api.attach(name, stream=True)) as output:
        api.start(name)
        next(iter(output), None)


def _request(api: docker.APIClient, method: str, path: str, **options: Any) -> Any:
    reply = api.request(method, f"{api.base_url}/v5.0.0/libpod/{path}", timeout=api.timeout, **options)
    try:
        reply.raise_for_status()
    except HTTPError as error:
        create_api_error_from_http_exception(error)
    return reply.json()
