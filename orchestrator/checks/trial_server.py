"""A server of its own for a check: the operator's engine and images, and none of their data."""

import asyncio
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx
from pydantic import SecretStr

from orchestrator.sandbox.engines import create_engine
from orchestrator.settings.providers import Provider
from orchestrator.settings.server import VENDOR_WIRES, Settings, SettingsError
from orchestrator.settings.storage import StorageSettings
from orchestrator.store.site import LOCAL_CLIENT, open_store

START_SECONDS = 120
_KEPT = {"bases", "docker", "kubernetes", "sandbox", "anthropic_models", "openai_models", "gemini_models"}


@contextmanager
def trial_server(
    settings: Settings, providers: Mapping[str, Provider] | None = None, **changes: Any
) -> Iterator[httpx.Client]:
    """Yields a client of its tenant `default`. `changes` are further settings, as JSON values.

    It calls `providers` and no other. Without them it has the scripted model, and no real key.
    """
    with TemporaryDirectory(prefix="fumehood-check-") as name:
        folder = Path(name)
        chosen = settings.model_dump(mode="json", include=_KEPT, exclude_none=True)
        if providers is None:
            chosen["providers"] = {name: _names_only(provider) for name, provider in settings.providers.items()}
        else:
            chosen |= _reaching(settings, providers)
        chosen |= {"data_dir": str(folder / "data"), "port": 0, "scripted_pace": 0, "pool": {"size": 0}} | changes
        environment = {key: value for key, value in os.environ.items() if not key.upper().startswith("FUMEHOOD_")}
        for key, value in chosen.items():
            text = value if isinstance(value, str) else json.dumps(value, default=_text)
            environment[f"FUMEHOOD_{key.upper()}"] = text
        with (folder / "log").open("w") as log:
            command = [sys.executable, "-m", "orchestrator.cli", "serve"]
            command += ["--scripted-model"] if providers is None else []
            process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        try:
            with _client(process, folder) as client:
                yield client
        finally:
            process.kill()
            process.wait()
            own = settings.model_copy(update={"data_dir": folder / "data", "storage": StorageSettings()})
            asyncio.run(_remove_sandboxes(own))


def _names_only(provider: Provider) -> dict[str, Any]:
    """Its models still matter: a CLI behaves differently from one name to the next."""
    models = [model.model_dump() | {"wires": provider.wires_of(model)} for model in provider.models]
    return {"wires": provider.wires, "models": models, "base_url": "http://unused.invalid"}


def _reaching(settings: Settings, providers: Mapping[str, Provider]) -> dict[str, Any]:
    # The settings keep the vendors' names for themselves.
    tables = {f"{name}-own" if name in VENDOR_WIRES else name: each.model_dump() for name, each in providers.items()}
    return {"providers": tables, "gateway": settings.gateway.model_dump()}


def _text(value: SecretStr | Path) -> str:
    return value.get_secret_value() if isinstance(value, SecretStr) else str(value.absolute())


def _client(process: subprocess.Popen[bytes], folder: Path) -> httpx.Client:
    announcement, deadline = folder / "data" / LOCAL_CLIENT, time.monotonic() + START_SECONDS
    while not announcement.exists():
        if process.poll() is not None or time.monotonic() > deadline:
            raise SettingsError(f"The check's own server did not start: {(folder / 'log').read_text()[-2000:]}")
        time.sleep(0.05)
    local = json.loads(announcement.read_text())
    headers = {"authorization": f"Bearer {local['key']}"}
    return httpx.Client(base_url=local["url"], headers=headers, timeout=600, trust_env=False)


async def _remove_sandboxes(settings: Settings) -> None:
    with closing(open_store(settings)) as store:
        engine = create_engine(settings, store.instance)
    for name in await engine.names():
        await engine.remove(name)
    await engine.prune_mounts((), ())
