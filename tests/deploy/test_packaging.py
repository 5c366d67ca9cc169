import json
import os
import secrets
import sys
from contextlib import closing, suppress

import docker
import pytest
from docker.errors import ImageNotFound

from tests.deploy.support import BASE, copy_checkout, run
from tests.support import server as servers

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]


def wheel(source):
    run(sys.executable, "-m", "build", "--no-isolation", source)  # By way of the source archive.
    [built] = (source / "dist").glob("*.whl")
    return str(built)


def commit_all(folder):
    git = ("git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com")
    run(*git, "init")
    run(*git, "add", ".")
    run(*git, "commit", "--no-gpg-sign", "--message", "Snapshot")


def git_url(source):
    commit_all(source)
    return f"git+{source.as_uri()}"


@pytest.fixture
def own_tag():
    tag = f"fumehood-test/packaged-{secrets.token_hex(4)}"
    yield tag
    with closing(docker.from_env()) as engine, suppress(ImageNotFound):
        engine.images.remove(tag)


@pytest.mark.parametrize("package", [wheel, git_url])
def test_an_installed_copy_builds_images_and_runs_a_repository_task(package, tmp_path, own_tag, monkeypatch):
    requirement = package(copy_checkout(tmp_path / "source"))
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    run(tmp_path / "venv/bin/pip", "install", "--no-compile", requirement, cwd=tmp_path)
    (tmp_path / "source").rename(tmp_path / "gone")
    installed = tmp_path / "venv/bin/fumehood"
    monkeypatch.setattr(servers, "FUMEHOOD", str(installed))

    # Digests of every file that the images are built from: had the package lost one, they would differ.
    digests = (
        "from orchestrator.sandbox.image_sources import *;"
        "print(agent_version(), {name: recipe_version(name) for name in shipped()})"
    )
    elsewhere = {"cwd": tmp_path, "env": {"PATH": os.environ["PATH"]}}
    assert run(installed.with_name("python"), "-c", digests, **elsewhere) == run(sys.executable, "-c", digests)

    server = servers.Server(tmp_path / "site", toml=f'[bases.{BASE}]\nimage = "{own_tag}"')

    def status():
        states = json.loads(server.command("images", "list", "--json", check=True).stdout)
        return next(state["status"] for state in states if state["tag"] == own_tag)

    assert status() == "missing"
    built = server.command("images", "build", BASE)
    assert built.returncode == 0, built.stderr
    assert status() == "ready"
    held = json.loads(server.command("images", "packages", BASE, "--json", check=True).stdout)
    assert {each["source"] for each in held} == {"conda", "debian", "npm", "python"}

    project = tmp_path / "project"
    project.mkdir()
    (project / "notes.txt").write_text("first\n")
    commit_all(project)
    with server, server.client() as client:
        options = ("--repo", project, "--apply", "--check", "grep -q uid notes.txt", "--json")
        done = server.command("run", *options, "Run this command: `echo uid $(id -u) >> notes.txt`")
        assert done.returncode == 0, done.stderr
        assert (project / "notes.txt").read_text() == "first\nuid 1000\n"
        assert own_tag + ":latest" in server.container_of(json.loads(done.stdout)).image.tags
        assert client.get("/").headers["content-type"].startswith("text/html")  # The console's files came too.
