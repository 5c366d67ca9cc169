import os
import signal
import tempfile
from contextlib import closing
from pathlib import Path

import docker
import pytest
from testcontainers.core.container import DockerContainer

from tests.testbed.engine import Engine, SetupError

pytestmark = pytest.mark.slow


@pytest.fixture
def engine():
    with Engine(Path(tempfile.mkdtemp(prefix="fh-"))) as engine:
        yield engine
    assert not engine.folder.exists()


@pytest.fixture
def sleeper(engine):
    image = os.environ["FUMEHOOD_BUILD__FROM_IMAGE"]
    with closing(docker.from_env()) as source:
        engine.copy_images(source, image)
    container = DockerContainer(image, {"environment": {"DOCKER_HOST": engine.host}}, command="sleep infinity")
    with container.with_kwargs(network_mode="none"):
        yield container.get_wrapped_container()


def state(engine, container):
    with closing(engine.client()) as client:
        return client.api.inspect_container(container.id)["State"]


def test_containers_outlive_the_daemon(engine, sleeper):
    pid = state(engine, sleeper)["Pid"]
    for end in (engine.stop, engine.kill):
        end()
        assert not engine.answers()
        engine.start()
        assert state(engine, sleeper)["Pid"] == pid


def test_starts_again_after_every_process_was_killed(engine, sleeper):
    pid = state(engine, sleeper)["Pid"]
    shim = int(Path(f"/proc/{pid}/stat").read_text().split()[3])
    engine.kill()
    os.kill(shim, signal.SIGKILL)
    os.kill(pid, signal.SIGKILL)
    (engine.folder / "dockerd.pid").write_text(str(os.getpid()))  # The number now belongs to a stranger.
    engine.start()
    assert not state(engine, sleeper)["Running"]


def test_failed_start_shows_the_log():
    with tempfile.TemporaryDirectory(prefix="fh-") as folder, pytest.raises(SetupError, match="unknown flag"):
        Engine(Path(folder), flags=("--nonesuch",)).start()
