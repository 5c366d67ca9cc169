"""python -m tests.testbed [all | run | stop | IMAGE...]

Finds or starts an engine, builds the images, and writes .testbed/env. `stop` stops the private engine.
`run` builds only what the providers in the settings can use, and then serves.
"""

import fcntl
import os
import shlex
import ssl
import sys
import tempfile
from pathlib import Path

import docker
from docker.errors import APIError

from orchestrator.sandbox import images
from orchestrator.settings import docker_host
from orchestrator.settings.build import BuildSettings
from orchestrator.settings.server import SettingsError
from tests.testbed import USUAL_IMAGES, debian, first_run
from tests.testbed.engine import Engine, SetupError, answers

ENV_FILE = Path(__file__).parents[2] / ".testbed" / "env"
# Outside the checkout, so that every clone shares its images. On the machine's network, so that builds can download.
PRIVATE = Engine(Path("/var/lib/fumehood-testbed"), prefix=())


def find_engine():
    """The DOCKER_* variables of an engine that answers, or None."""
    try:
        host, certificates = docker_host.find()
    except ValueError as error:
        raise SetupError(f"No engine can be chosen: {error}.") from None
    tls = {"DOCKER_TLS_VERIFY": "1", "DOCKER_CERT_PATH": str(certificates)} if certificates else {}
    candidates = [{**tls, "DOCKER_HOST": host}]
    candidates += [{"DOCKER_HOST": PRIVATE.host}, {"DOCKER_HOST": f"unix://{docker_host.SYSTEM_SOCKET}"}]
    return next(filter(answers, candidates), None)


def start_engine():
    if not debian.can_install():
        raise SetupError(
            "No Docker engine answers. Install and start Docker (https://docs.docker.com/get-docker/), check that "
            "`docker info` works for your user, and try again. For Podman, run `systemctl --user start "
            "podman.socket`. To use an engine elsewhere, set DOCKER_HOST."
        )
    debian.announce(
        f"No Docker engine answers. Starting a private one in {PRIVATE.folder}, after installing what it needs "
        "with apt. `make testbed-stop` stops it."
    )
    debian.install_engine()
    if found := find_engine():  # Under systemd, installing Docker starts it.
        return found
    PRIVATE.start()
    PRIVATE.remove_containers()  # Left by runs that were killed.
    return {"DOCKER_HOST": PRIVATE.host}


def stop_engine():
    if not PRIVATE.answers():
        print("The private engine is not running.")
        return
    PRIVATE.remove_containers()
    PRIVATE.stop()
    print(f"Stopped the private engine. Its images stay in {PRIVATE.folder}.")


def operating_system(client, private):
    usual = BuildSettings().from_image
    for tag in (debian.OS_IMAGE, usual):
        if client.api.images(tag):
            return tag
    if not private:
        try:
            print(f"Pulling {usual}", flush=True)
            client.images.pull(usual)
            return usual
        except APIError as error:
            if not debian.can_install():
                raise SetupError(f"Could not pull {usual}: {error.explanation}") from error
            debian.announce(f"Could not pull {usual}. Building it from packages, after installing mmdebstrap with apt.")
    debian.build_os_image(client)
    return debian.OS_IMAGE


def build_settings(client, private):
    """What suits this engine and machine, except where FUMEHOOD_BUILD__* says otherwise."""
    given = {name: os.environ.get(f"FUMEHOOD_BUILD__{name.upper()}") for name in BuildSettings.model_fields}
    if given["from_image"] == debian.OS_IMAGE:  # From an earlier .testbed/env; it may have to be built again.
        given["from_image"] = None
    has_bridge = any(network["Name"] == "bridge" for network in client.api.networks())
    return BuildSettings(
        from_image=given["from_image"] or operating_system(client, private),
        network=given["network"] or (None if has_bridge else "host"),
        ca_bundle=given["ca_bundle"] or ssl.get_default_verify_paths().cafile,
    )


def write_env(engine, settings):
    build = {f"FUMEHOOD_BUILD__{name.upper()}": str(value) for name, value in settings if value}
    # Its reaper is an image from a registry. Tests remove their own containers.
    variables = {**engine, **build, "TESTCONTAINERS_RYUK_DISABLED": "true"}
    ENV_FILE.parent.mkdir(exist_ok=True)
    draft = ENV_FILE.with_suffix(".new")
    draft.write_text("".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items()))
    draft.replace(ENV_FILE)
    return variables


def show_step(line):
    if line.startswith(("Building fumehood/", "Pulling ")):
        print(line, flush=True)


def set_up(names):
    """Returns the variables of .testbed/env."""
    engine = find_engine() or start_engine()
    client = docker.from_env(environment=engine, timeout=600)
    settings = build_settings(client, private=engine["DOCKER_HOST"] == PRIVATE.host)
    variables = write_env(engine, settings)
    for name in (images.BASE, *names):
        images.build(client, name, settings, show_step)
    print(f"Ready on {engine['DOCKER_HOST']}: {', '.join(names)}", flush=True)
    return variables


def run():
    names = first_run.images_for_providers()
    variables = set_up(names or USUAL_IMAGES)
    first_run.serve(variables, scripted=not names)


def main(arguments):
    # One set-up at a time, whichever clone it runs from.
    with Path(tempfile.gettempdir(), f"fumehood-testbed-{os.getuid()}.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if arguments == ["stop"]:
            stop_engine()
        elif arguments == ["run"]:
            run()  # The lock goes when the server takes this process's place.
        else:
            set_up(images.shipped() if arguments == ["all"] else arguments or USUAL_IMAGES)


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except (SetupError, SettingsError, images.ImageError) as error:
        sys.exit(str(error))
