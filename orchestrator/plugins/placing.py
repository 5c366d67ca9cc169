"""The copies of skills that a CLI reads, placed so that a plugin's skill also answers to PLUGIN:SKILL."""

import json
import posixpath
import re
from collections.abc import Iterable, Mapping

from orchestrator.plugins import frontmatter
from orchestrator.plugins.package import Plugin
from orchestrator.plugins.record import Record
from orchestrator.plugins.skills import FILE, MAX_LENGTHS, for_cli
from orchestrator.settings.bases import SkillNaming
from sandbox_agent import layout

Files = dict[str, tuple[bytes, int]]  # Each with its mode.

_PLACEHOLDER = re.compile(rb"\$\{CLAUDE_(PLUGIN_ROOT|PLUGIN_DATA|SKILL_DIR|PROJECT_DIR)\}")
_MOST_PLACEHOLDERS = 1000
_MOST_DESCRIBED = MAX_LENGTHS["description"]


def own_skill(skills_dir: str, name: str, files: Files) -> Files:
    text, mode = files[FILE]
    return _under(f"{skills_dir}/{name}", files | {FILE: (for_cli(name, text), mode)})


def plugin_skills(skills_dir: str, naming: SkillNaming, plugin: Plugin, folders: Mapping[str, Files]) -> Files:
    placed: Files = {}
    renamed = Record.of(plugin.manifest).renamed
    cited = {name: renamed.get(name, name) for name in folders}
    if len(set(cited.values())) < len(cited):
        cited = {name: name for name in folders}
    descriptions = {skill["name"]: skill["description"] for skill in plugin.skills}
    for name, files in folders.items():
        full, text, mode = f"{plugin.name}:{cited[name]}", for_cli(name, files[FILE][0]), files[FILE][1]
        folder = f"{skills_dir}/{name}"
        if naming == "plugin" and (root := _claude_plugin(skills_dir, plugin.name)):
            folder = f"{root}/skills/{cited[name]}"
            text = text if cited[name] == name else _with_fields(text, {"name": cited[name]})
            placed[f"{root}/.claude-plugin/plugin.json"] = json.dumps({"name": plugin.name}).encode(), 0o644
        elif naming == "folder":
            folder = f"{skills_dir}/{plugin.name}/{cited[name]}"
        text = _filled(text, plugin.name, folder)
        if naming == "described":
            described = f"{descriptions[name]} Also called {full}."
            text = _with_fields(text, {"description": described}) if len(described) <= _MOST_DESCRIBED else text
        elif naming == "name":
            text = _with_fields(text, {"name": full})
        elif naming == "alias":
            fields = {"name": full, "description": f"Another name for the skill {name}."}
            placed[f"{skills_dir}/{full}/{FILE}"] = _with_fields(text, fields, f"Its files are in {folder}.\n\n"), mode
        placed |= _under(folder, files | {FILE: (text, mode)})
    return placed


def claude_plugins(skills_dir: str, names: Iterable[str]) -> list[str]:
    """The folders to load, if skills are named by their plugin: the harness's own, and one for each of these."""
    return [posixpath.dirname(skills_dir), *filter(None, (_claude_plugin(skills_dir, name) for name in names))]


def _claude_plugin(skills_dir: str, name: str) -> str | None:
    """The folder of the CLI's plugin for ours. None if that is the one which holds `skills_dir`."""
    holder = posixpath.dirname(skills_dir)
    return None if name == posixpath.basename(holder) else f"{holder}/plugins/{name}"


def _filled(text: bytes, plugin: str, folder: str) -> bytes:
    places = {
        b"PLUGIN_ROOT": f"{layout.PLUGINS}/{plugin}",
        b"PLUGIN_DATA": f"{layout.PLUGIN_DATA}/{plugin}",
        b"SKILL_DIR": folder,
        b"PROJECT_DIR": layout.WORKSPACE,
    }
    head, closing, body = text.partition(b"\n---\n")
    return head + closing + _PLACEHOLDER.sub(lambda found: places[found[1]].encode(), body, _MOST_PLACEHOLDERS)


def _with_fields(text: bytes, fields: dict[str, str], preface: str = "") -> bytes:
    head, body = frontmatter.split(text)
    return frontmatter.join(frontmatter.edit(head or "", fields), preface + body)


def _under(folder: str, files: Files) -> Files:
    return {f"{folder}/{path}": file for path, file in files.items()}
