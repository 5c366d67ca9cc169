"""A gateway on a loopback socket, with a stand-in sandbox and a made-up internet."""

import asyncio
import json
import math
import os
import ssl
import subprocess
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress

import httpx
import trustme

from orchestrator.gateway import Gateway, clients
from orchestrator.gateway.interface import Grant, Offer, Refusal, Reservation, Verdict
from orchestrator.gateway.origins.authority import Authority
from orchestrator.protocol.redaction import Redactor
from orchestrator.settings.approvals import ApprovalSettings
from orchestrator.settings.gateway import EgressPolicy, GatewaySettings
from orchestrator.settings.providers import Provider
from sandbox_agent.layout import CONFIG, GATEWAY_PORT

KEY = "sk-planted/0123456789+abcdef"
AUTHORITY = Authority.new()
PROVIDERS = {}
NO_SYSTEM_CONFIG = {
    "PIP_CONFIG_FILE": os.devnull,
    "UV_NO_CONFIG": "1",
    "npm_config_globalconfig": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
}
PATHS = {
    "anthropic": "/model/v1/messages?beta=true",
    "responses": "/model/v1/responses",
    "chat": "/model/v1/chat/completions",
    "gemini": "/model/v1beta/models/m:streamGenerateContent?alt=sse",
}


def grant(mcp=None, disabled=(), tenant="t", local_mcp=(), **policy):
    policy = EgressPolicy(**policy)
    authority = AUTHORITY if policy.inspects else None
    return Grant(tenant, "strict", policy, mcp or {}, frozenset(disabled), frozenset(local_mcp), authority=authority)


def offers_of(provider):
    name = f"p{len(PROVIDERS)}"
    PROVIDERS[name] = provider
    return {model.name: Offer(name, model) for model in provider.models}


def with_credentials(tenant, offer):
    return PROVIDERS[offer.provider]


class FakeApprovals:
    """As `interface.Approvals` describes it. A test decides with `decide`."""

    def __init__(self):
        self.rules, self.settings = [], ApprovalSettings()
        self.asked, self.verdicts, self.used, self.outcomes, self.failures = [], [], [], {}, []

    @property
    def replies(self):
        return [held.reply for number, held in enumerate(self.asked) if held.reply and str(number) not in self.used]

    async def ask(self, held):
        standing = [n for n, each in enumerate(self.asked) if each.kind == "host" or str(n) not in self.used]
        number = next((n for n in standing if self.asked[n].digest == held.digest), len(self.asked))
        if number == len(self.asked):
            self.asked.append(held)
            self.verdicts.append(asyncio.get_running_loop().create_future())
        return await asyncio.shield(self.verdicts[number])

    async def decide(self, number, denial=""):
        await until(lambda: len(self.asked) > number)
        self.verdicts[number].set_result(Verdict(str(number), not denial, denial))
        return self.asked[number]

    async def use(self, verdict):
        is_first = verdict.id not in self.used
        self.used.append(verdict.id)
        return is_first or self.asked[int(verdict.id)].kind == "host"

    def finished(self, verdict, outcome):
        self.outcomes.setdefault(verdict.id, outcome)

    def cannot_enforce(self, message):
        self.failures.append(message)


class FakeTurn:
    def __init__(self, wire="anthropic", base_url="http://provider.test", model="m", **provider):
        self.stopped = asyncio.Event()
        provider = Provider(**{"wires": (wire,), "base_url": base_url, "models": (model,), "api_key": KEY} | provider)
        self.provider, self.offers = provider, offers_of(provider)
        self.wire, self.model = wire, provider.models[0].name
        self.cap = self.refusal = self.effort = None
        self.deadline, self.was_answered, self.has_tools = math.inf, False, True
        self.approvals = FakeApprovals()
        self.waits, self.left_out, self.troubles, self.sent = [], [], [], []
        self.reserved, self.reports, self.failures, self.questions = [], [], [], []

    async def requested(self, body):
        pass

    async def stop_stored(self):
        pass

    async def catch_up(self):
        pass

    def waiting(self, reservation, message, seconds):
        if message:
            self.waits.append(seconds)

    def leave_out(self, items, reason):
        self.left_out += items

    async def reserve(self, input, output_tokens, minimum_output):
        if self.refusal:
            raise Refusal(self.refusal)
        self.reserved.append((input.likely, output_tokens, minimum_output))
        return Reservation(len(self.reserved), self.cap)

    def sending(self, model, route):
        self.sent.append((model, route))

    def settle(self, reservation, report):
        self.reports.append(report)

    def provider_failed(self, message, trouble):
        self.troubles.append(trouble)
        self.failures.append(message)
        self.stopped.set()

    def ask(self, question):
        self.questions.append(question)
        self.stopped.set()


class FakeSandbox:
    def __init__(self, grant, turn):
        self.grant, self.turn, self.guest = grant, turn, None
        self.decisions, self.unavailable, self.listening = [], [], []
        self.secrets = []
        self.servers = {}  # From a port inside the sandbox to one that the test opened.

    def decided(self, decision):
        self.decisions.append(decision)
        return True

    async def audited(self):
        pass

    def redact(self, text):
        return Redactor(self.secrets).text(text)

    def mcp_unavailable(self, server, reason):
        self.unavailable.append((server, reason))

    @asynccontextmanager
    async def dial(self, host, port):
        if port not in self.servers:
            raise ConnectionRefusedError
        reader, writer = await asyncio.open_connection("127.0.0.1", self.servers[port])
        with closing(writer):
            yield SocketStream(reader, writer)

    async def listen(self, address, port):
        self.listening.append((address, port))

    @property
    def denials(self):
        return [decision for decision in self.decisions if not decision.allowed]


