"""A vendor's CLI, made up for the tests: its cloud decides each step, and it only runs the commands.

stand_in_vendor.py [--json] [PROMPT] [--chat ID]
"""

import json
import os
import subprocess
import sys
import urllib.error
import urllib.request

arguments = sys.argv[1:]
is_json = "--json" in arguments
chat = arguments[-1] if "--chat" in arguments else None
given = [word for word in arguments if word not in ("--json", "--chat", chat)]
message = {"chat": chat, "prompt": given[0] if given else sys.stdin.read()}
print("A new version is out.", file=sys.stdout if is_json else sys.stderr)
while message:
    headers = {"authorization": f"Bearer {os.environ['VENDOR_API_KEY']}", "content-type": "application/json"}
    request = urllib.request.Request("https://api.vendor.test/v1/steps", json.dumps(message).encode(), headers)
    try:
        step, message = json.load(urllib.request.urlopen(request)), None
    except urllib.error.HTTPError as error:
        sys.exit(f"The cloud refused: {error.read().decode()}")
    print(
        json.dumps({"type": "step", **step}) if is_json else f"\x1b[1m{step.get('say', '')}\x1b[0m",
        end="\n" * is_json,
        flush=True,
    )
    if "run" in step:
        done = subprocess.run(["bash", "-c", step["run"]], capture_output=True, text=True)
        message = {"chat": step["chat"], "output": done.stdout + done.stderr}
        if is_json:
            print(json.dumps({"type": "ran", "number": step["number"], "output": message["output"]}), flush=True)
