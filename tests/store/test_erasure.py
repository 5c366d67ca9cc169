"""What is deleted is found nowhere afterwards: in no file of the data folder, no table and no object."""

import json
import secrets
import zlib
from contextlib import closing, suppress

import pytest
from sqlmodel import SQLModel

from orchestrator.settings.bases import shipped_profiles
from orchestrator.settings.storage import StorageSettings
from orchestrator.store.site import Store
from tests.conftest import BASES
from tests.faults.checks import GATED_TOOL, assert_nothing_is_left, open_gate, wait_at_gate
from tests.protocol.checks import calls_about, inline, message, plugin, upload
from tests.store.remembering import fill_memory
from tests.support.client import eventually, ok, refusal, session_of, text_of, tool_output
from tests.support.environments import Environment
from tests.support.server import Server

TENANTS = "[tenants.leaving]"


@pytest.fixture(scope="module", params=["embedded", pytest.param("shared", marks=pytest.mark.slow)])
def server(request, tmp_path_factory, provider):
    site = request.getfixturevalue("storage").new_site() if request.param == "shared" else {}
    # No deletion may lean on reconciling, which would also give an erased tenant its ready-made harnesses again.
    with Server(tmp_path_factory.mktemp("server"), provider, TENANTS, reconcile_seconds=3600, **site) as started:
        started.site = site
        yield started


def planted():
    return f"planted{secrets.token_hex(8)}"


def places_of(server, mark):
    found, mark = [], mark.encode()
    for path in server.data.rglob("*"):
        with suppress(FileNotFoundError, IsADirectoryError):
            found += [str(path)] * holds(path.read_bytes(), mark)
    if site := getattr(server, "site", None):
        found += [
            name for name in SQLModel.metadata.tables if mark.decode() in str(server.query(f"SELECT * FROM {name}"))
        ]
        storage = StorageSettings(**{name.removeprefix("storage__"): value for name, value in site.items()})
        with closing(Store(server.folder / "beside", storage=storage)) as store:
            bucket = store.blobs._bucket
            found += [key for key, _ in bucket.listing("blobs/") if holds(bucket.get(f"blobs/{key}", 0, 1 << 26), mark)]
    return found


def holds(content, mark):
    """Also in a manifest, which is compressed."""
    with suppress(zlib.error):
        content += zlib.decompress(content[content.rfind(b"\x78\x01") :])
    return mark in content


def everywhere(mark):
    """A task with the mark in each of its parts, and in its answer."""
    return {"input": f"run echo {mark}\nsay {mark}", "instructions": mark, "metadata": {"note": mark}}


@pytest.mark.parametrize("parked", [False, True], ids=["live", "parked"])
def test_a_deleted_response(server, client, provider, harness, parked):
    mark, kept = planted(), planted()
    first = client.run(**everywhere(mark), harness=harness)
    second = client.run(f"write a.txt {kept}\nsay {kept}", after=first)
    assert places_of(server, mark)
    if parked:
        server.container_of(second).remove(force=True)
        server.wait_until_parked(second)
    ok(client.delete(f"/v1/responses/{first['id']}"))
    assert not places_of(server, mark)
    assert ok(client.get(f"/v1/sessions/{session_of(first)}"))["title"].startswith("write a.txt")
    provider.requests.clear()
    third = client.run("read a.txt\nrecall", after=second)
    assert kept in tool_output(third) and kept in text_of(third)
    assert not calls_about(provider, mark) and not places_of(server, mark)


@pytest.mark.slow
@pytest.mark.parametrize("base", sorted(set(shipped_profiles()) - set(BASES)))
def test_no_other_cli_keeps_a_deleted_response_elsewhere(server, client, provider, harness):
    test_a_deleted_response(server, client, provider, harness, parked=False)


@pytest.mark.parametrize("which", ["its own", "a later"])
def test_a_response_that_is_deleted_during_a_turn(server, client, provider, which):
    mark, last = planted(), client.run("say first")
    if which == "its own":
        doomed = running = client.start(f"{GATED_TOOL}\nsay {mark}", after=last)
    else:
        doomed = client.run(f"say {mark}", after=last)
        running = client.start(GATED_TOOL, after=doomed)
    container = wait_at_gate(server, running)
    ok(client.delete(f"/v1/responses/{doomed['id']}"))
    open_gate(container)
    eventually(lambda: ok(client.get(f"/v1/sessions/{session_of(last)}"))["status"] == "completed")
    provider.requests.clear()
    assert "first" in text_of(client.run("recall", after=last))
    assert not calls_about(provider, mark) and not places_of(server, mark)


def test_a_responses_inline_files_go_and_the_plugins_data_stays(server, client):
    mark = planted()
    first = client.run("run mkdir -p ~/.fumehood/plugin-data/p; echo remembered > ~/.fumehood/plugin-data/p/a")
    second = client.run(message("run rm in.txt", inline("in.txt", b"x")), after=first)
    picture = inline("a.png", b"GIF89a" + mark.encode()) | {"type": "input_image"}
    third = client.run(message("say a", picture), after=second, status=None)
    assert places_of(server, mark)
    ok(client.delete(f"/v1/responses/{third['id']}"))
    assert not places_of(server, mark)
    [part] = ok(client.get(f"/v1/responses/{second['id']}/input_items"))["data"][0]["content"][1:]
    assert client.get(f"/v1/files/{part['file_id']}/content").content == b"x"
    server.container_of(second).remove(force=True)
    server.wait_until_parked(second)
    assert "remembered" in tool_output(client.run("read /home/agent/.fumehood/plugin-data/p/a", after=second))


