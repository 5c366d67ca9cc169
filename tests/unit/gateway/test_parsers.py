"""Damaged input gives a refusal, never a crash."""

import asyncio
import copy
import json
import random
from contextlib import suppress

import pytest

from orchestrator.gateway import tls
from orchestrator.gateway.interface import McpRoute
from orchestrator.gateway.limits import Limits
from orchestrator.gateway.origins import indexes
from orchestrator.gateway.sse import EventSplitter
from orchestrator.gateway.wires import WIRES
from orchestrator.settings.gateway import GatewaySettings
from tests.unit.gateway.rig import PATHS, FakeSandbox, FakeTurn, client_hello, grant, http, sse
from tests.unit.gateway.samples import EVENTS, REQUESTS
from tests.unit.gateway.test_wires import CODE, NAMESPACE, NEEDS_POLICY

pytestmark = pytest.mark.anyio
ROUNDS = 300
ODD = [None, True, -1, 1.5, 10**30, "", "x", "\ud800", "é\n", [], [[]], [{}], {}, {"type": []}, {"name": {}}]
NOISE = [
    b"\r\n",
    b"\0",
    b"\xff",
    b" ",
    b":",
    b"%",
    b"[",
    b"]",
    b"@",
    b"..",
    b"/",
    b"#",
    b"?",
    b"xn--",
    b"9" * 30,
    b"<![",
]


def damaged(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data) + 1)
        data[at : at + rng.choice((0, 1, 4))] = rng.choice([*NOISE, b"", rng.randbytes(1)])
    return bytes(data)


def reshaped(document, rng):
    def places(node):
        for key in list(node) if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
            yield node, key
            yield from places(node[key])

    document = copy.deepcopy(document)
    holder, key = rng.choice(list(places(document)))
    holder[key] = rng.choice(ODD)
    return document


def post(path, body):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    return f"POST {path} HTTP/1.1\r\nhost: x\r\ncontent-length: {len(body)}\r\n\r\n".encode() + body


class Recorded:
    """Sends its bytes, and hangs up once it has an answer or nothing more happens."""

    def __init__(self, data):
        self.data, self.answer, self.answered = data, b"", asyncio.Event()

    async def read(self):
        if not self.data:
            with suppress(TimeoutError):
                await asyncio.wait_for(self.answered.wait(), 0.02)
        data, self.data = self.data, b""
        return data

    async def write(self, data):
        self.answer += data
        self.answered.set()

    def expect(self, count):
        pass

    def write_eof(self):
        pass


async def survives(rig, data, wire="chat"):
    hosts = {"hosts": ["*.site.test"], "mcp_hosts": ["mcp.test"]}
    routes = {"s": McpRoute("http://mcp.test/", "http", {})}
    granted = grant(routes, ["wipe"], python_index="http://index.test", npm_registry="http://index.test", **hosts)
    box, stream = FakeSandbox(granted, FakeTurn(wire)), Recorded(data)
    box.turn.cap = 2000
    await rig.gateway.serve(stream, box)
    assert b"the gateway failed" not in stream.answer, data
    assert len(box.turn.reports) == len(box.turn.reserved)
    return stream.answer


async def test_http(rig):
    rig.configure(provider_retries=0)
    await rig.upstream("a.site.test", [http(200), None])
    rng = random.Random(1)
    requests = [
        b"CONNECT a.site.test:443 HTTP/1.1\r\nhost: a.site.test\r\n\r\nGET /a HTTP/1.1\r\nhost: a.site.test\r\n\r\n",
        b"PUT http://a.site.test:80/a?b HTTP/1.1\r\nhost: a.site.test\r\n"
        b"transfer-encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n",
        b"HEAD /pypi/files/a/a-1.whl HTTP/1.1\r\nhost: x\r\n\r\nGET /npm/@a%2fb HTTP/1.0\r\n\r\n",
        b"DELETE /mcp/s HTTP/1.1\r\nhost: x\r\nmcp-session-id: abc\r\nexpect: 100-continue\r\n\r\n",
        post("/mcp/s", {"id": 1, "method": "ping"}),
        post(PATHS["chat"], REQUESTS["chat"]),
    ]
    for _ in range(ROUNDS):
        await survives(rig, damaged(rng.choice(requests), rng))


