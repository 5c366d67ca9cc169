"""What a session keeps when its container goes."""

import hashlib
import json
import re
import shlex
from pathlib import Path

import pytest

from tests.protocol.checks import calls_about, inline, message, nonce
from tests.support.client import eventually, ok, session_of, text_of, tool_output
from tests.support.server import Server

BUILD = r"""
import os
for folder in ("empty", "locked/inner", "node_modules/m", ".git", "/".join(["deep"] * 200)):
    os.makedirs(folder)
names = [b"plain", b"not\xff\xfetext", b"line\nbreak", b"-rf", b" ", b"x" * 255, "报告🚀".encode(), b"Plain", b"a\\b"]
for name in [*names, b"locked/inner/file", b"node_modules/m/i", b".git/HEAD", b"secret", b"setuid", b"old"]:
    with open(name, "wb") as file:
        file.write(name + bytes(range(256)))
open("nothing", "w").close()
with open("large", "wb") as file:
    file.write(os.urandom(5_000_000))
with open("sparse", "wb") as file:
    file.truncate(3_000_000)
os.link("plain", "locked/twin")
os.link("secret", "node_modules/secret")
os.link("nothing", "nothing-too")
for name, target in {"relative": "plain", "absolute": "/etc/passwd", "dangling": b"no\xff", "up": ".."}.items():
    os.symlink(target, name)
os.utime("old", ns=(0, -10**18))
os.utime("plain", ns=(0, 1_234_567_890_123_456_789))
os.utime("relative", ns=(0, 10**18), follow_symlinks=False)
os.utime("empty", ns=(0, 5))
for name, mode in {"secret": 0, "setuid": 0o4751, "empty": 0o1777, "locked/inner": 0o500, "locked": 0o100}.items():
    os.chmod(name, mode)
"""
# Prints the number of entries and one digest of all that should last.
DESCRIBE = r"""
import hashlib, os, stat
facts, inodes = [], {}
def walk(folder):
    for name in sorted(os.listdir(folder)):
        path = folder + b"/" + name
        info = os.lstat(path)
        facts.append((path, info.st_mode, info.st_mtime_ns, inodes.setdefault(info.st_ino, path)))
        if stat.S_ISLNK(info.st_mode):
            facts.append(os.readlink(path))
            continue
        locked = info.st_mode & 0o400 == 0
        if locked:
            os.chmod(path, 0o700)
        if stat.S_ISDIR(info.st_mode):
            walk(path)
        else:
            with open(path, "rb") as file:
                facts.append(hashlib.file_digest(file, "sha256").digest())
        if locked:
            os.chmod(path, stat.S_IMODE(info.st_mode))
walk(b".")
print(len(inodes), hashlib.sha256(repr(facts).encode()).hexdigest())
"""
# Changes the mode of a locked file back and forth, and notes any mode that it did not set itself.
WATCH = r"""
import os
os.makedirs("locked/inner")
open("locked/inner/file", "w").close()
open("secret", "w").close()
os.chmod("locked", 0)
while True:
    for mode in (0, 0o200):
        os.chmod("secret", mode)
        seen = [os.lstat(name).st_mode & 0o777 for name in ("secret", "locked") * 50]
        if seen != [mode, 0] * 50:
            open("/tmp/noticed", "w").close()
"""
CHURN = r"""
import os, shutil, socket
os.makedirs("node_modules", exist_ok=True)
os.chdir("node_modules")
def as_folder(name):
    os.mkdir(name)
    open(name + "/file", "w").close()
def as_file(name):
    with open(name, "w") as file:
        file.write(name)
    os.link(name, name + "-twin")
def as_socket(name):
    socket.socket(socket.AF_UNIX).bind(name)
while True:
    for make in (as_file, lambda name: os.symlink("x", name), as_file, as_socket, as_folder):
        for name in map(str, range(50)):
            for path in (name, name + "-twin"):
                if os.path.lexists(path):
                    shutil.rmtree(path) if os.path.isdir(path) else os.unlink(path)
            make(name)
"""


def python(source):
    return f"run python3 -c {shlex.quote(f'exec({source!r})')}"


