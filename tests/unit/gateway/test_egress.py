import asyncio
import base64
from dataclasses import replace

import pytest
from pydantic import ValidationError

from orchestrator.gateway.addresses import listed
from orchestrator.gateway.interface import Decision
from orchestrator.settings.gateway import EgressPolicy, GatewaySettings
from orchestrator.settings.web import split_authority
from tests.support.upstreams import git_host
from tests.unit.gateway.rig import certified, client_hello, grant, http, run, until

pytestmark = pytest.mark.anyio


async def ask(rig, box, request):
    reader, writer = await asyncio.open_connection("127.0.0.1", box.port)
    rig.callback(writer.close)
    writer.write(request.encode())
    return (await reader.readuntil(b"\r\n\r\n")).decode().partition("\r\n")[0], reader, writer


async def tunnel(rig, box, authority="site.test:443"):
    return await ask(rig, box, f"CONNECT {authority} HTTP/1.1\r\nhost: {authority}\r\n\r\n")


async def echo_host(rig, address=None):
    received = bytearray()

    async def echo(reader, writer):
        while data := await reader.read(65536):
            received.extend(data)
            writer.write(data)
            await writer.drain()

    rig.host("site.test", await rig.listen(echo), address)
    return received


@pytest.mark.parametrize(
    ("entry", "authority", "allowed"),
    [
        (" Site.TEST. ", "SITE.test.:443", True),
        ("site.test", "site.test:22", False),
        ("site.test", "a.site.test:443", False),
        ("site.test:8443", "site.test:443", False),
        ("site.test:8443", "site.test:8443", True),
        ("*.site.test", "a.b.site.test:80", True),
        ("*.site.test", "site.test:443", False),
        ("*.site.test", "evilsite.test:443", False),
        ("Bücher.test", "xn--bcher-kva.test:443", True),
        ("[2606:2800:0::1]", "[2606:2800::1]:443", True),
    ],
)
def test_host_entries(entry, authority, allowed):
    assert listed(EgressPolicy(hosts=[entry]).hosts, *split_authority(authority)) is allowed


@pytest.mark.parametrize(
    "policy",
    [
        *({"hosts": [entry]} for entry in ("", "*", "a.*.test", "https://a.test", "a.test/x", "a b", "a..test")),
        *({"mcp_hosts": [entry]} for entry in ("a.test:0", "a.test:70000", "0x7f.1", "2130706433", "*.1.2.3.4")),
        {"private_addresses": ["10.0.0.1/8"]},
        {"python_index": "ftp://me:planted@a.test"},
        {"provider_tools": ["search"]},
    ],
)
def test_a_malformed_policy_is_refused(policy):
    with pytest.raises(ValidationError, match=next(iter(policy))) as error:
        EgressPolicy(**policy)
    assert "planted" not in str(error.value)


def test_settings_do_not_show_credentials():
    url = "http://me:planted@a.test"
    assert "planted" not in repr(EgressPolicy(npm_registry=url)) + repr(GatewaySettings(proxy=url))


async def test_curl_and_git_work_unchanged(rig, tmp_path):
    await rig.upstream("site.test", http(200, b"hello"), tls=certified("site.test", tmp_path))
    rig.host("git.test", rig.enter_context(git_host()).port)
    box = await rig.sandbox(grant(hosts=["site.test", "git.test"]))
    assert await run(box, tmp_path, "curl", "-sS", "--cacert", "ca.pem", "https://site.test/") == (0, "hello")
    assert box.decisions == [Decision("host", "site.test", True)]
    await run(box, tmp_path, "git", "clone", "http://git.test/demo.git")
    assert (tmp_path / "demo/README").read_text() == "hello from git\n"


async def test_a_denied_name_is_never_resolved(rig, tmp_path):
    await rig.sandbox(grant(hosts=["secret.denied.test"]))
    box = await rig.sandbox(grant(hosts=["site.test"], mcp_hosts=["secret.denied.test"]))
    words = "secret.denied.test is not in hosts of the egress policy 'strict'"
    for scheme in ("http", "https"):
        assert words in (await run(box, tmp_path, "curl", "-si", f"{scheme}://secret.denied.test/"))[1]
    assert [replace(each, advice="") for each in box.decisions] == [
        Decision("host", "secret.denied.test", False, words)
    ] * 2
    box.turn = None
    assert "turn" in (await tunnel(rig, box))[0]
    assert rig.resolved == rig.dialled == []


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.0.1", "169.254.1.1", "100.64.0.1", "224.0.0.1"),
        *("::1", "::", "fe80::1", "fd00::1", "::ffff:10.0.0.1", "::10.0.0.1", "64:ff9b::a00:1", "2002:a00:1::"),
    ],
)
async def test_private_addresses_are_never_dialled(rig, address):
    rig.names["site.test"] = [address]
    literal = f"[{address}]" if ":" in address else address
    box = await rig.sandbox(grant(hosts=["site.test", literal], private_addresses=["10.9.0.0/16"]))
    for host in ("site.test", literal):
        assert "private_addresses" in (await tunnel(rig, box, f"{host}:443"))[0]
        assert "private_addresses" in (await ask(rig, box, f"GET http://{host}/ HTTP/1.1\r\nhost: {host}\r\n\r\n"))[0]
    assert rig.dialled == []


