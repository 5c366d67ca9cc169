"""Commands for the agent's shell, as lines of the scripted model's language."""

import base64
import json
import shlex

from sandbox_agent.layout import GATEWAY_URL

MODEL = "claude-sonnet-4-6"
MESSAGES = f"{GATEWAY_URL}/model/v1/messages"
CLI_OUTPUT = "/proc/$(pgrep -o claude)/fd/1"


def run(script):
    """Encoded, so that a script may have many lines, and its words are in no prompt or transcript."""
    return (
        f"run echo {base64.b64encode(script.encode()).decode()} | base64 -d > /tmp/script; bash /tmp/script 2>&1; true"
    )


def post(url, body):
    """Prints the reply and then its status."""
    return f"curl -sS -w ' HTTP %{{http_code}}\\n' {url} -d {shlex.quote(json.dumps(body))}"


def model_call(content, url=MESSAGES, **fields):
    """A call that goes to the gateway without the CLI."""
    return post(url, {"model": MODEL, "max_tokens": 1000, "messages": [{"role": "user", "content": content}]} | fields)