@pytest.fixture(scope="module")
def parking(tmp_path_factory, provider):
    with Server(tmp_path_factory.mktemp("server"), provider, sandbox__park_after_seconds=0.1) as server:
        yield server


def test_a_workspace_comes_back_from_parking_as_it_was(parking, base):
    with parking.client() as client:
        response = client.run(
            f"{python(BUILD)}\nrun mkdir -p ~/.cache; touch {{/tmp,~/.cache}}/gone\n{python(DESCRIBE)}",
            harness=client.ready_made(base),
        )
        described = text_of(response)
        assert re.fullmatch("228 [0-9a-f]{64}", described), response
        parking.wait_until_parked(response)
        response = client.run(f"run ls /tmp ~/.cache 2>&- | grep -c gone\n{python(DESCRIBE)}", after=response)
        assert text_of(response) == described and "0" in tool_output(response).split()

        changes = (
            "rm -r large deep Plain; mv old Plain; rmdir empty; echo a > empty; chmod 600 ./-rf; echo more >> plain"
        )
        response = client.run(
            f"run {changes}; ln -sf setuid relative; ln setuid again\n{python(DESCRIBE)}", after=response
        )
        described = text_of(response)
        assert described.startswith("26 ")
        parking.wait_until_parked(response)
        assert text_of(client.run(python(DESCRIBE), after=response)) == described


def test_a_running_process_never_sees_a_checkpoint_unlock_a_file(client):
    watcher = python(WATCH).replace("run ", "run setsid ", 1)
    stopped = "run setsid sleep 100 >/dev/null 2>&1 & sleep 0.2; pkill -STOP -x sleep"
    response = client.run(f"{stopped}\n{watcher} >/dev/null 2>&1 & until [ -e secret ]; do sleep 0.1; done")
    for _ in range(8):
        response = client.run("say again", after=response)
    last = client.run("run ls /tmp/noticed; ps -o stat=,comm= -C python3,sleep", after=response)
    assert "No such file" in tool_output(last) and {"secret", "locked/inner/file"} <= client.files(last).keys()
    assert re.search(r"R\S* +python3", tool_output(last)) and re.search(r"T\S* +sleep", tool_output(last))
    ok(client.delete(f"/v1/sessions/{session_of(last)}"))


@pytest.mark.parametrize(
    "change",
    [
        "run touch -r a /tmp/time; printf new > a; touch -r /tmp/time a",
        "run printf new > /tmp/b; touch -r a /tmp/b; mv /tmp/b a",
        python("import mmap, os\nmemory = mmap.mmap(os.open('a', os.O_RDWR), 0)\nmemory.read()\nmemory[:] = b'new'"),
    ],
    ids=["rewritten", "replaced", "mapped"],
)
def test_a_change_that_keeps_size_and_time_is_saved(client, change):
    first = client.run("run printf old > a; sleep 0.1")
    second = client.run(change, after=first)
    assert client.download(client.files(second)["a"]) == b"new"


def test_only_what_changed_is_stored_again(client, server):
    def stored():
        return server.query("SELECT sum(size) FROM blobs WHERE owner = ?", session_of(first))[0][0]

    first = client.run("run head -c 5000000 /dev/urandom > large")
    before = stored()
    client.run("run touch large; cp large copy; mv large moved; echo a > small", after=first)
    assert before > 5_000_000 and stored() - before < 500_000


def test_the_turn_after_a_removed_container_has_the_files_and_the_whole_conversation(client, server, harness, provider):
    words, response = [], None
    for _ in range(3):
        word, last = nonce(), nonce()
        # Neither the tool's output nor the answer stands in the prompt, so only the transcript can bring them back.
        script = f"run echo {word} | tee -a log | tr a-f A-F | sed s/^/out-/\nsay {last}-{{bytes:3}}"
        with client.streaming(script, harness=harness, after=response) as events:
            started = next(events)["response"]
            container = eventually(lambda: server.container_of(started))  # noqa: B023
            *_, end = events
        container.remove(force=True)
        response = end["response"]
        assert response["status"] == "completed"
        words += [f"out-{word.upper()}", f"{last}-xxx"]
    mark = nonce()
    response = client.run(f"read log\nsay {mark}", after=response)
    sent = json.dumps(calls_about(provider, mark)[0])
    assert [word for word in words if word not in sent] == [] and len(tool_output(response).split()) == 3


