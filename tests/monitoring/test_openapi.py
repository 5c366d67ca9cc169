"""The OpenAPI document against the server: every route has its bodies, and every answer fits them."""

import io
import json
import re
import subprocess
import sys
import zipfile
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from orchestrator.api import openapi
from orchestrator.api.application import ROUTERS
from orchestrator.protocol.environment import read_environment
from orchestrator.protocol.errors import UhpError
from orchestrator.protocol.harness import HarnessWrite, read_harness
from orchestrator.protocol.task import read_task
from orchestrator.settings.limits import Limits
from tests.security.team import HASH, HOOK, WEBHOOKS, add_approval, add_key
from tests.support.client import eventually, ok, parse_events, session_of

METRICS_KEY = "a-key-for-the-scraper"
MANIFEST = {"$schema": "https://agent-plugins.org/schemas/1.0.0/plugin.schema.json", "name": "p"}
HARNESS = {
    "base": "claude-code",
    "skills": [{"name": "s", "content": "Be kind."}],
    "mcp_servers": [{"name": "m", "url": "https://mcp.invalid/", "auth": "token", "enabled": False}],
    "plugins": [{"files": [{"path": "plugin.json", "content": json.dumps(MANIFEST)}]}],
}
READERS = {
    "TaskRequest": partial(read_task, limits=Limits()),
    "HarnessWrite": read_harness,
    "EnvironmentWrite": read_environment,
}
ENDS = ("response.completed", "response.incomplete", "response.failed")
CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,response_headers_conformance,"
    "response_schema_conformance,ignored_auth,unsupported_method"
)


def closed(schema):
    """So that a field which the document leaves out fails too."""
    if not isinstance(schema, dict | list):
        return schema
    if isinstance(schema, list):
        return [closed(each) for each in schema]
    return ({"additionalProperties": False} if "properties" in schema else {}) | {
        k: closed(v) for k, v in schema.items()
    }


class Witness:
    """Calls operations by name, and holds each answer to the document."""

    def __init__(self, client):
        document = self.document = ok(client.get("/openapi.json"))
        self.client, self.components, self.ids = client, closed(document["components"]), {}
        self.operations = {
            operation["operationId"]: (method, path, operation)
            for path, methods in document["paths"].items()
            for method, operation in methods.items()
        }
        self.unseen = set(self.operations)

    def __call__(self, name, status=None, **options):
        method, path, operation = self.operations[name]
        if "json" in options:
            schema = operation["requestBody"]["content"]["application/json"]["schema"]
            Draft202012Validator(schema | {"components": self.document["components"]}).validate(options["json"])
        reply = self.client.request(method, path.format(**self.ids), **options)
        if status:
            assert reply.status_code == status, (name, reply.text)
            described = operation["responses"].get(str(status)) or self.document["components"]["responses"]["Error"]
        else:
            assert str(reply.status_code) in operation["responses"], (name, reply.text)
            described = operation["responses"][str(reply.status_code)]
        assert all(header in reply.headers for header in described["headers"])
        content = described["content"]
        self.unseen.discard(name)
        if "*/*" in content:
            return None
        media_type = reply.headers["content-type"].partition(";")[0]
        if media_type == "text/event-stream":
            for event in parse_events(reply):
                self.check(event, self.event_schema(name))
        elif schema := content[media_type].get("schema"):
            return self.check(reply.json(), schema)
        return None

    def event_schema(self, name):
        frame = self.operations[name][2]["responses"]["200"]["content"]["text/event-stream"]["schema"]["$ref"]
        return self.components["schemas"][frame.rpartition("/")[2]]["properties"]["data"]["contentSchema"]

    def follow_harness(self, start_turn):
        """The stream has no end, so it is left once a turn has ended."""
        with self.client.stream("GET", self.operations["follow_harness"][1].format(**self.ids)) as feed:
            lines = feed.iter_lines()
            next(lines)
            start_turn()
            for line in filter(lambda line: line.startswith("data: "), lines):
                if self.check(json.loads(line[6:]), self.event_schema("follow_harness"))["event"]["type"] in ENDS:
                    return self.unseen.discard("follow_harness")
        return None

    def check(self, value, schema):
        Draft202012Validator(schema | {"components": self.components}).validate(value)
        return value


