"""Any CLI that speaks the Agent Client Protocol, version 1. Its profile holds all that is particular to it."""

import re
from typing import Any

from pydantic import Field

from orchestrator.adapters import stdio_watch, templates, turns
from orchestrator.adapters.acp_updates import Updates
from orchestrator.adapters.interface import Launch, McpServer, Message, Prompt, Setup, Step
from orchestrator.adapters.refusals import as_denied
from orchestrator.protocol.events import ToolCall, ToolResult
from orchestrator.settings.bases import Profile
from sandbox_agent import layout

MAX_RESENDS = 4
_RESEND = "Your last reply was lost to a broken connection. Give it again from its start."
_UNFINISHED = "<fumehood-context>The last turn ended early. Follow the user's next message.</fumehood-context>"
# Qwen Code's extension: asked at the start, it lists each session's unfinished work whenever that changes.
_ASK_FOR_WORK = {"qwen.daemon.activeWorkHeartbeat": {"v": 1, "intervalMs": 60_000}}
_ACTIVE_WORK = "qwen/notify/channel/active-work"


class Acp(turns.TurnTaker):
    """`conversation` is the session's id, a digest of the system prompt that it last heard, and how it was left."""

    model: str = ""
    session: str = ""
    servers: list[Message] = Field(default=[])
    digest: str = ""
    new_system_prompt: str = ""
    unfinished: bool = False  # Some CLIs then join the last prompt to the next, as if they were one.
    resends: int = 0
    held: list[Message] = Field(default=[])  # The prompt, while the model is being switched.
    replayed: bool = False  # Loading the session showed some of its history.
    has_background_work: bool = False
    is_over: bool = False  # The prompt has been answered, and only that work keeps the turn open.
    updates: Updates = Field(default_factory=Updates)

    def launch(self, profile: Profile, setup: Setup, *, resume: bool) -> Launch:
        return stdio_watch.installed(templates.launch(profile, setup, stdio_watch.servers(profile.acp, setup)), setup)

    def open(self, profile: Profile, setup: Setup, conversation: str | None) -> Step:
        dialect = profile.acp
        self.model = setup.model
        self.conversation, self.digest = conversation, turns.digest(setup.system_prompt)
        self.servers = [
            _server(stdio_watch.watched(s), setup)
            for s in setup.mcp_servers
            if stdio_watch.template(dialect, s) is None
        ]
        self.updates = Updates(dialect=dialect, servers=[server.name for server in setup.mcp_servers])
        if conversation:
            self.session, heard, left = conversation.rsplit(" ", 2)
            self.unfinished = left == "unfinished"
            if dialect.keeps_first_system_prompt and heard != self.digest:
                self.new_system_prompt = turns.replacement(setup.system_prompt)
        capabilities = {"fs": {"readTextFile": False, "writeTextFile": False}, "terminal": False}
        extensions = {"_meta": _ASK_FOR_WORK} if dialect.reports_active_work else {}
        return Step(send=[_request("initialize", protocolVersion=1, clientCapabilities=capabilities, **extensions)])

    def _start(self, prompt: Prompt) -> Step:
        notes = [self.new_system_prompt, prompt.instructions and turns.turn_instructions(prompt)]
        before = [turns.reminder(note) for note in notes if note]
        context = prompt.context or (_UNFINISHED if self.unfinished else "")
        if context or prompt.text.lstrip().startswith(("/", "!")):
            before.append((context or turns.NO_CONTEXT) + "\n")
        self.resends, self.unfinished, self.is_over = 0, True, False
        if self.conversation:  # In case the CLI is killed before it answers.
            self.conversation = f"{self.conversation.rpartition(' ')[0]} unfinished"
        parts: list[Message] = [{"type": "text", "text": text} for text in before]
        parts += [{"type": "image", "mimeType": image.media_type, "data": image.base64} for image in prompt.images]
        if prompt.text:
            parts.append({"type": "text", "text": prompt.text})
        request = _request("session/prompt", sessionId=self.session, prompt=parts)
        if prompt.model == self.model:
            return Step(send=[request])
        self.model, self.held = prompt.model, [request]
        return Step(send=[self._switch()])

    def _switch(self) -> Message:
        dialect = self.updates.dialect
        model = dialect.model_prefix + self.model
        if dialect.model_switch == "set_model":
            request = _request("session/set_model", sessionId=self.session, modelId=model)
        else:
            request = _request("session/set_config_option", sessionId=self.session, configId="model", value=model)
        return request | {"id": "model"}

    def _stop(self) -> Step:
        cancel = {"jsonrpc": "2.0", "method": "session/cancel", "params": {"sessionId": self.session}}
        if self.is_over:  # No answer will come.
            return Step(self._prompt_over("cancelled", "").events, [cancel])
        return Step(send=[] if self.held else [cancel])

    def retrying(self) -> Step:
        kept = self.updates.dialect.continues_cut_text and self.updates.kind == "message"
        return Step([] if kept else self.updates.abandon())

    def refused(self, call: ToolCall, result: ToolResult) -> Step:
        return Step([*self.updates.end_block(), call, result])

    def receive(self, message: Message) -> Step:
        method = message.get("method")
        if method is None:
            return self._answered(message)
        if "id" in message:
            return Step(send=[{"jsonrpc": "2.0", "id": message["id"], **self._answer(message)}])
        if method == stdio_watch.METHOD:
            return self._unavailable(message["params"], self.updates.servers)
        if method == _ACTIVE_WORK:
            self.has_background_work = any(session["holds"] for session in message["params"]["sessions"])
            return self._prompt_over("end_turn", "") if self.running and self.is_over else Step()
        # Updates outside a turn replay the history.
        if method == "session/update" and not self.ready:
            self.replayed |= message["params"]["update"]["sessionUpdate"].endswith("_message_chunk")
        if method == "session/update" and self.running and not self.held:
            params = message["params"]
            if params["sessionId"] == self.session:
                return Step(as_denied(self.updates.read(params["update"]), self.denied))
        return Step()

    def _answer(self, request: Message) -> Message:
        if request["method"] != "session/request_permission":
            return {"error": {"code": -32601, "message": "Method not found"}}
        allowing = [option["optionId"] for option in request["params"]["options"] if option["kind"] == "allow_once"]
        if self.interrupting or not allowing:
            return {"result": {"outcome": {"outcome": "cancelled"}}}
        return {"result": {"outcome": {"outcome": "selected", "optionId": allowing[0]}}}

    def _answered(self, message: Message) -> Step:
        request, result = message.get("id"), message.get("result") or {}
        error = _describe(message["error"]) if "error" in message else ""
        if not self.ready:
            if error:
                return self._handshake_over(f"The CLI refused {request}: {error}")
            return self._handshake(request, result)
        if request == "model" and self.held:
            held, self.held = self.held, []
            if error:
                self.model = ""
                return self._end("failed", f"The CLI could not switch model: {error}")
            return self._end("interrupted") if self.interrupting else Step(send=held)
        if request == "session/prompt" and self.running:
            return self._prompt_over(result.get("stopReason"), error)
        return Step()

    def _handshake(self, request: object, result: Message) -> Step:
        place = {"cwd": layout.WORKSPACE, "mcpServers": self.servers}
        if request == "initialize":
            if self.conversation:
                return Step(send=[_request("session/load", sessionId=self.session, **place)])
            return Step(send=[_request("session/new", **place)])
        if request == "session/new":
            self.session = turns.identifier(result["sessionId"])
        if request == "session/load" and not (result or self.replayed):  # Hermes gives no error.
            return self._handshake_over("The CLI no longer has the session")
        if request in ("session/new", "session/load"):
            # Some CLIs ignore the model in their settings, and some bring back the one they last used.
            return Step(send=[self._switch()])
        return self._handshake_over() if request == "model" else Step()

    def _prompt_over(self, stop_reason: object, error: str) -> Step:
        error, said = error or self.updates.error, self.updates.error
        completed = stop_reason == "end_turn" and not error and not self.interrupting
        if completed and self.has_background_work:  # Between turns the gateway would refuse its model calls.
            was_over, self.is_over = self.is_over, True
            return Step([] if was_over else self.updates.end_block())
        self.unfinished, self.new_system_prompt, self.is_over = not completed, "", False
        self.conversation = f"{self.session} {self.digest} {'finished' if completed else 'unfinished'}"
        events = self.updates.close(completed=completed)
        cut = self.updates.dialect.cut_pattern
        if cut and re.search(cut, error) and not self.interrupting and self.resends < MAX_RESENDS:
            self.resends += 1
            again = [{"type": "text", "text": turns.reminder(_RESEND)}]
            return Step(events, [_request("session/prompt", sessionId=self.session, prompt=again)])
        if completed:
            ended = self._end("completed")
        elif self.interrupting:
            ended = self._end("interrupted")
        else:
            ended = self._end("failed", said or error or f"The CLI stopped: {stop_reason}")
        return Step(events + ended.events)


def _request(method: str, **params: Any) -> Message:
    return {"jsonrpc": "2.0", "id": method, "method": method, "params": params}


def _describe(error: Message) -> str:
    return f"{error['message']} {turns.to_json(error['data'])}" if error.get("data") else str(error["message"])


def _server(server: McpServer, setup: Setup) -> Message:
    if not server.command:
        return {"name": server.name, "type": server.transport, "url": server.url, "headers": []}
    env = [{"name": name, "value": value} for name, value in setup.env.items()]
    return {"name": server.name, "command": server.command[0], "args": list(server.command[1:]), "env": env}
