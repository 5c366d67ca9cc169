"""Waking, branching, checkpoints and environments on a tree of a real project's size. No row depends on the CLI.

The tree is made up: see `made_tree.py`. `TREE=PATH` measures a folder of your own in its place.
"""

import os
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.benchmarks import made_tree
from tests.benchmarks.baseline import timed_shell
from tests.benchmarks.timing import DELTA, PROMPT, delete, quietly, timed_burst, timed_task, warmed
from tests.support.client import eventually, ok

COUNTS = (10_000, 100_000)
CROWD = 50
FIND = "find . -printf '%s %T@ %C@ %m\\n' >/dev/null"
ONE_CHANGE = f"run date +%N >> changed.txt\n{PROMPT}"
ONE_GIB = "run head -c 1073741824 /dev/urandom > big"


def _counts():
    return [int(count) for count in os.environ.get("FILES", "").split()] or COUNTS


def _trees():
    """Each one's name, and its folder."""
    if own := os.environ.get("TREE"):
        yield Path(own).name, own
        return
    for count in _counts():
        with tempfile.TemporaryDirectory(prefix="fumehood-tree-") as folder:
            made_tree.write(folder, count)
            os.sync()
            yield f"{count:,} files", folder


def _timed_tar(folder, container):
    start = time.perf_counter()
    script = 'tar -C "$0" -cf - . | docker exec -i "$1" tar -C /workspace --no-overwrite-dir -xf -'
    subprocess.run(["bash", "-o", "pipefail", "-c", script, folder, container.id], check=True)
    return time.perf_counter() - start


def _bare_tar(folder, baseline):
    seconds = quietly(_timed_tar, folder, baseline.container)
    timed_shell(baseline.container, "find . -mindepth 1 -delete")
    return seconds


def _ending(timing):
    return timing.end - timing.last[DELTA]


def _filled(server, client, harness, folder):
    """A session, up to the turn whose checkpoint is the first to hold the tree."""
    first = timed_task(client, PROMPT, harness)
    _timed_tar(folder, container := server.container_of(first.response))
    return quietly(timed_task, client, PROMPT, after=first.response), container


def checkpoints(start_server, baseline, base, rounds, add):
    """The server's time runs from the turn's last text to its terminal event, which is more than the checkpoint."""
    with start_server(pool__size=0) as server:
        client, harness = warmed(server, base)
        for name, folder in _trees():
            for number in range(min(rounds, 5)):
                last, container = _filled(server, client, harness, folder)
                tar = quietly(timed_shell, container, "tar -cf - . | sha256sum")
                add(f"First checkpoint, {name}", 1.3, _ending(last), tar)
                if not number:
                    last = timed_task(client, PROMPT, after=last.response)  # tar has read every file.
                    for _ in range(min(3 * rounds, 15)):
                        last = quietly(timed_task, client, ONE_CHANGE, after=last.response)
                        find = quietly(timed_shell, container, FIND)
                        add(f"End of a turn that changed one file, {name}", 1.5, _ending(last), find)
                delete(client, last)


def large_file(start_server, baseline, base, rounds, add):
    with start_server(pool__size=0) as server:
        client, harness = warmed(server, base)
        for _ in range(min(rounds, 3)):
            ours = quietly(timed_task, client, ONE_GIB, harness)
            tar = quietly(timed_shell, server.container_of(ours.response), "tar -cf - . | sha256sum")
            assert client.files(ours.response)["big"]["bytes"] == 2**30
            add("First checkpoint, 1 GiB in one file", 1.3, _ending(ours), tar)
            delete(client, ours)


def waking(start_server, baseline, base, rounds, add):
    with start_server(pool__size=1, sandbox__park_after_seconds=2) as server:
        client, harness = warmed(server, base)

        def parked(timing):
            server.wait_until_parked(timing.response, 300)
            eventually(lambda: len(server.container_ids()) >= 2)  # The pool is full again.
            return timing.response

        for name, folder in _trees():
            last = _filled_at_once(server, client, harness, folder)
            for _ in range(min(rounds, 7)):
                last = quietly(timed_task, client, PROMPT, after=parked(last))
                point, tar = parked(last), _bare_tar(folder, baseline)
                add(f"Wake to first text, {name}", 1.5, last.first_text, tar)
                add(f"End of the first turn after waking, {name}", None, _ending(last))
                branch = quietly(timed_task, client, PROMPT, after=point, branch=True)
                add(f"Branch to first text, {name}", 1.5, branch.first_text, tar)
                delete(client, branch)
            delete(client, last)


def _filled_at_once(server, client, harness, folder):
    """During a turn, since the session is soon parked."""
    first = timed_task(client, PROMPT, harness)
    with ThreadPoolExecutor(1) as beside:
        turn = beside.submit(timed_task, client, "run until rm /tmp/go; do sleep 0.1; done", after=first.response)
        _timed_tar(folder, container := eventually(lambda: server.container_of(first.response)))
        timed_shell(container, "touch /tmp/go")
        return turn.result()


def environments(start_server, baseline, base, rounds, add):
    """The two arms take turns on one harness of one server."""
    with start_server(pool__size=1) as server:
        client, harness = warmed(server, base)
        for count in _counts():
            made = ok(client.post("/v1/environments", json={"name": f"tree {count}"}))["id"]
            path = f"/v1/environments/{made}"
            ok(client.put(f"{path}/files/made_tree.py", content=Path(made_tree.__file__).read_bytes()))
            ok(client.put(f"{path}/files/setup.sh", content=f"python3 made_tree.py . {count}"))
            client.post(f"{path}/build").raise_for_status()
            eventually(lambda path=path: ok(client.get(path))["status"] != "building", 600)
            first = quietly(timed_task, client, PROMPT, harness, environment=made)
            add(f"The first session ever on an environment, {count:,} files", None, first.first_text)
            delete(client, first)
            for _ in range(min(rounds, 15)):
                arms = []
                for wanted in (made, ""):
                    time.sleep(1)  # For the pool to notice.
                    arms.append(quietly(timed_task, client, PROMPT, harness, environment=wanted))
                    delete(client, arms[-1])
                add(f"New session on an environment: first text, {count:,} files", 1.5, *(a.first_text for a in arms))


def crowd(start_server, baseline, base, rounds, add):
    """Each arm is timed until its last turn has ended. Removing the containers is left out of both."""
    with start_server(pool__size=0, capacity__reserve_bytes="256MiB") as server:
        client, harness = warmed(server, base)
        for _ in range(min(rounds, 3)):
            seconds, timings = quietly(timed_burst, client, harness, CROWD)
            delete(client, *timings)
            eventually(lambda: not server.container_ids(), 120)
            add(f"{CROWD} tasks at once, empty pool", 1.0, seconds, quietly(baseline.run_cold, PROMPT, CROWD))
