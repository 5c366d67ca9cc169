"""Real CLIs in pods, on the scripted model, with PostgreSQL and S3."""

import signal

import pytest

from tests.faults.checks import GATED_TOOL, Listener, ending_of, numbers, read_file
from tests.kubernetes.serving import BASES
from tests.support import upstreams
from tests.support.client import eventually, ok, refusal, session_of, text_of, tool_output
from tests.support.environments import Environment

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


@pytest.mark.parametrize("base", BASES)
def test_a_session_parks_and_returns_and_leaves_nothing_in_a_log(cluster, start_pod_server, base):
    server = start_pod_server(sandbox__park_after_seconds=15)
    spill = "for f in /proc/1/fd/1 /proc/1/fd/2 /dev/termination-log /root/termination-log; do echo private > $f; done"
    with server.client() as client:
        first = client.run(f"write notes private\nrun {spill}; git init -q; cat notes", harness=client.ready_made(base))
        assert "private" in tool_output(first)
        pod = server.pod_of(first)
        logs = {path: text for path, text in cluster.pod_logs().items() if pod in path}
        assert sorted(path.split("/")[1] for path in logs) == ["link", "sandbox"]
        assert set(logs.values()) == {b""}
        assert not [path for path in cluster.folder.glob("kubelet/pods/*/containers/*/*") if path.stat().st_size]
        server.wait_until_parked(first)
        eventually(lambda: not server.pods())
        assert "?? notes" in tool_output(client.run("run git status --short", after=first))
    for log in cluster.folder.glob("*.log"):
        assert b"echo private" not in log.read_bytes()


def test_on_a_cluster_that_does_not_isolate_no_task_runs(cluster, start_pod_server):
    with cluster.firewall("leaks", "-j ACCEPT"):
        server = start_pod_server(pool__size=1)
        with server.client() as client:
            message = refusal(client.post_task("write ran yes"), 503, "harness_unavailable")["message"]
    assert server.query("SELECT count(*) FROM responses") == [(0,)]
    assert "does not isolate" in message and "the server's canary and its node and the cluster's DNS" in message
    with server.client() as client:
        assert text_of(client.run("say sealed")) == "sealed"


def test_a_task_takes_a_warm_pod_and_the_pool_is_refilled(start_pod_server):
    server = start_pod_server(pool__size=1)
    [warm] = eventually(server.pods, 180)
    with server.client() as client:
        assert server.pod_of(client.run("say hello")) == warm
    eventually(lambda: len(server.pods()) == 2, 180)
    server.stop()
    assert server.pods() == set()


def test_a_write_through_a_memory_map_is_saved(start_pod_server):
    """A pod's disks are mounted relatime, where mapping a file that has been read moves none of its times."""
    change = "import mmap; f = open('a', 'r+b'); m = mmap.mmap(f.fileno(), 0); m.read(); m[:] = b'new'"
    with start_pod_server().client() as client:
        first = client.run("run printf old > a; sleep 0.1; cat a; sleep 0.1")
        assert read_file(client, client.run(f'run python3 -c "{change}"', after=first), "a") == b"new"


def test_a_turn_outlives_a_killed_server(start_pod_server):
    server = start_pod_server(lease_seconds=5)
    listener = Listener(server, f"{GATED_TOOL}\ncount 20")
    pod = server.wait_at_gate(listener.response)
    server.kill()
    server.run_in(pod, "touch /tmp/go")
    with server.start().client() as client:
        final = ending_of(client, listener.response, listener.events)
        assert (final["status"], text_of(final)) == ("completed", numbers(20))
        assert read_file(client, final, "runs") == b"ran\n"
    assert server.pods() == {pod}


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "paused"])
def test_another_replica_finishes_the_turn_of_an_owner_that_is(start_pod_server, how):
    other, owner = start_pod_server(), start_pod_server()
    listener = Listener(owner, f"{GATED_TOOL}\ncount 20")
    pod = owner.wait_at_gate(listener.response)
    owner.process.send_signal(how)
    other.run_in(pod, "touch /tmp/go")
    with other.client() as client:
        final = ending_of(client, listener.response, list(listener.events))
        assert (final["status"], text_of(final)) == ("completed", numbers(20))
        owner.process.send_signal(signal.SIGCONT)
        assert owner.process.wait(120) != 0
        later = client.run("run cat runs; ls /tmp/go", after=final)
        assert tool_output(later).split()[-2:] == ["ran", "/tmp/go"] and other.pod_of(later) == pod
        ok(client.delete(f"/v1/sessions/{session_of(final)}"))
    eventually(lambda: not other.pods())


def test_an_environment_is_built_in_one_pod_and_used_in_another(start_pod_server):
    with upstreams.python_index({"greeter": "def main(): print('hello from pip')"}) as index:
        policy = f'[egress.packages]\npython_index = "{index.url}"\nprivate_addresses = ["127.0.0.1/32"]\n'
        server = start_pod_server(f'{policy}[tenants.default]\negress = ["packages"]\n')
        with server.client() as client:
            environment = Environment(client, {"requirements.txt": "greeter==1.0\n"})
            environment.build()
            use = client.run("run greeter; touch $PROJECT_ROOT/new 2>&1", metadata={"environment": environment.id})
    assert "hello from pip" in tool_output(use) and "Read-only file system" in tool_output(use)
