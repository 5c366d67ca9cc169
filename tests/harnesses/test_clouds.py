"""Real CLIs on stand-ins for the three clouds, whose tokens expire in the middle of turns."""

import json
from contextlib import contextmanager

import pytest

from orchestrator.app.scripted import OWN_MODELS
from orchestrator.checks.contract import check_base
from orchestrator.settings.server import Settings
from tests.support import manual
from tests.support.client import text_of
from tests.support.clouds.aws import Bedrock
from tests.support.clouds.front import SEALED, no_ambient_credentials
from tests.support.clouds.google import Vertex
from tests.support.clouds.microsoft import Azure
from tests.support.server import Server

slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def sealed(monkeypatch, tmp_path):
    no_ambient_credentials(monkeypatch, tmp_path)


@pytest.mark.parametrize(
    ("kind", "base", "model"),
    [
        (Bedrock, "claude-code", "claude-sonnet-4-6"),
        pytest.param(Bedrock, "claude-code", "claude-opus-5-6", marks=slow),
        pytest.param(Vertex, "claude-code", "claude-opus-5-6", marks=slow),
        pytest.param(Vertex, "gemini-cli", "gemini-3.8-flash", marks=slow),
        pytest.param(Azure, "codex", "gpt-6.2-sol", marks=slow),
        pytest.param(Azure, "goose", "gpt-5.5", marks=slow),
    ],
)
def test_a_turn_outlives_its_token_and_no_secret_is_kept(tmp_path, kind, base, model):
    with kind(tmp_path, [model], expire_every=1) as front:
        server = Server(tmp_path, providers=json.dumps({"cloud": front.settings()}), gateway__ca_file=front.ca_file)
        server.arguments = []  # No scripted model of its own.
        server.environment |= SEALED
        with server, server.client() as client:
            response = client.run("run echo made-it-$((6 * 7)); env", harness=client.ready_made(base))
            kept = b"".join(path.read_bytes() for path in server.data.rglob("*") if path.is_file())
            seen = json.dumps(response) + server.log + kept.decode(errors="replace")
    assert response["status"] == "completed" and "made-it-42" in text_of(response)
    assert (response["model"], front.expired_calls, front.token_requests) == (model, 1, 2)
    # One refusal is the token's. Any other would mean that the CLI or the gateway had to give up a feature.
    assert len([call for call in front.calls if call.status != 200]) == 1
    assert [secret for secret in front.secrets() if secret in seen] == []


@slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize(
    ("kind", "base", "model"),
    [
        (Bedrock, "claude-code", "claude-opus-5-6"),
        (Vertex, "claude-code", "claude-sonnet-4-6"),
        (Azure, "codex", "gpt-6.2-sol"),
    ],
)
def test_the_harness_contract(tmp_path, kind, base, model):
    front = kind(tmp_path, [], expire_every=3)

    @contextmanager
    def fronts(settings):
        served = (provider.serves(settings.bases[base].wire) for provider in settings.all_providers().values())
        front.serve([*(model for models in served for model in models), *OWN_MODELS])
        with front:
            yield {"cloud": front.provider()}

    settings = Settings(bases={base: {"default_model": model}})
    trusting = settings.model_copy(update={"gateway": settings.gateway.model_copy(update={"ca_file": front.ca_file})})
    findings = []
    for finding in check_base(trusting, base, fronts):
        findings.append(finding)
        print(finding)

    assert [finding for finding in findings if finding.result == "broken"] == []
    assert {finding.behaviour for finding in findings} == {
        row[0] for row in manual.table("harnesses.md", "The contract")
    }
    assert front.expired_calls >= 5
    print(f"{len(findings)} behaviours, {len(front.calls)} calls, {front.expired_calls} with an expired token")
