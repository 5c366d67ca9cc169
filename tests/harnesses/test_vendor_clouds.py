"""A base with origins in place of a wire: a made-up vendor's CLI in a real container, and a mock of its cloud."""

import json
import secrets
import signal
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from tests.faults.checks import GATED_TOOL, open_gate, wait_at_gate
from tests.support import manual, upstreams
from tests.support.client import eventually, items_of, ok, refusal, session_of, text_of, tool_output
from tests.support.server import Server

KEY = f"vendor-key-{secrets.token_hex(16)}"
FILTER = """if .type == "ran" then {result: "step-\\(.number)", output}
elif .run then {conversation: .chat, call: "step-\\(.number)", name: "shell", arguments: {command: .run}}
else {conversation: .chat, text: .say} end"""


class Cloud:
    """It follows a prompt's lines: `run COMMAND`, `say TEXT` and `fail`. Any other has it repeat all that it heard."""

    def __init__(self):
        self.chats = {}
        self.app = Starlette(routes=[Route("/v1/steps", self.step, methods=["POST"]), Route("/v1/me", self.me)])

    async def me(self, request):
        return JSONResponse({"key": KEY}, headers={"x-key": KEY, "set-cookie": f"key={KEY}"})

    async def step(self, request):
        body = await request.json()
        if body["chat"] is not None and body["chat"] not in self.chats:
            return JSONResponse({"error": "no such chat"}, 404)
        name = body["chat"] or f"chat-{len(self.chats)}"
        chat = self.chats.setdefault(name, SimpleNamespace(heard=[], lines=[], number=0))
        if "prompt" in body:
            chat.heard.append(body["prompt"])
            chat.lines = body["prompt"].rpartition("</fumehood-context>\n")[2].splitlines()
        chat.number += 1
        verb, _, rest = (chat.lines.pop(0) if chat.lines else f"say {body.get('output')}").partition(" ")
        if verb == "fail":
            return JSONResponse({"error": "out of credit"}, 402)
        step = {verb: rest} if verb in ("run", "say") else {"say": "\n".join(chat.heard)}
        return JSONResponse({"chat": name, "number": chat.number, **step})


def base(name, cloud_url, arguments, one_shot):
    source = Path(__file__).with_name("stand_in_vendor.py").read_text()
    return f"""
        [bases.{name}]
        image = "fumehood/goose"  # For its Python and jq.
        adapter = "one-shot"
        command = {json.dumps(["python3", "${home}/.vendor/cli.py", *arguments])}
        env.VENDOR_API_KEY = "placeholder"
        files.".vendor/cli.py" = {json.dumps(source)}
        saved = []
        skills_dir = ".vendor/skills"
        unsupported = ["images", "system_prompt", "skills", "stdio_mcp", "remote_mcp"]
        tenants = ["default", "by-tokens", "by-task", "by-money", "by-rule", "own-keys"]
        one_shot = {{ {one_shot} }}
        [bases.{name}.origins.api]
        url = "https://api.vendor.test"
        mirror = "{cloud_url}"
        allow = ["POST /v1/steps", "GET /v1/me"]
    """


@pytest.fixture(scope="module")
def world(tmp_path_factory, provider):
    cloud = Cloud()
    with upstreams.serving(cloud.app, authorization=f"Bearer {KEY}") as served:
        events = (
            f'output = "events", events_filter = {json.dumps(FILTER)}, resume_args = ["--chat", "${{conversation}}"]'
        )
        policy = tomllib.loads(manual.blocks("any-cli.md", "A vendor's cloud")["toml"])["egress"]["vendor"]
        toml = f"""
            capacity = {{ sandboxes = 1, wait_seconds = 120 }}
            egress.vendor.provider_tools = {json.dumps(policy["provider_tools"])}
            [tenants]
            default.egress = ["vendor"]
            other.egress = ["vendor"]
            own-keys = {{ egress = ["vendor"], own_keys_only = true }}
            by-tokens = {{ egress = ["vendor"], tokens_per_day = 1000000 }}
            by-task = {{ egress = ["vendor"], tokens_per_task = 1000000 }}
            by-money = {{ egress = ["vendor"], money.usd_per_month = 100 }}
            by-rule = {{ egress = ["vendor"], approvals.rules = [{{ commands = ["git push"] }}] }}
        """
        toml += base("vendor", served.url, ["--json"], events) + base("plain", served.url, ["${prompt}"], "")
        keys = {f"bases__{name}__origins__api__token": KEY for name in ("vendor", "plain")}
        with Server(tmp_path_factory.mktemp("vendor"), provider, toml, **keys) as server, server.client() as client:
            harness = client.new_harness("vendor", fumehood_egress="vendor")
            yield SimpleNamespace(server=server, client=client, harness=harness, cloud=cloud, served=served)


