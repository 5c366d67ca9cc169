"""What a warm sandbox may hold, and who may claim it."""

import json
import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import docker
import pytest
from docker.errors import APIError

from tests.support.client import eventually, ok, refusal, session_of, text_of, tool_output


def warm(server):
    """The containers that run a CLI and hold no session."""
    taken = tuple(json.loads(handle)["name"] for (handle,) in server.query("SELECT handle FROM sandboxes"))
    found = []
    for container in server.containers():
        with suppress(APIError):  # It is starting, or leaving.
            if not container.name.endswith(taken) and len(container.top()["Processes"] or ()) > 1:
                found.append(container)
    return found


def holds(container, text):
    with suppress(APIError):
        return container.exec_run(["grep", "-rqs", text, "/home/agent", "/workspace", "/tmp"]).exit_code == 0


def warm_with(server, text):
    return eventually(lambda: [container for container in warm(server) if holds(container, text)], 90)


def skills(text):
    content = f"---\nname: notes\ndescription: Notes.\n---\n{text}\n"
    return [{"name": "notes", "files": [{"path": "SKILL.md", "content": content}]}]


def offered_tools(provider, text):
    [body, *_] = [request.body for request in provider.requests if text in json.dumps(request.body)]
    declared = [*body.get("tools", ()), *(tool for item in body.get("input", ()) for tool in item.get("tools", ()))]
    return json.dumps(declared, sort_keys=True)


@pytest.mark.slow
def test_a_warm_sandbox_is_like_a_cold_one_and_serves_one_session(start_server, provider, base):
    server = start_server(pool__size=1, pool__harnesses=1)
    mark = secrets.token_hex(8)
    with server.client() as client:
        harness = client.new_harness(base, skills=skills(mark), disabled_tools=["Edit"])
        first = client.run(f"say cold-{mark}", harness=harness)
        [spare] = warm_with(server, mark)
        with ThreadPoolExecutor() as threads:
            both = list(threads.map(lambda n: client.run(f"say rival{n}-{mark}", harness=harness), range(2)))
    containers = [server.container_of(response) for response in (first, *both)]
    assert containers.count(spare) == 1
    assert len({container.id for container in containers}) == 3
    cold = offered_tools(provider, f"cold-{mark}")
    assert "ask_user" in cold
    assert offered_tools(provider, f"rival{containers.index(spare) - 1}-{mark}") == cold


@pytest.mark.slow
def test_a_warm_sandbox_stays_with_its_tenant_and_its_configuration(start_server):
    server = start_server("[tenants.other]", pool__size=1, pool__harnesses=1)
    with server.client() as client, server.client(server.new_key("other")) as other:
        harness = client.new_harness("codex", skills=skills("first-edition"))
        client.run("say warm it", harness=harness)
        [stale] = warm_with(server, "first-edition")
        ok(client.put(f"/v1/harnesses/{harness}", json={"base": "codex", "skills": skills("second-edition")}))
        eventually(lambda: stale not in server.containers())
        changed = server.container_of(client.run("say again", harness=harness))
        assert holds(changed, "second-edition")
        assert not holds(changed, "first-edition")
        [spare] = warm_with(server, "second-edition")
        theirs = server.container_of(other.run("say mine", harness=other.ready_made("codex")))
        assert theirs != spare
        assert not holds(theirs, "second-edition")


@pytest.mark.slow
def test_a_task_that_the_store_refuses_leaves_no_trace_in_a_waiting_cli(start_server, provider, base):
    server, mark = start_server(pool__size=1, pool__harnesses=1), secrets.token_hex(8)
    overflow = "SELECT abs(-9223372036854775808)"  # SQLite reports it as it does a failing disk.
    with server.client() as client:
        harness = client.new_harness(base, skills=skills("waiting"))
        first = client.run("run setsid sleep 600 >/dev/null 2>&1 & sleep 0.2", harness=harness)
        processes = {row[1] for row in server.container_of(first).top()["Processes"]}
        warm_with(server, "waiting")
        server.query(f"CREATE TRIGGER failing BEFORE INSERT ON plans BEGIN {overflow}; END")
        refusal(client.post_task(f"say {mark}", after=first), 503, "harness_unavailable")
        refusal(client.post_task(f"say {mark}", harness=harness), 503, "harness_unavailable")
        server.query("DROP TRIGGER failing")
        assert text_of(client.run("say later", after=first)) == "later"
        assert text_of(client.run("say anew", harness=harness)) == "anew"
        assert len(ok(client.get("/v1/sessions"))["sessions"]) == 2
    assert processes <= {row[1] for row in server.container_of(first).top()["Processes"]}
    assert not [request for request in provider.requests if mark in json.dumps(request.body)]


