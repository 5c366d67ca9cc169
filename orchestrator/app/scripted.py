"""The scripted model in place of every provider. The gateway reaches it as it would a real one."""

import secrets
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import get_args

from pydantic import SecretStr

from orchestrator.app.listening import listening
from orchestrator.scripted_model import create_app
from orchestrator.settings.providers import Model, Provider
from orchestrator.settings.section import Wire
from orchestrator.settings.server import Settings

OWN_MODELS = (
    Model(name="scripted"),
    Model(name="scripted-small", context_window=64_000, max_output_tokens=8000),
    Model(name="mistral-scripted"),  # It refuses the fields that Mistral's API does.
)


@asynccontextmanager
async def scripted_providers(settings: Settings) -> AsyncIterator[dict[str, Provider]]:
    """It answers under every configured model's name too, so that clients need no change."""
    key = secrets.token_hex(16)
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    real = settings.all_providers().values()
    models = [_as_scripted(model) for provider in real for model in provider.models] + [*OWN_MODELS]
    async with listening(create_app(api_key=key, pace=settings.scripted_pace, models=models), listener):
        yield {
            f"scripted {wire}": Provider(
                wires=(wire,),
                base_url=f"{url}/v1" if wire in ("responses", "chat") else url,
                models=(
                    *(_as_scripted(model) for provider in real for model in provider.serves(wire)),
                    *OWN_MODELS,
                ),
                api_key=SecretStr(key),
            )
            for wire in get_args(Wire)
        }


def _as_scripted(model: Model) -> Model:
    return model.model_copy(update={"id": None, "wires": None})
