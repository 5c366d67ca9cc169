"""A UHP client for tests. It knows nothing of the server but its URL."""

import json
import time
from contextlib import contextmanager

import httpx

TERMINAL = ("response.completed", "response.incomplete", "response.failed")


def text_of(response):
    messages = (item for item in response["output"] if item["type"] == "message")
    return "".join(part["text"] for item in messages for part in item["content"])


def items_of(response, kind):
    return [item for item in response["output"] if item["type"] == kind]


def tool_output(response):
    return "\n".join(item["output"] for item in items_of(response, "function_call_output"))


def session_of(response):
    return response["metadata"]["session_id"]


def ok(reply):
    assert reply.status_code == 200, reply.text
    return reply.json()


def refusal(reply, status, code):
    """Checks the error envelope, and returns the error."""
    assert reply.status_code == status, reply.text
    error = reply.json()["error"]
    assert set(error) == {"type", "code", "message", "param", "detail"}
    assert error["code"] == code, error
    assert reply.headers["uhp-version"]
    return error


def eventually(check, seconds=30):
    """Returns the first true result of `check`."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.05)
    return result


def parse_events(reply):
    return (json.loads(line.removeprefix("data:")) for line in reply.iter_lines() if line.startswith("data:"))


class Client(httpx.Client):
    """Task methods take `harness` (an id), `after` (a response to continue) and any field of the request."""

    def __init__(self, url, key=None, **options):
        headers = {"authorization": f"Bearer {key}"} if key else {}
        super().__init__(base_url=url, headers=headers, **{"timeout": 120, "trust_env": False} | options)

    def ready_made(self, base):
        return next(harness["id"] for harness in ok(self.get("/v1/harnesses"))["harnesses"] if harness["base"] == base)

    def new_harness(self, base, **fields):
        return ok(self.post("/v1/harnesses", json={"base": base, **fields}))["id"]

    def post_task(self, input, *, headers=None, **fields):
        return self.post("/v1/responses", json=_task(input, **fields), headers=headers)

    def run(self, input, *, status="completed", **fields):
        response = ok(self.post_task(input, **fields))
        assert status in (None, response["status"]), response
        return response

    def start(self, input, **fields):
        return ok(self.post_task(input, background=True, **fields))

    @contextmanager
    def streaming(self, input, *, headers=None, **fields):
        with self.stream("POST", "/v1/responses", json=_task(input, stream=True, **fields), headers=headers) as reply:
            assert reply.status_code == 200, reply.read()
            yield parse_events(reply)

    @contextmanager
    def following(self, response, after=-1):
        query = {"stream": True, "starting_after": after}
        with self.stream("GET", f"/v1/responses/{response['id']}", params=query) as reply:
            assert reply.status_code == 200, reply.read()
            yield parse_events(reply)

    def wait_for(self, response, kind):
        """The first event of that type, such as `response.output_text.delta`."""
        with self.following(response) as events:
            return next(event for event in events if event["type"] == kind)

    def finished(self, response):
        with self.following(response) as events:
            return next(event["response"] for event in events if event["type"] in TERMINAL)

    def files(self, response):
        """The session's artifacts, by name."""
        return {file["filename"]: file for file in ok(self.get(f"/v1/sessions/{session_of(response)}/files"))["files"]}

    def download(self, file):
        reply = self.get(f"/v1/containers/{file['container_id']}/files/{file.get('file_id') or file['id']}/content")
        assert reply.status_code == 200, reply.text
        return reply.content


def _task(input, *, harness=None, after=None, **fields):
    if harness:
        fields["metadata"] = fields.get("metadata", {}) | {"harness_id": harness}
    if after:
        fields["previous_response_id"] = after["id"]
    return {"input": input, **fields}
