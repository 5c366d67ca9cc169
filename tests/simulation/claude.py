"""A stand-in for Claude Code: its stream-json protocol, its transcript, its retries and one tool."""

import asyncio
import json
import posixpath
from collections import Counter
from contextlib import AsyncExitStack, aclosing, suppress

from orchestrator.adapters.claude_code import SESSION_ID
from sandbox_agent import layout
from tests.simulation import shell, typed
from tests.simulation.provider import Script

TRANSCRIPT = f"{layout.HOME}/.claude/projects/-workspace/{SESSION_ID}.jsonl"
RETRIES = 4
FIRST_RETRY_SECONDS = 0.5
STEER = "steer-"  # How a steering message starts.


class Witness:
    """What all the CLIs of a world did, which the server cannot see or change."""

    def __init__(self):
        self.prompts = Counter()
        self.answered = set()  # Prompts that it has finished.
        self.steers = Counter()  # Those that joined a conversation, by text.
        self.corrections = Counter()  # By the script's name.
        self.tool_runs = Counter()  # By command.
        self.container_of = {}  # By prompt.
        self.gave_up = set()  # Prompts whose retries ran out.
        self.ignores_interrupts = False
        self.declines_steers = False  # So that they have to come as prompts, as on most bases.
        self.on_tool = lambda command: None

    async def run_cli(self, container, argv, stdin, write):
        return await Claude(self, container, "--resume" in argv, write).run(stdin)


class _Refused(Exception):
    pass


