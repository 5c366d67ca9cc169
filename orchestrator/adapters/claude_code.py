"""Claude Code, over its stream-json input and output."""

import uuid
from dataclasses import replace
from typing import Any, ClassVar

from pydantic import Field

from orchestrator.adapters import templates, tools, turns
from orchestrator.adapters.interface import Launch, McpServer, Message, Prompt, Setup, Step
from orchestrator.adapters.refusals import as_denied
from orchestrator.plugins.placing import claude_plugins
from orchestrator.protocol.events import AgentEvent, TextAbandoned, TextDelta, TextDone, TextKind, ToolCall, ToolResult
from orchestrator.settings.bases import Profile
from sandbox_agent import layout

# The id goes on the command line, and a warm process starts before anyone knows whose transcript it will get.
SESSION_ID = "f0e3e400-d000-4000-8000-000000000001"

_KINDS: dict[str, TextKind] = {"text": "message", "thinking": "reasoning"}
_DELTAS = {"text_delta": "text", "thinking_delta": "thinking"}
_SETTINGS = {
    "disableAllHooks": True,
    "disableBundledSkills": True,
    "disableSkillShellExecution": True,
    "autoMemoryEnabled": False,
    "skipWebFetchPreflight": True,
}
# Subagents and side calls ask for a model by one of these. The first is for small jobs.
_FAMILIES = ("haiku", "sonnet", "opus", "fable")


class ClaudeCode(turns.TurnTaker):
    starts_before_restore: ClassVar[bool] = True

    model: str = ""
    helper_models: tuple[str, ...] = ()
    servers: tuple[str, ...] = ()
    reply: str = ""  # The id of the model reply being streamed.
    block: int = 0
    unconfirmed: bool = False  # Deltas of `block` have gone out.
    queued: dict[str, str] = Field(default={})  # The steering messages that it holds, by the uuid that it knows.
    is_over: bool = False  # It has given a result, and only those keep our turn open.
    failure: str = ""

    def launch(self, profile: Profile, setup: Setup, *, resume: bool) -> Launch:
        launch = templates.launch(profile, setup)
        off = tools.switched_off(profile, setup)
        offered = [tool for tool in (*profile.tools, *profile.web_tools) if tool not in off]
        # It reads this file before each command, once it has put its own PATH back.
        shell = {"CLAUDE_ENV_FILE": path} if (path := setup.env.get("BASH_ENV")) else {}
        return replace(
            launch,
            argv=(*launch.argv, f"--tools={','.join(offered)}", "--resume" if resume else "--session-id", SESSION_ID),
            env={
                **shell,
                **launch.env,
                "MCP_TIMEOUT": str(turns.MCP_START_SECONDS * 1000),
                "MCP_TOOL_TIMEOUT": str(turns.MCP_CALL_SECONDS * 1000),
            },
        )

    def open(self, profile: Profile, setup: Setup, conversation: str | None) -> Step:
        self.conversation, self.model, self.helper_models = conversation, setup.model, setup.helper_models
        self.servers = tuple(server.name for server in setup.mcp_servers)
        named = setup.skill_plugins if profile.skill_naming == "plugin" else ()
        folders = claude_plugins(f"{layout.HOME}/{profile.skills_dir}", named) if setup.has_skills else []
        mcp_tools = [f"mcp__{name}__{tool}" for name in self.servers for tool in tools.disabled_mcp_tools(setup, name)]
        initialize = _request(
            "initialize",
            settings=_SETTINGS | _model_settings(setup.model, setup.helper_models),
            disallowedTools=tools.switched_off(profile, setup) + mcp_tools,
            appendSystemPrompt=setup.system_prompt,
            plugins=[{"type": "local", "path": folder} for folder in folders],
        )
        # Unlike `initialize`, this request is answered once each server is up or has failed, and says why.
        connect = _request("mcp_set_servers", servers={server.name: _server(server) for server in setup.mcp_servers})
        return Step(send=[initialize, connect] if self.servers else [initialize])

    def _start(self, prompt: Prompt) -> Step:
        step, self.is_over, self.failure = Step(), False, ""
        if prompt.model != self.model:
            self.model = prompt.model
            settings = _model_settings(prompt.model, self.helper_models)
            step.send.append(_request("apply_flag_settings", settings=settings))
        reminder = prompt.instructions and f"<system-reminder>\n{turns.turn_instructions(prompt)}\n</system-reminder>"
        content: list[Message] = [{"type": "text", "text": text} for text in (reminder, prompt.context) if text]
        content += [
            {"type": "image", "source": {"type": "base64", "media_type": image.media_type, "data": image.base64}}
            for image in prompt.images
        ]
        if prompt.text:
            content.append({"type": "text", "text": prompt.text})
        step.send.append(_user(content))
        return step

    @property
    def takes_messages(self) -> bool:
        return self.running and not self.interrupting

    def steer(self, steer_id: str, text: str) -> Step:
        """It goes in after the next tool result. If none comes, the CLI starts a turn of its own for it."""
        name = str(uuid.uuid5(uuid.NAMESPACE_OID, steer_id))
        self.queued[name] = steer_id
        self.offered.append(steer_id)
        return Step(send=[_user([{"type": "text", "text": text}]) | {"uuid": name}])

    def _stop(self) -> Step:
        return Step(send=[_request("interrupt", **({"cancel_queued": True} if self.queued else {}))])

    def receive(self, message: Message) -> Step:
        kind = message.get("type")
        if kind == "control_response":
            return self._answered(message["response"])
        if kind == "control_request":
            return Step(send=[_answer(message)])
        if kind == "result":
            return self._result(message)
        if not self.running or message.get("parent_tool_use_id"):
            return Step()
        if kind == "command_lifecycle":
            return self._moved(message["command_uuid"], message["state"])
        if kind == "stream_event":
            return Step(self._streamed(message["event"]))
        if kind == "assistant":
            return Step(as_denied(self._confirmed(message["message"]), self.denied))
        if kind == "user" and isinstance(blocks := message["message"]["content"], list):
            return Step(
                as_denied([_tool_result(each) for each in blocks if each["type"] == "tool_result"], self.denied)
            )
        return Step()

    def _answered(self, response: Message) -> Step:
        request = response["request_id"]
        if self.ready:
            return Step()
        if response["subtype"] == "error":
            return self._handshake_over(f"Claude Code refused {request}: {response.get('error')}")
        body = response.get("response") or {}
        if request == "initialize" and not body.get("settings_applied"):
            return self._handshake_over("Claude Code did not apply its settings")
        if request == "mcp_set_servers":
            errors = body.get("errors", {})
            self.missing = {name: turns.reason(errors[name]) for name in self.servers if name in errors}
        elif self.servers:
            return Step()
        return self._handshake_over()

    def _moved(self, name: str, state: str) -> Step:
        if state == "queued" or not (steer_id := self.queued.pop(name, None)):
            return Step()
        if state != "started":
            return self._end_or_wait() if self.is_over else Step()
        self.is_over = False
        return self._join(steer_id)

    def _streamed(self, event: Message) -> list[AgentEvent]:
        if event["type"] == "content_block_delta":
            delta = event["delta"]
            if (name := _DELTAS.get(delta["type"])) and delta[name]:
                self.unconfirmed = True
                return [TextDelta(_KINDS[name], str(self.block), delta[name])]
        elif event["type"] == "message_start":
            self.reply = turns.identifier(event["message"]["id"])
            return self._abandon()
        return []

    def _confirmed(self, reply: Message) -> list[AgentEvent]:
        if reply.get("model") == "<synthetic>":
            return self._abandon()
        self.conversation = SESSION_ID
        # A reply that was not streamed stands in for one that was cut.
        events = self._abandon() if reply["id"] != self.reply else []
        for block in reply["content"]:
            name = block["type"]
            if name == "tool_use":
                events.append(ToolCall(block["id"], block["name"], turns.to_json(block["input"])))
            elif name in _KINDS and block[name] and not self.interrupting:
                events.append(TextDone(_KINDS[name], str(self.block), block[name]))
                self._next_block()
        return events

    def _abandon(self) -> list[AgentEvent]:
        if not self.unconfirmed:
            return []
        self._next_block()
        return [TextAbandoned()]

    def _next_block(self) -> None:
        self.block += 1
        self.unconfirmed = False

    def _result(self, result: Message) -> Step:
        error = result.get("result") or "; ".join(result.get("errors", ())) or result.get("terminal_reason")
        if not self.ready:
            return self._handshake_over(f"Claude Code could not start: {error}")
        if not self.running:
            return Step()
        self.conversation, self.is_over = SESSION_ID, True
        if self.interrupting:
            self._next_block()
            return self._end_or_wait()
        abandoned = self._abandon()
        if result.get("terminal_reason") != "completed" or result["is_error"]:
            self.failure = turns.reason(error or "Claude Code gave no reason")
        step = self.interrupt() if self.failure and self.queued else self._end_or_wait()
        return Step(abandoned + step.events, step.send)

    def _end_or_wait(self) -> Step:
        if self.queued:
            return Step()
        if self.failure:
            return self._end("failed", self.failure)
        return self._end("interrupted" if self.interrupting else "completed")


