"""Tries each promise on the operator's own engine."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Literal

from orchestrator.checks import cluster
from orchestrator.checks.promises import PROMISES, Promise, Unseen
from orchestrator.checks.trial import ProbeFailed, Trial
from orchestrator.sandbox.client import SandboxLost
from orchestrator.sandbox.engine import Engine, EngineError
from orchestrator.sandbox.engines import create_engine
from orchestrator.sandbox.image_sources import agent_version
from orchestrator.settings.server import Settings

_NO_ANSWER = (EngineError, SandboxLost, ProbeFailed, ConnectionError)


@dataclass(frozen=True, slots=True)
class Finding:
    check: str
    result: Literal["ok", "failed", "skipped"]
    text: str
    advice: str = ""


async def examine(settings: Settings, base: str | None = None) -> AsyncIterator[Finding]:
    """The first three checks are what the rest stand on, so a failure among them ends it."""
    engine = create_engine(settings, "doctor")
    try:
        await engine.check()
        yield Finding("engine", "ok", "The engine can enforce the limits")
        image, finding = await _choose_image(settings, engine, base)
    except EngineError as error:
        yield _refusal("engine", error, settings)
        return
    yield finding
    if image is None:
        return
    trial = Trial(settings, image)
    try:
        await trial.process()
    except EngineError as error:
        yield _refusal("start", error, settings)
        return
    except _NO_ANSWER as error:
        yield Finding("start", "failed", f"No sandbox could be run: {_cause(error)}", _where_to_look(settings))
        return
    yield Finding("start", "ok", "A sandbox starts and runs a program")
    for name in _promises(settings):
        yield await attempt(trial, name)


async def attempt(trial: Trial, name: str) -> Finding:
    promise = _promises(trial.settings)[name]
    try:
        problem = await promise.attempt(trial)
    except Unseen as reason:
        return Finding(name, "skipped", f"Not tried: {reason}")
    except _NO_ANSWER as error:
        return Finding(name, "failed", f"The check did not finish: {_cause(error)}", _where_to_look(trial.settings))
    if problem:
        return Finding(name, "failed", problem, promise.advice)
    return Finding(name, "ok", promise.claim)


async def _choose_image(settings: Settings, engine: Engine, base: str | None) -> tuple[str | None, Finding]:
    for name in [base] if base else settings.bases:
        tag, build = settings.bases[name].image, f"Run `fumehood images build {name}`."
        if (image := await engine.image(tag)) is None:
            continue
        if image.agent_version != agent_version():
            return None, Finding("image", "failed", f"{tag} does not hold this release's agent", build)
        if image.has_volumes:
            return None, Finding("image", "failed", f"{tag} declares a VOLUME, which has no size limit", "Remove it.")
        state = "listed in kubernetes.images" if settings.kubernetes else "built and current"
        return image.id, Finding("image", "ok", f"{tag} is {state}")
    if settings.kubernetes:
        return None, Finding("image", "failed", "The image is not listed", "List it in kubernetes.images.")
    command = f"fumehood images build {base or ''}".strip()
    return None, Finding("image", "failed", "The image is not built", f"Run `{command}`.")


def _promises(settings: Settings) -> dict[str, Promise]:
    return cluster.PROMISES if settings.kubernetes else PROMISES


def _refusal(check: str, error: EngineError, settings: Settings) -> Finding:
    """An engine's error has its remedy after a colon."""
    problem, _, advice = str(error).partition(": ")
    return Finding(check, "failed", problem, advice[:1].upper() + advice[1:] or _where_to_look(settings))


def _where_to_look(settings: Settings) -> str:
    if settings.kubernetes:
        return "Read the events of the sandboxes' namespace."
    gvisor = " gVisor needs the runtime argument --network=none." if settings.sandbox.runtime else ""
    return f"Read the engine's log: `journalctl -u docker` or `-u podman`, with --user if it is rootless.{gvisor}"


def _cause(error: Exception) -> str:
    return f"the sandbox {error}" if isinstance(error, SandboxLost) else str(error)