def make_objects(call):
    ids = call.ids
    ids |= {"environment_id": call("create_environment", json={"name": "Project"})["id"], "path": "a.txt"}
    call("write_source_file", content=b"hi")
    ids["version"] = call("start_build")["version"]
    eventually(lambda: call("read_build")["status"] == "ready", 240)
    ids["harness_id"] = call("create_harness", json=HARNESS | {"environment": ids["environment_id"]})["id"]
    ids["webhook_id"] = call("create_webhook", json=HOOK)["id"]
    upload = call("upload_file", files={"file": ("in.txt", b"hi")})["id"]
    script = "think hm\nwrite a.txt hi\nrun curl -s https://refused.invalid/\n"
    script += 'call ask_user {"kind": "confirm", "prompt": "Go?"}'
    parts = [{"type": "input_text", "text": script}, {"type": "input_file", "file_id": upload}]
    task = {"input": [{"role": "user", "content": parts}], "metadata": {"harness_id": ids["harness_id"]}, "seed": 1}
    response = call("create_response", json=task)
    ids |= {"response_id": response["id"], "session_id": session_of(response), "model": response["model"]}
    [file] = call("list_artifacts")["files"]
    ids |= {"file_id": file["id"], "container_id": file["container_id"], "share_id": call("share_session")["id"]}
    ids |= {"user": "dev-1", "port": "9", "delivery_id": call("list_webhook_deliveries")["data"][0]["id"]}
    make_memory(call, upload)
    return upload


def make_memory(call, upload):
    ids, parent = call.ids, call("create_memory", json={"name": "Team"})["id"]
    ids["memory_id"] = call("create_memory", json={"name": "Notes", "parent_id": parent})["id"]
    ids["grant_id"] = call("create_grant", json={"principal": "group:everyone", "privileges": ["write"]})["id"]
    [episode] = call("observe", json={"episodes": [{"content": "Tea.", "time": {"valid_from": "2024-01-01"}}]})["data"]
    record = {
        "title": "Tea",
        "content": [{"type": "file", "file": {"id": upload}}],
        "attributes": {"standing": True, "holds": "one"},
        "references": [{"rel": "contradicts", "record_id": each} for each in (episode["id"], "none")],
    }
    ids |= {"record_id": call("remember", json=record)["id"], "index": "0"}


def test_every_route_has_its_bodies_described():
    document = openapi.document(ROUTERS, "/base")
    assert document["servers"] == [{"url": "/base"}]
    operations = {each["operationId"]: each for path in document["paths"].values() for each in path.values()}
    assert set(operations) == {route.name for router in ROUTERS for route in router.routes if route.include_in_schema}
    for name, operation in operations.items():
        answers = [answer["content"] for answer in operation["responses"].values() if "content" in answer]
        assert answers and all(content.get("application/json") != {} for content in answers), name
    keyless = {"discover", "view_share", "download_shared_file", "render_for_link", "check_liveness", "check_readiness"}
    keyless |= {"list_sign_in_providers", "start_browser_sign_in", "start_device_sign_in", "finish_sign_in"}
    keyless |= {"read_shared_transcript"}
    assert {name for name, operation in operations.items() if "security" not in operation} == keyless
    schemas = document["components"]["schemas"]
    assert set(re.findall(r"#/components/schemas/([\w-]+)", json.dumps(document))) == set(schemas)
    assert not [name for name in schemas if "orchestrator" in name], "two shapes have one name"
    for schema in schemas.values():
        Draft202012Validator.check_schema(schema)


