"""LangChain, LiteLLM and OpenAI's Agents SDK each run a task, continue it in its workspace, and get a typed answer."""

import json
import subprocess

import pytest

from tests.providers.outside import TOOLS
from tests.providers.test_litellm import OFFLINE
from tests.testbed.programs import python_programs

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]


def use(library, server, client, tmp_path):
    python = python_programs(TOOLS / "clients.txt") / "python"
    command = [python, TOOLS / "use_clients.py", library, f"{server.url}/v1", server.key]
    variables = {"HOME": str(tmp_path), "LITELLM_MODE": "PRODUCTION", **OFFLINE}  # No key, proxy or tracing.
    command.append(client.ready_made("claude-code"))
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize("library", ["langchain", "langchain_by_name", "litellm", "agents", "agents_on_chat"])
def test_a_library_runs_a_task_and_continues_it(server, client, tmp_path, library):
    first, second, count = use(library, server, client, tmp_path)
    assert first.startswith("Done.") and (second.strip(), count) == ("kept", 3)


def test_no_librarys_own_retry_loop_runs_a_task_twice(server, client, tmp_path):
    assert use("loops", server, client, tmp_path) == ["once"] * 4
    assert server.query("SELECT status FROM responses WHERE user_text LIKE '%s loop.%'") == [("completed",)] * 4
