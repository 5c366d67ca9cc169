"""`fumehood providers check`, with the scripted model as the operator's provider."""

import json
import signal
import socket
import subprocess

import docker
import pytest
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse

from orchestrator.checks.providers import OUTPUT_TOKENS, STEPS, TASK, TOKENS
from orchestrator.scripted_model import create_app
from orchestrator.settings.bases import shipped_profiles
from tests.support.client import eventually
from tests.support.clouds.aws import Bedrock
from tests.support.clouds.front import SEALED
from tests.support.clouds.google import Vertex
from tests.support.clouds.microsoft import Azure
from tests.support.server import FUMEHOOD, Server
from tests.support.upstreams import certificate, serving

pytestmark = pytest.mark.timeout(900)

KEY = "made-up-key-7c1e94b0d2aa"
# What the model of each name does in place of the task.
SCRIPTS = {
    "spent": "fail quota",
    "limited": "fail 429",
    "overloaded": "fail 503",
    "broken": "fail 500",
    "barred": "fail 403",
    "cutting": "say half of an answer\ncut always",
    "talker": "say I would rather \x1b[2J not",
    "astray": "run echo elsewhere",
    "looping": "run uname -s\n" * 20,
    "wordy": "count 100000",
    "greedy": "say {bytes:500000}\nrun uname -s",
    "slow": "stall 600\nsay late",
}
REFUSALS = {
    "absent": (404, "The model `absent` does not exist or you do not have access to it."),
    "toolless": (400, "library/toolless:latest does not support tools"),
    "echoing": (401, f"Incorrect API key provided: {KEY}."),
}
NO_WORKSPACE = "anthropic-workspace-id is required when authenticating with an identity-linked API key"


def moody_model():
    """The scripted model, on a bad day that the model's name chooses."""
    scripted = create_app(api_key=KEY, pace=0)

    async def app(scope, receive, send):
        if scope["type"] != "http":
            return None
        request = Request(scope, receive)
        body = await request.body()
        name = json.loads(body).get("model")
        if scope["path"].startswith("/old"):
            return await RedirectResponse("/v1/chat/completions", 308)(scope, receive, send)
        if scope["path"].startswith("/site"):
            return await HTMLResponse("<html>Welcome</html>")(scope, receive, send)
        refusal = REFUSALS.get(name)
        if name == "linked" and "anthropic-workspace-id" not in request.headers:
            refusal = 400, NO_WORKSPACE
        if refusal:
            error = {"type": "error", "error": {"type": "invalid_request_error", "message": refusal[1]}}
            return await JSONResponse(error, refusal[0])(scope, receive, send)
        unread = [body.replace(TASK.encode(), json.dumps(SCRIPTS.get(name, TASK))[1:-1].encode())]

        async def again():
            return {"type": "http.request", "body": unread.pop()} if unread else await receive()

        return await scripted(scope, again, send)

    return app


@pytest.fixture
def upstream():
    with serving(moody_model()) as served:
        yield served


def own(name, url, models=("good",), key=KEY):
    table = f'[providers.{name}]\nwires = ["chat"]\nbase_url = "{url}"\nmodels = {json.dumps(list(models))}\n'
    return table + (f'api_key = "{key}"\n' if key else "")


def site(folder, url, toml="", **settings):
    """No vendor's URL is left at its default."""
    urls = {"anthropic_base_url": url, "openai_base_url": f"{url}/v1", "gemini_base_url": url}
    return Server(folder, toml=toml, **urls | settings)


def check(server, *arguments, code=1):
    done = server.command("providers", "check", *arguments, stdin=subprocess.DEVNULL, timeout=880)
    assert done.returncode == code, done.stdout + done.stderr
    assert "made-up-" not in (done.stdout + done.stderr).replace("made-up-*", "") and "Traceback" not in done.stderr
    assert not server.data.exists()
    return done


def findings(server, *arguments, by="provider", code=1):
    return {each[by]: each for each in json.loads(check(server, *arguments, "--json", code=code).stdout)}


@pytest.mark.slow
def test_it_says_what_it_will_spend_and_what_it_did(tmp_path, upstream):
    server = site(tmp_path, upstream.url, openai_api_key=KEY)
    first, *_, result, last = check(server, "--base", "goose", code=0).stdout.splitlines()
    assert first == "This runs 1 task: about 2 model calls, and at most 100,000 tokens, of which 4,000 may be output."
    assert result.startswith("ok       openai, goose, gpt-5.5: The model called a tool")
    assert last.startswith("Spent: 2 model calls, ") and len(upstream.requests) == 2


