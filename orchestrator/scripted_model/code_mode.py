"""JavaScript for Codex's code mode, where the one tool `exec` calls all the others."""

import json

from orchestrator.scripted_model.conversation import Json

PRAGMA = '// @exec: {"yield_time_ms": 600000}\n'


def run(command: str) -> str:
    return f"""{PRAGMA}let step = await tools.exec_command({{cmd: {json.dumps(command)}, yield_time_ms: 30000}});
let output = step.output;
while (step.session_id != null && step.exit_code == null) {{
  step = await tools.write_stdin({{session_id: step.session_id, chars: "", yield_time_ms: 300000}});
  output += step.output;
}}
text(output);"""


def call(folded_name: str, arguments: Json | str) -> str:
    return f"""{PRAGMA}const wanted = {json.dumps(folded_name)};
const tool = ALL_TOOLS.find(({{name}}) => `_${{name}}`.replace(/[\\W_]+/g, "_").toLowerCase().endsWith(`_${{wanted}}`));
if (!tool) throw new Error(`no ${{wanted}} tool is offered`);
const result = await tools[tool.name]({json.dumps(arguments)});
const plain = !result?.structuredContent && result?.content?.every?.((part) => part.type === "text");
text(plain ? result.content.map((part) => part.text).join("\\n") : result);"""
