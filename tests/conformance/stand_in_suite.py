"""Takes the place of `uhp-conformance` in tests of the job. STAND_IN_EXPECTS is what its one task must print."""

import argparse
import json
import os
from pathlib import Path

from tests.support.client import Client, tool_output

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    for option in ("--base-url", "--harness-id", "--class", "--json"):
        parser.add_argument(option, required=True)
    parser.add_argument("--plain", action="store_true")
    options = parser.parse_args()
    with Client(options.base_url, os.environ["UHP_API_KEY"]) as client:
        printed = tool_output(client.run("Run this command: `echo $((6 * 7))`", harness=options.harness_id))
    passed = os.environ["STAND_IN_EXPECTS"] in printed
    check = {"id": "T-01", "title": "A task runs", "outcome": "pass" if passed else "fail", "detail": printed}
    Path(options.json).write_text(json.dumps({"checks": [check]}))
    raise SystemExit(not passed)