class SocketStream:
    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer

    async def read(self):
        return await self.reader.read(65536)

    async def write(self, data):
        self.writer.write(data)
        await self.writer.drain()

    def expect(self, count):
        pass

    def write_eof(self):
        self.writer.write_eof()


class Rig(AsyncExitStack):
    """Names resolve to what a test says, and every dial lands on a loopback port that the test opened."""

    def __init__(self):
        super().__init__()
        self.names, self.ports = {}, {}
        self.resolved, self.dialled = [], []
        self.gateway = None

    def host(self, name, local_port, address=None):
        address = address or f"93.184.216.{len(self.names) + 1}"
        self.names[name], self.ports[address] = [address], local_port
        return address

    async def resolve(self, name):
        self.resolved.append(name)
        if name not in self.names:
            raise OSError("no such name")
        return self.names[name]

    async def dial(self, address, port):
        self.dialled.append((address, port))
        if address not in self.ports:
            raise ConnectionRefusedError
        return await asyncio.open_connection("127.0.0.1", self.ports[address])

    def configure(self, **settings):
        settings = GatewaySettings(**{"retry_delay_seconds": 0.001} | settings)
        self.gateway = Gateway(settings, with_credentials, json.loads, resolver=self.resolve, dialer=self.dial)
        self.push_async_callback(self.gateway.aclose)

    async def listen(self, handler, tls=None):
        tasks = set()

        async def connected(reader, writer):
            tasks.add(asyncio.current_task())
            with suppress(ConnectionError, asyncio.IncompleteReadError, asyncio.CancelledError):
                await handler(reader, writer)
            writer.close()

        async def stop():
            server.close()
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks)

        server = await asyncio.start_server(connected, "127.0.0.1", 0, ssl=tls)
        self.push_async_callback(stop)
        return server.sockets[0].getsockname()[1]

    async def sandbox(self, granted=None, turn=None):
        if self.gateway is None:
            self.configure()
        box = FakeSandbox(granted or grant(), turn or FakeTurn())
        box.port = await self.listen(lambda reader, writer: self.gateway.serve(SocketStream(reader, writer), box))
        box.url = f"http://127.0.0.1:{box.port}"
        box.http = await self.enter_async_context(
            httpx.AsyncClient(base_url=box.url, trust_env=False, verify=False, timeout=60)
        )
        trust = ssl.create_default_context(cadata=AUTHORITY.certificate.decode())
        trust.verify_flags |= ssl.VERIFY_X509_STRICT
        box.web = await self.enter_async_context(
            httpx.AsyncClient(proxy=box.url, trust_env=False, verify=trust, timeout=60)
        )
        return box

    async def upstream(self, name, *replies, address=None, tls=None):
        """A server that gives each reply in turn, and the last for ever: bytes, or a list of bytes and waits."""
        seen = []

        async def handler(reader, writer):
            while True:
                line, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
                headers = {key.lower(): value for key, _, value in (each.partition(": ") for each in lines)}
                body = await reader.readexactly(int(headers.get("content-length", 0)))
                seen.append({"line": line, "headers": headers, "body": body, "peer": writer, "reader": reader})
                reply = replies[min(len(seen), len(replies)) - 1]
                for step in reply if isinstance(reply, list) else [reply]:
                    if step is None:
                        return
                    if isinstance(step, bytes):
                        writer.write(step)
                        await writer.drain()
                    else:
                        await step.wait()

        self.host(name, await self.listen(handler, tls), address)
        return seen


def http(status, body=b"", **headers):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {status} X\r\ncontent-length: {len(body)}\r\n{lines}\r\n".encode() + body


STREAM = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
LAST = b"0\r\n\r\n"


def sse(*events):
    def encode(event):
        if isinstance(event, str):
            return f"data: {event}\n\n"
        return (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"

    return "".join(map(encode, events)).encode()


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


async def until(condition):
    async with asyncio.timeout(10):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.005)


async def run(box, folder, *command, **variables):
    """A real tool, with only the sandbox's variables. Every way out of it leads to the gateway under test."""
    for path, content in clients.files(box.grant).items():
        (folder / path.removeprefix(f"{CONFIG}/")).write_bytes(content)
    given = {
        name: value.replace(str(GATEWAY_PORT), str(box.port)).replace(CONFIG, str(folder))
        for name, value in clients.environment(box.grant).items()
    }
    process = await asyncio.create_subprocess_exec(
        *command,
        cwd=folder,
        env={"PATH": os.environ["PATH"], "HOME": str(folder), **NO_SYSTEM_CONFIG, **given, **variables},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    output, _ = await process.communicate()
    return process.returncode, output.decode()


def certified(name, folder, *others):
    """A server's TLS context, whose authority is written to ca.pem."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(name, *others).configure_cert(context)
    authority.cert_pem.write_to_path(folder / "ca.pem")
    return context


def client_hello(name):
    incoming, outgoing, context = ssl.MemoryBIO(), ssl.MemoryBIO(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    with suppress(ssl.SSLWantReadError):
        context.wrap_bio(incoming, outgoing, server_hostname=name).do_handshake()
    return outgoing.read()
