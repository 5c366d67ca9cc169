"""Where the engine is when the settings do not say: where the `docker` command would go, or else Podman's socket."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

SYSTEM_SOCKET = "/var/run/docker.sock"
PODMAN_SOCKET = "/run/podman/podman.sock"


def standard_cert_path() -> Path | None:
    if os.environ.get("DOCKER_TLS_VERIFY"):
        return Path(os.environ.get("DOCKER_CERT_PATH") or _config_folder())
    return None


def find() -> tuple[str, Path | None]:
    """The engine's address, and the folder of its TLS files. Raises ValueError for a context that cannot be used."""
    if host := os.environ.get("DOCKER_HOST"):
        return host, standard_cert_path()
    # The SDK's own reader ignores DOCKER_CONTEXT, and takes a file that it cannot read for the default context.
    name = os.environ.get("DOCKER_CONTEXT") or _read(_config_folder() / "config.json").get("currentContext")
    if name and name != "default":
        return _context(str(name))
    return _local_socket(), None


def _context(name: str) -> tuple[str, Path | None]:
    contexts, key = _config_folder() / "contexts", hashlib.sha256(name.encode()).hexdigest()
    try:
        host = str(_read(contexts / "meta" / key / "meta.json")["Endpoints"]["docker"]["Host"])
    except (KeyError, TypeError):
        raise ValueError(f"there is no Docker context {name!r}: see `docker context ls`, or set docker.host") from None
    if not host.startswith(("unix://", "tcp://")):
        raise ValueError(f"the Docker context {name!r} is neither unix:// nor tcp://: use another, or set docker.host")
    certificates = contexts / "tls" / key / "docker"
    return host, certificates if certificates.is_dir() else None


def _local_socket() -> str:
    if (host := os.environ.get("CONTAINER_HOST", "")).startswith("unix://"):
        return host
    own = os.environ.get("XDG_RUNTIME_DIR")
    rootless = (f"{own}/docker.sock", f"{own}/podman/podman.sock") if own else ()
    usable = (path for path in (SYSTEM_SOCKET, *rootless, PODMAN_SOCKET) if os.access(path, os.W_OK))
    return f"unix://{next(usable, SYSTEM_SOCKET)}"


def _config_folder() -> Path:
    return Path(os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker"))


def _read(path: Path) -> dict[str, Any]:
    if not os.path.exists(path):  # Also where a service may not look into its home folder.
        return {}
    try:
        table = json.loads(path.read_text("utf-8-sig").strip() or "{}")
    except (OSError, ValueError):
        table = None
    if not isinstance(table, dict):
        raise ValueError(f"{path} cannot be read as a JSON object: mend it, or set docker.host")
    return table
