"""fumehood images"""

import signal
from collections.abc import Collection, Iterable
from dataclasses import asdict
from typing import Annotated

import typer

from orchestrator.cli.site import Config, configured
from orchestrator.cli.terminal import Failure, JsonFlag, complain, say, say_json, say_table

app = typer.Typer(help="Build and inspect the images that sandboxes run.", no_args_is_help=True)

DEFAULT_BASES = ["claude-code", "codex"]
BUILD_SECONDS = 3600


@app.command()
def build(
    bases: Annotated[list[str] | None, typer.Argument(help="Default: claude-code and codex.")] = None,
    config: Config = None,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Print each step's output.")] = False,
) -> None:
    """Build images on this machine's engine. What is up to date is left alone."""
    from orchestrator.sandbox import images
    from orchestrator.sandbox.docker_engine import connect

    def progress(line: str) -> None:
        if verbose or line.startswith(("Building ", "Pulling ", "Step ")):
            complain(line if verbose else line[:120])

    with configured(config) as settings:
        _require_known(bases or (), settings.bases)
        client = connect(settings.docker, BUILD_SECONDS)
        for base in bases or DEFAULT_BASES:
            profile = settings.bases[base]
            recipe = base if profile.build or base in images.shipped() else profile.image.removeprefix("fumehood/")
            if not profile.build and recipe not in images.shipped():
                raise Failure(f"Set bases.{base}.build to a folder with the Dockerfile of {profile.image}.")
            state = images.build(client, recipe, settings.build, progress, context=profile.build, tag=profile.image)
            say(f"{state.tag} is {state.status}.")


@app.command()
def check(bases: list[str], config: Config = None, as_json: JsonFlag = False) -> None:
    """Run the harness contract against each base, on the scripted model, and print what works."""
    from orchestrator.checks.contract import check_base

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Either way, its server and sandboxes must go.
    findings = []
    with configured(config) as settings:
        _require_known(bases, settings.bases)
        for base in bases:
            for finding in check_base(settings, base):
                findings.append(finding)
                if not as_json:
                    detail = " ".join(finding.detail.split())
                    say(f"{base}  {finding.behaviour:19}{finding.result}" + (f": {detail}" if detail else ""))
    if as_json:
        say_json([asdict(finding) for finding in findings])
    if broken := sum(finding.result == "broken" for finding in findings):
        raise Failure(f"{broken} of {len(findings)} checks failed.")


def _require_known(bases: Iterable[str], known: Collection[str]) -> None:
    for base in bases:
        if base not in known:
            raise Failure(f"There is no base {base}. These exist: {', '.join(known)}.")


@app.command("list")
def list_images(config: Config = None, as_json: JsonFlag = False) -> None:
    """Show each base's image, and whether it is fit to run."""
    from orchestrator.sandbox import images
    from orchestrator.sandbox.docker_engine import connect

    with configured(config) as settings:
        client = connect(settings.docker)
        states = [images.inspect(client, base, profile.image) for base, profile in settings.bases.items()]
    if as_json:
        say_json([asdict(state) for state in states])
        return
    say_table(
        ("BASE", "IMAGE", "STATUS", "CLI", "SIZE", "TO MEND"),
        (
            (
                s.name,
                s.tag,
                s.status,
                s.cli_version or "",
                f"{s.size / 2**20:.0f} MiB" if s.size else "",
                (s.reason and f"fumehood images build {s.name}") or "",
            )
            for s in states
        ),
    )