@pytest.mark.parametrize(
    ("name", "body", "is_taken"),
    [
        ("TaskRequest", {"input": "a", "fumehood_repository": "https://git.invalid/a", "seed": 1}, True),
        ("TaskRequest", {"input": [{"type": "resume"}], "previous_response_id": "resp_1", "model": None}, True),
        ("TaskRequest", {"input": ""}, False),
        ("TaskRequest", {"input": [{"role": "user", "content": [{"type": "input_audio"}]}]}, False),
        ("TaskRequest", {"input": [{"type": "input_response"}], "previous_response_id": "resp_1"}, False),
        ("TaskRequest", {"input": "a", "max_step": 0}, False),
        ("HarnessWrite", dict.fromkeys(HarnessWrite.model_fields), True),
        ("HarnessWrite", {"systemPrompt": "a", "createdAt": 1, "skills": [{"name": "s", "enabled": None}]}, True),
        ("HarnessWrite", {"mcp_servers": [{"name": "m", "url": None}]}, False),
        ("EnvironmentWrite", {"name": "a", "packages": {"pip": ["six"], "apt": []}}, True),
        ("EnvironmentWrite", {"name": "a", "packages": {"apt": ["jq"]}}, False),
        ("EnvironmentWrite", {"name": ""}, False),
    ],
)
def test_the_document_and_the_server_judge_a_body_alike(components, name, body, is_taken):
    schema = {"$ref": f"#/components/schemas/{name}", "components": components}
    assert Draft202012Validator(schema).is_valid(body) == is_taken
    with nullcontext() if is_taken else pytest.raises(UhpError):
        READERS[name](body)


@pytest.fixture(scope="module")
def components():
    return openapi.document(ROUTERS, "")["components"]


def test_a_chats_stream_is_as_described(client):
    call = Witness(client)
    chat = {"model": "claude-code", "messages": [{"role": "user", "content": "say a"}], "stream": True}
    text = client.post("/v1/chat/completions", json=chat | {"stream_options": {"include_usage": True}}).text
    *chunks, last = re.findall(r"^data: (.*)", text, re.M)
    of_chunks, of_the_last = call.components["schemas"]["ChatFrame"]["properties"]["data"]["anyOf"]
    assert call.check(last, of_the_last) == "[DONE]"
    assert [call.check(json.loads(chunk), of_chunks["contentSchema"]) for chunk in chunks][-1]["usage"]


def test_a_wrong_method_is_told_the_described_ones(client):
    for path, methods in ok(client.get("/openapi.json"))["paths"].items():
        if not path.endswith(("/runtimes", "/providers", "/types", "/files/archive")):  # Also ids, and a file's name.
            allowed = client.options(re.sub(r"{\w+}", "1", path)).headers["allow"]
            assert set(allowed.lower().split(", ")) == set(methods), path


@pytest.mark.slow
def test_every_operation_answers_as_described(start_server):
    server = start_server(WEBHOOKS, metrics_key=METRICS_KEY)
    with server.client() as client:
        call = Witness(client)
        upload = make_objects(call)
        call.ids["key_id"] = add_key(server, "dev-1")[0]
        call.ids["approval_id"] = add_approval(server, call.ids)
        call("decide_approval", json={"decision": "deny", "request_hash": HASH})
        for name in ("start_browser_sign_in", "start_device_sign_in"):  # This server has no provider.
            call(name, 404, json={"provider": "none"})
        call("finish_sign_in", 401, json={"provider": "none", "flow": "none"})
        for name in ("exchange_token", "sign_out"):
            call(name, 400)
        text = '# a\n2. [b](c "d") ![e](f)\n\n|g|\n|-:|\n\n```py\nif 1: pass\n```'
        for name in ("render_texts", "render_for_link"):
            call(name, json={"texts": [{"text": text}, {"text": "# h", "filename": "a.py"}]})
        call("write_workspace_file", json={"content": "changed"})
        call("wake_session")
        chat = {"model": "claude-code", "messages": [{"role": "user", "content": "say a"}]}
        call("create_chat_completion", json=chat)
        call("update_webhook", json={"name": "Renamed"})
        call("rename_session", json={"title": "Renamed"})
        call("rotate_webhook_secret")
        call("resend_webhook_delivery")
        call("try_webhook", 424)
        call("add_collaborator", json={"access": "continue"})
        call("read_response", params={"stream": True})
        call("read_response")
        first = call.ids["response_id"]
        call.ids["response_id"] = client.start("run sleep 600", after={"id": first})["id"]
        call.ids["steer_id"] = call("steer_response", json={"input": "say b"})["id"]
        for name in ("cancel_response", "list_steers", "read_steer"):
            call(name)
        call.ids["response_id"] = first
        branch = {"input": "fail 401", "previous_response_id": call.ids["response_id"], "branch": True}
        call.follow_harness(lambda: call("create_response", json=branch | {"stream": True}))
        call("read_response", 400, params={"starting_after": -2})
        call("read_session", 401, headers={"authorization": "Bearer wrong"})
        call("download_artifact", 206, headers={"range": "bytes=1-"})
        call("view_share", headers={"accept": "text/html"})
        call("read_metrics", headers={"authorization": f"Bearer {METRICS_KEY}"})
        for name, operation in (("s", "read_skill_files"), ("p", "read_plugin_files")):
            call.ids["name"] = name
            call(operation)
        call("convert_plugin", json={"name": "kit", "files": [{"path": "SKILL.md", "content": "Tidy up."}]})
        call("update_harness", json=call("read_harness"))
        call("update_environment", json={"name": "Renamed", "packages": {"pip": ["six==1.16.0"]}})
        call("check_package", params={"manager": "pip", "spec": "six"})
        call("create_source_directory", json={"path": "folder"})
        with zipfile.ZipFile(archive := io.BytesIO(), "w") as zipped:
            zipped.writestr("b.txt", "hi")
        call("import_source", content=archive.getvalue())
        call("activate_version")
        call("update_memory", json=call("read_memory"))
        call("revise_record", json={"title": "Green tea"})
        call("update_harness_memories", json={"default_memory_id": call.ids["memory_id"]})
        call("recall", json={"text": "green", "filters": {"field": "type", "op": "eq", "value": "fact"}})
        call("read_graph")
        call("erase_records", json={"record_ids": ["none"]})
        for name in sorted(call.unseen):
            if call.operations[name][0] == "get":
                call(name)
        call.ids["file_id"] = upload
        for name in [
            "delete_workspace_file",
            "forget_record",
            "revoke_grant",
            "delete_memory",
            "delete_webhook",
            "cancel_session",
            "revoke_share",
            "remove_collaborator",
            "disable_user",
            "enable_user",
            "revoke_key",
            "delete_file",
            "delete_response",
            "delete_session",
        ]:
            call(name)
        call.ids["session_id"] = call("list_sessions")["sessions"][0]["id"]
        for name in ["delete_trace", "delete_harness", "delete_source_file", "delete_environment"]:
            call(name)
        call("view_share", 404)
        call("view_share", 404, headers={"accept": "text/html"})
        assert not call.unseen


