"""The built-in MCP server: its list of tools, and the one that puts a question to the user. No I/O."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, StringConstraints, ValidationError, model_validator

from orchestrator.gateway.addresses import ASK_SERVER
from orchestrator.gateway.documents import Json
from orchestrator.gateway.interface import Decision, Grant, Question, Sandbox, Turn, running_turn
from orchestrator.gateway.mcp import memory_tools, messages
from orchestrator.gateway.tools import DisabledTools

MAX_PROMPT, MAX_OPTIONS, MAX_ID, MAX_LABEL = 4000, 20, 100, 500

# Written out, because some providers take no $ref or anyOf in a tool's schema.
TOOL = {
    "name": "ask_user",
    "description": (
        "Ask the user one question, when you cannot go on without the answer. "
        "This ends your turn. The answer comes as the next message."
    ),
    "inputSchema": {
        "type": "object",
        "properties": {
            "kind": {
                "type": "string",
                "enum": ["choice", "confirm", "free_text", "secret"],
                "description": "choice: one of the options. confirm: yes or no. secret: a password or a token.",
            },
            "prompt": {"type": "string", "description": f"The question, in at most {MAX_PROMPT} characters."},
            "options": {
                "type": "array",
                "description": f"Needed for choice, optional for confirm. At most {MAX_OPTIONS}.",
                "items": {
                    "type": "object",
                    "properties": {"id": {"type": "string"}, "label": {"type": "string"}},
                    "required": ["id", "label"],
                },
            },
        },
        "required": ["kind", "prompt"],
    },
}


class _Option(BaseModel):
    id: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_ID)]
    label: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_LABEL)]


class _Arguments(BaseModel):
    kind: Literal["choice", "confirm", "free_text", "secret"]
    prompt: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_PROMPT)]
    options: Annotated[list[_Option], Field(max_length=MAX_OPTIONS, fail_fast=True)] = Field(default=[])

    @model_validator(mode="after")
    def _options_fit(self) -> Self:
        if self.kind == "choice" and not self.options:
            raise ValueError("a choice needs options")
        if self.kind in ("free_text", "secret") and self.options:
            raise ValueError(f"{self.kind} takes no options")
        if len({option.id for option in self.options}) < len(self.options):
            raise ValueError("each option needs its own id")
        return self


def answer(request: Json, sandbox: Sandbox) -> Json:
    params, turn = request.get("params", {}), running_turn(sandbox)
    offered = _offered(sandbox.grant) if sandbox.grant else []
    value: Json
    match request["method"]:
        case "initialize":
            wanted = params.get("protocolVersion")
            version = wanted if wanted in messages.VERSIONS else messages.VERSIONS[-1]
            value = {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": messages.IDENTITY}
        case "ping":
            value = {}
        case "tools/list":
            value = {"tools": offered}
        case "tools/call" if params.get("name") == TOOL["name"]:
            if not turn:
                return messages.error(request, "Fumehood: no turn is running")
            if TOOL not in offered:
                target = f"{ASK_SERVER}/{TOOL['name']}"
                reason = f"the tool {target} is disabled for this harness"
                sandbox.decided(Decision("mcp", target, False, reason))
                return messages.error(request, f"Fumehood: {reason}")
            value = _ask(params.get("arguments"), turn)
        case _:
            return messages.error(request, "this server has no such method or tool", messages.NO_SUCH_METHOD)
    return messages.result(request, value)


def _offered(grant: Grant) -> list[Json]:
    disabled = DisabledTools(grant)
    tools = (TOOL, *memory_tools.OFFERED[grant.memory_access])
    return [tool for tool in tools if not disabled.covers(tool["name"], ASK_SERVER)]


def _ask(arguments: object, turn: Turn) -> Json:
    if isinstance(arguments, dict):
        options = arguments.get("options") or []
        if isinstance(options, list):  # Models often give plain strings.
            options = options[: MAX_OPTIONS + 1]  # Enough to be refused.
            options = [{"id": each, "label": each} if isinstance(each, str) else each for each in options]
        arguments = arguments | {"options": options}
    try:
        asked = _Arguments.model_validate(arguments)
    except ValidationError as invalid:
        problem = invalid.errors()[0]
        text = f"Nothing was asked. {'.'.join(map(str, problem['loc'])) or 'arguments'}: {problem['msg']}"
        return messages.tool_result(text, is_error=True)
    turn.ask(Question(asked.kind, asked.prompt, tuple((option.id, option.label) for option in asked.options)))
    text = "The question was sent. Stop now and wait: the user's answer will come as the next message."
    return messages.tool_result(text)
