"""`fumehood images try`, with the real packages."""

import json
import re
import uuid
from contextlib import closing, suppress

import docker
import pytest
from docker.errors import ImageNotFound

from tests.support.client import tool_output
from tests.support.server import Server

OTHER = "1.50.0"  # A version of goose that is not the pinned one.


@pytest.fixture
def engine():
    with closing(docker.from_env()) as client:
        yield client


@pytest.fixture
def name(engine):
    """Of a base of the test's own."""
    name = f"test-{uuid.uuid4().hex[:12]}"
    yield name
    for tag in (f"fumehood/{name}", *(f"fumehood-trial/{name}:{version}" for version in (OTHER, "7.0.0"))):
        with suppress(ImageNotFound):
            engine.images.remove(tag)


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_another_version_is_tried_and_then_adopted_as_told(tmp_path, engine, name):
    in_use, toml = engine.images.get("fumehood/goose").id, f'[bases.{name}]\nextends = "goose"\n'
    done = Server(tmp_path, toml=toml).command("images", "try", name, OTHER, timeout=1500)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"changed prompt +works", done.stdout)
    assert engine.images.get("fumehood/goose").id == in_use

    server = Server(tmp_path, toml=toml + re.search(r"build = .*", done.stdout)[0])
    server.command(*re.search(r"run `fumehood (.*?)`", done.stdout)[1].split(), check=True)
    with server, server.client() as client:
        assert OTHER in tool_output(client.run("run goose --version", harness=client.new_harness(name)))


@pytest.mark.slow
def test_the_latest_version_fails_and_its_recipe_can_be_mended(tmp_path, name):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/Dockerfile").write_text(
        "FROM fumehood/base:tools\nARG VERSION=6.0.0\nCOPY pins /usr/local/share/fumehood/pins\n"
        "RUN pinned unpack /opt/x is-number@$VERSION; grep -q 6.0.0 /opt/x/package.json\n"
    )
    server = Server(tmp_path, toml=f'[bases.{name}]\nextends = "goose"\nbuild = "own"')
    done, recipe = server.command("images", "try", name), tmp_path / f"{name}-7.0.0/Dockerfile"
    assert done.returncode == 1 and f"Its recipe is in {recipe.parent}" in done.stderr

    recipe.write_text(recipe.read_text().replace("grep -q 6.0.0", "grep -q 7.0.0"))
    done = server.command("images", "try", name, "--json")  # It builds now, but holds no CLI.
    report = json.loads(done.stdout)
    assert (done.returncode, report["version"], report["findings"][-1]["result"]) == (1, "7.0.0", "broken")
    assert "adopt" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["1.0; reboot"], "is not a version"),
        ([OTHER, "--folder", "."], "is there already"),
        pytest.param(["1.50.999"], "has no @aaif/goose-binary-linux-x64@1.50.999", marks=pytest.mark.slow),
    ],
)
def test_mistakes_are_named_and_leave_nothing(tmp_path, arguments, message):
    done = Server(tmp_path).command("images", "try", "goose", *arguments)
    assert done.returncode == 1 and message in done.stderr
    assert not list(tmp_path.glob("goose*"))
