"""Listing, sharing, deleting and expiring sessions."""

import json

import pytest

from tests.protocol.checks import anonymously, citations, final_response, inline, message, nonce, upload
from tests.support.client import eventually, ok, refusal, session_of


def keys_in(value):
    if isinstance(value, dict):
        return set(map(str.lower, value)).union(*map(keys_in, value.values()))
    return set().union(*map(keys_in, value)) if isinstance(value, list) else set()


def test_sessions_are_paged_newest_first_and_filtered(client):
    harness = client.new_harness("codex")
    ids = [session_of(client.run(f"say {number}", harness=harness)) for number in range(3)]
    first = ok(client.get("/v1/sessions", params={"harness": harness, "limit": 2}))
    assert [session["id"] for session in first["sessions"]] == [ids[2], ids[1]]
    ok(client.delete(f"/v1/traces/{ids[1]}"))  # A cursor outlives the session that it names.
    second = ok(client.get("/v1/sessions", params={"harness": harness, "limit": 1, "cursor": first["next_cursor"]}))
    assert second == {"sessions": [ok(client.get(f"/v1/sessions/{ids[0]}"))], "next_cursor": None}
    wanted = {"object": "session", "harness_id": harness, "title": "say 0", "status": "completed"}
    assert wanted.items() <= second["sessions"][0].items()


@pytest.mark.parametrize(("name", "value"), [("limit", 0), ("limit", 101), ("limit", "x"), ("cursor", "made-up")])
def test_bad_paging_names_its_parameter(client, name, value):
    assert refusal(client.get("/v1/sessions", params={name: value}), 400, "invalid_input")["param"] == name


def test_turns_and_a_share_link_show_the_session(client):
    first = client.run(message("write a.txt shared\nsay wrote it", inline("private.txt", b"private")))
    second = client.run("say second", after=first)
    session = f"/v1/sessions/{session_of(first)}"
    turns = ok(client.get(f"{session}/turns"))["turns"]
    assert [(turn["id"], turn["assistant"].strip()) for turn in turns] == [
        (first["id"], "wrote it"),
        (second["id"], "second"),
    ]
    assert turns[1]["user"] == "say second" and turns[1]["created_at"] <= turns[1]["completed_at"]
    assert [len(turn["tools"]) for turn in turns] == [1, 0] and turns[0]["files"][0]["filename"] == "a.txt"

    refusal(client.get(f"{session}/share"), 404, "fumehood_not_found")
    share = ok(client.post(f"{session}/share"))
    assert share == ok(client.get(f"{session}/share")) == ok(client.post(f"{session}/share", json={"enabled": True}))
    view = ok(anonymously(client, "GET", share["url"]))
    assert view["turns"] == turns and client.headers["authorization"].split()[1] not in json.dumps(view)
    assert not keys_in(view) & {"auth", "authorization", "api_key", "token", "secret", "credentials", "env", "headers"}
    download = f"{share['url']}/files/{view['files'][0]['id']}/content"
    assert anonymously(client, "GET", download).content == b"shared"
    [item] = ok(client.get(f"/v1/responses/{first['id']}/input_items"))["data"]
    for private in (item["content"][1]["file_id"], ok(upload(client, "a", b"a"))["id"]):
        refusal(anonymously(client, "GET", f"{share['url']}/files/{private}/content"), 404, "file_not_found")
    for method in ("POST", "PUT", "PATCH", "DELETE"):
        for path in ("", "/cancel", "/responses", "/files"):
            assert anonymously(client, method, share["url"] + path).status_code in (404, 405)
    refusal(client.get("/v1/sessions", headers={"authorization": f"Bearer {share['id']}"}), 401, "invalid_credential")

    assert ok(client.delete(f"{session}/share"))["enabled"] is False
    again = ok(client.post(f"{session}/share"))
    for revoked in (share["url"], download):
        refusal(anonymously(client, "GET", revoked), 404, "fumehood_not_found")
    assert ok(anonymously(client, "GET", again["url"])) == view
    ok(client.post(f"{session}/share", json={"enabled": False}))
    refusal(anonymously(client, "GET", again["url"]), 404, "fumehood_not_found")


def test_deleting_a_session_stops_its_task_and_takes_all_that_it_had(client, harness):
    first = client.run("write a.txt a", harness=harness)
    session, cited = f"/v1/sessions/{session_of(first)}", citations(first)["a.txt"]
    link = ok(client.post(f"{session}/share"))["url"]
    with client.streaming("count 2000 slowly", after=first) as stream:
        events = [next(stream)]
        assert ok(client.delete(session))["deleted"] is True
        assert final_response([*events, *stream])["status"] == "cancelled"
    for path in ("", "/turns", "/files", "/files/archive", "/share"):
        refusal(client.get(session + path), 404, "session_not_found")
    refusal(client.delete(session), 404, "session_not_found")
    refusal(client.get(f"/v1/responses/{first['id']}"), 404, "response_not_found")
    refusal(client.post_task("say a", after=first), 404, "response_not_found")
    refusal(client.get(cited["download_url"]), 404, "file_not_found")
    refusal(client.get(link), 404, "fumehood_not_found")


def on_disk(server, mark):
    return [path for path in server.data.rglob("*") if path.is_file() and mark.encode() in path.read_bytes()]


def test_a_deleted_session_leaves_no_bytes_and_no_container(start_server):
    server, mark = start_server(), nonce()
    with server.client() as client:
        response = client.run(message(f"write a.txt {mark}\nsay {mark}", inline(mark, mark.encode())))
        assert len(on_disk(server, mark)) > 1 and server.containers()
        ok(client.delete(f"/v1/sessions/{session_of(response)}"))
    assert not on_disk(server, mark) and mark not in server.log
    eventually(lambda: not server.containers())


@pytest.mark.slow
def test_an_expired_session_says_so(start_server):
    server, mark = start_server(retention_days=2 / 86400, reconcile_seconds=0.2), nonce()
    with server.client() as client:
        file = ok(upload(client, "a", mark.encode()))
        response = client.run(f"write a.txt {mark}")
        session = f"/v1/sessions/{session_of(response)}"
        link = ok(client.post(f"{session}/share"))["url"]
        eventually(lambda: client.get(session).status_code == 404)
        for reply in (
            client.get(session),
            client.get(f"/v1/responses/{response['id']}"),
            client.post_task("say a", after=response),
        ):
            refusal(reply, 404, "session_expired")
        for path in (link, citations(response)["a.txt"]["download_url"], f"/v1/files/{file['id']}"):
            assert client.get(path).status_code == 404
        assert ok(client.get("/v1/sessions"))["sessions"] == []
        eventually(lambda: not on_disk(server, mark))
        ok(client.delete(session))
        refusal(client.get(session), 404, "session_not_found")
