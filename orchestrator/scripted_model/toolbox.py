"""Turns a step into calls of the tools that this CLI offers, going by their names and schemas."""

import json
import posixpath
import re
import shlex

from orchestrator.scripted_model import code_mode
from orchestrator.scripted_model.conversation import Json, Tool
from orchestrator.scripted_model.reply import Call
from orchestrator.scripted_model.script import ScriptError, Step
from sandbox_agent import layout

SHELLS = ("exec_command", "shell_command", "run_shell_command", "run_commands", "bash", "shell", "terminal")
READERS = ("read", "read_file")
WRITERS = ("write", "write_file", "create", "editor")
EDITORS = ("edit", "replace", "patch", "editor")
SKILL_LOADERS = ("skill", "skills", "activate_skill", "load_skill", "skill_view")
# The names that CLIs give to the same argument.
COMMAND = ("cmd", "command", "commands")
PATH = ("file_path", "filePath", "filepath", "path", "absolute_path")
CONTENT = ("content", "file_text", "new_text")
OLD = ("old_string", "oldString", "old_str", "old_text", "oldText", "before")
NEW = ("new_string", "newString", "new_str", "new_text", "newText", "after")
SKILL = ("skill", "name", "skill_name")
TIME_LIMITS = ("yield_time_ms", "timeout", "timeout_ms", "timeout_secs", "initial_wait")
# The most that any CLI accepts.
PATIENCE_SECONDS = 600

REPLACE = (
    "import pathlib, sys; file = pathlib.Path(sys.argv[1]); "
    "file.write_text(file.read_text().replace(sys.argv[2], sys.argv[3], 1))"
)
# Codex puts a header of its own on a command's output, and says there if the command has not ended.
CODEX_HEADER = re.compile(r"(?:Chunk ID|Wall time|Exit code|Script)\b(?:.*\n){1,6}?Output:\n*")
RUNNING = re.compile(r"running with (session|cell) ID (\S+)")


class NotOffered(ScriptError):
    def __init__(self, tool: str) -> None:
        super().__init__(f"no {tool} tool is offered")


