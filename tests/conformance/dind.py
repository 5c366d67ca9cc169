"""python -m tests.conformance.dind, which `make conformance-dind` calls."""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import docker
from docker.errors import BuildError
from testcontainers.core.container import DockerContainer

from orchestrator.sandbox import images
from orchestrator.settings.server import Settings
from tests.conformance import suite
from tests.conformance.reports import Check
from tests.conformance.target import scripted_server
from tests.conftest import BASES
from tests.support.client import eventually
from tests.testbed.engine import answers
from tests.testbed.transfer import copy_images

ROOT = Path(__file__).parents[2]
ENGINE_IMAGE = "fumehood-testbed/engine"
LABEL = "fumehood.conformance"  # Its value is the job's process id.
# What compose.yaml gives its engine.
_PRIVILEGES = {
    "cap_add": ["SYS_ADMIN", "NET_ADMIN"],
    "security_opt": ["seccomp=unconfined", "apparmor=unconfined"],
    "cgroupns": "private",
}


def build_images(outer, bases):
    settings = Settings().build
    print("Building what is not up to date", flush=True)
    try:
        for base in bases:
            images.build(outer, base, settings, lambda line: None)
        context, arguments = str(ROOT / "deploy/compose/engine"), {"FROM_IMAGE": settings.from_image}
        outer.images.build(
            path=context, tag=ENGINE_IMAGE, buildargs=arguments, network_mode=settings.network, forcerm=True, rm=True
        )
    except (images.ImageError, BuildError) as error:
        sys.exit(str(error))


@contextmanager
def engine_in_a_container():
    """Yields its DOCKER_HOST: a socket in a private folder, as a TCP port would be open to every local user."""
    with tempfile.TemporaryDirectory(prefix="fh-") as private:
        sockets = Path(private, "engine")
        sockets.mkdir()
        host = f"unix://{sockets}/docker.sock"
        container = DockerContainer(ENGINE_IMAGE, command=f"--group {os.getgid()}")
        container.with_volume_mapping(sockets, "/run/engine", "rw")
        container.with_kwargs(network_mode="none", labels={LABEL: str(os.getpid())}, **_PRIVILEGES)
        with container:  # Leaving removes it with its volume, and so every image and sandbox inside.
            running = container.get_wrapped_container()
            eventually(lambda: answers({"DOCKER_HOST": host}) or running.reload() or running.status == "exited", 120)
            if running.status == "exited":
                sys.exit(f"The engine did not start:\n{running.logs(tail=20).decode()}")
            yield host


def protocol_tests(options, server, base):
    junit = (options.reports / f"protocol-{base}.xml").absolute()
    junit.unlink(missing_ok=True)
    target = [f"--server-url={server.url}", f"--server-key={server.key}", f"--base={base}"]
    command = [sys.executable, "-m", "pytest", "-q", "tests/protocol", *target, f"--junitxml={junit}"]
    print(f"Running the protocol tests on {base}", flush=True)
    if status := subprocess.run([*command, *options.pytest_arguments], cwd=ROOT).returncode:
        return Check("tests/protocol", "Our protocol tests", "failed", f"pytest exited with {status}")
    return Check("tests/protocol", "Our protocol tests", "passed")


def main():
    parser = suite.common_options("make conformance-dind ARGS=", "Tests each base on an engine in a container.")
    parser.add_argument("pytest_arguments", nargs="*", metavar="-- ARGUMENT", help="for pytest, such as -k stream")
    options = parser.parse_args()
    with ExitStack() as stack:
        outer = stack.enter_context(closing(docker.from_env(timeout=900)))
        bases = sorted({*options.bases, *BASES})  # Our protocol tests use these too, whichever is under test.
        build_images(outer, bases)
        host = stack.enter_context(engine_in_a_container())
        print("Loading the images into the inner engine", flush=True)
        with closing(docker.DockerClient(host, timeout=900)) as inner:
            copy_images(outer, inner, *map(images.default_tag, bases))
        fixture_port = stack.enter_context(suite.mcp_fixture(options.suite))
        server = stack.enter_context(scripted_server(options.reports, fixture_port, host))
        client = stack.enter_context(server.client())
        results = {
            base: [*suite.run(options, client, server.key, base, fixture_port), protocol_tests(options, server, base)]
            for base in options.bases
        }
    return suite.conclude(options, results)


if __name__ == "__main__":
    suite.run_to_the_end(main)
