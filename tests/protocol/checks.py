"""What the protocol tests share."""

import base64
import json
import secrets

from orchestrator.api.application import ROUTERS
from tests.support.client import TERMINAL

ROUTES = sorted((method, route.path) for router in ROUTERS for route in router.routes for method in route.methods)
API_ROUTES = [(method, path) for method, path in ROUTES if path.startswith("/v1/")]
SKILL = "---\nname: notes\ndescription: Keeps marmalade notes.\n---\nRun scripts/hello.\n"
_SCHEMAS = "https://agent-plugins.org/schemas/1.0.0"


def nonce():
    return secrets.token_hex(6)


def anonymously(client, method, path):
    request = client.build_request(method, path)
    del request.headers["authorization"]
    return client.send(request)


def upload(client, name, content):
    return client.post("/v1/files", files={"file": (name, content)})


def data_url(content):
    return "data:application/octet-stream;base64," + base64.b64encode(content).decode()


def inline(name, content):
    return {"type": "input_file", "filename": name, "file_data": data_url(content)}


def message(text, *parts):
    return [{"role": "user", "content": [{"type": "input_text", "text": text}, *parts]}]


def citations(response):
    parts = (part for item in response["output"] if item["type"] == "message" for part in item["content"])
    return {cited["filename"]: cited for part in parts for cited in part["annotations"]}


def calls_about(provider, mark):
    """The bodies of the model requests that hold `mark`."""
    return [request.body for request in provider.requests if mark in json.dumps(request.body)]


def files_of(contents):
    return [
        {"path": path, "content": content}
        if isinstance(content, str)
        else {"path": path, "content_b64": base64.b64encode(content).decode()}
        for path, content in contents.items()
    ]


def plugin(contents=None, servers=None, **manifest):
    own = {"plugin.json": json.dumps({"$schema": f"{_SCHEMAS}/plugin.schema.json", "name": "demo"} | manifest)}
    if servers:
        own["mcp.json"] = json.dumps({"$schema": f"{_SCHEMAS}/mcp.schema.json", "mcpServers": servers})
    return {"files": files_of(own | (contents or {}))}


def final_response(events):
    """Checks a whole stream against the protocol's rules, and returns the response that ends it."""
    events = list(events)
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert events[0]["type"] == "response.created"
    assert [event for event in events if event["type"] in TERMINAL] == events[-1:]
    response = events[-1]["response"]
    assert events[-1]["type"] == "response." + response["status"].replace("cancelled", "failed")
    assert {event["response"]["id"] for event in events if "response" in event} == {response["id"]}
    assert output_from(events) == response["output"]
    return response


def output_from(events):
    """The items that a client would build. Each one's events have to lie between its `added` and its `done`."""
    output, deltas = [], {}
    for event in (event for event in events if "output_index" in event):
        index = event["output_index"]
        if event["type"] == "response.output_item.added":
            assert index == len(output)
            output.append(event["item"])
            deltas[index] = ""
        elif event["type"] == "response.output_item.done":
            item, streamed = event["item"], deltas.pop(index)
            assert all(item.get(key) == output[index].get(key) for key in ("id", "type", "call_id"))
            parts = item.get("content") or item.get("summary") or ()
            text = item.get("arguments") or "".join(part["text"] for part in parts)
            assert text == streamed or (item["status"], text) == ("incomplete", "")
            output[index] = item
        else:
            assert event["item_id"] == output[index]["id"]
            deltas[index] += event.get("delta", "")
    assert not deltas
    return output
