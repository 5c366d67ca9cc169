"""fumehood doctor"""

from dataclasses import asdict
from typing import Annotated

import typer

from orchestrator.cli.site import Config, configured
from orchestrator.cli.terminal import Failure, JsonFlag, say, say_json

app = typer.Typer()


@app.command()
def doctor(
    base: Annotated[str | None, typer.Option(help="The base whose image to use. Default: the first one built.")] = None,
    config: Config = None,
    as_json: JsonFlag = False,
) -> None:
    """Start sandboxes on your engine, and check each promise from inside."""
    import asyncio

    from orchestrator.app import logs
    from orchestrator.checks.doctor import Finding, examine

    findings: list[Finding] = []

    async def report() -> None:
        async for finding in examine(settings, base):
            findings.append(finding)
            if not as_json:
                say(f"{finding.result:<8} {finding.check:<13} {finding.text}")
                if finding.advice:
                    say(f"{'':<22} {finding.advice}")

    with configured(config) as settings:
        if base and base not in settings.bases:
            raise Failure(f"There is no base {base}. Choose one of {', '.join(settings.bases)}.")
        logs.configure()
        asyncio.run(report())
    if as_json:
        say_json(list(map(asdict, findings)))
    if failed := [finding.check for finding in findings if finding.result == "failed"]:
        raise Failure(f"Failed: {', '.join(failed)}.")