def test_a_dry_run_plans_each_provider_and_calls_none(tmp_path, upstream):
    toml = own("local", upstream.url, key=None) + '[bases.gemini-cli]\nimage = "fumehood/never-built"'
    server = site(tmp_path, upstream.url, toml, openai_api_key=KEY, gemini_api_key=KEY)
    found = json.loads(check(server, "--dry-run", "--json").stdout)
    planned = {(each["provider"], each["base"], each["model"]) for each in found if each["result"] == "planned"}
    assert planned >= {("local", "goose", "good"), ("openai", "goose", "gpt-5.5"), ("openai", "codex", "gpt-6.2-sol")}
    anthropic, gemini = (each for each in found if each["result"] != "planned")
    assert anthropic["result"] == "skipped" and "FUMEHOOD_ANTHROPIC_API_KEY" in anthropic["advice"]
    assert gemini["result"] == "failed" and "fumehood images build gemini-cli" in gemini["advice"]
    assert not upstream.requests


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        pytest.param("antropic", "These exist: anthropic", marks=pytest.mark.slow),
        ("--tenant strict", "No provider could be tried"),
        pytest.param("anthropic", "Set anthropic_api_key", marks=pytest.mark.slow),
        pytest.param("openai --tenant strict", "tenants.strict.provider_keys.openai", marks=pytest.mark.slow),
        pytest.param("--base gose", "There is no base gose", marks=pytest.mark.slow),
        pytest.param("--tenant nobody", "There is no tenant nobody", marks=pytest.mark.slow),
        pytest.param("openai --model gpt-1", "These are: gpt-6.2-sol", marks=pytest.mark.slow),
        pytest.param("openai --base goose --model gpt-6.2-sol", "with tools on the wire chat", marks=pytest.mark.slow),
        pytest.param("--base unbuilt", "fumehood images build unbuilt", marks=pytest.mark.slow),
    ],
)
def test_what_cannot_be_tried_fails_with_the_reason(tmp_path, upstream, arguments, words):
    toml = '[tenants.strict]\nown_keys_only = true\n[bases.unbuilt]\nextends = "goose"\nimage = "fumehood/never-built"'
    done = check(site(tmp_path, upstream.url, toml, openai_api_key=KEY), *arguments.split())
    assert words in done.stdout + done.stderr and not upstream.requests


@pytest.mark.slow
def test_every_base_passes_within_the_bound(tmp_path, upstream):
    server = site(tmp_path, upstream.url, anthropic_api_key=KEY, openai_api_key=KEY, gemini_api_key=KEY)
    done = server.command("providers", "check", "--json", timeout=880)
    print(done.stdout, done.stderr)
    found = json.loads(done.stdout)
    assert done.returncode == 0 and {each["base"] for each in found} == set(shipped_profiles())
    assert max(each["input_tokens"] for each in found) < 0.7 * TOKENS  # Real tokenizers count more.
    assert sum(each["calls"] for each in found) == len([1 for _, path, _ in upstream.requests if "ount" not in path])


@pytest.mark.slow
def test_each_fault_of_a_model_is_named_with_what_to_set(tmp_path, upstream):
    expected = {
        "spent": ("quota", "quota or credit is spent"),
        "limited": ("429", "rate limit"),
        "overloaded": ("503", "overloaded"),
        "broken": ("500", "fault is at the provider"),
        "barred": ("403", "may use this model"),
        "echoing": ("401", "Check providers.moody.api_key (FUMEHOOD_PROVIDERS__MOODY__API_KEY)"),
        "absent": ("does not exist", "id in providers.moody.models"),
        "toolless": ("does not support tools", "takes no tools on the wire chat"),
        "cutting": ("cut off", "proxy"),
        "talker": ("called no tool. It said: I would rather", "An agent needs tools"),
        "astray": ("did not run the command: elsewhere", "An agent needs tools"),
        "slow": ("silent", "raise gateway.silence_seconds"),
    }
    toml = own("moody", f"{upstream.url}/v1", [*expected, "good"])
    server = site(tmp_path, upstream.url, toml, gateway__silence_seconds=5)
    models = [f"--model={name}" for name in (*expected, "good")]
    found = findings(server, "moody", "--base", "goose", *models, by="model")
    print(json.dumps(found, indent=1))
    assert found.pop("good")["result"] == "ok"
    for name, (text, advice) in expected.items():
        assert found[name]["result"] == "failed" and text in found[name]["text"] and advice in found[name]["advice"]


@pytest.mark.slow
def test_a_model_that_will_not_stop_is_held_to_the_bound(tmp_path, upstream):
    server = site(tmp_path, upstream.url, own("moody", f"{upstream.url}/v1", SCRIPTS))
    models = [f"--model={name}" for name in ("looping", "wordy", "greedy")]
    looping, wordy, greedy = findings(server, "moody", "--base", "goose", *models, by="model").values()
    assert "max_steps" in looping["text"] and looping["calls"] == STEPS
    assert "max_output_tokens" in wordy["text"] and wordy["output_tokens"] == OUTPUT_TOKENS
    assert "tokens_per_task" in greedy["text"] and greedy["input_tokens"] < TOKENS
    assert len(upstream.requests) == looping["calls"] + wordy["calls"] + greedy["calls"]