class Claude:
    def __init__(self, witness, container, resumes, write):
        self._witness = witness
        self._container = container
        self._resumes = resumes
        self._write = write
        self._model = None
        self._history = []
        self._turn = self._script = None
        self._is_at_work = self._has_exited = False
        self._queued = {}  # The text of each steering message, by its uuid.

    async def run(self, stdin):
        async with asyncio.TaskGroup() as self._tasks, AsyncExitStack() as leaving:
            leaving.callback(setattr, self, "_has_exited", True)
            while True:
                message = json.loads(await stdin.readline())
                if message["type"] == "user" and "uuid" in message:
                    self._queued[message["uuid"]] = message["message"]["content"][0]["text"]
                    self._print(type="command_lifecycle", command_uuid=message["uuid"], state="queued")
                    if self._witness.declines_steers:
                        self._take_queued("cancelled")
                    self._start_for_queued()
                elif message["type"] == "user":
                    self._take_prompt(message["message"])
                elif message["type"] == "control_request" and not self._control(message):
                    return 1

    def _print(self, **message):
        self._write(json.dumps(message).encode() + b"\n")

    def _control(self, message):
        request, answer = message["request"], {}
        self._model = request.get("settings", {}).get("model", self._model)
        if request["subtype"] == "initialize":
            if self._resumes and not self._container.files.exists(TRANSCRIPT):
                self._print(type="result", is_error=True, errors=["No conversation found"])
                return False
            lines = self._container.files.content(TRANSCRIPT).splitlines() if self._resumes else ()
            self._history, answer = list(map(json.loads, lines)), {"settings_applied": True}
        elif request["subtype"] == "interrupt" and self._turn and not self._witness.ignores_interrupts:
            self._turn.cancel()
            if request.get("cancel_queued"):
                self._take_queued("cancelled")
        response = {"request_id": message["request_id"], "subtype": "success", "response": answer}
        self._print(type="control_response", response=response)
        return True

    def _take_prompt(self, message):
        """The provider takes the last block for its script, so steering messages go before that."""
        *context, last = message["content"]
        prompt, *steers = f"\n\n{last['text']}".split(f"\n\n{STEER}")
        context += self._hear([STEER + text for text in steers])
        if not (prompt := prompt.removeprefix("\n\n")):
            return self._start(self._note, context)
        if prompt.startswith(typed.REFUSED):
            self._witness.corrections[self._script.name] += 1
            return self._start(self._note, [last], typed.corrected(self._script))
        self._script = Script(*json.loads(prompt))
        self._witness.prompts[prompt] += 1
        self._witness.container_of[prompt] = self._container.name
        return self._start(self._answer, prompt, message | {"content": [*context, last | {"text": prompt}]}, self._turn)

    def _start(self, work, *arguments):
        def ended(turn):
            if turn.cancelled():
                self._print(type="result", is_error=True, terminal_reason="aborted_streaming")
            self._is_at_work = self._turn is not turn
            self._start_for_queued()

        self._turn, self._is_at_work = self._tasks.create_task(work(*arguments)), True
        self._turn.add_done_callback(ended)

    def _start_for_queued(self):
        if self._queued and not (self._is_at_work or self._has_exited):
            self._start(self._note, self._hear(self._take_queued("started")))

    def _take_queued(self, state):
        taken, self._queued = self._queued, {}
        for name in taken:
            self._print(type="command_lifecycle", command_uuid=name, state=state)
        return list(taken.values())

    def _hear(self, steers):
        self._witness.steers.update(steers)
        return [{"type": "text", "text": text} for text in steers]

    async def _note(self, blocks, reply=None):
        """A turn of only steering messages, or a correction. They hold no script, so the model is not asked."""
        self._remember({"role": "user", "content": blocks})
        await asyncio.sleep(0.05)
        if reply:
            said = {"id": f"note_{len(self._history)}", "model": self._model}
            self._print(type="assistant", message=said | {"content": [{"type": "text", "text": reply}]})
        self._print(type="result", is_error=False, terminal_reason="completed")

    def _remember(self, message):
        self._history.append(message)
        self._container.files.makedirs(posixpath.dirname(TRANSCRIPT), exist_ok=True)
        self._container.files.open_file(TRANSCRIPT, "ab").write(json.dumps(message).encode() + b"\n")

    async def _answer(self, prompt, message, after):
        if after and not after.done():
            await asyncio.wait([after])
        self._remember(message)
        try:
            while calls := [block for block in await self._ask_model(prompt) if block["type"] == "tool_use"]:
                results = {"role": "user", "content": [await self._run_tool(call) for call in calls]}
                self._print(type="user", message=results)
                self._remember(results | {"content": self._hear(self._take_queued("started")) + results["content"]})
        except _Refused as refusal:
            self._print(type="assistant", message={"id": "none", "model": "<synthetic>", "content": []})
            self._print(type="result", is_error=True, terminal_reason="api_error", result=f"API Error: {refusal}")
        else:
            self._witness.answered.add(prompt)
            self._print(type="result", is_error=False, terminal_reason="completed")

    async def _run_tool(self, call):
        if call["name"] != "Bash":
            error = f"<tool_use_error>Error: No such tool available: {call['name']}</tool_use_error>"
            return {"type": "tool_result", "tool_use_id": call["id"], "content": error, "is_error": True}
        command, output = call["input"]["command"], bytearray()
        self._witness.tool_runs[command] += 1
        self._witness.on_tool(command)
        code = await shell.run(self._container, command, output.extend)
        return {"type": "tool_result", "tool_use_id": call["id"], "content": output.decode(), "is_error": bool(code)}

    async def _ask_model(self, prompt):
        """It keeps the finished blocks of a reply that is cut: it runs a tool call, or asks the model to go on."""
        for attempt in range(RETRIES + 1):
            blocks, is_whole = [], False
            with suppress(ConnectionError, asyncio.IncompleteReadError):
                is_whole = await self._stream_reply(blocks)
            if blocks:
                self._remember({"role": "assistant", "content": blocks})
            if is_whole or any(block["type"] == "tool_use" for block in blocks):
                return blocks
            await asyncio.sleep(FIRST_RETRY_SECONDS * 2**attempt)
        self._witness.gave_up.add(prompt)
        raise _Refused("Connection error.")

    async def _stream_reply(self, finished):
        async with aclosing(self._events()) as events:
            async for event in events:
                if event["type"] == "message_start":
                    reply = {"id": event["message"]["id"], "model": self._model}
                elif event["type"] == "content_block_start":
                    block, parts = event["content_block"], []
                elif event["type"] == "content_block_delta":
                    parts.append(event["delta"].get("text") or event["delta"]["partial_json"])
                elif event["type"] == "content_block_stop":
                    whole = "".join(parts)
                    finished.append(block | ({"text": whole} if "text" in block else {"input": json.loads(whole)}))
                    self._print(type="assistant", message=reply | {"content": finished[-1:]})
                self._print(type="stream_event", event=event)
                if event["type"] == "message_stop":
                    return True
        return False

    async def _events(self):
        tools = [{"name": "Bash", "input_schema": {"type": "object"}}]
        request = {"model": self._model, "max_tokens": 1000, "stream": True, "tools": tools, "messages": self._history}
        body = json.dumps(request).encode()
        head = f"POST {layout.MODEL_PATH}/v1/messages HTTP/1.1\r\nhost: gateway\r\ncontent-length: {len(body)}\r\n\r\n"
        async with self._container.connect(layout.GATEWAY_PORT) as (reader, send):
            await send(head.encode() + body)
            status = int((await reader.readuntil(b"\r\n\r\n")).split()[1])
            if status != 200:
                raise (ConnectionResetError if status >= 500 else _Refused)(status)
            unread = b""
            while size := int(await reader.readuntil(b"\r\n"), 16):
                *events, unread = (unread + (await reader.readexactly(size + 2))[:-2]).split(b"\n\n")
                for event in events:
                    yield json.loads(event.partition(b"data: ")[2])
