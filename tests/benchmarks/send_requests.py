"""Runs in a container with the arguments ORIGIN WIRE SIZE. Prints the seconds that each of a few requests took.

The request is a long session's: tool calls, each with a result of 1 to 5 KB of source code.
"""

import argparse
import http.client
import json
import random
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

origin, wire, size = urlsplit(sys.argv[1]), sys.argv[2], int(sys.argv[3])
source, chance, history = Path(argparse.__file__).read_text() + "é → 中", random.Random(1), []
while size > 0:
    call, start = f"call_{len(history)}", chance.randrange(len(source))
    arguments, output = {"command": f"sed -n {start}p app.py"}, source[start : start + chance.randint(1000, 5000)]
    if wire == "anthropic":
        used = {"type": "tool_use", "id": call, "name": "Bash", "input": arguments}
        result = {"type": "tool_result", "tool_use_id": call, "content": output}
        step = [{"role": "assistant", "content": [used]}, {"role": "user", "content": [result]}]
    else:
        used = {"type": "function_call", "call_id": call, "name": "shell", "arguments": json.dumps(arguments)}
        step = [used, {"type": "function_call_output", "call_id": call, "output": output}]
    history += step
    size -= len(json.dumps(step, ensure_ascii=False).encode())
path, fields = ("messages", {"messages": history}) if wire == "anthropic" else ("responses", {"input": history})
body = json.dumps({"model": "sink", "stream": True, **fields}, ensure_ascii=False).encode()
connection, times = http.client.HTTPConnection(origin.netloc), []
for _ in range(8):
    time.sleep(0.05)  # As while a tool runs.
    began = time.perf_counter()
    connection.request("POST", f"{origin.path}/v1/{path}", body, {"content-type": "application/json"})
    reply = connection.getresponse()
    content = reply.read()
    times.append(time.perf_counter() - began)
    assert reply.status == 200, content
print(json.dumps(times[1:]))
