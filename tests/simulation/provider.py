"""A model provider on Anthropic's wire. A prompt is its own script, so the same request always gets the same words."""

import asyncio
import itertools
import json
import re
import time
from collections import Counter
from contextlib import closing, suppress
from dataclasses import astuple, dataclass

MODEL = "simulated"
LOG = "log.txt"
_ERRORS = {"overloaded": (529, "overloaded_error"), "refused": (400, "invalid_request_error")}


@dataclass(frozen=True)
class Script:
    """Each step says something, and adds a line to the log. Each repeat is one same command."""

    name: str
    steps: int
    words: int
    word_seconds: float
    tool_seconds: float
    repeats: int = 0

    @property
    def prompt(self):
        return json.dumps(astuple(self))

    @property
    def lines(self):
        return [f"{self.name}.{step}" for step in range(self.steps)]

    @property
    def commands(self):
        steps = [f"echo {line} >> {LOG}; sleep {self.tool_seconds}; cat {LOG}" for line in self.lines]
        return [f"echo {self.name}.again"] * self.repeats + steps

    def deltas(self, step):
        return [f"{self.name}/{step}/{word} " for word in range(self.words)]


class Provider:
    def __init__(self):
        self.faults = []  # What happens to the next calls: `overloaded`, `refused` or `cut`.
        self.turned_down = Counter()  # By the script's name, and the fault.
        self.requests = {}  # The last, by the script's name.
        self._ids = itertools.count()

    async def serve(self, reader, writer):
        with closing(writer), suppress(ConnectionError, asyncio.IncompleteReadError):
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                body = await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
                await self._reply(body, writer, self.faults.pop() if self.faults else None)

    async def _reply(self, body, writer, fault):
        def send(kind, **fields):
            if writer.is_closing():
                raise ConnectionResetError
            event = f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()
            writer.write(b"%x\r\n%s\r\n" % (len(event), event))

        messages = json.loads(body)["messages"]
        script, step = _place(messages)
        if fault in _ERRORS:
            self.turned_down[script.name, fault] += 1
            status, kind = _ERRORS[fault]
            error = json.dumps({"type": "error", "error": {"type": kind, "message": "Not this one."}}).encode()
            writer.write(b"HTTP/1.1 %d Error\r\ncontent-length: %d\r\n\r\n%s" % (status, len(error), error))
            return
        self.requests[script.name] = body.decode()
        number, uses_tool = next(self._ids), step < len(script.commands)
        writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n")
        send("message_start", message={"id": f"msg_{number}", "role": "assistant", "usage": {"input_tokens": 10}})
        if messages[-1]["role"] == "user":  # Otherwise it goes on from its own words.
            send("content_block_start", index=0, content_block={"type": "text", "text": ""})
            started = time.monotonic()
            for count, text in enumerate(script.deltas(step), 1):
                await asyncio.sleep(started + count * script.word_seconds - time.monotonic())
                send("content_block_delta", index=0, delta={"type": "text_delta", "text": text})
            send("content_block_stop", index=0)
        if uses_tool:
            call = {"type": "tool_use", "id": f"toolu_{number}", "name": "Bash", "input": {}}
            arguments = json.dumps({"command": script.commands[step]})
            send("content_block_start", index=1, content_block=call)
            await asyncio.sleep(script.word_seconds)
            send("content_block_delta", index=1, delta={"type": "input_json_delta", "partial_json": arguments})
            send("content_block_stop", index=1)
        await asyncio.sleep(script.word_seconds)
        if fault == "cut":
            raise ConnectionResetError
        reason = "tool_use" if uses_tool else "end_turn"
        send("message_delta", delta={"stop_reason": reason}, usage={"output_tokens": script.words})
        send("message_stop")
        writer.write(b"0\r\n\r\n")


def _place(messages):
    """The script of the last prompt, and how many of its steps are done."""
    blocks = [message["content"][-1] for message in reversed(messages) if message["role"] == "user"]
    step, prompt = next((count, block["text"]) for count, block in enumerate(blocks) if block["type"] == "text")
    return Script(*json.loads(prompt)), step
