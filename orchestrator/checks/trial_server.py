"""A server of its own for a check: the operator's engine and images, the scripted model, and no real key or data."""

import asyncio
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx

from orchestrator.sandbox.engines import create_engine
from orchestrator.settings.server import Settings, SettingsError
from orchestrator.settings.storage import StorageSettings
from orchestrator.store.site import LOCAL_CLIENT, open_store

START_SECONDS = 120
_KEPT = {"bases", "docker", "kubernetes", "sandbox", "anthropic_models", "openai_models", "gemini_models"}


@contextmanager
def trial_server(settings: Settings, **changes: Any) -> Iterator[httpx.Client]:
    """Yields a client of its tenant `default`. `changes` are further settings, as JSON values."""
    with TemporaryDirectory(prefix="fumehood-check-") as name:
        folder = Path(name)
        # Only the names of the operator's models: a CLI behaves differently from one name to the next.
        providers = {
            name: provider.model_dump(mode="json", include={"wires", "models"}) | {"base_url": "http://unused.invalid"}
            for name, provider in settings.providers.items()
        }
        chosen = settings.model_dump(mode="json", include=_KEPT, exclude_none=True) | {"providers": providers}
        chosen |= {"data_dir": str(folder / "data"), "port": 0, "scripted_pace": 0, "pool": {"size": 0}} | changes
        environment = {key: value for key, value in os.environ.items() if not key.upper().startswith("FUMEHOOD_")}
        for key, value in chosen.items():
            environment[f"FUMEHOOD_{key.upper()}"] = value if isinstance(value, str) else json.dumps(value)
        with (folder / "log").open("w") as log:
            command = [sys.executable, "-m", "orchestrator.cli", "serve", "--scripted-model"]
            process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        try:
            with _client(process, folder) as client:
                yield client
        finally:
            process.kill()
            process.wait()
            own = settings.model_copy(update={"data_dir": folder / "data", "storage": StorageSettings()})
            asyncio.run(_remove_sandboxes(own))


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
    await engine.prune_mounts(())