async def test_it_dials_the_address_that_it_judged(rig):
    await echo_host(rig, "93.184.216.34")
    rig.names["site.test"].insert(0, "10.0.0.1")
    box = await rig.sandbox(grant(hosts=["site.test"]))
    assert "200" in (await tunnel(rig, box))[0]
    rig.names["site.test"] = ["10.0.0.1"]
    assert "403" in (await tunnel(rig, box))[0]
    assert (rig.resolved, rig.dialled) == (["site.test"] * 2, [("93.184.216.34", 443)])


@pytest.mark.parametrize(
    "first",
    [client_hello("other.test"), client_hello(None), b"\0binary", b"SSH-2.0-x\r\n\r\n"],
    ids=["other name", "no name", "binary", "ssh"],
)
async def test_nothing_is_sent_under_another_name(rig, first):
    received = await echo_host(rig)
    box = await rig.sandbox(grant(hosts=["site.test"]))
    _, reader, writer = await tunnel(rig, box)
    writer.write(first)
    assert await reader.read() and not received


async def test_a_tunnel_carries_a_split_hello_bulk_data_and_a_half_close(rig):
    await echo_host(rig, "10.0.0.1")
    box = await rig.sandbox(grant(hosts=["site.test"], private_addresses=["10.0.0.0/8"]))
    hello = client_hello("site.test")[5:]
    sent = b"".join(b"\x16\3\1\0\1" + bytes([byte]) for byte in hello) + bytes(range(256)) * 20_000
    _, reader, writer = await tunnel(rig, box)
    writer.write(sent[:7])
    await asyncio.sleep(0.01)
    writer.write(sent[7:])
    writer.write_eof()
    assert await reader.read() == sent


async def test_tunnels_are_capped_and_end_with_the_turn(rig):
    rig.configure(tunnels_per_sandbox=1)
    received = await echo_host(rig)
    box = await rig.sandbox(grant(hosts=["site.test"]))
    _, reader, writer = await tunnel(rig, box)
    writer.write(client_hello("site.test"))
    await until(lambda: received)
    assert "tunnels_per_sandbox" in (await tunnel(rig, box))[0]
    box.turn.stopped.set()
    await reader.read()
    box.turn = type(box.turn)()
    assert "200" in (await tunnel(rig, box))[0]


async def test_connections_are_capped(rig):
    rig.configure(connections_per_sandbox=1)
    box = await rig.sandbox()
    assert (await box.http.get("/model/v1/models")).status_code == 200
    assert "connections_per_sandbox" in (await ask(rig, box, ""))[0]


@pytest.mark.parametrize("tunnelled", [False, True])
async def test_plain_http_needs_a_matching_host_on_every_request(rig, tunnelled):
    seen = await rig.upstream("site.test", [http(302, location="http://other.test/"), None])
    box = await rig.sandbox(grant(hosts=["site.test"]))
    if tunnelled:
        _, reader, writer = await tunnel(rig, box, "site.test:80")
    else:
        _, reader, writer = await ask(rig, box, "HEAD / HTTP/1.1\r\nhost: x\r\n\r\n")
    for host, status in (("Site.test", b" 302 "), ("other.test", b" 403 ")):
        target = "/a?b" if tunnelled else "http://site.test/a?b"
        head = f"POST {target} HTTP/1.1\r\nhost: {host}\r\nproxy-authorization: x\r\ncontent-length: 4\r\n\r\n"
        writer.write(head.encode() + b"data")
        assert status in await reader.readuntil(b"\r\n\r\n")
    [request] = seen
    assert (request["line"], request["body"]) == ("POST /a?b HTTP/1.1", b"data")
    assert "proxy-authorization" not in request["headers"] and "other.test" not in rig.resolved


@pytest.mark.parametrize(("resolves", "target"), [(False, "93.184.216.34"), (True, "site.test")])
async def test_an_upstream_proxy(rig, resolves, target):
    rig.configure(proxy="http://me:secret@proxy.test:3128", proxy_resolves=resolves, no_proxy=["*.near.test"])
    accept = b"HTTP/1.1 200 OK\r\n\r\n"
    seen = await rig.upstream("proxy.test", accept, http(200, {"content": []}), accept, http(407), address="10.0.0.2")
    rig.names |= {"site.test": ["93.184.216.34"], "a.near.test": ["93.184.216.35"]}
    box = await rig.sandbox(grant(hosts=["site.test", "*.near.test"]))
    assert (await box.http.post("/model/v1/messages", json={"model": "m"})).status_code == 200
    assert "200" in (await tunnel(rig, box))[0]
    assert "upstream proxy answered 407" in (await tunnel(rig, box))[0]
    assert [request["line"].split()[1] for request in seen[:3]] == ["provider.test:80", "/v1/messages", f"{target}:443"]
    assert seen[2]["headers"]["proxy-authorization"] == "Basic " + base64.b64encode(b"me:secret").decode()
    await tunnel(rig, box, "a.near.test:443")
    assert rig.dialled[-1] == ("93.184.216.35", 443)
