"""Fills in a profile's command, environment and files.

Placeholders are replaced in parsed data, once, and the result is then written as JSON. So no value can add a key or an
argument, or be read as another placeholder.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from orchestrator.adapters.interface import Launch, Setup
from orchestrator.adapters.tools import has_shell, switched_off
from orchestrator.settings.bases import PLACEHOLDER, Profile
from orchestrator.settings.providers import Model
from sandbox_agent import layout

Values = Mapping[str, Any]

# For a model that is declared without them. Few models that can drive a CLI have less.
USUAL_WINDOW = 128_000
USUAL_OUTPUT = 32_000


def launch(profile: Profile, setup: Setup, mcp_servers: Values | None = None) -> Launch:
    return _launch(profile, setup, setup.model, mcp_servers)


def suits(profile: Profile, setup: Setup, model: str) -> bool:
    """Whether all that the CLI is told about the setup's model, but for its name, holds for `model` too."""
    if profile.adapter == "one-shot":  # It is told anew for each prompt.
        return True
    return model == setup.model or _launch(profile, setup, model) == _launch(profile, setup, setup.model)


def _facts(setup: Setup, name: str) -> Values:
    model = setup.declared.get(name) or Model(name="undeclared")
    window = model.context_window or USUAL_WINDOW
    # CLIs keep this much of the window free, and some providers refuse a request that does not.
    output = min(model.max_output_tokens or USUAL_OUTPUT, USUAL_OUTPUT, window // 4)
    return {
        "context_window": window,
        "declared_window": model.context_window,
        "declared_input": model.context_window and window - output,
        "window_share": model.context_window and min(window / 2**20, 1) / 2,
        "max_output_tokens": output,
        "low_output_cap": output if output < USUAL_OUTPUT else None,
        "helper_model": next(iter(setup.helper_models), name),
    }


def _launch(profile: Profile, setup: Setup, described: str, mcp_servers: Values | None = None) -> Launch:
    off = switched_off(profile, setup)
    values = {
        "gateway": layout.GATEWAY_URL + layout.MODEL_PATH,
        "home": layout.HOME,
        "prompt": "${prompt}",  # For the runner of a one-shot command to fill in.
        "model": setup.model,
        "system_prompt": setup.system_prompt,
        **_facts(setup, described),
        "each_model": [
            {"each_model": name, **_facts(setup, name)} for name in dict.fromkeys((setup.model, *setup.models))
        ],
        "each_disabled_tool": off,
        "each_enabled_tool": [tool for tool in (*profile.tools, *profile.web_tools) if tool not in off],
        "mcp_servers": mcp_servers or {},
        "mcp_server_list": list((mcp_servers or {}).values()),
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
        entries = ((key, item, v) for key, item in template.items() for v in _repeats(key, values))
        return {fill(key, v): fill(item, v) for key, item, v in entries if _has_values(item, v)}
    if isinstance(template, list):
        return [fill(item, v) for item in template for v in _repeats(item, values) if _has_values(item, v)]
    if not isinstance(template, str):
        return template
    if whole := PLACEHOLDER.fullmatch(template):
        return values[whole[1]]
    return PLACEHOLDER.sub(lambda found: _text(values[found[1]]), template)


def _has_values(template: Any, values: Values) -> bool:
    """An entry that needs an unknown value is left out, so that the CLI keeps its own."""
    return not isinstance(template, str) or all(values[name] is not None for name in PLACEHOLDER.findall(template))


def _repeats(template: Any, values: Values) -> Iterator[Values]:
    """A key or list entry that holds an `each_` placeholder appears once for each item, which may be several values."""
    for name in _names(template):
        if name.startswith("each_") and isinstance(values[name], list):
            yield from ({**values, **(item if isinstance(item, dict) else {name: item})} for item in values[name])
            return
    yield values


def _names(template: Any) -> list[str]:
    """Those in a text, or in a table's values. A list, or a key that repeats, answers for its own."""
    if isinstance(template, dict):
        return [name for key, item in template.items() if not PLACEHOLDER.search(key) for name in _names(item)]
    return PLACEHOLDER.findall(template) if isinstance(template, str) else []


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