@pytest.mark.slow
def test_a_sandbox_warmed_for_another_harness_keeps_nothing_of_it(start_server, base):
    server = start_server(pool__size=1, pool__harnesses=1)
    with server.client() as client:
        client.run("say warm it", harness=client.new_harness(base, skills=skills("not-for-others")))
        [spare] = warm_with(server, "not-for-others")
        assert server.container_of(client.run("say plain", harness=client.ready_made(base))) == spare
    assert not holds(spare, "not-for-others")


@pytest.mark.slow
def test_a_parked_session_restores_into_a_warm_sandbox(start_server, base):
    server = start_server(pool__size=1, pool__harnesses=1, sandbox__park_after_seconds=2)
    with server.client() as client:
        harness = client.new_harness(base, skills=skills("for-parking"))
        first = client.run("write note.txt kept\nsay walrus", harness=harness)
        server.wait_until_parked(first)
        spares = eventually(lambda: len(found := warm_with(server, "for-parking")) == 2 and found, 90)
        second = client.run("read note.txt\nrecall", after=first)
        assert server.container_of(second) in spares
    assert tool_output(second).strip() == "kept"
    assert "say walrus" in text_of(second)
    assert "<fumehood-context>" not in text_of(second)  # The CLI resumed its own conversation.


@pytest.fixture
def own_tag():
    tag = f"fumehood-test-{secrets.token_hex(6)}"
    with closing(docker.from_env()) as engine:
        engine.api.tag("fumehood/codex", tag)
        yield engine, tag
        engine.images.remove(tag)


@pytest.mark.slow
def test_a_warm_sandbox_is_dropped_when_its_image_changes(own_tag, start_server):
    engine, tag = own_tag
    server = start_server(f'[bases.codex]\nimage = "{tag}"', pool__size=1, pool__harnesses=1, reconcile_seconds=0.5)
    with server.client() as client:
        harness = client.new_harness("codex", skills=skills("on-the-old-image"))
        client.run("say warm it", harness=harness)
        [stale] = warm_with(server, "on-the-old-image")
        source = engine.containers.create(tag, "true", network_mode="none")
        rebuilt = source.commit(tag, changes="LABEL rebuilt=yes")
        source.remove()
        eventually(lambda: stale not in server.containers())
        assert server.container_of(client.run("say new", harness=harness)).attrs["Image"] == rebuilt.id


@pytest.mark.parametrize("for_parked", [True, False])
@pytest.mark.slow
def test_a_container_is_labelled_with_its_tenant_and_with_no_session_but_its_own(start_server, for_parked):
    server = start_server(pool__size=1, pool__for_parked=for_parked, sandbox__park_after_seconds=2)

    def labels(response):
        found = server.container_of(response).labels
        return found["fumehood.tenant"], found.get("fumehood.session")

    with server.client() as client:
        [spare] = eventually(lambda: warm(server), 60)
        first = client.run("say a")
        assert (server.container_of(first), labels(first)) == (spare, ("default", session_of(first)))
        server.wait_until_parked(first)
        eventually(lambda: len(warm(server)) == 1 + for_parked and len(server.containers()) == 1 + for_parked, 60)
        client.run("say b", after=first)
        assert labels(first) == ("default", None if for_parked else session_of(first))
        name = server.container_of(first).name
        entries = ok(client.get(f"/v1/sessions/{session_of(first)}/audit"))["data"]
        assert name.endswith([entry["sandbox"] for entry in entries if entry["kind"] == "sandbox_start"][-1])


@pytest.mark.slow
def test_a_harness_stays_warm_with_an_environment_and_without(start_server):
    server = start_server(pool__size=1, pool__harnesses=2)
    with server.client() as client:
        harness, made = client.ready_made("claude-code"), client.post("/v1/environments", json={"name": "e"}).json()
        client.put(f"/v1/environments/{made['id']}/files/a.txt", content=b"a")
        client.post(f"/v1/environments/{made['id']}/build")
        eventually(lambda: client.get(f"/v1/environments/{made['id']}").json()["status"] == "ready", 90)

        def use_both():
            wanted = ({"harness_id": harness, "environment": each} for each in (made["id"], ""))
            return {server.container_of(client.run("say hi", metadata=each)).id for each in wanted}

        use_both()
        spares = eventually(lambda: len(found := warm(server)) == 2 and found, 90)
        assert use_both() == {container.id for container in spares}
