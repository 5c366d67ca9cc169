"""Runs in a baseline's container, where no time of Docker's is counted.

`relay` joins the loopback port to the provider's socket. Any other argument is a JSON list of runs, started at once.
"""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress


def relay(port, path):
    def pipe(source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 18):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    listener = socket.create_server(("127.0.0.1", port))
    while True:
        near, far = listener.accept()[0], socket.socket(socket.AF_UNIX)
        near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        far.connect(path)
        for ends in ((near, far), (far, near)):
            threading.Thread(target=pipe, args=ends, daemon=True).start()


def run(plan, result):
    """`dialogue` holds [text to wait for, line to send] pairs, in which THREAD stands for the thread's id."""
    dialogue, start = list(plan.get("dialogue", ())), time.perf_counter()
    process = subprocess.Popen(
        plan["argv"],
        env=os.environ | plan.get("env", {}),
        cwd="/workspace",
        stdin=subprocess.PIPE if dialogue else subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    )
    line, marker = " ", plan.get("text_marker")
    while line:
        while dialogue and dialogue[0][0] in line:
            thread = json.loads(line).get("result", {}).get("thread", {}).get("id", "") if line.strip() else ""
            if (reply := dialogue.pop(0)[1]) is None:
                process.stdin.close()
            else:
                print(reply.replace("THREAD", thread), file=process.stdin, flush=True)
        line = process.stdout.readline()
        if marker and marker in line:
            result.setdefault("first_text", time.perf_counter() - start)
            result["texts"] = result.get("texts", 0) + 1
    result.update(code=process.wait(), end=time.perf_counter() - start)


if __name__ == "__main__":
    if sys.argv[1] == "relay":
        relay(int(sys.argv[2]), sys.argv[3])
    plans = json.loads(sys.argv[1])
    results = [{} for _ in plans]
    for path, text in (file for plan in plans for file in plan.get("files", {}).items()):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "w") as file:
            file.write(text)
    threads = [threading.Thread(target=run, args=each) for each in zip(plans, results, strict=True)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    print(json.dumps(results))
