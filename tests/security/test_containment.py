"""A sandbox that exhausts a limit, or whose agent lies, fails alone: a neighbour's task is running all the while."""

import json
from pathlib import Path

import pytest

from sandbox_agent.layout import AGENT_DIR
from tests.security.doubles import derived_image
from tests.security.scripts import CLI_OUTPUT, run
from tests.support.client import eventually, text_of
from tests.support.marks import slow_except
from tests.support.server import Server

# Small, so that reaching them costs this machine little.
LIMITS = """
    [sandbox]
    memory_bytes = "640MiB"
    workspace_bytes = "16MiB"
    scratch_bytes = "32MiB"
    workspace_files = 2000
    processes = 200
    cpus = 1
    [limits]
    line_bytes = "2MiB"
    turn_event_bytes = "2MiB"
"""
SPAWN = (
    "import os\nwhile True: os.posix_spawnp('sleep', ['sleep', '600'], {}, file_actions=[(os.POSIX_SPAWN_CLOSE, 1)])"
)
DELTA = (
    '{"type":"stream_event","event":{"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"x"}}}'
)
# Its answer repeats the input with escapes, and so is three times as long.
ASK_PERMISSION = json.dumps(
    {"type": "control_request", "request_id": "forged", "request": {"subtype": "can_use_tool", "input": "é" * 1000}},
    ensure_ascii=False,
)
EXHAUSTING = {
    "processes": (f'python3 -c "{SPAWN}" 2>/dev/null', "sandbox.processes"),
    "memory": ("python3 -c 'b\"x\" * 2**30'", "sandbox.memory_bytes"),
    "workspace": ("cat /dev/zero > big", "sandbox.workspace_bytes"),
    "files": ("seq 3000 | xargs touch 2>/dev/null", "sandbox.workspace_files"),
    "sparse-file": ("truncate -s 1T big", "sandbox.workspace_bytes"),
    "home": ("cat /dev/zero > ~/big", "sandbox.scratch_bytes"),
    "endless-line": (f"cat /dev/zero > {CLI_OUTPUT}", "limits.line_bytes"),
    "stray-lines": (f"yes > {CLI_OUTPUT}", "limits.turn_event_bytes"),
    "forged-events": (f"yes '{DELTA}' > {CLI_OUTPUT}", "limits.turn_event_bytes"),
}
OUTSIDE = "a path outside the folder"
LIES = {
    "oversized-frame": "an oversized frame",
    "unknown-frame": "a malformed frame",
    "short-credit": "a malformed frame",
    "servers-channel": "not its to open",
    "channel-flood": "too many channels",
    "false-acknowledgement": "a frame that was never sent",
    "noise": "bytes that are not frames",
    "parent-path": OUTSIDE,
    "absolute-path": OUTSIDE,
    "path-through-link": OUTSIDE,
    "device": "not a file, a folder or a link",
    "short-listing": "a listing that is cut short",
    "huge-size": "sandbox.workspace_bytes",
    "endless-file": "sandbox.workspace_bytes",
    "huge-chunk": "a malformed checkpoint",
    "short-file": "a checkpoint that is cut short",
    "unsent-file": "a malformed checkpoint",
    "malformed-status": "a malformed status",
    "oversized-status": "an oversized answer",
}


@pytest.fixture(scope="module")
def confined(tmp_path_factory, provider):
    agent = f"{AGENT_DIR}/sandbox_agent"
    swap = (
        f"USER 0\nRUN cd {agent}; mv __main__.py real_main.py; rm __pycache__/__main__*\nCOPY main {agent}/__main__.py"
    )
    source = {"main": Path(__file__).with_name("stand_in.py").read_bytes()}
    with derived_image("fumehood/claude-code", swap, source) as image:
        toml = f'{LIMITS}\n[bases.stand-in]\nextends = "claude-code"\nimage = "{image}"'
        with Server(tmp_path_factory.mktemp("confined"), provider, toml, capacity__sandboxes=4) as server:
            yield server


@pytest.fixture(scope="module")
def neighbours_turns(confined):
    with confined.client() as api:
        return [api.run("say ready", harness=api.ready_made("codex"))]


@pytest.fixture
def api(confined, neighbours_turns):
    """The neighbour's command starts before the test and ends after it."""
    with confined.client() as api:
        wait = "run until [ -e /tmp/go ]; do sleep 0.05; done; rm /tmp/go; echo unharmed"
        neighbours_turns.append(task := api.start(wait, after=neighbours_turns[-1]))
        api.wait_for(task, "response.function_call_arguments.done")
        yield api
        confined.container_of(task).exec_run("touch /tmp/go")
        finished = api.finished(task)
        assert finished["status"] == "completed" and "unharmed" in text_of(finished)


@pytest.mark.parametrize("what", slow_except(EXHAUSTING, "processes", "memory", "workspace", "endless-line"))
def test_exhausting_a_limit(api, what):
    script, setting = EXHAUSTING[what]
    response = api.run(run(script), harness=api.ready_made("claude-code"), status="failed")
    assert f"({setting})" in response["error"]["message"]
    assert text_of(api.run("run rm -f * ~/big; echo again", after=response)).strip() == "again"


@pytest.mark.parametrize("lie", slow_except(LIES, "oversized-frame", "path-through-link", "endless-file"))
def test_an_agent_that_lies(api, confined, lie):
    first = api.run("write kept.txt kept", harness=api.ready_made("stand-in"))
    container = confined.container_of(first)
    response = api.run(f"write misbehave {lie}", after=first, status="failed")
    assert LIES[lie] in response["error"]["message"]
    assert {name: api.download(file) for name, file in api.files(response).items()} == {"kept.txt": b"kept"}
    assert not list(confined.folder.parent.rglob("escaped"))
    if "sandbox." in LIES[lie]:  # An honest sandbox can have too much to save, so it stays, with its files.
        container.remove(force=True)
    eventually(lambda: container not in confined.containers())


def test_a_line_of_tiny_values_is_not_parsed(api):
    script = f"""python3 -c "print('[' + '0,' * 510000 + '0]')" > {CLI_OUTPUT}; sleep 5"""
    response = api.run(run(script), harness=api.ready_made("claude-code"), status="failed")
    assert "500000 JSON values" in response["error"]["message"]


def test_an_agent_that_provokes_answers_and_never_takes_them(api):
    script = f"echo deaf > misbehave; yes '{ASK_PERMISSION}' > {CLI_OUTPUT}"
    response = api.run(run(script), harness=api.ready_made("stand-in"), status="failed")
    assert "did not take the answers" in response["error"]["message"]


@pytest.mark.slow
def test_an_agent_that_exits_at_once(start_server):
    with derived_image(
        "fumehood/claude-code",
        f"COPY main {AGENT_DIR}/sandbox_agent/__init__.py\nUSER 0\nRUN rm -r {AGENT_DIR}/sandbox_agent/__pycache__",
        {"main": b"exit(1)"},
    ) as image:
        server = start_server(f'[bases.claude-code]\nimage = "{image}"')
        with server.client() as api:
            response = api.run("say hello", harness=api.ready_made("claude-code"), status="failed")
        assert "The sandbox stopped unexpectedly" in response["error"]["message"]
        eventually(lambda: not server.containers())
