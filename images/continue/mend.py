"""Changes Continue's bundle where it has no setting. The build fails if a place has gone."""

import re
import sys
from pathlib import Path

MENDS = (
    # The workspace's .env would set variables, such as LD_PRELOAD, for the programs that it starts itself.
    (r'\b\w+\.resolve\(process\.cwd\(\),"\.env"\)', '"/dev/null"'),
    # With -p it saves the conversation only after a turn that went well.
    (r"(CHAT_HISTORY,\(\)=>\w+\.initialize\(void 0),\w+\.headless", r"\1"),
    # It blocks some commands whatever it is allowed, and ends without an answer after any call that it has blocked.
    (r'\b\w+\.evaluateToolCallPolicy\(\w+,\w+\.arguments\)==="disabled"', "!1"),
    (r'\b\w+&&\w+(?=\?\(\w+\.debug\("Tool call rejected in headless mode)', "!1"),
    # An MCP tool's name lacks its server, so servers' tools hide each other and no approval rule can name one.
    (
        r"return\(await (\w+)\.client\.listTools\(\)\)\.tools",
        r"\g<0>.map(tool=>({...tool,name:`mcp__${\1.config.name}__${tool.name}`}))",
    ),
    # A call ends after a minute, which is too soon for a person's answer, and an error passes for a result.
    (
        r"\b(\w+)\.client\.callTool\(\{name:(\w+),(arguments:\w+)\}\)",
        r"\1.client.callTool({name:\2.slice(`mcp__${\1.config.name}__`.length),\3},void 0,{timeout:864e5})"
        ".then(result=>result.isError?Promise.reject(JSON.stringify(result.content)):result)",
    ),
    # One MCP server that does not start would fail every turn.
    (r"if\(\w+\.length>0\)(?=\{let [^;]+;throw new Error\(`MCP server\(s\) failed to load)", "if(!1)"),
    # It picks another API by the model's name, whatever the provider speaks.
    (r'typeof \w+\.responsesStream=="function"', "!1"),
    # When it asks again for a reply that was cut, it keeps the first part too.
    (
        r'(async \w+=>\()(?=\w+\.debug\("Creating chat completion stream".{0,300}?,(\w+)="",\w+="",(\w+)=new Map,)',
        r'\1\2="",\3.clear(),',
    ),
    # After compacting it follows the final answer with a prompt of its own, "continue".
    (r"if\(!\w+\|\|\w+\)(?=return\{shouldAutoContinue:!1)", "if(!0)"),
    # To make a request fit it drops the newest messages, the prompt first.
    (
        r"function \w+\((\w+)\)\{(?=if\(\1\.length===0\)return \1;if\(\1\.length===1\)return\[\];)",
        r'\g<0>if(\1.at(-1)?.message.role==="user")return \1;',
    ),
    # The git status in the system prompt would void the provider's cache at each turn that follows a change.
    (r'\("git status --porcelain",', '("false",'),
)

bundle = Path(sys.argv[1])
text = bundle.read_text()
for pattern, replacement in MENDS:
    text, count = re.subn(pattern, replacement, text)
    if not count:
        sys.exit(f"Nothing matches {pattern}")
bundle.write_text(text)
