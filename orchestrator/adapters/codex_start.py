"""The command line that starts Codex on a model catalogue of our own, through its setting `model_catalog_json`."""

import json

from sandbox_agent import layout

_CATALOGUE = f"{layout.CONFIG}/codex-models.json"
# Codex has no setting for these. They follow from each model's entry in the catalogue.
_MODEL_FIELDS: dict[str, object] = {
    "comp_hash": None,  # Else a change of model starts with a summary by the old one, which the gateway refuses.
    "supports_search_tool": False,  # Else MCP tools are hidden behind a search.
    "experimental_supported_tools": [],  # Holds Codex's own ways to ask the user.
}
_SET_FIELDS = """import json, sys
fields, catalogue = json.loads(sys.argv[1]), sys.argv[2]
try:
    models = [model | fields for model in json.load(sys.stdin.buffer)["models"]]
except ValueError:
    sys.exit("It gave no model catalogue.")
with open(catalogue, "w") as file:
    file.write(json.dumps({"models": models}))
"""
# The catalogue is asked of the program itself, since an operator's image may hold another version.
_START = """set_fields=$1 fields=$2 catalogue=$3; shift 3
"$1" debug models --bundled | python3 -IS -c "$set_fields" "$fields" "$catalogue" && exec "$@"
"""
# Codex reads no AGENTS.md in an untrusted workspace, and would load a trusted one's settings. Its own folder has the
# same two names, in the same order.
_LINK_AGENTS_MD = f'ln -s {layout.WORKSPACE}/AGENTS.override.md {layout.WORKSPACE}/AGENTS.md "$CODEX_HOME" || exit\n'


def command(argv: tuple[str, ...], *, switched_off: list[str], with_agents_md: bool) -> tuple[str, ...]:
    fields = _MODEL_FIELDS | ({"apply_patch_tool_type": None} if "apply_patch" in switched_off else {})
    if "web_search" not in switched_off:  # The "lite" form of a request has no place for a tool that the provider runs.
        fields["use_responses_lite"] = False
    script = (_LINK_AGENTS_MD if with_agents_md else "") + _START
    setting = ("-c", f"model_catalog_json={_CATALOGUE}")
    return ("sh", "-c", script, "sh", _SET_FIELDS, json.dumps(fields), _CATALOGUE, *argv, *setting)
