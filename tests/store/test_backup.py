"""Backups of running servers, and the sites restored from them."""

import secrets
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from zipfile import ZipFile

import pytest

from tests.store.remembering import fill_memory, memory_pages
from tests.store.support import succeeds, upload
from tests.support.client import eventually, ok, session_of, text_of, tool_output
from tests.support.server import Server


@contextmanager
def under_load(server):
    """Turns that replace their checkpoints, and uploads that come and go. Gives the lists of what has been done."""
    stop, turns, uploads = threading.Event(), [], []

    def run_turns():
        with server.client() as client:
            while not stop.is_set():
                turns.append(client.run(f"write n.txt {len(turns)}", after=turns[-1] if turns else None))

    def churn_uploads():
        with server.client() as client:
            while not stop.is_set():
                uploads.append(upload(client, "churn.txt", b"churn" * 20_000))
                if len(uploads) > 5:
                    ok(client.delete(f"/v1/files/{uploads[-6]['id']}"))

    with ThreadPoolExecutor() as threads:
        work = [threads.submit(run_turns), threads.submit(churn_uploads)]
        try:
            eventually(lambda: (turns and len(uploads) > 5) or any(each.done() for each in work), 120)
            yield turns, uploads
        finally:
            stop.set()
    for each in work:
        each.result()


def restored(folder, provider, backup, **settings):
    server = Server(folder, provider, **settings)
    assert "Restored" in succeeds(server, "restore", backup)
    return server


@pytest.mark.slow
def test_a_backup_under_load_restores_beside_its_original(site, start_server, provider, tmp_path):
    original, backup = start_server(**site), tmp_path / "site.zip"
    key = original.new_key("default")
    with original.client() as client:
        harnesses = ok(client.get("/v1/harnesses"))
        memory = ("quince", *fill_memory(client, "quince"))
        remembered = memory_pages(client, *memory)
        first = client.run("write kept.txt before\nsay the first turn", harness=client.ready_made("codex"))
        running = client.start("say begun\nstall 240", after=first)
        client.wait_for(running, "response.output_text.delta")
        with under_load(original) as (turns, uploads):
            before = len(turns), len(uploads)
            succeeds(original, "backup", backup)
            assert len(turns) > before[0] and len(uploads) > before[1]
        containers = {container.id for container in original.containers()}
        assert backup.stat().st_mode & 0o777 == 0o600

        with restored(tmp_path / "copy", provider, backup, reconcile_seconds=0.2) as copy, copy.client(key) as there:
            assert ok(there.get("/v1/harnesses")) == harnesses
            assert memory_pages(there, *memory) == remembered
            cut = there.finished(running)
            assert (cut["status"], cut["error"]["detail"]["reason"]) == ("failed", "interrupted")
            assert cut["error"]["detail"]["effects_may_repeat"]
            resumed = there.run([{"type": "resume", "note": "read kept.txt"}], after=cut)
            assert "before" in tool_output(resumed)
            assert "the first turn" in text_of(there.run("recall", after=resumed))

            # The session under load is as one moment left it: its file is that of its last finished turn.
            kept = ok(there.get(f"/v1/sessions/{session_of(turns[0])}/turns"))["turns"]
            last = there.finished(kept[-1])
            assert [turn["id"] for turn in kept] == [turn["id"] for turn in turns[: len(kept)]]
            assert len(kept) >= before[0]
            possible = {len(kept) - 1} | ({len(kept) - 2} if last["status"] == "failed" else set())
            assert int(there.download(there.files(last)["n.txt"])) in possible
            files = ok(there.get("/v1/files"))["data"]
            assert len(files) in (5, 6)
            assert all(there.get(f"/v1/files/{file['id']}/content").content == b"churn" * 20_000 for file in files)
            assert "All are intact" in succeeds(copy, "audit", "verify")
            assert containers.isdisjoint(container.id for container in copy.containers())

        assert {container.id for container in original.containers() if container.status == "running"} == containers
        assert ok(client.get(f"/v1/responses/{running['id']}"))["status"] == "in_progress"


@pytest.mark.slow
def test_a_site_moves_to_postgresql_and_s3_and_back(storage, start_server, provider, tmp_path):
    embedded, data = start_server(), secrets.token_bytes(20_000_000)
    with embedded.client() as client:
        file = upload(client, "large.bin", data)
        harness = client.new_harness("claude-code", skills=[{"name": "notes", "content": "Keep notes."}])
        harnesses = ok(client.get("/v1/harnesses"))
        last = client.run("run echo embedded >> log.txt\nsay a \0 b", harness=harness)
        memory = ("東京", *fill_memory(client, "東京"))
        remembered = memory_pages(client, *memory)
    succeeds(embedded, "backup", tmp_path / "shared.zip")
    with ZipFile(tmp_path / "shared.zip") as archive:
        site = storage.new_site(archive.read("master.key").decode())

    for name, settings, backup in (("shared", site, "back.zip"), ("back", {}, "unused.zip")):
        with restored(tmp_path / name, provider, tmp_path / f"{name}.zip", **settings) as server:
            with server.client() as client:
                assert ok(client.get("/v1/harnesses")) == harnesses
                assert ok(client.get(f"/v1/responses/{last['id']}")) == last
                assert client.get(f"/v1/files/{file['id']}/content").content == data
                assert memory_pages(client, *memory) == remembered
                last = client.run(f"run echo {name} >> log.txt; cat log.txt", after=last)
            assert "All are intact" in succeeds(server, "audit", "verify")
            succeeds(server, "backup", tmp_path / backup)
            assert (server.data / "fumehood.db").exists() == (not settings)
    assert tool_output(last).split()[-3:] == ["embedded", "shared", "back"]