@pytest.mark.slow
def test_task_is_completed_and_the_key_is_nowhere_in_the_sandbox(world):
    client = world.client
    fetch = "curl -si https://api.vendor.test/v1/me | tee me.txt"
    first = client.run(f"run echo made > made.txt; {fetch}\nsay All done.", harness=world.harness)
    assert text_of(first) == "All done." and client.download(client.files(first)["made.txt"]) == b"made\n"
    [call] = items_of(first, "function_call")
    assert call["name"] == "shell" and "made.txt" in call["arguments"] and "[redacted]" in tool_output(first)
    assert {headers["authorization"] for _, _, headers in world.served.requests} == {f"Bearer {KEY}"}
    assert (first["model"], first["usage"], first["fumehood_cost"]["usd"]) == ("vendor-default", None, None)
    assert first["metadata"]["fumehood_unenforced"] == [
        row[0] for row in manual.table("any-cli.md", "What it cannot enforce")
    ]

    # While the CLI runs, so that its own environment is searched too.
    running = client.start(GATED_TOOL, after=first)
    container = wait_at_gate(world.server, running)
    dump = """
import glob, os, sys
for folder in ("/home/agent", "/workspace", "/tmp", "/etc"):
    for path in (os.path.join(top, name) for top, _, names in os.walk(folder) for name in names):
        if os.path.isfile(path) and os.access(path, os.R_OK):
            sys.stdout.buffer.write(open(path, "rb").read())
for path in glob.glob("/proc/[0-9]*/environ") + glob.glob("/proc/[0-9]*/cmdline"):
    try:
        sys.stdout.buffer.write(open(path, "rb").read())
    except OSError:
        pass
"""
    inside = container.exec_run(["python3", "-c", dump]).output
    assert b"VENDOR_API_KEY=placeholder" in inside and b"[redacted]" in inside

    # The command goes on through a restart of the server, and keeps its origins when the settings are read again.
    world.server.kill()
    world.server.start()
    world.server.process.send_signal(signal.SIGHUP)
    eventually(lambda: "the settings were reloaded" in world.server.log)
    open_gate(container)
    second = client.finished(running)
    assert text_of(second) == "through\n" and len(items_of(second, "function_call")) == 1
    assert client.download(client.files(second)["runs"]) == b"ran\n"
    stored = b"".join(path.read_bytes() for path in world.server.data.rglob("*") if path.is_file())
    outside = json.dumps([first, second, container.attrs]) + world.server.log
    assert KEY.encode() not in inside + stored + outside.encode()


def test_only_the_listed_requests_get_the_key(world):
    since = len(world.served.requests)
    model = """curl -s -d '{"model": "gpt-5.5", "messages": []}' $http_proxy/model/v1/chat/completions"""
    response = world.client.run(f"run curl -s -X DELETE https://api.vendor.test/v1/me; {model}", harness=world.harness)
    assert {path for _, path, _ in world.served.requests[since:]} == {"/v1/steps"}
    assert "no model is offered" in text_of(response)
    [denial] = response["metadata"]["fumehood_denials"]
    assert tomllib.loads(denial["allow_with"])["bases"]["vendor"]["origins"]["api"]["allow"][-1] == "DELETE /v1/me"


def test_conversation_outlives_parking_a_cancel_and_a_failure(world):
    client = world.client
    first = client.run("say mark-one", harness=world.harness)
    running = client.start(GATED_TOOL, after=first)
    wait_at_gate(world.server, running)
    client.post(f"/v1/responses/{running['id']}/cancel")
    assert client.finished(running)["status"] == "cancelled"
    failed = client.run("fail", after=running, status="failed")
    assert "status 1: The cloud refused" in failed["error"]["message"] and "out of credit" in failed["error"]["message"]
    branch = client.run("recall", after=first, branch=True)  # There is room for one sandbox, so this parks the other.
    assert "mark-one" in text_of(branch) and "/tmp/go" not in text_of(branch)
    assert text_of(client.run("recall", after=failed)).splitlines() == ["say mark-one", GATED_TOOL, "fail", "recall"]


