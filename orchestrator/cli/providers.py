"""fumehood providers"""

import signal
from collections.abc import Collection, Iterable
from dataclasses import asdict
from typing import Annotated

import typer

from orchestrator.cli.site import Config, configured
from orchestrator.cli.terminal import Failure, JsonFlag, complain, say, say_json

app = typer.Typer(help="Try the model providers in the settings.", no_args_is_help=True)


@app.command()
def check(
    providers: Annotated[list[str] | None, typer.Argument(help="Default: all that have a key or need none.")] = None,
    base: Annotated[list[str] | None, typer.Option(help="Repeatable. Default: all that are built.")] = None,
    model: Annotated[list[str] | None, typer.Option(help="Repeatable. Default: each base's own.")] = None,
    tenant: Annotated[str, typer.Option(help="Whose provider keys to use.")] = "default",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the tasks and their bound, and run none.")] = False,
    config: Config = None,
    as_json: JsonFlag = False,
) -> None:
    """Run one small task with a tool call on each provider and base. It spends real tokens."""
    from orchestrator.checks import providers as checks

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Either way, its server and sandboxes must go.
    tell = complain if as_json else say
    findings: list[checks.Finding] = []

    def report(found: Iterable[checks.Finding]) -> None:
        for finding in found:
            findings.append(finding)
            if not as_json:
                subject = ", ".join(filter(None, (finding.provider, finding.base, finding.model)))
                tokens = finding.input_tokens + finding.output_tokens
                spent = f" [{_some(finding.calls, 'call')}, {_some(tokens, 'token')}]" if finding.calls else ""
                say(f"{finding.result:<8} {subject}" + (f": {finding.text}" if finding.text else "") + spent)
                if finding.advice:
                    say(f"{'':<8} {finding.advice}")

    with configured(config) as settings:
        _require_known("provider", providers or (), settings.all_providers())
        _require_known("base", base or (), settings.bases)
        _require_known("tenant", [tenant], settings.tenants)
        choice = checks.Choice(providers or (), base or (), list(dict.fromkeys(model or ())), tenant)
        tasks, known = checks.plan(settings, choice)
        if count := len(tasks):
            tell(
                f"This {'would run' if dry_run else 'runs'} {_some(count, 'task')}: about {count * checks.USUAL_CALLS} "
                f"model calls, and at most {count * checks.TOKENS:,} tokens, of which {count * checks.OUTPUT_TOKENS:,} "
                "may be output."
            )
        report(known)
        if dry_run:
            report(checks.Finding(task.name, task.base, task.model, "planned") for task in tasks)
        elif tasks:
            try:
                report(checks.run(settings, tasks, tenant))
            except KeyboardInterrupt:
                tell("Stopped. What the last task spent is not counted.")
                raise
            finally:
                calls, inputs, outputs = (
                    sum(getattr(each, key) for each in findings) for key in ("calls", "input_tokens", "output_tokens")
                )
                tell(f"Spent: {_some(calls, 'model call')}, {inputs:,} input and {outputs:,} output tokens.")
    if as_json:
        say_json([asdict(finding) for finding in findings])
    if failed := [finding.provider for finding in findings if finding.result == "failed"]:
        raise Failure(f"Failed: {', '.join(dict.fromkeys(failed))}.")
    if not tasks:
        raise Failure("No provider could be tried.")


def _some(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'' if count == 1 else 's'}"


def _require_known(kind: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            raise Failure(f"There is no {kind} {name}. These exist: {', '.join(known)}.")
