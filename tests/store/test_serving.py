"""A server on PostgreSQL and S3, with real CLIs."""

import pytest

from tests.store.support import succeeds, upload
from tests.support.client import eventually, ok, refusal, session_of, text_of, tool_output

pytestmark = pytest.mark.slow

MANY_FILES = "run mkdir many && cd many && for n in $(seq 2000); do echo $n > $n; done"


def test_a_session_has_files_parks_branches_and_is_erased(storage, start_server, open_site, base):
    site = storage.new_site()
    server = start_server(sandbox__park_after_seconds=1, **site)
    with server.client() as client:
        file = upload(client, "input.txt", b"from an upload")
        content = [{"type": "input_text", "text": f"write note.txt one\n{MANY_FILES}\nsay a\0b"}]
        content.append({"type": "input_file", "file_id": file["id"]})
        first = client.run([{"role": "user", "content": content}], harness=client.ready_made(base))
        assert text_of(first) == "a\0b"
        assert "a\0b" in ok(client.get(f"/v1/sessions/{session_of(first)}/turns"))["turns"][0]["user"]
        assert client.download(client.files(first)["many/1999"]) == b"1999\n"
        server.wait_until_parked(first)
        second = client.run("run cd /workspace; cat input.txt many/2000; echo two > note.txt", after=first)
        assert "from an upload2000" in tool_output(second)
        branch = client.run("run cd /workspace; cat note.txt many/7", after=first, branch=True)
        assert "one7" in tool_output(branch)
        refusal(client.get("/v1/responses/resp_%00"), 404, "response_not_found")

        ok(client.delete(f"/v1/sessions/{session_of(first)}"))
        assert client.download(client.files(branch)["note.txt"]) == b"one"
        ok(client.delete(f"/v1/sessions/{session_of(branch)}"))
        ok(client.delete(f"/v1/files/{file['id']}"))
    assert open_site(site).blobs.owners() == []
    assert "All are intact" in succeeds(server, "audit", "verify")
    assert {path.name for path in server.data.rglob("*")} == {"drafts", "local-client.json"}


@pytest.mark.parametrize("fault", ["stopped", "paused"])
@pytest.mark.parametrize("part", ["postgres", "s3"])
def test_an_outage_gives_503_and_loses_nothing(storage, start_server, part, fault):
    server = start_server(**storage.new_site())
    with server.client() as client:
        file = upload(client, "input.txt", b"uploaded")
        first = client.run("write before.txt one")
        wait = "run until [ -e /tmp/go ]; do sleep 0.1; done; echo two > during.txt; touch /tmp/done"
        running = client.start(f"say waiting\n{wait}\ncount 20", after=first)
        client.wait_for(running, "response.output_text.delta")
        container = server.container_of(running)
        with getattr(getattr(storage, part), fault)():
            assert container.exec_run("touch /tmp/go").exit_code == 0
            eventually(lambda: client.get("/readyz").status_code == 503)
            assert client.get("/healthz").status_code == 200
            for reply in (
                client.post_task("say refused"),
                client.post("/v1/files", files={"file": ("refused.txt", b"refused")}),
                client.get(f"/v1/files/{file['id']}/content"),
            ):
                assert "127.0.0.1" not in refusal(reply, 503, "harness_unavailable")["message"]
                assert reply.headers["retry-after"]
            eventually(lambda: container.exec_run("test -e /tmp/done").exit_code == 0)
        eventually(lambda: client.get("/readyz").status_code == 200, 60)
        with client.following(running) as stream:
            events = list(stream)
        assert [event["sequence_number"] for event in events] == list(range(len(events)))
        final = events[-1]["response"]
        assert final["status"] == "completed", final
        assert text_of(final).removeprefix("waiting").split() == [str(number) for number in range(1, 21)]
        files = {name: client.download(file) for name, file in client.files(final).items()}
        assert files == {"before.txt": b"one", "during.txt": b"two\n"}
        assert len(ok(client.get("/v1/sessions"))["sessions"]) == len(ok(client.get("/v1/files"))["data"]) == 1
        assert client.get(f"/v1/files/{file['id']}/content").content == b"uploaded"
        kinds = [entry["kind"] for entry in ok(client.get(f"/v1/sessions/{session_of(first)}/audit"))["data"]]
        assert (kinds.count("task_start"), kinds.count("task_end")) == (2, 2)
    assert "All are intact" in succeeds(server, "audit", "verify")


def test_a_turn_waits_out_an_outage_that_cuts_the_restoring_of_its_files(storage, start_server):
    server = start_server(sandbox__park_after_seconds=1, **storage.new_site())
    with server.client() as client:
        first = client.run("run head -c 60M /dev/urandom > large; sha256sum large")
        server.wait_until_parked(first)
        running = client.start("run sha256sum large", after=first)
        with storage.s3.stopped():
            eventually(lambda: client.get("/readyz").status_code == 503)
            assert ok(client.get(f"/v1/responses/{running['id']}"))["output"] == []
        final = client.finished(running)
        assert (final["status"], tool_output(final)) == ("completed", tool_output(first))
