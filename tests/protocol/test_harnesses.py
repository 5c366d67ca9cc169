"""Configured harnesses, and what of them reaches the agent."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.protocol.checks import SKILL, calls_about, files_of, nonce
from tests.support.client import items_of, ok, refusal, session_of, tool_output

SKILL_FILES = files_of({"SKILL.md": "\ufeff" + SKILL.replace("\n", "\r\n"), "a/b.md": "é", "bin.dat": bytes(range(6))})
REMOTE = {"name": "docs", "url": "https://mcp.example/mcp"}


def create(client, headers=None, **fields):
    return client.post("/v1/harnesses", json={"base": "codex", **fields}, headers=headers)


def by_path(files):
    return {file["path"]: file for file in files}


def test_a_harness_that_is_read_and_sent_back_loses_nothing(client):
    secret = nonce()
    created = create(
        client,
        name="Réviseur",
        system_prompt="Be brief.",
        disabled_tools=["WebSearch"],
        max_step=5,
        timeout_seconds=60,
        skills=[{"name": "notes", "files": SKILL_FILES}, {"name": "lone", "content": "# Lone", "enabled": False}],
        mcp_servers=[REMOTE | {"enabled": False, "auth": secret, "headers": {"X-Key": secret}}],
    )
    harness = ok(created)
    path = f"/v1/harnesses/{harness['id']}"
    wanted = {"name": "Réviseur", "systemPrompt": "Be brief.", "disabledTools": ["WebSearch"], "plugins": []}
    assert (wanted | {"maxStep": 5, "timeoutSeconds": 60}).items() <= harness.items()
    assert harness["mcpServers"] == [
        REMOTE | {"transport": "http", "enabled": False, "fumehood_credentials": ["auth", "headers"]}
    ]
    assert ok(client.get(path)) == harness and harness in ok(client.get("/v1/harnesses"))["harnesses"]
    assert ok(client.put(path, json=harness | {"name": "New", "id": "x", "createdAt": 1})) == harness | {"name": "New"}
    assert by_path(ok(client.get(f"{path}/skills/notes/files"))["files"]) == by_path(SKILL_FILES)
    assert ok(client.get(f"{path}/skills/lone/files"))["files"] == [{"path": "SKILL.md", "content": "# Lone"}]

    moved = harness | {"mcpServers": [harness["mcpServers"][0] | {"url": "https://elsewhere.example/mcp"}]}
    assert refusal(client.put(path, json=moved), 422, "invalid_input")["param"].startswith("mcp_servers.0.")
    emptied = ok(client.put(path, json={"name": "Bare", "base": "codex"}))
    assert (emptied["skills"], emptied["mcpServers"], emptied["maxStep"]) == ([], [], None)
    refusal(client.get(f"{path}/skills/notes/files"), 404, "fumehood_not_found")
    assert ok(client.delete(path)) == {"id": harness["id"], "deleted": True, "sessions": "kept"}
    refusal(client.get(path), 404, "harness_not_found")


def test_if_match_lets_one_of_two_writers_win(client):
    created = create(client)
    path, etag = f"/v1/harnesses/{ok(created)['id']}", {"if-match": created.headers["etag"]}
    with ThreadPoolExecutor() as pool:
        replies = pool.map(lambda name: client.put(path, json={"name": name}, headers=etag), "ab")
    won, lost = sorted(replies, key=lambda reply: reply.status_code)
    refusal(lost, 412, "precondition_failed")
    read = client.get(path)
    assert ok(read) == ok(won) and read.headers["etag"] == won.headers["etag"] != created.headers["etag"]
    # The precondition is judged before the body.
    for body in (b'{"nonsense": 1}', b"not JSON"):
        refusal(client.put(path, content=body, headers=etag), 412, "precondition_failed")
    assert ok(client.put(path, json={"name": "c"}, headers={"if-match": "*"}))["name"] == "c"


def test_creating_is_idempotent(client):
    key = {"idempotency-key": nonce()}
    with ThreadPoolExecutor() as pool:
        [harness] = set(pool.map(lambda _: ok(create(client, key, name="a"))["id"], range(3)))
    refusal(create(client, key, name="b"), 409, "idempotency_key_reused")
    ok(client.delete(f"/v1/harnesses/{harness}"))
    assert ok(create(client, key, name="b"))["id"] != harness


@pytest.mark.parametrize(
    ("fields", "code", "named"),
    [
        ({"system_promt": "a"}, "invalid_input", "did you mean system_prompt"),
        ({"max_step": 0}, "invalid_input", "max_step"),
        ({"timeout_seconds": 10**6}, "invalid_input", "limits.max_turn_seconds"),
        ({"default_model": "claude-sonnet-4-6"}, "model_not_available", "claude-sonnet-4-6"),
        ({"fumehood_egress": "not-granted"}, "invalid_input", "fumehood_egress"),
        ({"mcp_servers": [REMOTE | {"transport": "stdio"}]}, "invalid_input", "mcp_servers.0.transport"),
        ({"mcp_servers": [REMOTE | {"url": "https://me:pw@mcp.example"}]}, "invalid_input", "mcp_servers.0.url"),
        ({"mcp_servers": [REMOTE | {"headers": {"a": "b\r\nc: d"}}]}, "invalid_input", "mcp_servers.0.headers"),
        ({"mcp_servers": [REMOTE, REMOTE]}, "invalid_input", "mcp_servers.1.name"),
        ({"skills": [{"name": "a", "files": files_of({"README.md": "a"})}]}, "invalid_input", "SKILL.md"),
        ({"skills": [{"name": "a", "files": files_of({"SKILL.md": "a", "../b": "b"})}]}, "invalid_input", "../b"),
        ({"skills": [{"name": "../a", "content": "a"}]}, "invalid_input", "skills.0"),
        ({"skills": [{"name": "a", "blob": "made-up"}]}, "invalid_input", "skills.0.blob"),
    ],
)
def test_a_refused_write_names_its_fault_and_changes_nothing(client, fields, code, named):
    before = ok(create(client, name="kept", skills=[{"name": "notes", "content": SKILL}]))
    path = f"/v1/harnesses/{before['id']}"
    for reply in (create(client, **fields), client.put(path, json={"name": "changed"} | fields)):
        assert named in json.dumps(refusal(reply, 422, code))
    assert ok(client.get(path)) == before
    ok(client.delete(path))


def test_the_base_must_be_supported_and_never_changes(client):
    assert {"claude-code", "codex"} <= {
        *refusal(create(client, base="x"), 422, "unsupported_base")["detail"]["supported"]
    }
    reply = client.put(f"/v1/harnesses/{client.new_harness('codex')}", json={"base": "claude-code"})
    assert refusal(reply, 422, "invalid_input")["param"] == "base"


def test_a_deleted_harnesss_sessions_stay_readable(client):
    harness = client.new_harness("codex")
    response = client.run("write a.txt kept", harness=harness)
    ok(client.delete(f"/v1/harnesses/{harness}"))
    assert ok(client.get(f"/v1/responses/{response['id']}")) == response
    assert client.download(client.files(response)["a.txt"]) == b"kept"
    refusal(client.post_task("say a", after=response), 404, "harness_not_found")
    ok(client.delete(f"/v1/sessions/{session_of(response)}"))


def test_a_skills_script_runs_and_an_edit_holds_from_the_next_turn(client, base, provider):
    old, new, marks = nonce(), nonce(), [nonce(), nonce()]
    files = files_of({"SKILL.md": SKILL, "scripts/hello": "#!/bin/sh\necho hello from the skill\n"})
    skills = [{"name": "notes", "files": files}, {"name": "off", "content": "# Quince", "enabled": False}]
    harness = client.new_harness(base, system_prompt=old, skills=skills)
    script = "run find ~ -path '*/notes/scripts/hello' -exec {} \\; ; find ~ -name off"
    first = client.run(f"{script}\nsay {marks[0]}", harness=harness)
    assert tool_output(first).strip() == "hello from the skill" and not client.files(first)
    sent = json.dumps(calls_about(provider, marks[0])[0])
    assert old in sent and "marmalade" in sent and "Quince" not in sent

    ok(client.put(f"/v1/harnesses/{harness}", json={"system_prompt": new}))
    second = client.run(f"{script}\nsay {marks[1]}", after=first)
    assert "hello from" not in tool_output(second)
    sent = json.dumps(calls_about(provider, marks[1])[0])
    assert new in sent and marks[0] in sent


def test_a_disabled_tool_cannot_be_used_and_an_unknown_one_is_an_instruction(client, base):
    harness = client.new_harness(base, disabled_tools=["shell", "Teleport"])
    forced = {"claude-code": 'Bash {"command": "touch ran"}', "codex": 'exec_command {"cmd": "touch ran"}'}[base]
    response = client.run(f"force {forced}", harness=harness, status=None)
    assert response["metadata"]["fumehood_instructed_tools"] == ["Teleport"] and not client.files(response)
    response = client.run("run touch ran", after=response)
    # In code mode the model learns only from its script's failure that the shell is gone.
    assert {call["name"] for call in items_of(response, "function_call")} <= {"exec"} and not client.files(response)
