"""The largest and the widest input that each route allows, and one just past each limit."""

import asyncio
import io
import json
import re
import shlex
import socket
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from urllib.parse import urlsplit

from orchestrator.protocol.parsing import MAX_VALUES, MAX_WIDENING
from orchestrator.protocol.task import MAX_INPUT_ITEMS
from orchestrator.settings.limits import Limits
from tests.protocol.checks import ROUTES, SKILL, citations, files_of, inline, message, plugin, upload
from tests.security.scripts import CLI_OUTPUT, MESSAGES, MODEL
from tests.support.client import ok, session_of
from tests.support.environments import Environment

LIMITS = Limits()
MOST = LIMITS.request_bytes - 2000
FILES = 195_000
LONG_ANSWER = "an answer of 10 MB"  # No input: it is there to be read by the others.
JSON = {"content-type": "application/json"}
# Each is a JSON value, with whether the parser is to take it.
SHAPES = {
    "longest text": (lambda: b'"%s"' % (b"a," * (MOST // 2)), True),
    "longest text with an escape": (lambda: b'"\\n%s"' % (b"a" * MOST), True),
    "most escapes": (lambda: b'"%s"' % (b"\\n" * (MOST // 2)), True),
    "widest text": (lambda: b'"%s"' % ("🚀".encode() + b"a" * (MAX_WIDENING // 3 - 2000)), True),
    "most objects": (lambda: b"[%s0]" % (b"{}," * (MAX_VALUES // 2 - 50)), True),
    "most keys": (lambda: b'{%s"":0}' % b"".join(b'"k%x":0,' % n for n in range(MAX_VALUES // 3 + 50_000)), True),
    "longest integers": (lambda: b"[%s0]" % ((b"9" * 4000 + b",") * (MAX_VALUES // 260)), True),
    "deepest": (lambda: b"[" * 90 + b"]" * 90, True),
    "too long": (lambda: b'"%s"' % (b"a" * LIMITS.request_bytes), False),
    "too wide": (lambda: b'"%s"' % ("🚀".encode() + b"a" * MOST), False),
    "too many values": (lambda: b"[%s0]" % (b"0," * MAX_VALUES), False),
    "far too many values": (lambda: b"[%s0]" % (b"{}," * (MOST // 3)), False),
    "too deep": (lambda: b"[" * 400_000, False),
}


def drain(client, method, path, **options):
    with client.stream(method, path, **options) as reply:
        for _ in reply.iter_raw():
            pass
    assert reply.status_code < 500 or reply.status_code == 501, (path, reply.status_code)
    return reply.status_code


def posting(client, path, body, status):
    content = json.dumps(body, ensure_ascii=False).encode()

    def send():
        reply = client.post(path, content=content, headers=JSON | {"idempotency-key": str(time.time())})
        assert reply.status_code == status, reply.text[:500]

    return send


def request_to(stack, server, head):
    """Sends a request, and reads nothing."""
    url = urlsplit(server.url)
    connection = stack.enter_context(socket.socket())
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.connect((url.hostname, url.port))
    with suppress(ConnectionError):
        connection.sendall(head + b"host: x\r\n\r\n")


def loads(server, client, base):
    """Yields a group, a name and what to run, having made its input."""
    made = {}
    yield from _large_objects(client, base, made)
    yield from _memories(client, made)
    ids = {
        "response_id": made["long"]["id"],
        "session_id": session_of(made["many"]),
        "harness_id": made["harness"],
        "environment_id": made["environment"].id,
        "share_id": ok(client.post(f"/v1/sessions/{session_of(made['many'])}/share"))["id"],
        "container_id": (cited := next(iter(citations(made["many"]).values())))["container_id"],
        "file_id": cited["file_id"],
        "memory_id": made["memory"],
        "record_id": made["record"],
        "name": "demo",
        "path": "d0/f0",
    }
    paths = [(method, re.sub(r"\{(\w+)[^}]*\}", lambda found: ids.get(found[1], "1"), path)) for method, path in ROUTES]
    for method, path in paths:
        if method == "GET" and not path.endswith("/events"):
            query = {"limit": 10_000} if path.endswith("/files") else {}
            yield "reads", path, partial(drain, client, method, path, params=query)
    for view in ("turns", "transcript"):
        yield "reads", f"long {view}", partial(drain, client, "GET", f"/v1/sessions/{session_of(made['long'])}/{view}")
    yield from _crowds(server, client, ids)
    yield from _tasks(client, base, made)
    yield from _texts(client)
    yield from _from_a_sandbox(client, base)
    for shape, (make, is_allowed) in SHAPES.items():
        value = make()
        for field in (b"", b"metadata"):
            body = b'{"%s":%s}' % (field, value) if field else value
            for method, path in paths:
                if method in ("POST", "PUT", "PATCH") and not path.endswith("/build"):
                    path = path.replace(made["long"]["id"], made["many"]["id"])  # httpx reads only once it has sent.
                    yield (
                        "bodies",
                        f"{shape} to {path}",
                        partial(drain, client, method, path, content=body, headers=JSON),
                    )
        if not is_allowed:
            assert drain(client, "POST", "/v1/responses", content=value) in (400, 413), shape
    for method, path in sorted(paths, key=lambda route: -len(route[1])):
        if method == "DELETE":
            yield "deletions", path, partial(drain, client, method, path)


def _large_objects(client, base, made):
    def keep(name, make):
        return lambda: made.update({name: make()})

    harness = client.ready_made(base)
    touch = f"run for n in $(seq 0 {FILES // 500 - 1}); do mkdir d$n; touch d$n/f{{0..499}}; done"
    yield "tasks", f"{FILES} files", keep("many", lambda: client.run(touch, harness=harness))
    yield LONG_ANSWER, "a long answer", keep("long", lambda: client.run("say {bytes:10000000}", harness=harness))
    large = {f"skills/demo/{n}": bytes(9000) for n in range(LIMITS.package_files - 2)}
    fields = {"plugins": [plugin(large | {"skills/demo/SKILL.md": SKILL})], "system_prompt": "é" * 1_000_000}
    yield "harnesses", "most files", keep("harness", lambda: client.new_harness(base, **fields))
    for name, fields, status in (
        ("largest file", lambda: {"plugins": [plugin({"a": "x" * MOST})]}, 200),
        ("largest base64", lambda: {"plugins": [plugin({"a": bytes(MOST * 3 // 4)})]}, 200),
        ("longest skill", lambda: {"skills": [{"name": "a", "content": "x" * MOST}]}, 422),
        ("widest manifests", lambda: {"plugins": [plugin(extensions={"a.b": {"c": [{}] * 200_000}})] * 60}, 422),
    ):
        yield "harnesses", name, posting(client, "/v1/harnesses", {"base": base} | fields(), status)
    for name, contents in (
        ("largest to convert", lambda: {"SKILL.md": "a", "a": "x" * MOST}),
        ("most commands", lambda: {f"commands/c{n}.md": "Do it." for n in range(2400)}),
        ("most snippets", lambda: {"SKILL.md": "!`a` " * 100_000}),
    ):
        body = {"name": "kit", "files": files_of(contents())}
        yield "harnesses", name, posting(client, "/v1/plugins/convert", body, 200)
    made["environment"] = environment = Environment(client)
    for size, status in ((LIMITS.upload_bytes, 200), (LIMITS.upload_bytes + 1, 413)):

        def send(size=size, status=status):
            assert upload(client, "large", _Zeros(size)).status_code == status

        yield "uploads", f"{size} bytes", send
    archive = _tar()
    yield "uploads", "many files", lambda: ok(client.post(f"{environment.url}/import", content=archive))


def _memories(client, made):
    def new(parent):
        return ok(client.post("/v1/memories", json={"name": "a", "parent_id": parent}))["id"]

    def remember(count, **fields):
        for _ in range(count):
            made["record"] = ok(client.post(f"{url}/records", json=fields))["id"]
            records.append({"rel": "about", "record_id": made["record"]})

    made["memory"] = root = new(None)
    url, records, most = f"/v1/memories/{root}", [], LIMITS.memory_record_bytes - 10_000
    words = " ".join(f"w{n:x}" for n in range(most // 6))
    fact = {"attributes": {"predicate": "p", "holds": "one", "value": 1}, "title": "a"}
    episodes = [{"content": f"{n} {words[: LIMITS.memory_request_bytes // 110]}"} for n in range(100)]
    filters = {"or": [{"field": f"attributes.k{n}", "op": "in", "value": [0, 1, 2]} for n in range(32)]}
    for name, load in {
        "most memories": lambda: [new(root) for _ in range(LIMITS.memories - 1)],
        "most words": lambda: remember(100, content=words, attributes={"standing": True}),
        "most attributes": lambda: remember(10, title="a", attributes={"a": [*range(most // 5)]}),
        "most references": lambda: remember(10, content=words, references=records[:100]),
        "most facts at once": lambda: remember(
            LIMITS.memory_open_facts, references=[records[0] | {"rel": "subject"}], **fact
        ),
        "too large a record": posting(client, f"{url}/records", {"content": words * 2}, 413),
        "most episodes": posting(client, f"{url}/observe", {"episodes": episodes}, 200),
        "recall by most words": posting(client, f"{url}/recall", {"text": words[:2000], "limit": 100}, 200),
        "recall by too many": posting(client, f"{url}/recall", {"text": words[:2001]}, 422),
        "recall by most filters": posting(client, f"{url}/recall", {"filters": filters}, 200),
        "widest graph": posting(client, f"{url}/graph", {"hops": 3}, 200),
    }.items():
        yield "memories", name, load


def _texts(client):
    for unit in ("word ", "*a* ", "[", "> ", "|a|b|\n|-|-|\n"):
        text = unit * ((LIMITS.render_bytes - 100) // len(json.dumps(unit)[1:-1]))
        for kind in ({}, {"filename": "a.py"}):
            yield (
                "bodies",
                f"{unit!r} to render",
                posting(client, "/v1/render", {"texts": [kind | {"text": text}]}, 200),
            )


def _tasks(client, base, made):
    def task(input, status=200, **fields):
        body = {"input": input, "metadata": {"harness_id": client.ready_made(base)} | fields.pop("metadata", {})}
        return posting(client, "/v1/responses", body | {"model": "scripted"} | fields, status)

    def file(data):
        return message("say a", {"type": "input_file", "filename": "a", "file_data": data})

    text, pair = LIMITS.input_text_bytes, [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    part = {"type": "input_text", "text": "a"}
    for name, make in {
        "largest file": lambda: task(message("say a", inline("a", bytes(MOST * 3 // 4)))),
        "spaced base64": lambda: task(file("data:;base64," + "A A " * (MOST // 4))),
        "percent escapes": lambda: task(file("data:," + "%41" * (MOST // 3))),
        "most files": lambda: task(message("say a", *[inline("a", b"a")] * LIMITS.attachments)),
        "longest prompt": lambda: task("say a\n" + "x" * (text - 1000)),
        "widest prompt": lambda: task("say a\n🚀" + "x" * (text - 1000)),
        "too long a prompt": lambda: task("x" * text, 413),
        "longest history": lambda: task([*pair * (MAX_INPUT_ITEMS // 2 - 1), pair[0]]),
        "most parts": lambda: task([{"role": "user", "content": [part] * MAX_INPUT_ITEMS}] * 9),
        "most metadata": lambda: task("say a", metadata={f"{n:x}": 0 for n in range(LIMITS.metadata_bytes // 10)}),
        "too much metadata": lambda: task("say a", 413, metadata={"a": "x" * LIMITS.metadata_bytes}),
        "branch of many files": lambda: lambda: client.run("say a", after=made["many"], branch=True),
    }.items():
        yield "tasks", name, make()
    send = task(message("say a", inline("a", bytes(MOST * 3 // 4))), background=True)
    yield "tasks", "four largest files at once", partial(_at_once, send, 4)


def _from_a_sandbox(client, base):
    def run(program, output="/dev/null"):
        command = f"run python3 -c {shlex.quote(program)} > {output}"
        return partial(client.run, command, harness=client.ready_made(base), status=None)

    head = json.dumps({"model": MODEL, "max_tokens": 1, "messages": [{"role": "user", "content": "a"}]})[:-1]
    for name, value in {
        "longest text": f"""'"' + 'a,' * {MOST // 2} + '"'""",
        "longest text with an escape": f"""'"' + chr(92) + 'n' + 'a' * {MOST} + '"'""",
        "most objects": f"'[' + '{{}},' * {MAX_VALUES // 2 - 50} + '0]'",
        "half emoji": f"""'"' + chr(92).join([''] + ['ud83d'] * {MOST // 60}) + '"'""",
        "too many values": f"'[' + '{{}},' * {MOST // 3} + '0]'",
    }.items():
        curl = ["curl", "-so/dev/null", "--data-binary", "@-", MESSAGES]
        for field in ("unknown", "system"):  # The first is dropped, and the second goes on to the provider.
            body = f"""({head!r} + ', "{field}":' + {value} + '}}').encode()"""
            program = f"import subprocess; subprocess.run({curl}, input={body})"
            yield "sandboxes", f"{name} to the gateway as {field}", run(program)
        line = f"""('{{"type":"unknown","a":' + {value} + '}}' + chr(10)).encode()"""
        yield "sandboxes", f"{name} as a line", run(f"import sys; sys.stdout.buffer.write({line})", CLI_OUTPUT)


def _crowds(server, client, ids):
    link = f"/v1/shares/{ids['share_id']}"
    yield "crowds", "30 views of a link", partial(_at_once, partial(drain, client, "GET", link), 30)
    key = f"authorization: Bearer {server.key}\r\n"
    response = f"/v1/responses/{ids['response_id']}"

    def stall(path, count):
        with ExitStack() as stack:
            for _ in range(count):
                request_to(stack, server, f"GET {path} HTTP/1.1\r\n{key}".encode())
            time.sleep(8)

    for path, count in ((f"{response}?stream=true", LIMITS.open_requests + 1), (response, 100), (link, 100)):
        yield "crowds", f"{count} stalled readers of {path}", partial(stall, path, count)
        time.sleep(2)

    def long_head():
        with ExitStack() as stack:
            request_to(stack, server, b"GET /v1/uhp HTTP/1.1\r\na: %s\r\n" % (b"x" * (400 << 20)))

    yield "crowds", "too long a head", long_head
    for name, path in (("keys", "/v1/sessions"), ("links", "/v1/shares/shr_wrong")):
        yield "crowds", f"wrong {name}", lambda path=path: asyncio.run(_flood(urlsplit(server.url), path))


async def _flood(url, path, connections=200, seconds=5):
    async def ask_again_and_again():
        reader, writer = await asyncio.open_connection(url.hostname, url.port)
        while time.monotonic() < end:
            writer.write(f"GET {path} HTTP/1.1\r\nhost: x\r\nauthorization: Bearer wrong\r\n\r\n".encode())
            await reader.readuntil(b"}}")
        writer.close()

    end = time.monotonic() + seconds
    await asyncio.gather(*(ask_again_and_again() for _ in range(connections)))


def _at_once(work, count):
    with ThreadPoolExecutor(count) as threads:
        list(threads.map(lambda _: work(), range(count)))


def _tar():
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as archive:
        for number in range(FILES):
            archive.addfile(tarfile.TarInfo(f"d{number // 500}/f{number}"))
    return content.getvalue()


class _Zeros:
    def __init__(self, size):
        self.left = size

    def read(self, size):
        self.left -= (size := min(size, self.left))
        return bytes(size)
