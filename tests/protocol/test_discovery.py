"""Discovery, versions, and what every route has in common."""

import re

import pytest

from tests.conftest import BASES
from tests.protocol.checks import API_ROUTES, anonymously
from tests.support.client import ok, refusal

VERSIONS = ["2026-10-19", "2026-10-04", "2026-09-28", "2026-09-12", "2026-08-11"]
OFFERED = """streaming sessions cancellation files_input files_output session_listing harness_management session_sharing
idempotency harness_idempotency input_history input_requests resume session_branching plugins memories
fumehood_users fumehood_approvals fumehood_chat fumehood_session_search"""
PUBLIC = r"GET /v1/(uhp|shares/.*|sign-in)|POST /v1/(sign-in/(browser|device|finish)|shares/.*)"


def filled(path, unknown="no-such-id"):
    return re.sub(r"\{[^}]+\}", unknown, path.replace("{version}", "1").replace("{path:path}", "a"))


def test_discovery_needs_no_key_and_lists_every_capability(client):
    found = ok(anonymously(client, "GET", "/v1/uhp"))
    assert found == ok(client.get("/v1/uhp"))
    assert (found["object"], found["protocol"], found["conformance_class"]) == ("uhp.discovery", "uhp", "full")
    assert (found["versions"], found["default_version"]) == (VERSIONS, VERSIONS[0])
    capabilities = found["capabilities"]
    assert all(capabilities[name] is True for name in OFFERED.split())
    assert all(type(capabilities[name]) is bool for name in ("harness_retirement", "environments"))
    assert found["plugin_schemas"] == ["https://agent-plugins.org/schemas/1.0.0/plugin.schema.json"]


@pytest.mark.parametrize("version", [None, *VERSIONS])
def test_answers_and_errors_name_the_version_served(client, version):
    for path in ("/v1/uhp", "/v1/harnesses", "/v1/responses/resp_none", "/v1/nowhere"):
        reply = client.get(path, headers={"uhp-version": version} if version else {})
        assert reply.headers["uhp-version"] == (version or VERSIONS[0])


def test_every_route_refuses_an_unknown_version_before_it_looks_at_the_key(client):
    for method, path in API_ROUTES:
        reply = client.request(method, filled(path), headers={"uhp-version": "1999-01-01", "authorization": "x"})
        assert refusal(reply, 400, "unsupported_protocol_version")["detail"]["supported"] == VERSIONS


def test_every_route_but_discovery_links_and_signing_in_needs_a_key(client):
    for method, path in (route for route in API_ROUTES if not re.fullmatch(PUBLIC, " ".join(route))):
        error = refusal(anonymously(client, method, filled(path)), 401, "missing_credential")
        assert error["type"] == "authentication_error"
        wrong = {"authorization": "Bearer not-a-key-of-this-server"}
        refusal(client.request(method, filled(path), headers=wrong), 401, "invalid_credential")


@pytest.mark.parametrize("header", [b"Bearer", b"Basic YTpi", b"just-a-key", "Bearer clé".encode()])
def test_a_malformed_key_is_401(client, header):
    reply = client.get("/v1/harnesses", headers={"authorization": header})
    assert (reply.status_code, reply.json()["error"]["type"]) == (401, "authentication_error")


@pytest.mark.parametrize("unknown", ["no-such-id", "%00", "%FF%F0%9F%9A%80", "x" * 3000])
def test_every_route_answers_an_unknown_id_with_404_in_the_envelope(client, unknown):
    for method, path in (route for route in API_ROUTES if "{" in route[1]):
        reply = client.request(method, filled(path, unknown), json={})
        assert reply.status_code == 404, (method, path, reply.text)
        assert refusal(reply, 404, reply.json()["error"]["code"])["code"].endswith("_not_found")


def test_unknown_paths_and_methods_get_the_envelope(client):
    for path in ("/v1/nowhere", "/v1/harnesses/", "/v2/uhp"):
        refusal(client.get(path), 404, "fumehood_not_found")
    for _, path in API_ROUTES:
        refusal(client.request("OPTIONS", filled(path)), 405, "fumehood_method_not_allowed")


def test_each_base_has_a_harness_and_an_available_default_model(client):
    listed = ok(client.get("/v1/models"))
    for base in BASES:
        harness = ok(client.get(f"/v1/harnesses/{client.ready_made(base)}"))
        assert harness["id"].startswith("chrn_") and harness["createdAt"] > 10**12
        assert {key for key, value in harness.items() if value is None} <= {"maxStep", "timeoutSeconds"}
        own = ok(client.get(f"/v1/harnesses/{harness['id']}/models"))
        assert own["default"] == own["fallback"] == harness["defaultModel"] == listed["backends"][base]["default"]
        assert [(m["id"], m["available"]) for m in own["models"] if m["default"]] == [(own["default"], True)]
        assert ok(client.get(f"/v1/models/{own['default']}")) in listed["data"]


def test_a_model_whose_provider_has_no_key_is_unavailable(start_server):
    with start_server(openai_api_key=None).client() as client:
        backends = ok(client.get("/v1/models"))["backends"]
        assert {model["available"] for model in backends["codex"]["models"]} == {False}
        assert {model["available"] for model in backends["claude-code"]["models"]} == {True}
        assert "codex" not in [harness["base"] for harness in ok(client.get("/v1/harnesses"))["harnesses"]]
        error = refusal(client.post_task("say a", harness=client.new_harness("codex")), 422, "model_unavailable")
        assert "provider key" in error["message"]
