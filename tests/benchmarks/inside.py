"""Runs in a baseline's container, where no time of Docker's is counted. The first argument names a function."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path


def relay(port, path):
    def pipe(source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 18):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    listener = socket.create_server(("127.0.0.1", int(port)))
    while True:
        near, far = listener.accept()[0], socket.socket(socket.AF_UNIX)
        near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        far.connect(path)
        for ends in ((near, far), (far, near)):
            threading.Thread(target=pipe, args=ends, daemon=True).start()


def launcher(path):
    """Each connection sends a plan as one line, and is then the input and output of the plan's process."""

    def launch(connection):
        with connection, connection.makefile("rb") as lines:
            plan = json.loads(lines.readline())
            subprocess.run(["rm", "-rf", *plan["remove"]], check=True)
            write(plan["files"])
            connection.sendall(b"starting\n")
            env = os.environ | plan["env"]
            subprocess.run(plan["argv"], env=env, cwd="/workspace", stdin=connection, stdout=connection)

    listener = socket.create_server(f"{path}.new", family=socket.AF_UNIX)
    os.chmod(f"{path}.new", 0o666)
    os.rename(f"{path}.new", path)
    while True:
        threading.Thread(target=launch, args=listener.accept()[:1]).start()


def both(port, model_path, launcher_path):
    threading.Thread(target=relay, args=(port, model_path), daemon=True).start()
    launcher(launcher_path)


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def timed(command):
    start = time.perf_counter()
    done = subprocess.run(["sh", "-c", command], cwd="/workspace", capture_output=True, text=True)
    print(time.perf_counter() - start)
    sys.exit(done.stderr if done.returncode else 0)


if __name__ == "__main__":
    jobs = {"relay": relay, "launcher": launcher, "time": timed, "write": lambda files: write(json.loads(files))}
    jobs["both"] = both
    jobs[sys.argv[1]](*sys.argv[2:])
