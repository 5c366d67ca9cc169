"""The harness under check, and its one session, as a client sees them."""

import base64
import json
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from itertools import count
from typing import Any

import httpx

from orchestrator.plugins import manifest, servers
from orchestrator.settings.bases import Feature, Profile

Json = dict[str, Any]

TURN_SECONDS = 180
AUTHOR = {"name": "Con Tract", "email": "contract@fumehood.invalid"}


class Broken(Exception):
    """What was seen in place of the promised behaviour."""


class Unsupported(Exception):
    """The profile says that the CLI cannot do this."""


def expect(holds: object, otherwise: str) -> None:
    if not holds:
        raise Broken(otherwise)


def items(response: Json, kind: str) -> list[Json]:
    return [item for item in response["output"] if item["type"] == kind]


def text(response: Json) -> str:
    return "".join(part["text"] for item in items(response, "message") for part in item["content"])


def message(*parts: Json) -> list[Json]:
    return [{"role": "user", "content": list(parts)}]


def attached(files: dict[str, str], prompt: str) -> list[Json]:
    parts = [
        {"type": "input_file", "filename": name, "file_data": f"data:;base64,{_base64(content)}"}
        for name, content in files.items()
    ]
    return message(*parts, {"type": "input_text", "text": prompt})


def _base64(content: str) -> str:
    return base64.b64encode(content.encode()).decode()


class Subject:
    def __init__(self, client: httpx.Client, base: str, profile: Profile, mcp_host: str) -> None:
        self.client = client
        self.profile = profile
        self.last: Json = {}
        self.has_answered = False
        self.shell_call: Json = {}
        self.words: dict[str, str] = {}  # By instruction file, as last written.
        self.marks_seen = 0  # Runs of planted files that have been judged.
        self.base = base
        self._script_names = (f"script-{number}.sh" for number in count())
        self._features = _features(mcp_host)
        self._config: Json = {"base": base, "disabled_tools": ["mcp__far__withheld"], "timeout_seconds": TURN_SECONDS}
        self._config["fumehood_git_identity"] = AUTHOR
        for feature, fields in self._features.items():
            self._config |= {} if feature in profile.unsupported else fields
        self.harness = self.request("POST", "/v1/harnesses", self._config)["id"]

    def request(self, method: str, path: str, body: Json | None = None) -> Json:
        reply = self.client.request(method, path, json=body)
        expect(reply.is_success, f"{method} {path} gave {reply.status_code}: {reply.text}")
        return dict(reply.json())

    def needs(self, feature: Feature) -> None:
        if feature in self.profile.unsupported:
            reply = self.client.post("/v1/harnesses", json={"base": self.base, **self._features[feature]})
            expect(reply.status_code == 422, f"the profile lacks {feature}, yet a harness with it was accepted")
            raise Unsupported

    def reconfigure(self, **fields: Any) -> None:
        self.request("PUT", f"/v1/harnesses/{self.harness}", self._config | fields)

    def task(self, input: object, **fields: Any) -> Json:
        return {
            "input": input,
            "metadata": {"harness_id": self.harness},
            "previous_response_id": self.last.get("id"),
        } | fields

    def run(self, input: object, status: str = "completed", **fields: Any) -> Json:
        """The session's next turn; with `previous_response_id`, a turn on the side."""
        response = self.request("POST", "/v1/responses", self.task(input, **fields))
        if "previous_response_id" not in fields:
            self.last = response
        return self.ended(response, status)

    def ended(self, response: Json, status: str) -> Json:
        self.has_answered |= response["status"] == "completed"
        why = (response["error"] or {}).get("message") or response["incomplete_details"] or text(response)
        expect(response["status"] == status, f"the turn ended {response['status']}, not {status}: {why}")
        return response

    def says(self, input: object, wanted: str, **fields: Any) -> Json:
        response = self.run(input, **fields)
        expect(wanted in text(response), f"the answer lacks {wanted!r}: {text(response)!r}")
        return response

    def script(self, commands: str, files: dict[str, str] | None = None) -> str:
        """Runs them in a new folder that holds `files`, and returns what they print. Each has to succeed.

        All this is attached, so that it does not pass through the model.
        """
        lines = ["set -e", "trap 'echo \"failed: $BASH_COMMAND\"' ERR", 'cd "$(mktemp -d)"']
        for path, content in (files or {}).items():
            lines.append(f"install -D -m 755 <(printf %s {shlex.quote(content)}) {shlex.quote(path)}")
        name = next(self._script_names)
        task = f"run bash -E {name} > script.txt 2>&1 && printf %s-%s went well"
        answer = text(self.run(attached({name: "\n".join([*lines, commands])}, task)))
        printed = self.file("script.txt") or ""
        expect("went-well" in answer, printed[-500:] or answer)
        return printed

    @contextmanager
    def new_session(self) -> Iterator[None]:
        last, self.last = self.last, {}
        try:
            yield
        finally:
            self.last = last

    @contextmanager
    def streaming(self, input: object, **fields: Any) -> Iterator[Iterator[Json]]:
        with self.client.stream("POST", "/v1/responses", json=self.task(input, stream=True, **fields)) as reply:
            if reply.is_error:
                raise Broken(f"the task was refused: {reply.read().decode()}")
            yield self._events(reply)

    def _events(self, reply: httpx.Response) -> Iterator[Json]:
        for line in reply.iter_lines():
            if line.startswith("data:"):
                event = json.loads(line.removeprefix("data:"))
                self.last = event.get("response", self.last)
                yield event

    def file(self, name: str, of: Json | None = None) -> str | None:
        session = (of or self.last)["metadata"]["session_id"]
        for found in self.request("GET", f"/v1/sessions/{session}/files")["files"]:
            if found["filename"] == name:
                return self.client.get(f"/v1/containers/{found['container_id']}/files/{found['id']}/content").text
        return None


def _features(mcp_host: str) -> dict[Feature, Json]:
    near = {"type": "stdio", "command": "python3", "args": ["${PLUGIN_ROOT}/server.py"]}
    plugin = {
        "plugin.json": json.dumps({"$schema": manifest.SCHEMA, "name": "contract"}),
        "mcp.json": json.dumps({"$schema": servers.SCHEMA, "mcpServers": {"near": near}}),
        "server.py": (files("orchestrator.checks") / "echo_server.py").read_text("utf-8"),
    }
    skill = "---\nname: knack-juggling\ndescription: Keeps three balls in the air.\n---\nThrow, then catch.\n"
    return {
        "system_prompt": {"system_prompt": "Your badge is badge-amber."},
        "skills": {"skills": [{"name": "knack-juggling", "content": skill}]},
        "stdio_mcp": {"plugins": [{"files": [{"path": path, "content": data} for path, data in plugin.items()]}]},
        "remote_mcp": {"mcp_servers": [{"name": "far", "url": f"http://{mcp_host}/mcp"}]},
    }
