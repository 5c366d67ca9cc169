"""Tasks through LiteLLM's proxy, which translates each wire into another for the scripted model behind it."""

import json

import pytest

from tests.providers.outside import TOOLS, running
from tests.support.client import text_of, tool_output
from tests.support.provider import ScriptedProvider
from tests.support.server import Server, free_port
from tests.testbed.programs import python_programs

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]

KEY = "sk-made-up-litellm-key-0123456789"
# By the wire that LiteLLM speaks to the scripted model: its name for such a model, its base path, and the route.
BEHIND = {
    "anthropic": ("anthropic/claude-sonnet-4-6", "", "/v1/messages"),
    "responses": ("openai/responses/gpt-5.5", "/v1", "/v1/responses"),
    "chat": ("hosted_vllm/open-model", "/v1", "/v1/chat/completions"),
}
# It would fetch these from the web. Its telemetry needs a destination in the environment, and it is given none.
TABLES = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")
OFFLINE = {f"LITELLM_LOCAL_{table}": "True" for table in TABLES}


@pytest.fixture(scope="module")
def behind():
    with ScriptedProvider() as scripted:
        yield scripted


@pytest.fixture(scope="module")
def litellm_url(tmp_path_factory, behind):
    folder, port = tmp_path_factory.mktemp("litellm"), free_port()
    models = [
        {
            "model_name": f"to-{wire}",
            "litellm_params": {"model": model, "api_base": behind.url + path, "api_key": behind.api_key}
            | {"use_chat_completions_api": wire == "chat"},  # Or it would pass the Responses wire on as it is.
            # Or it would turn Claude Code's notes into user messages, which the scripted model takes for the prompt.
            "model_info": {"supports_mid_conversation_system": True} if wire == "chat" else {},
        }
        for wire, (model, path, _) in BEHIND.items()
    ]
    config = {"model_list": models, "general_settings": {"master_key": KEY}}
    (folder / "config.yaml").write_text(json.dumps(config))
    litellm = python_programs(TOOLS / "litellm.txt") / "litellm"
    command = [litellm, "--config", "config.yaml", "--host", "127.0.0.1", "--port", port]
    with running(command, folder, f"http://127.0.0.1:{port}/health/liveliness", LITELLM_MODE="PRODUCTION", **OFFLINE):
        yield f"http://127.0.0.1:{port}/v1"


@pytest.fixture(scope="module")
def front(tmp_path_factory, behind, litellm_url):
    toml = f"""
        gateway.retry_seconds = 20
        [providers.litellm]
        wires = ["anthropic", "responses", "chat"]
        base_url = "{litellm_url}"
        api_key = "{KEY}"
        models = {json.dumps([f"to-{wire}" for wire in BEHIND])}
    """
    with Server(tmp_path_factory.mktemp("server"), behind, toml) as server, server.client() as client:
        yield client


@pytest.mark.parametrize("wire", BEHIND)
@pytest.mark.parametrize("base", ["claude-code", "codex", "goose"])
def test_a_session_with_a_tool_call_completes(front, behind, base, wire):
    behind.requests.clear()
    first = front.run("run echo $((6 * 7)) | tee answer.txt", harness=front.ready_made(base), model=f"to-{wire}")
    assert "42" in tool_output(first) and "42" in text_of(first)
    assert front.download(front.files(first)["answer.txt"]) == b"42\n"
    assert first["usage"]["input_tokens"] and first["usage"]["output_tokens"]
    assert text_of(front.run("think once more\nsay that is all", after=first, model=first["model"])) == "that is all"
    assert {request.path for request in behind.requests} == {BEHIND[wire][2]}


def test_the_check_understands_its_errors(tmp_path, litellm_url):
    providers = {
        name: {"wires": ["chat"], "base_url": litellm_url, "api_key": key, "models": [model]}
        for name, key, model in (("wrong", "sk-made-up-other-key", "to-chat"), ("absent", KEY, "to-nowhere"))
    }
    server = Server(tmp_path, providers=json.dumps(providers))
    wrong, absent = json.loads(server.command("providers", "check", *providers, "--base=goose", "--json").stdout)
    assert "providers.wrong.api_key" in wrong["advice"] and "providers.absent.models" in absent["advice"]