@pytest.mark.slow
def test_each_fault_of_an_address_is_named_with_what_to_set(tmp_path, upstream):
    with socket.socket() as closed, serving(moody_model(), tls=certificate(tmp_path)) as private:
        closed.bind(("127.0.0.1", 0))
        expected = {
            "closed": (f"http://user:made-up-password@127.0.0.1:{closed.getsockname()[1]}/v1", "gateway.proxy"),
            "private": (f"{private.url}/v1", "gateway.ca_file"),
            "short": (upstream.url, "Check providers.short.base_url, which usually ends in /v1"),
            "moved": (f"{upstream.url}/old", "providers.moved.base_url"),
            "website": (f"{upstream.url}/site", "providers.website.base_url"),
        }
        toml = "".join(own(name, url) for name, (url, _) in expected.items())
        found = findings(site(tmp_path, upstream.url, toml), *expected, "--base", "goose")
        print(json.dumps(found, indent=1))
        for name, (_, advice) in expected.items():
            assert found[name]["result"] == "failed" and advice in found[name]["advice"]
        trusting = site(tmp_path, upstream.url, toml, gateway__ca_file="ca.pem")
        assert findings(trusting, "private", "--base", "goose", code=0)["private"]["result"] == "ok"


@pytest.mark.slow
def test_each_vendors_refusal_of_a_key_names_its_setting(tmp_path, upstream):
    keys = {f"{vendor}_api_key": "made-up-wrong-0123456789" for vendor in ("anthropic", "openai", "gemini")}
    found = json.loads(check(site(tmp_path, upstream.url, **keys), "--json").stdout)
    failed = [each for each in found if each["result"] == "failed"]
    assert len(failed) == 4  # One for each wire; the other bases of the chat wire are not tried.
    assert {each["result"] for each in found} == {"failed", "skipped"}
    for each in failed:
        assert f"refused. Check {each['provider']}_api_key" in each["advice"]


@pytest.mark.slow
def test_a_key_that_needs_a_workspace(tmp_path, upstream):
    settings = {"anthropic_api_key": KEY, "anthropic_models": '["linked"]'}
    found = findings(site(tmp_path, upstream.url, **settings), "anthropic")
    assert "Set anthropic_workspace_id" in found["anthropic"]["advice"]
    check(site(tmp_path, upstream.url, anthropic_workspace_id="wrkspc_01", **settings), "anthropic", code=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cloud", "model", "base"),
    [
        (Bedrock, "claude-sonnet-4-6", "claude-code"),
        (Vertex, "claude-sonnet-4-6", "claude-code"),
        (Azure, "gpt-5.5", "goose"),
    ],
)
def test_a_cloud_is_tried_with_its_identity(tmp_path, upstream, cloud, model, base):
    with cloud(tmp_path, [model]) as front:
        table = front.settings()
        table["models"].append(table["models"][0] | {"name": "claude-absent", "id": "eu.claude-absent"})
        server = site(tmp_path, upstream.url, providers=json.dumps({"sky": table}), gateway__ca_file=front.ca_file)
        server.environment |= SEALED
        arguments = "sky", "--base", base, "--model", model
        known, absent = findings(server, *arguments, "--model", "claude-absent", by="model").values()
        assert known["result"] == "ok" and "id in providers.sky.models" in absent["advice"], absent
        front.token_failures += [400] * 20
        refused = findings(server, *arguments)["sky"]
        assert f"Check providers.sky.{front.provider().cloud.identity}" in refused["advice"], refused
        assert not any(secret in json.dumps([absent, refused]) for secret in front.secrets())


@pytest.mark.slow
def test_a_tenants_own_key_is_the_one_tried(tmp_path, upstream):
    toml = '[tenants.red]\nprovider_keys.openai = "made-up-wrong-0123456789"'
    found = findings(site(tmp_path, upstream.url, toml, openai_api_key=KEY), "openai", "--base=goose", "--tenant=red")
    assert "tenants.red.provider_keys.openai" in found["openai"]["advice"]


@pytest.mark.slow
def test_the_models_words_cannot_steer_the_terminal(tmp_path, upstream):
    server = site(tmp_path, upstream.url, own("moody", f"{upstream.url}/v1", ["talker"]))
    assert r"rather \x1b[2J not" in check(server, "--base", "goose").stdout


@pytest.mark.slow
def test_a_check_that_is_stopped_leaves_no_sandbox(tmp_path, upstream):
    server = site(tmp_path, upstream.url, own("moody", f"{upstream.url}/v1", ["slow"]), sandbox__processes=1013)

    def sandboxes():
        found = docker.from_env().containers.list(True, filters={"label": "fumehood.instance"}, ignore_removed=True)
        return [each for each in found if each.attrs["HostConfig"]["PidsLimit"] == 1013]

    command = [FUMEHOOD, "providers", "check", "--base", "goose"]
    with subprocess.Popen(command, cwd=tmp_path, env=server.environment, stdout=subprocess.PIPE, text=True) as process:
        eventually(lambda: upstream.requests, 120)
        assert sandboxes()
        process.send_signal(signal.SIGTERM)
        assert "Spent" in process.communicate(timeout=60)[0]
    assert process.returncode and not sandboxes()
