"""One tenant's objects do not exist for another. A new route fails here until it is in `ids` or a set below."""

import json
import re

import pytest

from tests.protocol.checks import ROUTES, SKILL, citations, message, nonce, plugin, upload
from tests.support.client import ok, refusal, session_of
from tests.support.environments import Environment

# Routes that name no object of a tenant's.
LISTINGS = {"/v1/harnesses", "/v1/sessions", "/v1/files", "/v1/audit", "/v1/models", "/v1/environments"}
CREATIONS = {"/v1/harnesses", "/v1/responses", "/v1/files", "/v1/environments"}
SHARED_BY_ALL = {"/v1/uhp", "/v1/models/{model:path}", "/healthz", "/readyz", "/metrics", "/", "/console/{name}"}
SHARED_BY_ALL |= {"/v1/environments/runtimes", "/v1/environments/packages/check"}
# The link is the credential.
SHARE_LINKS = {"/v1/shares/{share_id}", "/v1/shares/{share_id}/files/{file_id}/content"}
# Parameters that name a part of an object.
PARTS = {"name": ["demo"], "path": ["a.txt"], "version": ["1"]}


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
    """For each path parameter, the owner's objects that it can name."""
    harness = owner.new_harness("codex", skills=[{"name": "demo", "content": SKILL}], plugins=[plugin()])
    done = owner.run("write a.txt private", harness=harness)
    running = owner.start("stall 600", after=done)
    cited = citations(done)["a.txt"]
    ok(owner.post(f"/v1/sessions/{session_of(done)}/share"))
    environment = Environment(owner, {"a.txt": b"private"})
    environment.build()
    yield PARTS | {
        "environment_id": [environment.id],
        "harness_id": [harness, owner.ready_made("codex")],
        "response_id": [done["id"], running["id"]],
        "session_id": [session_of(done)],
        "container_id": [cited["container_id"]],
        "file_id": [cited["file_id"], ok(upload(owner, "a", b"private"))["id"]],
    }
    ok(owner.delete(f"/v1/sessions/{session_of(done)}"))


def paths_for(route, ids):
    if not (parameter := re.search(r"\{(\w+)[^}]*\}", route)):
        return [route]
    return [path for value in ids[parameter[1]] for path in paths_for(route.replace(parameter[0], value), ids)]


def view(owner, ids):
    reads = (
        "/v1/harnesses/{harness_id}",
        "/v1/sessions/{session_id}/turns",
        "/v1/sessions/{session_id}/share",
        "/v1/files/{file_id}",
        "/v1/environments/{environment_id}",
        "/v1/environments/{environment_id}/files",
    )
    return [ok(owner.get(path)) for route in reads for path in paths_for(route, ids)]


@pytest.mark.parametrize(("method", "route"), ROUTES)
def test_every_route_hides_another_tenants_objects(owner, other, ids, method, route):
    if method == "GET" and route in LISTINGS:
        listing = json.dumps(ok(other.get(route)))
        assert not [value for name, values in ids.items() if name not in PARTS for value in values if value in listing]
    elif "{" not in route or route in SHARED_BY_ALL | SHARE_LINKS:
        assert route in {"GET": SHARED_BY_ALL | SHARE_LINKS, "POST": CREATIONS}[method], "say how this route is scoped"
    else:
        before, paths = view(owner, ids), paths_for(route, ids)
        [unknown] = paths_for(route, {name: ["no-such-id"] for name in ids} | PARTS)
        absent = other.request(method, unknown, json={})
        for path in paths:
            for query in ({}, {"stream": True}) if "/responses/" in route else ({},):
                reply = other.request(method, path, params=query, json={})
                assert (reply.status_code, reply.json()) == (404, absent.json())
        assert view(owner, ids) == before
        if method == "GET":  # Shows that the ids fit the route.
            with owner.stream(method, paths[0]) as reply:
                assert reply.status_code in (200, 501)


def test_a_request_cannot_refer_to_another_tenants_objects(owner, other, ids):
    for harness in ids["harness_id"]:
        refusal(other.post_task("say a", harness=harness), 404, "harness_not_found")
        assert ok(other.get("/v1/sessions", params={"harness": harness}))["sessions"] == []
    for response in ids["response_id"]:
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
