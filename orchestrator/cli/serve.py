"""fumehood serve"""

import json
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli.site import Config, configured
from orchestrator.cli.terminal import complain, say

if TYPE_CHECKING:
    from orchestrator.app.serving import Started

SAMPLE_TASK = "Run this command: `id; ls /sys/class/net`"


def serve(
    config: Config = None,
    scripted_model: Annotated[bool, typer.Option("--scripted-model", help="Use the stand-in provider.")] = False,
    sample: Annotated[bool, typer.Option("--sample", help="Run one task once the server is up.")] = False,
) -> None:
    """Run the server."""
    # httpx and structlog load these if they can, for terminal output that a server never makes: 4 MiB.
    sys.modules.update(dict.fromkeys({"rich", "pygments"} - sys.modules.keys()))  # type: ignore[arg-type]
    import uvloop

    from orchestrator.app import logs, serving

    async def greet(started: "Started") -> None:
        say(f"Fumehood is serving {started.url}" + (" with the scripted model" if scripted_model else ""))
        if started.minted_key:
            say(f"API key, shown only this once: {started.minted_key}")
        if sample:
            await _run_sample(started)

    with configured(config) as settings:
        logs.configure()
        uvloop.run(serving.serve(settings, scripted=scripted_model, on_start=greet))


async def _run_sample(started: "Started") -> None:
    import httpx

    say(f"\nSample task: {SAMPLE_TASK}")
    headers = {"authorization": f"Bearer {started.local_key}"}
    # This process is the server, so its certificate, which may be for a public name, proves nothing here.
    async with (
        httpx.AsyncClient(headers=headers, timeout=None, trust_env=False, verify=False) as client,
        client.stream("POST", f"{started.url}/v1/responses", json={"input": SAMPLE_TASK, "stream": True}) as reply,
    ):
        if reply.is_error:
            complain(f"The sample task was refused: {json.loads(await reply.aread())['error']['message']}")
            return
        async for line in reply.aiter_lines():
            match json.loads(line.removeprefix("data:")) if line.startswith("data:") else None:
                case {"type": "response.output_text.delta", "delta": text}:
                    say(text, end="")
                case {"type": "response.function_call_arguments.done", "name": name, "arguments": arguments}:
                    say(f"[{name} in the sandbox] {arguments}")
                case {"response": {"status": status, "error": error}} if status != "in_progress":
                    say(f"\n\nThe sample task ended {status}." + (f" {error['message']}" if error else ""))
    say(f"Still serving {started.url}. Ctrl-C stops the server.")
