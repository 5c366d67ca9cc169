"""A base: one harness CLI, as an image plus a profile. docs/harnesses.md is the reference."""

import re
import tomllib
from functools import partial
from importlib import resources
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, JsonValue, model_validator

from orchestrator.settings.origins import Api, RuleName
from orchestrator.settings.section import Section, Wire

Feature = Literal[
    "system_prompt",
    "skills",
    "stdio_mcp",
    "remote_mcp",
    "images",
    "instructions",
    "plain_mentions",
    "ignoring_instructions",
]
SkillNaming = Literal["plugin", "folder", "name", "alias", "described"]
Table = dict[str, JsonValue]

PLACEHOLDER = re.compile(r"\$\{([a-z_]+)\}")
_LAUNCH_VALUES = (
    "gateway home model system_prompt mcp_servers mcp_server_list each_model each_disabled_tool each_enabled_tool "
    "context_window declared_window declared_input window_share max_output_tokens low_output_cap helper_model"
)
_SERVER_VALUES = "name url command args argv env"
_LISTED_FIRST = ("claude-code", "codex")
# Ours, and what CLIs read of each other's.
ALWAYS_REBUILT = (".fumehood", ".agents", ".claude", ".claude.json", ".env", ".mcp.json")


def _under(folder: str, path: str) -> str:
    pure = PurePosixPath(path)
    if pure.is_absolute() or not pure.parts or ".." in pure.parts or pure.parts[0] == "~":
        raise ValueError(f"must be a path relative to {folder}")
    return str(pure)


def _apart(paths: tuple[str, ...]) -> tuple[str, ...]:
    """A sandbox that listed one file twice would be taken for a hostile one."""
    return tuple(path for path in dict.fromkeys(paths) if not any(path.startswith(f"{other}/") for other in paths))


def _program_folder(path: str) -> str:
    parts = path.split("/")
    return "/".join(parts[: {".config": 2, ".local": 3}.get(parts[0], 1)])


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"is not a regular expression: {error}") from None
    return pattern


Pattern = Annotated[str, AfterValidator(_compiles)]
HomePath = Annotated[str, AfterValidator(partial(_under, "the home folder, such as .config/tool"))]
WorkspacePath = Annotated[str, AfterValidator(partial(_under, "the workspace, such as AGENTS.md"))]


class ServerTemplates(Section):
    """How one server looks in `${mcp_servers}`. ACP passes a kind that has no template itself."""

    stdio_server: Table | None = None
    http_server: Table | None = None


class OneShotDialect(ServerTemplates):
    """How a command that is run for each prompt is continued and read."""

    output: Literal["model", "text", "events"] | None = None  # By default the first, or with no wire the second.
    events_filter: str = ""  # A jq program that makes events of the command's own lines of JSON.
    resume_args: tuple[str, ...] = ()  # Without any, the command is told the earlier turns each time.
    resume_test: str = ""  # A shell command that succeeds if there is a conversation to resume.
    aside_pattern: Pattern | None = None  # Starts the last message of a request whose reply is not for the user.

    @property
    def names_conversation(self) -> bool:
        return any("${conversation}" in word for word in self.resume_args)


class AcpDialect(ServerTemplates):
    """Where one ACP CLI differs from another."""

    model_switch: Literal["config_option", "set_model"] = "config_option"
    model_prefix: str = ""
    keeps_first_system_prompt: bool = False
    # ACP has no field for a tool's name: it is what the pattern matches in the field at this dotted path.
    tool_name_field: str = "title"
    tool_name_pattern: Pattern = r"[\w.-]+"
    tool_name_by_kind: dict[str, str] = Field(default={})
    mcp_tool_name: str = "mcp__${server}__${tool}"
    # Chunks of text that the CLI passes off as the model's.
    notice_pattern: Pattern | None = None
    error_pattern: Pattern | None = None
    # Found in the error of a CLI that gives up on a cut model stream. The adapter then asks it to go on.
    cut_pattern: Pattern | None = None
    cut_call_pattern: Pattern | None = None  # Found in the failure of a call whose arguments a cut kept from coming.
    continues_cut_text: bool = False  # It keeps the text of a cut stream, and asks the model for the rest.
    reports_active_work: bool = False  # It has Qwen Code's extension for that, so a turn can wait for its subagents.


class Addition(Section):
    """Templates that only some harnesses get."""

    args: tuple[str, ...] = ()
    env: Table = Field(default={})
    files: dict[HomePath, str | Table] = Field(default={})  # A table is merged into the profile's, at any depth.


class WithoutInstructions(Addition):
    # For a CLI that has to stop looking for skills altogether: a file that it reads, to list the harness's own in.
    skills_list: HomePath | None = None


