"""Builds sandbox images, and says whether one is fit to run.

An image is built in two parts. `fumehood/NAME:tools` holds the CLI, and is what other images start from.
`fumehood/NAME` adds the sandbox agent as a thin last layer, so a new agent downloads nothing.
Every call blocks, and raises ImageError when it fails.
"""

import json
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from docker import DockerClient
from docker.errors import APIError, DockerException, ImageNotFound
from docker.models.images import Image
from docker.types import LogConfig
from requests import RequestException
from urllib3.exceptions import HTTPError

from orchestrator.sandbox import image_sources as sources
from orchestrator.sandbox.image_sources import BASE, agent_version, shipped
from orchestrator.settings.build import BuildSettings

__all__ = [
    "BASE",
    "ImageError",
    "ImageState",
    "Package",
    "agent_version",
    "ask_registry",
    "build",
    "default_tag",
    "inspect",
    "packages",
    "shipped",
    "why_stale",
]

CLI_VERSION = "fumehood.cli.version"
AGENT_VERSION = "fumehood.agent.version"
RECIPE = "fumehood.recipe"  # NAME@DIGEST of the shipped files. An operator's image inherits it from ours.
INPUTS = "fumehood.inputs"  # A digest of everything one build was given.

_LINES_IN_ERROR = 20
_OUR_IMAGE = re.compile(r"^\s*(?:FROM|ARG|COPY)\b.*?\bfumehood/([\w.-]+)", re.IGNORECASE | re.MULTILINE)
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[\sA-Za-z0-9+/=]+-----END CERTIFICATE-----")
_TERMINAL_CONTROLS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class ImageError(Exception):
    """The message is written for the operator."""


@dataclass(frozen=True)
class ImageState:
    name: str
    tag: str
    status: Literal["missing", "stale", "ready"]
    reason: str | None = None  # Why it is not ready.
    image_id: str | None = None
    cli_version: str | None = None
    size: int | None = None  # In bytes, counting the layers it shares.


@dataclass(frozen=True)
class Package:
    source: Literal["conda", "debian", "npm", "python"]
    name: str
    version: str
    folder: str


def default_tag(name: str) -> str:
    return f"fumehood/{name}"


def inspect(client: DockerClient, name: str, tag: str | None = None) -> ImageState:
    tag = tag or default_tag(name)
    with _docker_errors():
        image = _find(client, tag)
    if image is None:
        return ImageState(name, tag, "missing", "it has not been built")
    reason = why_stale(image.labels)
    status: Literal["stale", "ready"] = "stale" if reason else "ready"
    return ImageState(name, tag, status, reason, image.id, image.labels.get(CLI_VERSION), image.attrs["Size"])


def build(
    client: DockerClient,
    name: str,
    options: BuildSettings,
    progress: Callable[[str], None],
    *,
    context: Path | None = None,
    tag: str | None = None,
) -> ImageState:
    """Builds a shipped image, or the Dockerfile in `context`, after the shipped images it starts from.

    Parts that are up to date are left alone. `progress` is given each line of output, free of terminal controls.
    """
    tag = tag or default_tag(name)
    builder = _Builder(client, options, progress)
    with _docker_errors():
        builder.add_agent(builder.custom(context) if context else builder.tools(name), tag)
    return inspect(client, name, tag)


def packages(client: DockerClient, name: str, tag: str | None = None) -> list[Package]:
    """What the image holds, by the records that its package managers left. It runs with no network to be asked."""
    state = inspect(client, name, tag)
    if not state.image_id:
        raise ImageError(f"{state.tag} has not been built. Run `fumehood images build {name}`.")
    command = ["python3", "-IS", "-c", sources.inventory_script()]
    found = _answer(client, f"Listing {state.tag}", state.image_id, command, network_mode="none", read_only=True)
    return [Package(*fields) for fields in found]


def ask_registry(
    client: DockerClient, options: BuildSettings, progress: Callable[[str], None], arguments: Sequence[str]
) -> Any:
    """Runs `pinned` as a build step would be run, so with none of this machine's own settings for npm or pip."""
    with _docker_errors():
        # A stale one will do. Its recipe may be the very one that cannot be built until it has new pins.
        found = _find(client, f"{default_tag(BASE)}:tools")
        image = str(found.id) if found else _Builder(client, options, progress).tools(BASE)
    command = ["with-build-ca", "python3", "-I", "-c", sources.recipe(BASE)["pinned.py"].decode(), *arguments]
    return _answer(
        client, f"Looking up {' '.join(arguments[2:])}", image, command, progress, network_mode=options.network
    )


def _answer(
    client: DockerClient,
    what: str,
    image: str,
    command: list[str],
    progress: Callable[[str], None] = lambda line: None,
    **settings: Any,
) -> Any:
    """The JSON that a command prints in a container of its own."""
    with _docker_errors():
        logs = LogConfig(type="json-file")  # An engine's default may be one that cannot be read back.
        container = client.containers.create(
            image, entrypoint=command, user="0:0", cap_drop=["ALL"], log_config=logs, **settings
        )
        try:
            container.start()
            status = container.wait()["StatusCode"]
            output, remarks = container.logs(stderr=False), container.logs(stdout=False).decode(errors="replace")
        finally:
            container.remove(force=True, v=True)
    if status:
        raise ImageError("\n  ".join([f"{what} failed:", *_lines(remarks)[-_LINES_IN_ERROR:]]))
    for line in _lines(remarks):
        progress(line)
    try:
        return json.loads(output)
    except ValueError:
        raise ImageError(f"{what} failed: its python3 printed something else than the answer.") from None


