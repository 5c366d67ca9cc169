"""The manual's recipes for a base of one's own, followed word for word, and what the server says of an old image."""

import io
import re
import shlex
import uuid
from contextlib import closing, suppress

import docker
import pytest
from docker.errors import ImageNotFound

from orchestrator.sandbox import image_sources
from tests.support import manual
from tests.support.client import text_of
from tests.support.server import Server


@pytest.fixture
def engine():
    with closing(docker.from_env()) as client:
        yield client


@pytest.fixture
def follow(tmp_path, engine):
    built = []

    def follow(page, heading, lacks=()):
        blocks = manual.blocks(page, heading)
        dockerfile = tmp_path / re.search(r"Write `(\S+/Dockerfile)`", manual.section(page, heading))[1]
        dockerfile.parent.mkdir()
        dockerfile.write_text(blocks["dockerfile"])
        built.append(f"fumehood/{dockerfile.parent.name}")
        server = Server(tmp_path, toml=blocks["toml"])
        for line in blocks["sh"].splitlines():
            done = server.command(*shlex.split(line.removeprefix("fumehood ")), timeout=1200)
            assert done.returncode == 0, done.stdout + done.stderr
        assert [line.split("  ")[1] for line in done.stdout.splitlines() if "unsupported" in line] == list(lacks)
        return server

    yield follow
    for tag in built:
        with suppress(ImageNotFound):
            engine.images.remove(tag)


@pytest.mark.slow
@pytest.mark.timeout(2400)
def test_adding_a_program_to_codex(follow):
    task = "run sqlite3 :memory: '.exit 42'; echo status=$?"
    with follow("images.md", "Your own image") as server, server.client() as client:
        assert "status=42" in text_of(client.run(task, harness=client.new_harness("codex-sqlite")))
        assert "status=127" in text_of(client.run(task, harness=client.new_harness("codex")))


@pytest.mark.slow
@pytest.mark.timeout(2400)
def test_adding_pi(follow):
    with follow("harnesses.md", "Your own ACP CLI", ["ignored rules"]) as server, server.client() as client:
        assert "1.11.0" in text_of(client.run("run pi --version", harness=client.new_harness("pi")))


@pytest.mark.slow
def test_adding_a_command(follow):
    with follow("any-cli.md", "A command of your own") as server, server.client() as client:
        first = client.run("say mark-one", harness=client.new_harness("ask"))
        assert text_of(first) == "mark-one" == text_of(client.run("find mark-", after=first))


@pytest.mark.slow
def test_what_the_image_kept_of_codex_is_not_used_for_another_codex(engine, start_server):
    wrapper = """#!/bin/sh\\necho "$1" >> /tmp/started; exec /opt/codex/vendor/*/bin/codex "$@"\\n"""
    replace = f"rm /usr/local/bin/codex && printf '{wrapper}' > /usr/local/bin/codex && chmod 755 /usr/local/bin/codex"
    dockerfile, tag = f"FROM fumehood/codex\nUSER 0\nRUN {replace}", f"fumehood-test/{uuid.uuid4().hex}"
    engine.images.build(fileobj=io.BytesIO(dockerfile.encode()), tag=tag, rm=True, network_mode="none")
    try:
        with start_server(f'[bases.codex]\nimage = "{tag}"').client() as client:
            started = text_of(client.run("run cat /tmp/started", harness=client.ready_made("codex")))
        assert started.split() == ["debug", "app-server"]
    finally:
        engine.images.remove(tag, force=True)


@pytest.mark.slow
def test_image_of_another_release_is_reported_at_start(engine, start_server, tmp_path):
    (tmp_path / "Dockerfile").write_text("FROM fumehood/goose:tools")
    tag = f"fumehood-test/{uuid.uuid4().hex}"
    labels = {
        "old-agent": "fumehood.agent.version=0",
        "old-cli": f"fumehood.cli.version=0.1 fumehood.recipe=goose@0 fumehood.agent.version={uuid.uuid4().hex}",
    }
    try:
        for name, label in labels.items():
            dockerfile = f"FROM fumehood/goose\nLABEL {label} test={tag}"
            engine.images.build(fileobj=io.BytesIO(dockerfile.encode()), tag=f"{tag}:{name}", rm=True)
        table = f'extends = "goose"\nbuild = "{tmp_path}"\n'
        server = start_server("".join(f'[bases.{name}]\n{table}image = "{tag}:{name}"\n' for name in labels))
        said = {n: line for n in labels for line in server.log.splitlines() if f"`fumehood images build {n}`" in line}
        assert "another version of the sandbox agent" in said["old-agent"]
        assert f"goose 0.1, and this release is made for {image_sources.cli_version('goose')}" in said["old-cli"]

        assert server.command("images", "build", "old-cli").returncode == 0
        assert engine.images.get(f"{tag}:old-cli").labels["fumehood.cli.version"] == image_sources.cli_version("goose")
    finally:
        for name in labels:
            with suppress(ImageNotFound):
                engine.images.remove(f"{tag}:{name}")