class Toolbox:
    def __init__(self, tools: list[Tool]) -> None:
        self._tools = tools
        self._exec = next((tool for tool in tools if tool.name == "exec" and tool.kind == "custom"), None)

    def calls(self, step: Step) -> list[Call]:
        match step.verb, *step.arguments:
            case "run", command:
                return [self._shell(command)]
            case "read", path:
                return [self._shell(f"cat -- {shlex.quote(path)}")]
            case "write", path, text:
                return [self._write(path, text)]
            case "create", path, text:
                return [self._create(path, text)]
            case "edit", path, old, new:
                return self._edit(path, old, new)
            case "use", name:
                return [self._skill(name)]
            case "force", name, arguments:
                return [Call(self._find(name) or Tool(name), _decode(arguments))]
            case _:
                name, arguments = step.arguments
                return [self._named(name, _decode(arguments))]

    def search(self, name: str) -> Call | None:
        """A call that asks the CLI to load a tool it keeps hidden."""
        tool = next((tool for tool in self._tools if tool.kind == "tool_search"), None)
        return Call(tool, {"query": name}) if tool else None

    def digest(self, output: str) -> tuple[str, Call | None]:
        """A result's own text and, if its command is still running, the call that waits for more."""
        header = CODEX_HEADER.match(output)
        if not header:
            return output, None
        wait = None
        if running := RUNNING.search(header[0]):
            if running[1] == "cell" and (tool := self._find("wait")):
                wait = _call(tool, {"cell_id": running[2]})
            elif running[2].isdecimal() and (tool := self._find("write_stdin")):
                wait = _call(tool, {"session_id": int(running[2]), "chars": ""})
        return output[header.end() :], wait

    def _find(self, name: str) -> Tool | None:
        """The tool of that name, or else one whose name ends so after a server's prefix."""
        wanted = _fold(name)
        named = [(_fold(f"{tool.namespace or ''}_{tool.name}"), tool) for tool in self._tools]
        exact = (tool for tool in self._tools if tool.name == name)
        prefixed = (tool for full_name, tool in named if f"_{full_name}".endswith(f"_{wanted}"))
        return next(exact, None) or next(prefixed, None)

    def _builtin(self, names: tuple[str, ...], *needs: tuple[str, ...]) -> tuple[Tool, list[str]] | None:
        """The CLI's own tool for a job, with its names for the arguments needed."""
        for tool in self._tools:
            keys = [next((key for key in need if key in tool.parameters), "") for need in needs]
            if tool.name.lower().removeprefix("developer__") in names and all(keys):
                return tool, keys
        return None

    def _named(self, name: str, arguments: Json | str) -> Call:
        if tool := self._find(name):
            return Call(tool, arguments)
        if self._exec:
            return Call(self._exec, code_mode.call(_fold(name), arguments))
        raise NotOffered(name)

    def _shell(self, command: str) -> Call:
        if found := self._builtin(SHELLS, COMMAND):
            tool, (key,) = found
            if key == "commands":
                return _call(tool, {key: [command]})
            return _call(tool, {key: ["bash", "-c", command] if _type(tool, key) == "array" else command})
        if self._exec:
            return Call(self._exec, code_mode.run(command))
        raise NotOffered("shell")

    def _skill(self, name: str) -> Call:
        if found := self._builtin(SKILL_LOADERS, SKILL):
            tool, (key,) = found
            return _call(tool, {key: name})
        raise NotOffered("skill")

    def _write(self, path: str, text: str) -> Call:
        folder = posixpath.dirname(path)
        prepare = f"mkdir -p -- {shlex.quote(folder)} && " if folder else ""
        return self._shell(f"{prepare}printf %s {shlex.quote(text)} > {shlex.quote(path)}")

    def _create(self, path: str, text: str) -> Call:
        if found := self._builtin(WRITERS, PATH, CONTENT):
            return _file_call(found, path, text)
        return self._patch(f"*** Add File: {path}\n+{text}") or self._write(path, text)

    def _edit(self, path: str, old: str, new: str) -> list[Call]:
        if found := self._builtin(EDITORS, PATH, OLD, NEW):
            # Several CLIs refuse to edit a file that the model has not read.
            reader = self._builtin(READERS, PATH)
            return [*([_file_call(reader, path)] if reader else []), _file_call(found, path, old, new)]
        patch = self._patch(f"*** Update File: {path}\n@@\n-{old}\n+{new}")
        return [patch or self._shell(shlex.join(["python3", "-c", REPLACE, path, old, new]))]

    def _patch(self, change: str) -> Call | None:
        patch = f"*** Begin Patch\n{change}\n*** End Patch\n"
        tool = self._find("apply_patch")
        if tool and tool.kind != "custom":
            return Call(tool, {next(iter(tool.parameters), "input"): patch})
        return self._named("apply_patch", patch) if tool or self._exec else None


def _call(tool: Tool, arguments: Json) -> Call:
    """A call with the longest time limit the tool takes, and plain values for its other required arguments."""
    for key in TIME_LIMITS:
        if key in tool.parameters:
            in_ms = re.search(r"_ms\b|\bms\b|millisecond", f"{key} {tool.parameters[key]}")
            arguments[key] = PATIENCE_SECONDS * (1000 if in_ms else 1)
    plain = {"boolean": False, "integer": 0, "number": 0, "array": [], "object": {}}
    for key in tool.schema.get("required") or []:
        choices = tool.parameters.get(key, {}).get("enum")
        arguments.setdefault(key, choices[0] if choices else plain.get(_type(tool, key), "Scripted step"))
    return Call(tool, arguments)


def _file_call(found: tuple[Tool, list[str]], path: str, *values: str) -> Call:
    tool, keys = found
    return _call(tool, dict(zip(keys, (posixpath.join(layout.WORKSPACE, path), *values), strict=True)))


def _type(tool: Tool, key: str) -> str:
    return str(tool.parameters.get(key, {}).get("type")).lower()


def _fold(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name).lower()


def _decode(arguments: str) -> Json | str:
    try:
        value = json.loads(arguments or "{}")
    except ValueError as error:
        raise ScriptError(f"the arguments are not JSON ({error})") from error
    if not isinstance(value, dict | str):
        raise ScriptError("the arguments must be a JSON object, or a string for a free-text tool")
    return value