@dataclass(frozen=True)
class _Builder:
    """Each method returns an image id."""

    client: DockerClient
    options: BuildSettings
    progress: Callable[[str], None]

    def tools(self, name: str) -> str:
        if name not in (known := [BASE, *shipped()]):
            raise ImageError(f"No image named {name!r} comes with Fumehood. These do: {', '.join(known)}.")
        context = dict(sources.recipe(name))
        arguments = {}
        if name == BASE:
            context["build-ca.crt"] = _certificates(self.options.ca_bundle) if self.options.ca_bundle else b""
            parent = arguments["FROM_IMAGE"] = self._operating_system()
        else:
            parent = self.tools(BASE)
        labels = {RECIPE: f"{name}@{sources.recipe_version(name)}"}
        return self._unless_current(f"{default_tag(name)}:tools", parent, context, labels, buildargs=arguments)

    def custom(self, folder: Path) -> str:
        dockerfile = _read(folder / "Dockerfile", "the Dockerfile").decode("utf-8-sig", "replace")
        for name in sorted({BASE, *shipped()}.intersection(_OUR_IMAGE.findall(dockerfile))):
            self.add_agent(self.tools(name), default_tag(name))
        # Only Docker knows all that this Dockerfile reads, so its cache decides what is up to date.
        return self._run(str(folder), path=str(folder))

    def add_agent(self, parent: str, tag: str) -> str:
        return self._unless_current(tag, parent, sources.agent_layer(parent), {AGENT_VERSION: agent_version()})

    def _unless_current(
        self, tag: str, parent: str, context: sources.Files, labels: dict[str, str], **request: Any
    ) -> str:
        inputs = sources.digest(context, {"parent": parent.encode()})
        image = _find(self.client, tag)
        if image and (labels | {INPUTS: inputs}).items() <= image.labels.items():
            return str(image.id)
        archive = sources.archive(context)
        return self._run(
            tag, tag=tag, labels={**labels, INPUTS: inputs}, fileobj=archive, custom_context=True, **request
        )

    def _run(self, what: str, **request: Any) -> str:
        self.progress(f"Building {what}")
        recent: deque[str] = deque(maxlen=_LINES_IN_ERROR)
        image_id, failure = "", "Docker ended the build without an image"
        network = self.options.network
        for event in self.client.api.build(decode=True, rm=True, forcerm=True, network_mode=network, **request):
            for line in _lines(event.get("stream", "")):
                recent.append(line)
                self.progress(line)
            image_id = event.get("aux", {}).get("ID", image_id)
            if "error" in event:
                image_id, failure = "", " ".join(_lines(event["error"]))
        if not image_id:
            raise ImageError("\n  ".join([f"Building {what} failed: {failure}", *recent]))
        return image_id

    def _operating_system(self) -> str:
        reference = self.options.from_image
        if image := _find(self.client, reference):
            return str(image.id)
        self.progress(f"Pulling {reference}")
        try:
            return str(self.client.images.pull(reference).id)
        except APIError as error:
            raise ImageError(
                f"Could not pull {reference}: {error.explanation}\n"
                "Set build.from_image (FUMEHOOD_BUILD__FROM_IMAGE) to a Debian image that this engine has or can pull."
            ) from error


def _certificates(bundle: Path) -> bytes:
    """The certificates alone: a PEM file may hold a private key too, and the result goes into an image."""
    found = _CERTIFICATE.findall(_read(bundle.expanduser(), "build.ca_bundle").replace(b"\r", b""))
    if not found:
        raise ImageError(f"build.ca_bundle, {bundle}, holds no PEM certificate.")
    return b"\n".join([*found, b""])


def why_stale(labels: dict[str, str]) -> str | None:
    name, _, version = labels.get(RECIPE, "").partition("@")
    if AGENT_VERSION not in labels:
        return "it has no sandbox agent"
    if name in (BASE, *shipped()) and version != sources.recipe_version(name):
        held, pinned = labels.get(CLI_VERSION), sources.cli_version(name)
        if pinned and held != pinned:
            return f"it holds {name} {held}, and this release is made for {pinned}"
        return f"it was built from another version of the {name} image's files"
    if labels[AGENT_VERSION] != agent_version():
        return "it holds another version of the sandbox agent"
    return None


def _find(client: DockerClient, reference: str) -> Image | None:
    try:
        return client.images.get(reference)
    except ImageNotFound:
        return None


def _read(path: Path, what: str) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise ImageError(f"Cannot read {what}, {path}: {error.strerror}.") from error


def _lines(output: str) -> list[str]:
    cleaned = (_TERMINAL_CONTROLS.sub("", line).rstrip() for line in output.splitlines())
    return [line for line in cleaned if line]


@contextmanager
def _docker_errors() -> Iterator[None]:
    try:
        yield
    except APIError as error:
        raise ImageError(f"Docker refused: {error.explanation}") from error
    except (RequestException, HTTPError) as error:
        raise ImageError(f"Docker does not answer. Start it, or point DOCKER_HOST at an engine. ({error})") from error
    except (DockerException, OSError) as error:  # Such as a credential helper that fails, or an unreadable file.
        raise ImageError(str(error)) from error