async def test_model_requests(rig):
    rig.configure(provider_retries=0)
    rng = random.Random(2)
    shapes = [
        *((wire, fields) for wire, _, fields in NEEDS_POLICY),
        ("anthropic", {"thinking": {"budget_tokens": 4000}, "tools": [{"name": "a"}], "tool_choice": {"name": "a"}}),
        ("responses", {"tools": [NAMESPACE, CODE], "tool_choice": {"type": "allowed_tools", "tools": [CODE]}}),
        ("chat", {"tools": [{"function": {"name": "a"}}], "tool_choice": {"type": "function"}, "max_tokens": 5}),
        ("gemini", {"tools": [{"functionDeclarations": [{"name": "a"}]}], "generationConfig": {"maxOutputTokens": 5}}),
    ]
    for _ in range(ROUNDS):
        wire, fields = rng.choice(shapes)
        await survives(rig, post(PATHS[wire], reshaped(REQUESTS[wire] | fields, rng)), wire)


async def test_mcp_messages(rig):
    rig.configure()
    rng = random.Random(3)
    arguments = {"kind": "choice", "prompt": "?", "options": [{"id": "a", "label": "A"}]}
    call = {"id": 1, "method": "tools/call", "params": {"name": "ask_user", "arguments": arguments}}
    for _ in range(ROUNDS):
        await survives(rig, post(rng.choice(["/mcp/s", "/mcp/fumehood"]), reshaped(call, rng)))


@pytest.mark.parametrize(
    "body",
    [b"[" * 100_000, b'{"model":"m","seed":NaN}', b'{"seed":' + b"9" * 5000 + b"}", b'{"a":[' + b"0," * 10**6 + b"0]}"],
    ids=["deep", "nan", "long number", "many values"],
)
async def test_costly_json_is_refused(rig, body):
    box = await rig.sandbox(turn=FakeTurn("chat"))
    assert (await box.http.post(PATHS["chat"], content=body)).status_code in (400, 413)
    assert rig.resolved == []


@pytest.mark.parametrize("wire", PATHS)
def test_replies(wire):
    rng = random.Random(4)
    for _ in range(ROUNDS):
        events = [event if isinstance(event, dict) else {"odd": event} for event in reshaped(EVENTS[wire], rng)]
        reply = WIRES[wire].reply()
        reply.feed([b"data: " + json.dumps(event).encode() for event in events])
        reply.whole(rng.choice(events))
        assert reply.estimate(1).output_tokens > 0


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
def test_events_split_at_any_byte(line_end):
    clean = sse(*EVENTS["anthropic"])
    data = clean.replace(b"\n", line_end)
    with Limits(GatewaySettings()).buffered.hold(FakeSandbox(None, None), 0) as memory:
        for size in (1, 2, 3, 50, len(data)):
            splitter = EventSplitter(1000, memory)
            events = [event for at in range(0, len(data), size) for event in splitter.feed(data[at : at + size])]
            assert events == clean.strip().split(b"\n\n") and memory.amount == 0


def test_client_hello():
    rng, hello = random.Random(5), client_hello("site.test")
    assert tls.server_name(hello) == "site.test"
    for end in range(len(hello)):
        with pytest.raises(tls.Incomplete):
            tls.server_name(hello[:end])
    for _ in range(ROUNDS):
        data = damaged(hello, rng)
        with suppress(ValueError, tls.Incomplete):
            assert (tls.server_name(data) or "").encode() in data


def test_index_pages():
    rng = random.Random(6)
    html = b'<base href="http://files.test/x/"><a href="../a-1.whl#sha256=0" data-yanked>a</a>'
    listing = {"meta": {}, "files": [{"filename": "a-1.whl", "url": "http://files.test/a"}]}
    packument = {"versions": {"1.0.0": {"dist": {"tarball": "http://files.test/a"}}}}
    assert indexes.links_in(html) == {"a-1.whl": ["http://files.test/a-1.whl#sha256=0"]}
    for _ in range(ROUNDS):
        for raw in (damaged(html, rng), *(json.dumps(reshaped(page, rng)).encode() for page in (listing, packument))):
            assert all(
                indexes.file_name(link) == name for name, links in indexes.links_in(raw).items() for link in links
            )