@pytest.mark.slow
def test_files_that_come_and_go_during_a_checkpoint_do_not_fail_it(client):
    start = "run setsid python3 churn.py >/dev/null 2>&1 </dev/null & sleep 0.3"
    response = client.run(message(start, inline("churn.py", CHURN.encode())))
    try:
        for _ in range(8):
            response = client.run("run pgrep -fc '[c]hurn.py'", after=response, status=None)
            assert response["error"] is None
            assert text_of(response) == "1"
    finally:
        ok(client.delete(f"/v1/sessions/{session_of(response)}"))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        ("truncate -s 100G huge", "sandbox.workspace_bytes"),
        ("python3 -c \"import os; [(os.mkdir('huge'), os.chdir('huge')) for _ in range(900)]\"", "longer than"),
    ],
    ids=["sparse", "deep"],
)
def test_a_checkpoint_that_cannot_be_taken_fails_the_turn_and_keeps_the_container(parking, spoil, cause):
    with parking.client() as client:
        response = client.run(f"run printf kept > a; {spoil}", status="failed")
        assert response["error"]["code"] == "fumehood_checkpoint_failed" and cause in response["error"]["message"]
        eventually(lambda: any(session_of(response) in line and "stays" in line for line in parking.log.splitlines()))
        mended = client.run("run rm -r huge", after=response)
        assert client.download(client.files(mended)["a"]) == b"kept"
        parking.wait_until_parked(mended)


def test_a_checkpoint_that_cannot_be_stored_fails_the_turn_and_loses_nothing(start_server):
    with start_server(tenants__default__stored_bytes=2_000_000).client() as client:
        first = client.run("write a first")
        response = client.run(
            "run printf second > a; head -c 3000000 /dev/urandom > large", after=first, status="failed"
        )
        assert (
            response["error"]["code"] == "fumehood_checkpoint_failed" and "stored_bytes" in response["error"]["message"]
        )
        assert client.download(client.files(response)["a"]) == b"first"
        assert client.download(client.files(client.run("run rm large", after=response))["a"]) == b"second"


def memory_mib(server, key):
    return int(re.search(rf"{key}:\s*(\d+) kB", Path(f"/proc/{server.process.pid}/status").read_text())[1]) / 1024


LARGE = "run head -c 1073741824 /dev/urandom > large; sha256sum large"
MANY = python(
    "import os\nfor n in range(50_000):\n os.makedirs(f'src/{n // 100}', exist_ok=True)\n"
    " open(f'src/{n // 100}/file-{n}.txt', 'wb').write(os.urandom(n % 2000))"
)


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_a_large_artifact_and_many_files_survive_parking_in_little_memory(start_server):
    server = start_server(sandbox__park_after_seconds=0.1)
    with server.client(timeout=600) as client:
        server.wait_until_parked(client.run("write warm up"))
        Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")  # Resets the peak.
        before = memory_mib(server, "VmRSS")
        saved = client.run(f"{LARGE}\n{MANY}\n{python(DESCRIBE)}")
        assert text_of(saved).startswith("50502 ")
        server.wait_until_parked(saved, 600)
        restored = client.run(python(DESCRIBE), after=saved)
        assert text_of(restored) == text_of(saved)
        files, digest = client.files(saved), hashlib.sha256()
        assert len(files) == 50_001
        with client.stream("GET", f"/v1/files/{files['large']['id']}/content") as reply:
            for chunk in reply.iter_bytes():
                digest.update(chunk)
        assert f"{digest.hexdigest()}  large" in tool_output(saved)
        with client.stream("GET", f"/v1/sessions/{session_of(saved)}/files/archive") as reply:
            assert sum(map(len, reply.iter_bytes())) > sum(file["bytes"] for file in files.values())
    growth = memory_mib(server, "VmHWM") - before
    print(f"The server's peak memory grew by {growth:.0f} MiB, from {before:.0f} MiB.")
    assert growth < 100