def test_a_deleted_session(server, client):
    mark = planted()
    first = client.run(**everywhere(mark))
    last = client.run(
        message(f"run echo {mark} | tee {mark} ~/a; touch {{1..1200}}", inline(mark, mark.encode())), after=first
    )
    branch = client.run("say a", after=last, branch=True)
    assert len(client.files(branch)) == 1201
    for response in (branch, last):
        assert places_of(server, mark)
        ok(client.delete(f"/v1/sessions/{session_of(response)}"))
    assert not places_of(server, mark)


def test_a_deleted_upload_harness_and_environment(server, client):
    mark = planted()
    for make, route in (
        (lambda: ok(upload(client, mark, mark.encode()))["id"], "files"),
        (lambda: client.new_harness("codex", system_prompt=mark, plugins=[plugin({"a": mark})]), "harnesses"),
        (lambda: Environment(client, {mark: mark}, description=mark).id, "environments"),
    ):
        made = make()
        assert places_of(server, mark)
        ok(client.delete(f"/v1/{route}/{made}"))
        assert not places_of(server, mark)


def test_an_erased_record_and_a_deleted_memory_give_their_bytes_back(server, client):
    def stored_bytes():
        sizes = server.query("SELECT owner, size FROM charges UNION ALL SELECT owner, size FROM blobs")
        return sum(size for owner, size in sizes if owner.startswith(("hmem_", "hrec_", "hgrant_")))

    erased, deleted, below, kept = (planted() for _ in range(4))
    staying, _ = fill_memory(client, kept)
    before = stored_bytes()
    memory, record = fill_memory(client, erased)
    with_record = stored_bytes()
    assert places_of(server, erased)
    ok(client.delete(record))
    ok(client.post(f"{memory}/erase", json={"record_ids": [record.rpartition("/")[2]]}))
    assert not places_of(server, erased) and before < stored_bytes() < with_record

    ok(client.put(memory, json={"name": deleted, "description": deleted}))
    ok(client.post(f"{memory}/observe", json={"episodes": [{"content": f"{deleted} {n}"} for n in range(100)]}))
    fill_memory(client, below, memory.rpartition("/")[2])
    assert places_of(server, deleted) and places_of(server, below)
    ok(client.delete(memory))
    assert not places_of(server, deleted) and not places_of(server, below) and stored_bytes() == before
    assert len(ok(client.post(f"{staying}/recall", json={"text": kept}))["results"]) == 1


@pytest.mark.slow
def test_an_erased_tenant(server):
    mark, kept, client = planted(), planted(), server.client(server.new_key("leaving"))
    response = client.run(f"write {mark} {mark}", harness=client.new_harness("codex", system_prompt=mark))
    ok(upload(client, mark, mark.encode()))
    memory, _ = fill_memory(client, mark)
    ok(client.post(f"{memory}/grants", json={"principal": "group:everyone", "privileges": ["read"]}))
    Environment(client, {"setup.sh": f"echo {mark}"}, description=mark).build()
    staying = server.client().run(f"say {kept}")
    assert "still in the settings" in server.command("tenants", "erase", "leaving", "--yes").stderr
    (server.folder / "fumehood.toml").write_text("")
    assert "Add --yes" in server.command("tenants", "erase", "leaving").stderr and places_of(server, mark)
    assert "sessions: 1" in server.command("tenants", "erase", "leaving", "--yes", check=True).stdout
    assert not places_of(server, mark) and not server.container_of(response)
    refusal(client.get("/v1/sessions"), 401, "invalid_credential")
    assert "tenant_erased" in server.command("audit", "show", "tenant_leaving").stdout
    server.command("tenants", "erase", "leaving", "--yes", "--with-audit", check=True)
    server.stop()  # It still has the session's sandbox, and would park it.
    assert not places_of(server, mark) and not places_of(server, "leaving")
    assert "All are intact" in server.command("audit", "verify").stdout
    assert kept in text_of(server.start().client().run("recall", after=staying))


@pytest.mark.slow
def test_a_response_that_is_not_to_be_stored(start_server):
    server, mark = start_server(), planted()
    client = server.client()
    stored = client.run("say stored")
    among_others = client.run(**everywhere(mark), store=False, after=stored)
    alone = client.run(f"write a {mark}", store=False)
    assert alone["store"] is False and "ignored_fields" not in alone["metadata"]
    for path in ("", "?stream=true", "/input_items"):
        refusal(client.get(f"/v1/responses/{alone['id']}{path}"), 404, "response_not_found")
    views = [client.get(f"/v1/sessions/{session_of(each)}/turns") for each in (alone, stored)]
    assert mark not in json.dumps([*map(ok, views), ok(client.get("/v1/sessions"))])
    polled = client.finished(client.start("recall", store=False, after=alone, branch=True))
    assert mark in text_of(ok(client.get(f"/v1/responses/{polled['id']}")))
    assert mark in text_of(client.run("recall", store=False, after=among_others))
    server.stop()
    server.environment["FUMEHOOD_UNSTORED_SECONDS"] = "0.1"
    client = server.start().client()
    eventually(lambda: not places_of(server, mark))
    refusal(client.post_task("recall", after=alone), 404, "session_expired")
    assert text_of(client.run("recall", after=stored)).count("say stored") == 1


@pytest.mark.slow
def test_a_deletion_that_a_crash_cut_short_is_finished_and_the_database_shrinks(start_server):
    server = start_server()
    client, database = server.client(), server.data / "fumehood.db"
    response = client.run("say {bytes:3000000}")
    server.stop()
    assert database.stat().st_size > 10_000_000
    server.execute("UPDATE sessions SET expired = true, erasure = 'session'")
    refusal(server.start().client().get(f"/v1/responses/{response['id']}"), 404, "response_not_found")
    eventually(lambda: not server.query("SELECT 1 FROM sessions") and database.stat().st_size < 1_000_000)
    assert_nothing_is_left(server)
