"""The container engine goes away under a turn. The engine is this module's own."""

import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import docker
import pytest

from tests.faults.checks import (
    GATED_TOOL,
    Listener,
    ending_of,
    interruption,
    open_gate,
    read_file,
    wait_at_gate,
    wait_until_saved,
)
from tests.support.client import eventually, refusal, text_of, tool_output
from tests.testbed.engine import Engine

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def engine_with_image():
    with Engine(Path(tempfile.mkdtemp(prefix="fumehood-"))) as engine, closing(docker.from_env()) as testbed:
        engine.copy_images(testbed, "fumehood/codex")
        yield engine


@pytest.fixture
def start_on_engine(engine_with_image, start_server, monkeypatch):
    def start(*, live_restore, **settings):
        engine_with_image.stop()
        engine = replace(engine_with_image, live_restore=live_restore)
        engine.start()
        monkeypatch.setenv("DOCKER_HOST", engine.host)
        return engine, start_server(reconcile_seconds=1, **settings)

    yield start
    engine_with_image.start()


@pytest.mark.parametrize("end", [Engine.stop, Engine.kill])
def test_with_live_restore_the_turn_goes_on(start_on_engine, end):
    engine, server = start_on_engine(live_restore=True, sandbox__engine_grace_seconds=50)
    with server.client() as client:
        idle = client.run("run echo unsaved > /tmp/note")
        talker = Listener(server, "count 3\nstall 5\nsay end")
        response = client.start(f"{GATED_TOOL}\nsay after")
        container = wait_at_gate(server, response)
        eventually(lambda: talker.count("output_text.delta"), 90)
        end(engine)
        assert refusal(reply := client.post_task("say new"), 503, "harness_unavailable")
        assert reply.headers["retry-after"]
        engine.start()
        open_gate(container)
        final = ending_of(client, response)
        assert (final["status"], text_of(final)) == ("completed", "after"), final
        assert read_file(client, final, "runs") == b"ran\n"
        talker.join()
        assert text_of(ending_of(client, talker.response, talker.events)).split() == ["1", "2", "3", "end"]
        assert tool_output(client.run("read /tmp/note", after=idle)).strip() == "unsaved"


@pytest.mark.parametrize("live_restore", [False, True], ids=["containers-end", "away-too-long"])
def test_a_turn_that_loses_its_engine_fails_and_resumes(start_on_engine, live_restore):
    engine, server = start_on_engine(live_restore=live_restore, sandbox__engine_grace_seconds=2)
    with server.client() as client:
        idle = client.run("write idle.txt kept")
        response = client.start(f"write saved.txt kept\n{GATED_TOOL}")
        wait_at_gate(server, response)
        wait_until_saved(server, response)
        engine.stop()
        final = ending_of(client, response)  # It ends while the engine is still away.
        assert interruption(final) == ("checkpoint", True)
        engine.start()
        resumed = client.run([{"type": "resume", "note": "read saved.txt"}], after=final)
        assert tool_output(resumed).strip() == "kept"
        assert tool_output(client.run("read idle.txt", after=idle)).strip() == "kept"
        eventually(lambda: len(server.containers()) == 2, 60)
