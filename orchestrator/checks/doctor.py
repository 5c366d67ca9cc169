"""Tries each promise on the operator's own engine."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Literal

from orchestrator.checks.promises import PROMISES, Unseen
from orchestrator.checks.trial import ProbeFailed, Trial
from orchestrator.sandbox.client import SandboxLost
from orchestrator.sandbox.engine import Engine, EngineError
from orchestrator.sandbox.engines import create_engine
from orchestrator.sandbox.image_sources import agent_version
from orchestrator.settings.server import Settings

_NO_ANSWER = (EngineError, SandboxLost, ProbeFailed, ConnectionError)
_CANNOT_RUN = "Read the engine's log. gVisor needs the runtime argument --network=none."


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
        problem, _, advice = str(error).partition(": ")
        yield Finding("engine", "failed", problem, advice[:1].upper() + advice[1:])
        return
    yield finding
    if image is None:
        return
    trial = Trial(settings, image)
    try:
        await trial.process()
    except _NO_ANSWER as error:
        yield Finding("start", "failed", f"No sandbox could be run: {_cause(error)}", _CANNOT_RUN)
        return
    yield Finding("start", "ok", "A sandbox starts and runs a program")
    for name in PROMISES:
        yield await attempt(trial, name)


async def attempt(trial: Trial, name: str) -> Finding:
    promise = PROMISES[name]
    try:
        problem = await promise.attempt(trial)
    except Unseen as reason:
        return Finding(name, "skipped", f"Not tried: {reason}")
    except _NO_ANSWER as error:
        return Finding(name, "failed", f"The check did not finish: {_cause(error)}", _CANNOT_RUN)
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
        return image.id, Finding("image", "ok", f"{tag} is built and current")
    command = f"fumehood images build {base or ''}".strip()
    return None, Finding("image", "failed", "The image is not built", f"Run `{command}`.")


def _cause(error: Exception) -> str:
    return f"the sandbox {error}" if isinstance(error, SandboxLost) else str(error)
