"""fumehood serve"""

import json
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli.site import Config, configured
from orchestrator.cli.terminal import complain, say

if TYPE_CHECKING:
    from orchestrator.app.serving import Started

SAMPLE_TASK = "Run this command: `id; ls /sys/class/net`"
SAMPLE_SECONDS = 300  # The log is held back for no longer.


def serve(
    config: Config = None,
    scripted_model: Annotated[bool, typer.Option("--scripted-model", help="Use the stand-in provider.")] = False,
    sample: Annotated[bool, typer.Option("--sample", help="Run one task once the server is up.")] = False,
) -> None:
    """Run the server."""
    import uvloop

    from orchestrator.app import logs, serving
    from orchestrator.settings.source import SettingsSource

    async def greet(started: "Started") -> None:
        say(f"Fumehood is serving {started.url}" + (" with the scripted model" if scripted_model else ""))
        if started.minted_key:
            say(f"API key, shown only this once: {started.minted_key}")
        if sample:
            with logs.held():
                await _run_sample(started, min(SAMPLE_SECONDS, settings.limits.turn_seconds))
                say(f"Still serving {started.url}. Ctrl-C stops the server.\n")

    source = SettingsSource(config)
    with configured(config) as settings:
        logs.configure()
        uvloop.run(serving.serve(settings, source, scripted=scripted_model, on_start=greet))


async def _run_sample(started: "Started", seconds: int) -> None:
    import httpx

    from orchestrator.cli.client.display import Display

    say(f"\nSample task: {SAMPLE_TASK}")
    headers = {"authorization": f"Bearer {started.local_key}"}
    task = {"input": SAMPLE_TASK, "stream": True, "timeout_seconds": seconds}
    display = Display(with_text=True)
    # This process is the server, so its certificate, which may be for a public name, proves nothing here.
    async with (
        httpx.AsyncClient(headers=headers, timeout=None, trust_env=False, verify=False) as client,
        client.stream("POST", f"{started.url}/v1/responses", json=task) as reply,
    ):
        if reply.is_error:
            complain(f"The sample task was refused: {json.loads(await reply.aread())['error']['message']}")
            return
        async for line in reply.aiter_lines():
            event = json.loads(line.removeprefix("data:")) if line.startswith("data:") else {}
            display.show(event)
            match event:
                case {"response": {"status": status, "model": model, "error": error}} if status != "in_progress":
                    say(f"\nThe sample task ended {status}, on {model}." + (f" {error['message']}" if error else ""))
                    if error and error["code"] == "provider_error":
                        say("`fumehood providers check` says what to set.")
