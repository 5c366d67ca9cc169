"""A CLI is kept on one core only until it uses the gateway, and nothing else is ever left there."""

import asyncio
import json

from sandbox_agent import layout
from tests.sandbox.test_docker_engine import IMAGE, new_engine
from tests.sandbox.test_engine import PATIENCE_SECONDS, contract, started

# Prints the cores of each of its threads and children, when it is up, when it is told to go, and after a reply.
CLI = f"""
import json, os, socket, subprocess, threading, time
tasks = dict(main=0)
def start(name):
    (thread := threading.Thread(target=time.sleep, args=(600,), daemon=True)).start()
    tasks.update({{name + " thread": thread.native_id, name + " child": subprocess.Popen(["sleep", "600"]).pid}})
def report():
    print(json.dumps({{name: sorted(os.sched_getaffinity(task)) for name, task in tasks.items()}}), flush=True)
start("early")
tasks["own choice"] = subprocess.Popen(["sleep", "600"]).pid
os.sched_setaffinity(tasks["own choice"], [min(os.sched_getaffinity(0))])
report()
input()
start("late")
report()
with socket.create_connection(("127.0.0.1", {layout.GATEWAY_PORT})) as gateway:
    gateway.sendall(b"x")
    gateway.recv(1)
    report()
"""


@contract
async def test_one_core_lasts_until_the_first_reply():
    async with started(new_engine(), IMAGE) as sandbox, asyncio.timeout(PATIENCE_SECONDS):
        await sandbox.spawn("cli", ("python3", "-c", CLI), {}, 1 << 20)
        async with sandbox.calling("stdio", name="cli") as stream:
            stream.channel.report_stored(0)
            output = await stream.read()
            sandbox.hint("narrow")
            await stream.write(b"go\n")
            while data := await stream.read():
                output += data
    before, during, after = map(json.loads, output.splitlines())
    every, one = before["main"], during["main"]
    assert len(one) == 1
    assert during == before | dict.fromkeys(("main", "early thread", "late thread", "late child"), one)
    assert after == before | {"late thread": every, "late child": every}
