"""What a CLI asks of a model besides the conversation goes to a model that the gateway serves."""

import json

import pytest

from orchestrator.settings.bases import shipped_profiles
from orchestrator.settings.providers import Model
from tests.support.client import text_of
from tests.support.provider import ScriptedProvider
from tests.support.server import Server

# They have the same limits, so nothing but a side call's model is a reason to start a CLI again.
USUAL, CHOSEN, HELPER = (Model(name=name, context_window=64_000) for name in ("usual", "chosen", "helper"))
TASK = {"description": "job", "prompt": "say side-job"}
SUBAGENTS = {
    "claude-code": ("Agent", TASK | {"model": "fable"}),
    "cline": ("spawn_agent", {"systemPrompt": "Work.", "task": TASK["prompt"]}),
    "codex": ("spawn_agent", {"message": TASK["prompt"]}),
    "copilot": ("task", TASK | {"name": "job", "agent_type": "explore", "mode": "sync"}),
    "gemini-cli": ("invoke_agent", {"agent_name": "codebase_investigator", "prompt": TASK["prompt"]}),
    "hermes": ("delegate_task", {"goal": TASK["prompt"]}),
    "kilo": ("task", TASK | {"subagent_type": "explore"}),
    "opencode": ("task", TASK | {"subagent_type": "explore"}),
    "qwen-code": ("agent", TASK | {"subagent_type": "Explore", "run_in_background": False}),
}


@pytest.fixture(scope="module")
def provider():
    with ScriptedProvider(models=[USUAL, CHOSEN, HELPER]) as scripted:
        yield scripted


@pytest.fixture(scope="module")
def client(tmp_path_factory, provider):
    models = json.dumps([model.model_dump(exclude_none=True) for model in (USUAL, CHOSEN, HELPER)])
    served = {f"{vendor}_models": models for vendor in ("anthropic", "openai", "gemini")}
    toml = '[egress.default]\nprovider_tools = ["web_search"]'
    server = Server(tmp_path_factory.mktemp("server"), provider, toml, capacity__sandboxes=2, **served)
    with server, server.client() as connected:
        yield connected


def call(tool, arguments):
    return f"call {tool} {json.dumps(arguments)}"


def side_models(provider, since):
    """Of the requests that have the job but not the conversation's prompt."""
    sent = [(request, json.dumps(request.body)) for request in provider.requests[since:]]
    aside = [request for request, body in sent if "side-job" in body and "say main-job" not in body]
    return {request.body.get("model") or request.path.rpartition("/")[2].partition(":")[0] for request in aside}


def run(client, provider, base, line, **harness):
    since = len(provider.requests)
    harness_id = client.new_harness(base, default_model="usual", **harness)
    client.run(f"{line}\nrun sleep 1\nsay main-job", harness=harness_id, model="chosen")
    return side_models(provider, since)


@pytest.mark.parametrize(
    "name", [name if name == "claude-code" else pytest.param(name, marks=pytest.mark.slow) for name in SUBAGENTS]
)
def test_subagent_runs_on_the_turns_model(client, provider, name):
    assert run(client, provider, name, call(*SUBAGENTS[name])) == {"chosen"}


@pytest.mark.slow
def test_claude_code_overrules_the_model_that_a_projects_subagent_names(client, provider):
    agent = "---\\nname: own\\ndescription: Works.\\nmodel: claude-opus-4-6\\n---\\nWork.\\n"
    harness = client.new_harness("claude-code", default_model="chosen")
    first = client.run(f"run mkdir -p .claude/agents; printf -- '{agent}' > .claude/agents/own.md", harness=harness)
    since = len(provider.requests)
    client.run(call("Agent", TASK | {"subagent_type": "own"}) + "\nsay main-job", after=first)
    assert side_models(provider, since) == {"chosen"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("claude-code", call("Agent", TASK | {"model": "haiku"})),
        ("copilot", call("task", SUBAGENTS["copilot"][1] | {"model": "helper"})),
        ("gemini-cli", call(*SUBAGENTS["gemini-cli"])),
        ("gemini-cli", call("google_web_search", {"query": TASK["prompt"]})),
    ],
)
def test_small_job_goes_to_the_harnesss_helper_model(client, provider, name, line):
    assert run(client, provider, name, line, fumehood_helper_models=["helper"]) == {"helper"}


@pytest.mark.slow
@pytest.mark.parametrize("name", shipped_profiles())
def test_summary_is_asked_of_the_turns_model(client, provider, name):
    harness, last = client.new_harness(name, default_model="usual"), None
    for turn in range(3):
        steps = "".join(f"run seq {turn}{step}0000000 {turn}{step}0000600; : {{bytes:10000}}\n" for step in range(6))
        last = client.run(f"{steps}say done", harness=harness, after=last, model="chosen")
    assert "scripted-summary-" in text_of(client.run("find scripted-summary", after=last, model="chosen"))
