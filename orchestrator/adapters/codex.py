"""Codex, over the JSON-RPC of `codex app-server`."""

import re
from dataclasses import replace
from typing import Any, ClassVar

from pydantic import Field

from orchestrator.adapters import codex_start, templates, tools, turns
from orchestrator.adapters.codex_subagents import Subagents
from orchestrator.adapters.interface import Launch, McpServer, Message, Prompt, Setup, Step
from orchestrator.protocol.events import AgentEvent, TextAbandoned, TextDelta, TextDone, TextKind, ToolCall, ToolResult
from orchestrator.settings.bases import Profile
from sandbox_agent import layout

_DELTAS: dict[str, TextKind] = {"item/agentMessage/delta": "message", "item/reasoning/summaryTextDelta": "reasoning"}
_NO_SUBAGENTS = {"features.multi_agent": False, "agents.enabled": False}
_SWITCHES: dict[str, Message] = {
    "exec_command": {"features.shell_tool": False},
    "write_stdin": {"features.shell_tool": False},
    "view_image": {"features.view_image": False},
    "web_search": {"web_search": "disabled"},
    "spawn_agent": _NO_SUBAGENTS,
}
# Each would cross the link on its own, in every turn.
_UNWANTED = (
    "account/rateLimits/updated",
    "thread/readState/changed",
    "thread/settings/updated",
    "thread/status/changed",
    "thread/tokenUsage/updated",
)
_APPROVALS = ("item/commandExecution/requestApproval", "item/fileChange/requestApproval")
_RUST_TYPE_NAMES = re.compile(r"Send message error Transport \[.*?\] error: |, when send .*")


