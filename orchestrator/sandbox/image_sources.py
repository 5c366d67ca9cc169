"""What images are built from: the files shipped in the `images` and `sandbox_agent` packages, and their digests."""

import hashlib
import io
import re
import tarfile
from collections.abc import Iterator, Mapping
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path

from sandbox_agent.layout import AGENT_DIR, UID

BASE = "base"
VERSION_LINE = re.compile(r"^ARG VERSION=(\S+)", re.MULTILINE)

Files = Mapping[str, bytes]

# Asks nothing of the image below but python3. The root is read-only in a sandbox, so bytecode is written now.
_AGENT_DOCKERFILE = f"""\
FROM {{parent}}
USER 0:0
COPY sandbox_agent {AGENT_DIR}/sandbox_agent
RUN ["python3", "-IS", "-m", "compileall", "-qf", "--invalidation-mode=unchecked-hash", "{AGENT_DIR}/sandbox_agent"]
USER {UID}:{UID}
"""


def shipped() -> list[str]:
    """The names of the harness images that come with Fumehood."""
    folders = files("images").iterdir()
    return sorted(folder.name for folder in folders if folder.name != BASE and (folder / "Dockerfile").is_file())


def folder_of(name: str) -> Path:
    return Path(str(files("images") / name))


def recipe(name: str) -> Files:
    """The build context of a shipped image. A profile is read by the server, so changing one rebuilds nothing."""
    return {path: file.read_bytes() for path, file in _walk(files("images") / name) if path != "profile.toml"}


def recipe_version(name: str) -> str:
    return digest(recipe(name), recipe(BASE))


def cli_version(name: str) -> str | None:
    pinned = VERSION_LINE.search(recipe(name).get("Dockerfile", b"").decode())
    return pinned[1] if pinned else None


def inventory_script() -> str:
    return (files("images") / "inventory.py").read_text("utf-8")


def agent_source() -> Files:
    found = _walk(files("sandbox_agent"), "sandbox_agent/")
    return {path: file.read_bytes() for path, file in found if path.endswith(".py")}


def agent_version() -> str:
    return digest(agent_source())


def agent_layer(parent: str) -> Files:
    return {**agent_source(), "Dockerfile": _AGENT_DOCKERFILE.format(parent=parent).encode()}


def digest(*contexts: Files) -> str:
    listing = [sorted((path, hashlib.sha256(data).hexdigest()) for path, data in each.items()) for each in contexts]
    return hashlib.sha256(repr(listing).encode()).hexdigest()[:16]


def mode_of(data: bytes) -> int:
    return 0o755 if data.startswith(b"#!") else 0o644


def archive(context: Files) -> io.BytesIO:
    """A tar whose modes and times do not depend on how Fumehood was installed, so Docker's cache holds."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for path, data in sorted(context.items()):
            member = tarfile.TarInfo(path)
            member.size = len(data)
            member.mode = mode_of(data)
            tar.addfile(member, io.BytesIO(data))
    buffer.seek(0)
    return buffer


def _walk(folder: Traversable, prefix: str = "") -> Iterator[tuple[str, Traversable]]:
    for entry in folder.iterdir():
        if entry.is_file():
            yield prefix + entry.name, entry
        elif entry.name != "__pycache__":
            yield from _walk(entry, f"{prefix}{entry.name}/")
