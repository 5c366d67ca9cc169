"""Searching, filtering and renaming sessions."""

import json

from tests.protocol.checks import nonce
from tests.security.team import add_key
from tests.store.test_erasure import places_of, planted
from tests.support.client import eventually, items_of, ok, refusal, session_of


def found(client, **query):
    query = {f"fumehood_{name}": value for name, value in query.items()}
    return [each["id"] for each in ok(client.get("/v1/sessions", params=query))["sessions"]]


def rename(client, response, title):
    return client.post(f"/v1/sessions/{session_of(response)}", json={"title": title})


def title_of(client, response):
    return ok(client.get(f"/v1/sessions/{session_of(response)}"))["title"]


def test_a_session_is_found_by_its_words_and_by_what_it_waits_for(server):
    own, colleague = (server.client(add_key(server, f"dev-{nonce()}")[1]) for _ in range(2))
    first = own.run("say Straße 100%")
    session = [session_of(first)]
    asked = own.run('call ask_user {"kind": "secret", "prompt": "Café?"}', after=first, status="incomplete")
    for words in ("STRASSE", "  100%   say ", "cafe\u0301 straße"):
        assert found(own, search=words) == session, words
        assert found(colleague, search=words) == []
    for words in ("1_0", "s%e", "straße elsewhere", "'", "\0"):
        assert found(own, search=words) == [], words
    assert (found(own, state="needs_answer"), found(own, state="incomplete")) == (session, [])

    answer = {"type": "input_response", "input_request_id": asked["output"][-1]["id"], "answer": "correct-horse"}
    answered = own.run([answer], after=asked)
    assert found(own, state="completed", search="straße") == session
    assert ok(rename(own, first, "With correct-horse"))["title"] == "With [redacted]"
    ok(own.delete(f"/v1/responses/{asked['id']}"))
    assert found(own, search="café") == []

    held = own.start("run touch unlisted", after=answered, store=False, fumehood_approvals=[{"commands": ["touch"]}])
    assert eventually(lambda: found(own, state="needs_approval"), 90) == session
    assert found(own, state="running") == found(own, search="unlisted") == []
    ok(own.post(f"/v1/responses/{held['id']}/cancel"))
    assert items_of(own.finished(held), "fumehood_approval_request")
    assert found(own, state="cancelled") == session
    assert refusal(own.get("/v1/sessions?fumehood_state=done"), 400, "invalid_input")["param"] == "fumehood_state"


def test_a_title_lasts_until_a_turn_that_it_may_quote_is_deleted(server, client):
    mark = planted()
    first = client.run("say first")
    second = client.run(f"say {mark}", after=first)
    assert ok(rename(client, first, f" About\r\n {mark} "))["title"] == (title := f"About {mark}")
    for wrong in ("x" * 201, "a\0b", None):
        assert refusal(rename(client, first, wrong), 400, "invalid_input")["param"] == "title"
    third = client.run("say third", after=second)
    ok(client.delete(f"/v1/responses/{third['id']}"))
    assert title_of(client, first) == title
    assert found(client, search=f"about {mark}") == [session_of(first)]
    entries = ok(client.get(f"/v1/sessions/{session_of(first)}/audit"))["data"]
    assert any(each.get("action") == "rename_session" and each["status"] == 200 for each in entries)

    ok(client.delete(f"/v1/responses/{second['id']}"))
    assert title_of(client, first) == "say first"
    assert not places_of(server, mark)

    assert server.command("sessions", "rename", session_of(first), mark).stdout == f'Its title is "{mark}".\n'
    listed = server.command("sessions", "--search", mark, "--state", " Completed", "--json", check=True)
    assert [each["title"] for each in json.loads(listed.stdout)] == [mark]
    assert ok(rename(client, first, " "))["title"] == "say first"
    ok(rename(client, first, mark))
    ok(client.delete(f"/v1/sessions/{session_of(first)}"))
    assert not places_of(server, mark)
