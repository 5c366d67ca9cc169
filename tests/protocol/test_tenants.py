"""One tenant's objects do not exist for another. Each route is tried in security/test_roles.py."""

import json

import pytest

from tests.protocol.checks import SKILL, citations, message, nonce, plugin, upload
from tests.support.client import ok, refusal, session_of
from tests.support.environments import Environment


@pytest.fixture(scope="module")
def owner(server):
    with server.client() as client:
        yield client


@pytest.fixture(scope="module")
def other(server):
    with server.client(server.new_key("other")) as client:
        yield client


@pytest.fixture(scope="module")
def ids(owner):
    """The owner's objects."""
    harness = owner.new_harness("codex", skills=[{"name": "demo", "content": SKILL}], plugins=[plugin()])
    done = owner.run("write a.txt private", harness=harness)
    running = owner.start("stall 600", after=done)
    cited = citations(done)["a.txt"]
    environment = Environment(owner, {"a.txt": b"private"})
    yield {
        "environment_id": [environment.id],
        "harness_id": [harness, owner.ready_made("codex")],
        "response_id": [done["id"], running["id"]],
        "file_id": [cited["file_id"], ok(upload(owner, "a", b"private"))["id"]],
    }
    ok(owner.delete(f"/v1/sessions/{session_of(done)}"))


def test_a_request_cannot_refer_to_another_tenants_objects(owner, other, ids):
    for harness in ids["harness_id"]:
        refusal(other.post_task("say a", harness=harness), 404, "harness_not_found")
        assert ok(other.get("/v1/sessions", params={"harness": harness}))["sessions"] == []
    for response in ids["response_id"]:
        for query in ({}, {"stream": True}):
            refusal(other.get(f"/v1/responses/{response}", params=query), 404, "response_not_found")
        refusal(other.post(f"/v1/responses/{response}/cancel"), 404, "response_not_found")
        for branch in (False, True):
            refusal(other.post_task("say a", after={"id": response}, branch=branch), 404, "response_not_found")
    for file in ids["file_id"]:
        for kind in ("input_file", "input_image"):
            refusal(other.post_task(message("say a", {"type": kind, "file_id": file})), 404, "file_not_found")
        refusal(other.get("/v1/files", params={"after": file}), 404, "file_not_found")
    [environment] = ids["environment_id"]
    refusal(other.post_task("say a", metadata={"environment": environment}), 404, "environment_not_found")
    refusal(
        other.post("/v1/harnesses", json={"base": "codex", "environment": environment}), 404, "environment_not_found"
    )
    harness = ok(owner.get(f"/v1/harnesses/{ids['harness_id'][0]}"))
    for field, code in (("skills", "invalid_input"), ("plugins", "plugin_invalid")):
        refusal(other.post("/v1/harnesses", json={"base": "codex", field: harness[field]}), 422, code)


def test_a_tenants_own_session_opens_nothing_of_anothers(owner, other, ids):
    key = {"idempotency-key": nonce()}
    theirs = owner.run("write b.txt private", headers=key)
    own = other.run("run ls -A; touch mine", headers=key, metadata={"session_id": session_of(theirs)})
    assert own["id"] != theirs["id"] and "b.txt" not in json.dumps(own)
    link = ok(other.post(f"/v1/sessions/{session_of(own)}/share"))["url"]
    for holder in (link, f"/v1/containers/{citations(own)['mine']['container_id']}"):
        for file in ids["file_id"]:
            refusal(other.get(f"{holder}/files/{file}/content"), 404, "file_not_found")
    created = {ok(client.post("/v1/harnesses", json={"base": "codex"}, headers=key))["id"] for client in (owner, other)}
    assert len(created) == 2