class Codex(turns.TurnTaker):
    """`conversation` is the thread's id and a digest of the system prompt that the thread last heard."""

    starts_before_restore: ClassVar[bool] = True
    max_prompt_chars: ClassVar[int] = 1 << 20

    thread: str = ""
    turn: str = ""
    model: str = ""  # The thread's, if known. Naming it for a turn makes Codex load its settings again.
    digest: str = ""
    new_system_prompt: str = ""  # A resumed thread keeps its first one, so a change goes in with the next prompt.
    starting: list[str] = Field(default=[])  # MCP servers that are neither up nor failed.
    subagents: Subagents = Field(default_factory=Subagents)
    is_over: bool = False  # The thread has ended its turn, and only subagents keep ours open.

    def launch(self, profile: Profile, setup: Setup, *, resume: bool) -> Launch:
        launch = templates.launch(profile, setup)
        off = tools.switched_off(profile, setup)
        argv = codex_start.command(launch.argv, switched_off=off, with_agents_md=setup.project_instructions)
        client = {"name": "fumehood", "version": "1"}
        capabilities = {"experimentalApi": True, "optOutNotificationMethods": _UNWANTED}
        initialize = _request("initialize", clientInfo=client, capabilities=capabilities)
        return replace(launch, argv=argv, send=(initialize, {"method": "initialized"}))

    def open(self, profile: Profile, setup: Setup, conversation: str | None) -> Step:
        self.conversation, self.digest = conversation, turns.digest(setup.system_prompt)
        self.model = setup.model
        self.starting = [server.name for server in setup.mcp_servers]
        # Restrictions go here because a thread's own settings outrank every file.
        config: Message = {
            "mcp_servers": {server.name: _server(server, setup) for server in setup.mcp_servers},
            "model_reasoning_summary": "auto",
            "features.shell_snapshot": False,  # With it, a thread's first command sometimes hangs under gVisor.
            "projects": {layout.WORKSPACE: {"trust_level": "untrusted"}},
        }
        for tool in tools.switched_off(profile, setup):
            config |= _SWITCHES.get(tool, {})
        thread = {
            "cwd": layout.WORKSPACE,
            "model": setup.model,
            "approvalPolicy": "on-request",  # With "never" it refuses what it would ask about, such as `rm -rf`.
            "sandbox": "danger-full-access",
            "developerInstructions": setup.system_prompt or None,
            "config": config,
        }
        if conversation is None:
            # The other mode also indexes the history in SQLite, for paging through it, which slows every turn.
            return Step(send=[_request("thread/start", historyMode="legacy", **thread)])
        thread_id, _, heard = conversation.rpartition(" ")
        if heard != self.digest:
            self.new_system_prompt = turns.replacement(setup.system_prompt)
        return Step(send=[_request("thread/resume", threadId=thread_id, excludeTurns=True, **thread)])

    def _start(self, prompt: Prompt) -> Step:
        step = Step()
        notes = [self.new_system_prompt, prompt.instructions and turns.turn_instructions(prompt)]
        items = [_message("developer", notes)] if any(notes) else []
        content = [{"type": "text", "text": prompt.context}] if prompt.context else []
        if len(prompt.context) + len(prompt.text) > self.max_prompt_chars:  # Its limit is only on a turn's input.
            items, content = [*items, _message("user", [prompt.context])], []
        if items:
            step.send.append(_request("thread/inject_items", threadId=self.thread, items=items))
        self.new_system_prompt = self.turn = ""
        self.is_over, self.subagents.awaited = False, {}
        content += [{"type": "image", "url": f"data:{i.media_type};base64,{i.base64}"} for i in prompt.images]
        if prompt.text:
            content.append({"type": "text", "text": prompt.text})
        change = {} if prompt.model == self.model else {"model": prompt.model, "summary": "auto"}
        self.model = prompt.model
        step.send.append(_request("turn/start", threadId=self.thread, input=content, **change))
        return step

    @property
    def takes_messages(self) -> bool:
        return self.running and bool(self.turn) and not (self.is_over or self.interrupting)

    def steer(self, steer_id: str, text: str) -> Step:
        """Its answer says only that the message is queued, and one that it refuses is left for the next prompt."""
        self.offered.append(steer_id)
        place = {"threadId": self.thread, "expectedTurnId": self.turn, "clientUserMessageId": steer_id}
        return Step(send=[_request("turn/steer", input=[{"type": "text", "text": text}], **place)])

    def _stop(self) -> Step:
        at_work = {self.thread: "" if self.is_over else self.turn} | self.subagents.working
        return Step(send=[_interrupt(thread, turn) for thread, turn in at_work.items() if turn])

    def receive(self, message: Message) -> Step:
        method = message.get("method")
        if method is None:
            return self._answered(message)
        if method in _APPROVALS:  # The sandbox is the boundary.
            decision = "cancel" if self.interrupting else "accept"
            return Step(send=[{"id": message["id"], "result": {"decision": decision}}])
        if "id" in message:
            return Step(send=[{"id": message["id"], "error": {"code": -32601, "message": "Not supported"}}])
        params = message.get("params") or {}
        if method == "mcpServer/startupStatus/updated":
            return self._server_status(params)
        answers = self.subagents.read(method, params, self.thread)
        if not self.running:
            return Step()
        step = self._notified(method, params) if params.get("threadId") == self.thread else Step()
        if method == "turn/started" and self.interrupting:
            step.send.append(_interrupt(params["threadId"], params["turn"]["id"]))
        ending = self._end_or_wait() if self.is_over else Step()
        return Step(answers + step.events + ending.events, step.send + ending.send)

    def _notified(self, method: str, params: Message) -> Step:
        if method == "turn/started":
            self.turn, self.is_over = turns.identifier(params["turn"]["id"]), False
            return Step()
        if method == "turn/completed":
            return self._completed(params["turn"])
        if params.get("turnId") != self.turn:  # A command left running by an earlier turn.
            return Step()
        if kind := _DELTAS.get(method):
            return Step([TextDelta(kind, params["itemId"], params["delta"])])
        if method == "item/reasoning/summaryPartAdded" and params["summaryIndex"]:
            return Step([TextDelta("reasoning", params["itemId"], "\n\n")])
        if method == "item/started" and params["item"]["type"] == "userMessage":
            joined = self._join(params["item"].get("clientId")).events
            return Step([TextAbandoned(), *joined] if joined else [])  # It cuts a reply short to take the message.
        if method == "item/started":
            return Step(_started(params["item"]))
        if method == "item/completed":
            return Step(_finished(params["item"]))
        return Step([TextAbandoned()] if method == "error" else [])

    def _answered(self, message: Message) -> Step:
        request = message.get("id")
        if "error" in message:
            error = f"Codex refused {request}: {message['error']['message']}"
            if not self.ready:
                return self._handshake_over(error)
            if self.running and request == "turn/start":
                self.model = ""
                return self._end("failed", error)
        elif request in ("thread/start", "thread/resume") and not self.ready:
            self.thread = turns.identifier(message["result"]["thread"]["id"])
            return self._ready_if_settled()
        return Step()

    def _server_status(self, params: Message) -> Step:
        name = params["name"]
        if name not in self.starting or params["status"] == "starting":
            return Step()
        self.starting.remove(name)
        if params["status"] != "ready":
            self.missing[name] = _RUST_TYPE_NAMES.sub("", turns.reason(params.get("error") or params["status"]))
        return self._ready_if_settled()

    def _ready_if_settled(self) -> Step:
        """A turn that started sooner would go without the slower servers' tools."""
        return self._handshake_over() if self.thread and not self.starting and not self.ready else Step()

    def _completed(self, turn: Message) -> Step:
        self.conversation = f"{self.thread} {self.digest}"
        self.is_over = self.interrupting or turn["status"] == "completed"
        if self.is_over:
            return Step()
        return self._end("failed", (turn.get("error") or {}).get("message") or f"The turn was {turn['status']}")

    def _end_or_wait(self) -> Step:
        """Between turns the gateway would refuse a subagent's model calls, and its files would not be saved."""
        if self.subagents.working:
            return Step([] if self.interrupting else self.subagents.wait())
        if not self.interrupting:
            return self._end("completed")
        threads = (self.thread, *self.subagents.idle)  # Commands outlive an interrupt.
        cleaning = [_request("thread/backgroundTerminals/clean", threadId=thread) for thread in threads]
        return Step(self._end("interrupted").events, cleaning)


