"""fumehood images"""

import json
import signal
from collections.abc import Callable, Collection, Iterable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli.site import Config, configured
from orchestrator.cli.terminal import Failure, JsonFlag, complain, say, say_json, say_table

if TYPE_CHECKING:
    from orchestrator.checks.contract import Finding
    from orchestrator.settings.server import Settings

app = typer.Typer(help="Build and inspect the images that sandboxes run.", no_args_is_help=True)

DEFAULT_BASES = ["claude-code", "codex"]
BUILD_SECONDS = 3600

Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Print each step's output.")]


@app.command()
def build(
    bases: Annotated[list[str] | None, typer.Argument(help="Default: claude-code and codex.")] = None,
    config: Config = None,
    verbose: Verbose = False,
) -> None:
    """Build images on this machine's engine. What is up to date is left alone."""
    from orchestrator.sandbox import images
    from orchestrator.sandbox.docker_engine import connect

    with configured(config) as settings:
        _require_known(bases or (), settings.bases)
        client, progress = connect(settings.docker, BUILD_SECONDS), _progress(verbose)
        for base in bases or DEFAULT_BASES:
            profile, recipe = settings.bases[base], _recipe_name(settings, base)
            state = images.build(client, recipe, settings.build, progress, context=profile.build, tag=profile.image)
            say(f"{state.tag} is {state.status}.")


@app.command()
def check(bases: list[str], config: Config = None, as_json: JsonFlag = False) -> None:
    """Run the harness contract against each base, on the scripted model, and print what works."""
    with configured(config) as settings:
        _require_known(bases, settings.bases)
        findings = [finding for base in bases for finding in _run_contract(settings, base, quiet=as_json)]
    if as_json:
        say_json([asdict(finding) for finding in findings])
    if failed := _failures(findings):
        raise Failure(failed)


@app.command("try")
def try_version(
    base: str,
    version: Annotated[str | None, typer.Argument(help="Default: the registry's latest.")] = None,
    folder: Annotated[
        Path | None, typer.Option(help="Where its recipe is written, unless it is there. Default: ./BASE-VERSION.")
    ] = None,
    config: Config = None,
    verbose: Verbose = False,
    as_json: JsonFlag = False,
) -> None:
    """Build another version of a base's CLI beside the one in use, and run the harness contract against it."""
    from orchestrator.sandbox import image_pins, images
    from orchestrator.sandbox.docker_engine import connect

    with configured(config) as settings:
        _require_known([base], settings.bases)
        client, progress = connect(settings.docker, BUILD_SECONDS), _progress(verbose)
        pinner, recipe = image_pins.Pinner(client, settings.build, progress), _recipe_folder(settings, base)
        version = image_pins.checked_version(version or pinner.newest(recipe))
        folder = (folder or Path(f"{base}-{version}")).expanduser().absolute()
        if not folder.exists():
            pinner.copy(recipe, version, folder)
        elif image_pins.version_in(folder) != version:
            raise Failure(f"{folder} is there already, and is no recipe for version {version}. Name another --folder.")
        tag = f"fumehood-trial/{base}:{version.replace('+', '_')}"
        again = f"Its recipe is in {folder}. If a change there can mend that, make it and run this command again."
        try:
            images.build(client, base, settings.build, progress, context=folder, tag=tag)
        except images.ImageError as error:
            raise Failure(f"{error}\n{again}") from None
        candidate = settings.bases[base].model_copy(update={"image": tag, "build": folder})
        findings = _run_contract(settings.model_copy(update={"bases": {base: candidate}}), base, quiet=as_json)
    if as_json:
        say_json({"version": version, "image": tag, "folder": str(folder), "findings": list(map(asdict, findings))})
    if failed := _failures(findings):
        raise Failure(f"{failed} {settings.bases[base].image} is unchanged.\n{again}")
    (complain if as_json else say)(
        f"\n{base} {version} keeps the contract. {settings.bases[base].image} is unchanged. To adopt it, set\n\n"
        f"  [bases.{base}]\n  build = {json.dumps(str(folder), ensure_ascii=False)}\n\n"
        f"in the settings file, run `fumehood images build {base}` and restart the server.\n"
        f"`docker image rm {tag}` removes the trial's image."
    )


