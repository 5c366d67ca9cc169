"""`fumehood login` and `logout`, and commands in a CI job."""

import json
import stat
import subprocess

import pytest

from tests.sign_in.provider import new_key
from tests.sign_in.support import ask_who, reason
from tests.support.client import eventually, ok
from tests.support.server import FUMEHOOD


@pytest.fixture
def start(server, tmp_path):
    """Starts a command on a machine that knows only the server's URL."""
    started = []

    def start(*arguments, **variables):
        environment = {"HOME": str(tmp_path), "FUMEHOOD_URL": server.url} | variables
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "stdin": subprocess.DEVNULL, "text": True}
        started.append(subprocess.Popen([FUMEHOOD, *arguments], cwd=tmp_path, env=environment, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def output(process, code=0):
    text = process.stdout.read()
    assert process.wait() == code, text
    return text


def test_a_person_logs_in_runs_a_task_and_logs_out(server, company, start, tmp_path):
    login = start("login", "--url", f" {server.url.replace('http', 'HTTP')}/v1/ ")
    company.log_in(login.stdout.readline().split()[1], "dev-1")
    assert "Signed in as dev-1@example.com, member of the tenant acme" in output(login)
    [file] = (tmp_path / ".config/fumehood/logins").iterdir()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    key = json.loads(file.read_text())["key"]

    assert "from a person" in output(start("run", "say from a person"))
    asked = company.asked()
    assert "fumehood login" in output(start("sessions", FUMEHOOD_URL=company.url), 1)
    assert company.asked() == asked

    assert "Signed out" in output(start("logout"))
    assert not file.exists()
    assert "has ended" in reason(ask_who(server, key))


@pytest.mark.slow
def test_a_person_whom_no_rule_admits_is_told_so(company, start, tmp_path):
    login = start("login")
    company.log_in(login.stdout.readline().split()[1], "visitor")
    assert "No rule" in output(login, 1)
    assert not list(tmp_path.rglob("*.json"))


@pytest.mark.slow
def test_a_job_outlasts_its_token_and_leaves_no_sign_in(server, company, start, tmp_path):
    sign_ins = "SELECT digest FROM sign_ins WHERE provider = 'ci'"
    before, token = server.query(sign_ins), company.job_token()
    task = "run until [ -e /tmp/go ]; do sleep 0.1; done; echo late > late.txt"
    job = start("run", task, "--out", "out", FUMEHOOD_KEY=f"{token}\n")
    running = "SELECT id FROM responses WHERE status = 'in_progress' AND user = 'ci'"
    [(response_id,)] = eventually(lambda: server.query(running))
    with server.client(token) as client:
        response = ok(client.get(f"/v1/responses/{response_id}"))
        client.wait_for(response, "response.output_item.done")
    company.sign_with(new_key())  # It ends the token now, as waiting for its expiry would.
    ok(ask_who(server, company.job_token()))
    assert "signature" in reason(ask_who(server, token))
    server.container_of(response).exec_run("touch /tmp/go")
    output(job)
    assert (tmp_path / "out/late.txt").read_text() == "late\n"
    assert server.query(sign_ins) == before