class Profile(Section):
    label: str
    adapter: Literal["claude-code", "codex", "acp", "one-shot"]
    wire: Wire | None = None
    origins: dict[RuleName, Api] = Field(default={})  # The vendor's cloud, for a CLI that has no wire.
    tenants: tuple[str, ...] = ("default",)  # They share the account that `origins` has the key of.
    image: str
    saved: tuple[HomePath, ...]  # Folders and files that hold the conversation.
    skills_dir: HomePath
    skill_naming: SkillNaming = "described"  # How a plugin's skill comes to answer to PLUGIN:SKILL.
    config_paths: tuple[HomePath, ...] = ()  # What else in the home folder the CLI reads settings from, or litters.
    # The CLI is restarted when one changes.
    instruction_paths: Annotated[tuple[WorkspacePath, ...], AfterValidator(_apart)] = ()
    default_model: str | None = None  # Used if a provider serves it; otherwise the first model that is served.
    unsupported: tuple[Feature, ...] = ()
    build: Path | None = None  # An operator's own folder with a Dockerfile.
    restart_after_interrupt: bool = False
    refusal_pattern: Pattern | None = None  # What the CLI tells the model of a call that it refuses without a report.

    # Templates.
    command: tuple[str, ...] = Field(min_length=1)
    env: Table = Field(default={})
    files: dict[HomePath, str | Table] = Field(default={})
    with_instructions: Addition = Addition()
    without_instructions: WithoutInstructions | None = None
    without_shell: Addition = Addition()

    tools: tuple[str, ...] = ()  # The built-in tools, as the model sees them.
    tool_aliases: dict[str, tuple[str, ...]] = Field(default={})  # Other names that users give them.
    web_tools: dict[str, Literal["web_search", "web_fetch"]] = Field(default={})  # Off unless policy allows.
    hosted_tools: tuple[str, ...] = ()  # Those of `web_tools` that the provider runs within the model's own reply.
    script_tools: tuple[str, ...] = ()  # They take a program that can call the other tools.
    acp: AcpDialect = AcpDialect()
    one_shot: OneShotDialect = OneShotDialect()

    def tools_named(self, name: str) -> list[str]:
        """The built-in tools that a user means by this name."""
        wanted = _folded(name)
        named = [tool for tool in (*self.tools, *self.web_tools) if _folded(tool) == wanted]
        named += [tool for tool, need in self.web_tools.items() if _folded(need) == wanted]
        return named + [
            tool for alias, tools in self.tool_aliases.items() if _folded(alias) == wanted for tool in tools
        ]

    @property
    def own_paths(self) -> tuple[str, ...]:
        """What is the CLI's in the home folder, and so is rebuilt at each start. The rest is the agent's."""
        off = self.without_instructions or WithoutInstructions()
        files = (*self.files, *self.with_instructions.files, *self.without_shell.files, *off.files, off.skills_list)
        folders = map(_program_folder, (*filter(None, files), *self.saved, self.skills_dir))
        return tuple(sorted({*ALWAYS_REBUILT, *folders, *self.config_paths}))

    @property
    def can_ignore_instructions(self) -> bool:
        """A profile that does not say how is taken to have no way."""
        return self.without_instructions is not None and "ignoring_instructions" not in self.unsupported

    @property
    def is_overheard(self) -> bool:
        """Whether its text and calls are taken from the model's replies."""
        return self.adapter == "one-shot" and self.wire is not None and self.one_shot.output in ("model", None)

    @property
    def _templates(self) -> tuple[object, ...]:
        return self.env, self.files, self.with_instructions, self.without_instructions, self.without_shell

    @model_validator(mode="after")
    def _fits_its_adapter(self) -> Self:
        if any("${prompt}" in word and word != "${prompt}" for word in self.command):
            raise ValueError("${prompt} must be a whole argument, so that no shell reads it as a command")
        if bool(self.wire) == bool(self.origins):
            raise ValueError("give either wire or origins")
        if self.wire and self.tenants != type(self).model_fields["tenants"].default:
            raise ValueError("tenants limits only a base that has origins")
        if self.origins and self.adapter != "one-shot":
            raise ValueError('origins needs adapter = "one-shot"')
        if self.origins and self.one_shot.output == "model":
            raise ValueError('one_shot.output = "model" needs a wire')
        return self

    @model_validator(mode="after")
    def _one_shot_drops_nothing(self) -> Self:
        """All reaches such a command through its templates, so what they leave out would be lost without a word."""
        if self.adapter != "one-shot":
            return self
        used, own = PLACEHOLDER.findall(repr((self.command, self._templates))), self.one_shot
        has_servers = "mcp_servers" in used or "mcp_server_list" in used
        applied = {
            "images": False,
            "system_prompt": "system_prompt" in used,
            "stdio_mcp": has_servers and own.stdio_server,
            "remote_mcp": has_servers and own.http_server,
        }
        if lacking := [name for name, is_applied in applied.items() if not is_applied and name not in self.unsupported]:
            raise ValueError(f"nothing here gives the command {', '.join(lacking)}: list that in unsupported")
        if (own.names_conversation or own.events_filter) and own.output != "events":
            raise ValueError('events_filter and ${conversation} need one_shot.output = "events"')
        if own.resume_args and not (self.saved or own.names_conversation):
            raise ValueError("one_shot.resume_args needs saved, or ${conversation}")
        return self

    @model_validator(mode="after")
    def _placeholders_are_known(self) -> Self:
        servers = [(each.stdio_server, each.http_server) for each in (self.acp, self.one_shot)]
        for templates, known in (
            (self.command, _LAUNCH_VALUES.split() + ["prompt"] * (self.adapter == "one-shot")),
            (self._templates, _LAUNCH_VALUES.split()),
            (servers, _SERVER_VALUES.split()),
            (self.one_shot.resume_args, ["conversation"]),
        ):
            for name in PLACEHOLDER.findall(repr(templates)):
                if name not in known:
                    raise ValueError(f"${{{name}}} is not a placeholder there; use one of {', '.join(known)}")
        return self


def shipped_profiles() -> dict[str, Profile]:
    folders = {f.name: f for f in resources.files("images").iterdir() if f.joinpath("profile.toml").is_file()}
    names = [*_LISTED_FIRST, *sorted(folders.keys() - _LISTED_FIRST)]
    return {
        name: Profile(image=f"fumehood/{name}", **tomllib.loads((folders[name] / "profile.toml").read_text("utf-8")))
        for name in names
    }