def _interrupt(thread: str, turn: str) -> Message:
    return _request("turn/interrupt", threadId=thread, turnId=turn)


def _request(method: str, **params: Any) -> Message:
    return {"id": method, "method": method, "params": params}


def _message(role: str, texts: list[str]) -> Message:
    return {"type": "message", "role": role, "content": [{"type": "input_text", "text": t} for t in texts if t]}


def _server(server: McpServer, setup: Setup) -> Message:
    config = {
        "startup_timeout_sec": turns.MCP_START_SECONDS,
        "tool_timeout_sec": turns.MCP_CALL_SECONDS,
        "default_tools_approval_mode": "approve",
        "disabled_tools": tools.disabled_mcp_tools(setup, server.name),
    }
    if not server.command:
        return config | {"url": server.url}
    program, *arguments = server.command
    # Codex filters a server's environment, so the sandbox's own variables have to be named.
    return config | {"command": program, "args": arguments, "env_vars": list(setup.env)}


def _call(item: Message) -> tuple[str, object] | None:
    match item["type"]:
        case "commandExecution":
            return "exec_command", {"cmd": item["command"]}
        case "fileChange":
            return "apply_patch", {"changes": item["changes"]}
        case "mcpToolCall":
            return f"mcp__{item['server']}__{item['tool']}", item["arguments"] or {}
        case "imageView":
            return "view_image", {"path": item["path"]}
        case "webSearch":
            return "web_search", {"query": item["query"]}
        case "subAgentActivity" if item["kind"] == "started":
            return "spawn_agent", {"agent": item["agentPath"]}
        case "collabAgentToolCall":
            return item["tool"], {"prompt": item.get("prompt")}
    return None


def _started(item: Message) -> list[AgentEvent]:
    call = _call(item)
    # A search's query is known only when it ends.
    return [ToolCall(item["id"], call[0], turns.to_json(call[1]))] if call and item["type"] != "webSearch" else []


def _finished(item: Message) -> list[AgentEvent]:
    failed = item.get("status") == "failed"
    match item["type"]:
        case "agentMessage":
            return [TextDone("message", item["id"], item["text"])]
        case "reasoning":
            return [TextDone("reasoning", item["id"], "\n\n".join(item["summary"]))] if item["summary"] else []
        case "commandExecution":
            output, code = item.get("aggregatedOutput") or "", item.get("exitCode")
            return [ToolResult(item["id"], f"Exit code {code}\n{output}" if code else output, failed or bool(code))]
        case "mcpToolCall":
            error = item.get("error")
            output = error["message"] if error else turns.mcp_text(item.get("result") or {})
            return [ToolResult(item["id"], turns.as_failure(output) if failed else output, failed)]
    if not (call := _call(item)):
        return []
    result = ToolResult(item["id"], item.get("status", "completed"), failed)
    return [ToolCall(item["id"], call[0], turns.to_json(call[1])), result] if item["type"] == "webSearch" else [result]
