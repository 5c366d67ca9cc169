"""`make run`, as the README gives it."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.client import eventually
from tests.support.server import Server
from tests.testbed.first_run import images_for_providers

ROOT = Path(__file__).parents[2]
LOCAL = '[providers.local]\nwires = ["chat"]\nbase_url = "http://127.0.0.1:1/v1"\nmodels = ["small"]'


@pytest.mark.parametrize(
    ("toml", "built"),
    [
        ("", []),
        ('anthropic_api_key = "made-up"', ["claude-code"]),
        ('openai_api_key = "made-up"', ["codex", "goose"]),
        ('gemini_api_key = "made-up"', ["gemini-cli"]),
        (f'openai_api_key = "made-up"\n{LOCAL}', ["goose", "codex"]),
    ],
)
def test_it_builds_what_the_providers_can_use(tmp_path, monkeypatch, toml, built):
    for name in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY", "SECRETS_DIR"):
        monkeypatch.delenv(f"FUMEHOOD_{name}", raising=False)
    (tmp_path / "fumehood.toml").write_text(toml)
    monkeypatch.setenv("FUMEHOOD_CONFIG", str(tmp_path / "fumehood.toml"))
    assert images_for_providers() == built


class MakeRun(Server):
    """Both outputs go to one file, as they do to one terminal."""

    def start(self):
        self.environment["FUMEHOOD_CONFIG"] = str(self.folder / "fumehood.toml")  # Not the checkout's.
        command = ["make", "--assume-old=.venv/.installed", f"BIN={Path(sys.executable).parent}", "run"]
        with (self.folder / "server.log").open("a") as log:
            self.process = subprocess.Popen(command, cwd=ROOT, env=self.environment, stdout=log, stderr=log)
        return self

    def kill(self):
        self.stop()  # make passes SIGTERM on, which it cannot do with SIGKILL.


@contextmanager
def sample_of(folder, **settings):
    with MakeRun(folder, **settings) as server:
        eventually(lambda: "Still serving" in server.log or server.process.poll() is not None, 240)
        before, _, rest = server.log.partition("Sample task:")
        sample = rest.partition("Still serving")[0]
        eventually(lambda: '"event"' in server.log.partition("Still serving")[2], 10)  # The log was only held back.
        assert '"event"' not in sample
        yield before, sample


@pytest.mark.parametrize(
    ("vendor", "path", "built", "route"),
    [
        ("anthropic", "", "claude-code", "/v1/messages"),
        pytest.param("openai", "/v1", "codex, goose", "/v1/responses", marks=pytest.mark.slow),
        pytest.param("gemini", "", "gemini-cli", "/v1beta/models/", marks=pytest.mark.slow),
    ],
)
def test_one_vendors_key_is_enough(tmp_path, provider, vendor, path, built, route):
    provider.requests.clear()
    settings = {f"{vendor}_api_key": provider.api_key, f"{vendor}_base_url": provider.url + path}
    with sample_of(tmp_path, **settings) as (before, sample):
        assert f": {built}\n" in before and "scripted" not in before
        assert "uid=1000" in sample and "ended completed" in sample
        assert provider.requests and all(request.path.startswith(route) for request in provider.requests)


@pytest.mark.slow
def test_without_a_key_it_says_that_the_model_is_scripted(tmp_path):
    with sample_of(tmp_path) as (before, sample):
        assert "answers come from the scripted model" in before and "ended completed" in sample


@pytest.mark.slow
def test_a_refused_key_points_to_the_check(tmp_path, provider):
    with sample_of(tmp_path, anthropic_api_key="made-up-wrong-key", anthropic_base_url=provider.url) as (_, sample):
        assert "ended failed" in sample and "fumehood providers check" in sample