@pytest.mark.slow
@pytest.mark.timeout(3600)
def test_schemathesis_finds_no_server_error_and_no_undescribed_answer(start_server, tmp_path):
    # The default egress policy lets nothing out, so no generated URL or package name is ever dialled.
    server = start_server(WEBHOOKS, base_path="/uhp", metrics_key=METRICS_KEY, tenants__default__concurrent_tasks=2)
    with server.client() as client:
        make_objects(call := Witness(client))
    call.ids["key_id"] = add_key(server, "dev-1")[0]
    # The one 5xx that is right is the preview's 501. Made-up ids alone would stop at 404.
    settings = ["[checks.not_a_server_error]", 'expected-statuses = ["2xx", "3xx", "4xx", "501"]']
    for name, value in call.ids.items():
        settings += [f"[dictionaries.{name}]", f"values = {json.dumps([value])}"]
    settings += [
        "[parameters]",
        *(f'"path.{name}" = {{dictionary = "{name}", probability = 0.7}}' for name in call.ids),
    ]
    (tmp_path / "schemathesis.toml").write_text("\n".join(settings))
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json", "--url", server.url]
    command += ["-H", f"Authorization: Bearer {server.key}", "--checks", CHECKS, "--seed", "1", "--max-examples", "20"]
    command += ["--exclude-operation-id", "follow_harness", "--request-timeout", "120"]
    command += ["--suppress-health-check", "all", "--phases", "examples,coverage,fuzzing"]
    for methods in ("--exclude-method", "--include-method"):  # Deletions last.
        done = subprocess.run(
            [*command, methods, "DELETE"], cwd=tmp_path, env={"HOME": str(tmp_path)}, capture_output=True, text=True
        )
        print(done.stdout)
        assert done.returncode == 0, done.stderr
    with server.client(METRICS_KEY) as scraper:
        answered = re.findall(r'requests_total{route="(\w+)",status="(\d+)"} (\d+)', scraper.get("/metrics").text)
    print(answered)
    assert "500" not in {status for _, status, _ in answered}
    assert len({route for route, status, _ in answered if status == "200"}) > len(call.operations) * 2 / 3
