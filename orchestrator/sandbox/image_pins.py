"""Writes a recipe's pins: the hashes of what the `pinned` commands in its Dockerfile install.

Every call blocks, and raises ImageError when it fails.
"""

import re
import shlex
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from docker import DockerClient

from orchestrator.sandbox import image_sources as sources
from orchestrator.sandbox.images import ImageError, ask_registry
from orchestrator.settings.build import BuildSettings

PINS = "pins"

_STEP = re.compile(r"(?:^\s*RUN|[;&|(])\s*pinned\s+(\S+)\s+\S+\s+([^;&|)\n]+)", re.MULTILINE)
_ARGUMENT = re.compile(r"""^\s*ARG\s+(\w+)=["']?([^\s"']+)""", re.MULTILINE)
_VARIABLE = re.compile(r"\$(?:\{(\w+)\}|(\w+))")
_VERSION = re.compile(r"\d[\w.+-]{0,60}", re.ASCII)


def steps(dockerfile: str) -> dict[str, list[str]]:
    """The packages of each `pinned` command, by its kind, with the Dockerfile's own arguments filled in."""
    text = re.sub(r"^\s*#.*\n", "", dockerfile, flags=re.MULTILINE).replace("\\\n", " ")
    values, found = dict(_ARGUMENT.findall(text)), {}
    for kind, words in _STEP.findall(text):
        if kind in found:
            raise ImageError(f"The Dockerfile has two `pinned {kind}` commands, and there can be pins for only one.")
        try:
            found[kind] = shlex.split(_VARIABLE.sub(lambda name: values[name[1] or name[2]], words))
        except KeyError as name:
            raise ImageError(f"`pinned {kind}` uses {name}, which no ARG of the Dockerfile gives a value.") from None
        except ValueError as error:
            raise ImageError(f"The packages of `pinned {kind}` cannot be read: {error}.") from None
    return found


def dockerfile_in(folder: Path) -> str:
    with _file_errors():
        return (folder / "Dockerfile").read_text("utf-8-sig", "replace")


def version_in(folder: Path) -> str | None:
    line = (folder / "Dockerfile").is_file() and sources.VERSION_LINE.search(dockerfile_in(folder))
    return line[1] if line else None


@dataclass(frozen=True)
class Pinner:
    client: DockerClient
    options: BuildSettings
    progress: Callable[[str], None]

    def renew(self, folder: Path) -> bool:
        """Says whether the pins have changed. Named packages keep their versions; their dependencies move on."""
        pins = self._resolve(folder, dockerfile_in(folder))
        with _file_errors():
            if pins == {file.name: file.read_bytes() for file in folder.glob(f"{PINS}/*")}:
                return False
            _replace_pins(folder, pins)
        return True

    def newest(self, folder: Path) -> str:
        """The latest version of the package that the recipe's VERSION belongs to."""
        marker = "0.0.0-newest"
        for kind, packages in steps(_at_version(folder, marker)).items():
            for package in packages:
                if marker in package:
                    return str(ask_registry(self.client, self.options, self.progress, ["--newest", kind, package]))
        raise ImageError(f"No `pinned` command in {folder / 'Dockerfile'} uses $VERSION, so name a version.")

    def copy(self, folder: Path, version: str, target: Path) -> None:
        """Writes the recipe for another version. Nothing is written if the registry has no such version."""
        dockerfile = _at_version(folder, version)
        pins = self._resolve(folder, dockerfile) if steps(dockerfile) else {}
        with _file_errors():
            shutil.copytree(folder, target, ignore=shutil.ignore_patterns("__pycache__", "profile.toml"))
            for file in filter(Path.is_file, target.rglob("*")):  # An installer may have dropped a script's mode.
                file.chmod(file.stat().st_mode | sources.mode_of(file.read_bytes()))
            (target / "Dockerfile").write_text(dockerfile, "utf-8")
            if pins:
                _replace_pins(target, pins)

    def _resolve(self, folder: Path, dockerfile: str) -> dict[str, bytes]:
        if not (commands := steps(dockerfile)):
            raise ImageError(f"{folder / 'Dockerfile'} has no `pinned` command, so there is nothing to pin.")
        pins: dict[str, str] = {}
        for kind, packages in commands.items():
            self.progress(f"Pinning {' '.join(packages)}")
            pins |= ask_registry(self.client, self.options, self.progress, ["--pin", kind, *packages])
        return {Path(name).name: text.encode() for name, text in pins.items()}


def checked_version(text: str) -> str:
    """It goes into a Dockerfile, a tag and a folder's name."""
    version = text.strip().removeprefix("v")
    if not _VERSION.fullmatch(version):
        raise ImageError(f"{text!r} is not a version, such as 1.2.3.")
    return version


def _at_version(folder: Path, version: str) -> str:
    dockerfile, count = sources.VERSION_LINE.subn(f"ARG VERSION={version}", dockerfile_in(folder))
    if not count:
        raise ImageError(f"{folder / 'Dockerfile'} has no line `ARG VERSION=...`, so no other version can be tried.")
    return dockerfile


def _replace_pins(folder: Path, pins: Mapping[str, bytes]) -> None:
    (folder / PINS).mkdir(exist_ok=True)
    (folder / PINS).chmod(0o755)
    for file in folder.glob(f"{PINS}/*"):
        file.unlink()
    for name, data in pins.items():
        (folder / PINS / name).write_bytes(data)
        (folder / PINS / name).chmod(0o644)


@contextmanager
def _file_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ImageError(f"{error.filename}: {error.strerror}." if error.filename else str(error)) from error