def _user(content: list[Message]) -> Message:
    # Without `client_composed`, a leading slash runs a command and @name inlines a file.
    return {"type": "user", "client_composed": True, "message": {"role": "user", "content": content}}


def _request(subtype: str, **fields: Any) -> Message:
    return {"type": "control_request", "request_id": subtype, "request": {"subtype": subtype, **fields}}


def _tool_result(block: Message) -> ToolResult:
    output, failed = turns.text_of(block.get("content")), bool(block.get("is_error"))
    return ToolResult(block["tool_use_id"], turns.as_failure(output) if failed else output, failed)


def _answer(message: Message) -> Message:
    request = message["request"]
    answer: Message = {"subtype": "error", "error": "Not supported"}
    # With permissions bypassed, the CLI still asks about a few commands. The sandbox is the boundary.
    if request["subtype"] == "can_use_tool":
        answer = {"subtype": "success", "response": {"behavior": "allow", "updatedInput": request["input"]}}
    return {"type": "control_response", "response": {"request_id": message["request_id"], **answer}}


def _model_settings(model: str, helpers: tuple[str, ...]) -> Message:
    """The gateway serves only these models, so every family has to stand for one of them."""
    env = {"CLAUDE_CODE_SUBAGENT_MODEL": model}
    for family in _FAMILIES:
        otherwise = helpers[0] if helpers and family == _FAMILIES[0] else model
        chosen = next((name for name in (model, *helpers) if family in name), otherwise)
        env[f"ANTHROPIC_DEFAULT_{family.upper()}_MODEL"] = chosen
    # A project's subagent can name a model in full.
    return {"model": model, "env": env if helpers else env | {"CLAUDE_CODE_SUBAGENT_MODEL_FORCE": "1"}}


def _server(server: McpServer) -> Message:
    if server.command:
        return {"type": "stdio", "command": server.command[0], "args": list(server.command[1:])}
    return {"type": server.transport, "url": server.url, "timeout": turns.MCP_CALL_SECONDS * 1000}