@app.command()
def pin(
    bases: Annotated[list[str] | None, typer.Argument(help="Default: `base` and each base that has pins.")] = None,
    config: Config = None,
) -> None:
    """Renew the hashes that images are built from. The packages that a Dockerfile names keep their versions."""
    from orchestrator.sandbox import image_pins, image_sources
    from orchestrator.sandbox.docker_engine import connect

    with configured(config) as settings:
        _require_known(bases or (), [image_sources.BASE, *settings.bases])
        if bases:
            folders = [_recipe_folder(settings, base) for base in bases]
        else:
            folders = [image_sources.folder_of(name) for name in (image_sources.BASE, *image_sources.shipped())]
            own = (profile.build for profile in settings.bases.values() if profile.build)
            folders += [folder for folder in own if (folder / image_pins.PINS).is_dir()]
        pinner = image_pins.Pinner(connect(settings.docker, BUILD_SECONDS), settings.build, _progress(False))
        for folder in dict.fromkeys(folders):
            say(f"{folder / image_pins.PINS}: {'renewed' if pinner.renew(folder) else 'unchanged'}")


@app.command()
def packages(base: str, config: Config = None, as_json: JsonFlag = False) -> None:
    """List the Debian, Python, npm and conda packages in a base's image."""
    from orchestrator.sandbox import images
    from orchestrator.sandbox.docker_engine import connect

    with configured(config) as settings:
        _require_known([base], settings.bases)
        found = images.packages(connect(settings.docker, BUILD_SECONDS), base, settings.bases[base].image)
    if as_json:
        say_json([asdict(package) for package in found])
    else:
        say_table(("SOURCE", "PACKAGE", "VERSION", "FOLDER"), ((p.source, p.name, p.version, p.folder) for p in found))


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


def _require_known(bases: Iterable[str], known: Collection[str]) -> None:
    for base in bases:
        if base not in known:
            raise Failure(f"There is no base {base}. These exist: {', '.join(known)}.")


def _recipe_name(settings: "Settings", base: str) -> str:
    from orchestrator.sandbox.image_sources import shipped

    profile = settings.bases[base]
    name = base if profile.build or base in shipped() else profile.image.removeprefix("fumehood/")
    if not profile.build and name not in shipped():
        raise Failure(f"Set bases.{base}.build to a folder with the Dockerfile of {profile.image}.")
    return name


def _recipe_folder(settings: "Settings", base: str) -> Path:
    from orchestrator.sandbox.image_sources import folder_of

    if base not in settings.bases:  # The image that all the others start from.
        return folder_of(base)
    return settings.bases[base].build or folder_of(_recipe_name(settings, base))


def _progress(verbose: bool) -> Callable[[str], None]:
    def show(line: str) -> None:
        if verbose or line.startswith("Warning: "):
            complain(line)
        elif line.startswith(("Building ", "Pinning ", "Pulling ", "Step ")):
            complain(line[:120])

    return show


def _run_contract(settings: "Settings", base: str, *, quiet: bool) -> list["Finding"]:
    from orchestrator.checks.contract import check_base

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Either way, its server and sandboxes must go.
    findings = []
    for finding in check_base(settings, base):
        findings.append(finding)
        if not quiet:
            detail = " ".join(finding.detail.split())
            say(f"{base}  {finding.behaviour:19}{finding.result}" + (f": {detail}" if detail else ""))
    return findings


def _failures(findings: Collection["Finding"]) -> str | None:
    broken = sum(finding.result == "broken" for finding in findings)
    return f"{broken} of {len(findings)} checks failed." if broken else None