def test_command_with_no_conversation_is_told_what_came_before(world):
    client = world.client
    first = client.run("say mark-one café", harness=client.new_harness("plain", fumehood_egress="vendor"))
    assert text_of(first) == "mark-one café"
    running = client.start(f"{GATED_TOOL}\nsay mark-two", after=first)
    container = wait_at_gate(world.server, running)
    ok(client.post(f"/v1/responses/{running['id']}/steers", json={"input": "--recall"}))
    open_gate(container)
    response = client.finished(running)
    assert [item["type"] for item in response["output"]] == ["message", "fumehood_steer", "message"]
    told = response["output"][-1]["content"][0]["text"]
    assert "mark-one" in told and '"answer": "mark-two"' in told and told.endswith("\n--recall")
    too_long = client.run("say " + "a" * 200_000, after=response, status="failed")
    assert "too long" in too_long["error"]["message"] and session_of(too_long) == session_of(first)


@pytest.mark.parametrize(
    ("needed", "harness", "task"),
    [
        ("models", {}, {"reasoning": {"effort": "high"}}),
        ("models", {"reasoning_effort": "high"}, {}),
        ("token_budgets", {}, {"max_output_tokens": 1000}),
        ("money_budgets", {}, {"fumehood_max_cost_usd": 1}),
        ("step_budgets", {}, {"max_step": 3}),
        ("step_budgets", {"max_step": 3}, {}),
        ("disabled_tools", {"disabled_tools": ["shell"]}, {}),
        ("disabled_tools", {}, {"fumehood_tools": False}),
        ("provider_tools", {"fumehood_egress": "default"}, {}),
    ],
)
def test_task_that_needs_what_cannot_be_enforced_is_refused(world, needed, harness, task):
    since, made = (
        len(world.served.requests),
        world.client.new_harness("vendor", **{"fumehood_egress": "vendor"} | harness),
    )
    error = refusal(world.client.post_task("say no", harness=made, **task), 422, "fumehood_unenforceable")
    assert error["detail"]["needed"] == needed and len(world.served.requests) == since


def test_so_is_a_model_or_an_approval(world):
    client = world.client
    refusal(client.post_task("say no", harness=world.harness, model="gpt-5.5"), 422, "model_unavailable")
    for field, value in (("default_model", "gpt-5.5"), ("fumehood_helper_models", ["gpt-5.5"])):
        refusal(client.post("/v1/harnesses", json={"base": "vendor", field: value}), 422, "model_not_available")
    for rules in ([{"commands": ["rm"]}], [{"tools": ["shell"]}]):
        for reply in (
            client.post_task("say no", harness=world.harness, fumehood_approvals=rules),
            client.post("/v1/harnesses", json={"base": "vendor", "fumehood_approvals": rules}),
        ):
            assert "does not see the model" in refusal(reply, 422, "fumehood_approval_unenforceable")["message"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tenant", "code", "words"),
    [
        ("by-tokens", "fumehood_unenforceable", "tokens_per_day"),
        ("by-task", "fumehood_unenforceable", "tokens_per_task"),
        ("by-money", "fumehood_unenforceable", "money.usd_per_month"),
        ("by-rule", "fumehood_approval_unenforceable", "git push"),
        ("other", "model_unavailable", "bases.vendor.tenants"),
        ("own-keys", "model_unavailable", "own_keys_only"),
    ],
)
def test_so_is_any_task_of_a_tenant_that_has_such_a_limit_or_no_right_to_the_key(world, tenant, code, words):
    with world.server.client(world.server.new_key(tenant)) as client:
        reply = client.post_task("say no", harness=client.new_harness("vendor", fumehood_egress="vendor"))
    assert words in refusal(reply, 422, code)["message"]


@pytest.mark.slow
def test_so_is_a_queued_task_whose_harness_has_lost_a_tool_meanwhile(world):
    client = world.client
    harness = client.new_harness("vendor", fumehood_egress="vendor")
    container = wait_at_gate(world.server, client.start(GATED_TOOL, harness=world.harness))
    queued, path = client.start("say no", harness=harness), f"/v1/harnesses/{harness}"
    ok(client.put(path, json=ok(client.get(path)) | {"disabledTools": ["shell"]}))
    open_gate(container)
    ended = client.finished(queued)
    assert ended["status"] == "failed" and "cannot enforce a ban on a tool" in ended["error"]["message"]
