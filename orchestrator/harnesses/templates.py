"""Fills in a profile's command, environment and files.

Placeholders are replaced in parsed data, once, and the result is then written as JSON. So no value can add a key or an
argument, or be read as another placeholder.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from orchestrator.harnesses.interface import Launch, Setup
from orchestrator.harnesses.tools import has_shell, switched_off
from orchestrator.settings.bases import PLACEHOLDER, Profile
from sandbox_agent import layout

Values = Mapping[str, Any]


def launch(profile: Profile, setup: Setup, mcp_servers: Values | None = None) -> Launch:
    off = switched_off(profile, setup)
    values = {
        "gateway": layout.GATEWAY_URL + layout.MODEL_PATH,
        "home": layout.HOME,
        "model": setup.model,
        "system_prompt": setup.system_prompt,
        "each_model": list(dict.fromkeys((setup.model, *setup.models))),
        "each_disabled_tool": off,
        "each_enabled_tool": [tool for tool in (*profile.tools, *profile.web_tools) if tool not in off],
        "mcp_servers": mcp_servers or {},
    }
    command, env, files = list(profile.command), profile.env, profile.files
    for addition in (
        profile.with_instructions if setup.project_instructions else profile.without_instructions,
        None if has_shell(profile, setup) else profile.without_shell,
    ):
        if addition:
            command, env, files = [*command, *addition.args], env | addition.env, _merged(files, addition.files)
    return Launch(
        argv=tuple(_text(argument) for argument in fill(command, values)),
        env={**setup.env, **{name: _text(value) for name, value in fill(env, values).items()}},
        files={f"{layout.HOME}/{path}": _text(fill(content, values)) for path, content in files.items()},
    )


def _merged(old: Any, new: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return old | {key: _merged(old.get(key), value) for key, value in new.items()}


def fill(template: Any, values: Values) -> Any:
    if isinstance(template, dict):
        return {fill(key, v): fill(item, v) for key, item in template.items() for v in _repeats(key, values)}
    if isinstance(template, list):
        return [fill(item, v) for item in template for v in _repeats(item, values)]
    if not isinstance(template, str):
        return template
    if whole := PLACEHOLDER.fullmatch(template):
        return values[whole[1]]
    return PLACEHOLDER.sub(lambda found: _text(values[found[1]]), template)


def _repeats(template: Any, values: Values) -> Iterator[Values]:
    """A key or list entry that holds an `each_` placeholder appears once for each of its items."""
    for text in template.values() if isinstance(template, dict) else [template]:
        for name in PLACEHOLDER.findall(text) if isinstance(text, str) else ():
            if name.startswith("each_") and isinstance(values[name], list):
                yield from ({**values, name: item} for item in values[name])
                return
    yield values


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
