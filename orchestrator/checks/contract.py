"""The harness contract, run against one base on the scripted model."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Literal

import httpx

from orchestrator.checks import echo_server, sources
from orchestrator.checks.behaviours import BEHAVIOURS
from orchestrator.checks.subject import Broken, Subject, Unsupported
from orchestrator.checks.trial_server import trial_server
from orchestrator.settings.providers import Provider
from orchestrator.settings.server import Settings, SettingsError

MAX_DETAIL = 600
# Starts providers that stand in front of a scripted model, and serve the models of the given settings.
Fronts = Callable[[Settings], AbstractContextManager[Mapping[str, Provider]]]


@dataclass(frozen=True, slots=True)
class Finding:
    base: str
    behaviour: str
    result: Literal["works", "unsupported", "broken"]
    detail: str = ""


def check_base(settings: Settings, base: str, fronts: Fronts | None = None) -> Iterator[Finding]:
    """Stops early if the CLI cannot finish any turn."""
    profile = settings.bases[base]
    if not profile.wire:
        raise SettingsError(f"{base} has no wire, so it cannot run on the scripted model: send it a task to try it.")
    alone = settings.model_copy(update={"bases": {base: profile}})
    with (
        echo_server.serving() as mcp_host,
        sources.serving() as rules,
        fronts(alone) if fronts else nullcontext() as providers,
    ):
        egress = {"default": {"mcp_hosts": [mcp_host], "private_addresses": ["127.0.0.1"], **rules}}
        with trial_server(alone, providers, egress=egress, capacity={"sandboxes": 1, "wait_seconds": 120}) as client:
            try:
                subject = Subject(client, base, profile, mcp_host)
            except (Broken, httpx.HTTPError) as error:
                yield Finding(base, "start", "broken", str(error)[:MAX_DETAIL])
                return
            for name, behaviour in BEHAVIOURS.items():
                try:
                    behaviour(subject)
                except Unsupported:
                    yield Finding(base, name, "unsupported")
                except (Broken, httpx.HTTPError) as error:
                    yield Finding(base, name, "broken", str(error)[:MAX_DETAIL])
                    if not subject.has_answered:
                        return
                else:
                    yield Finding(base, name, "works")
