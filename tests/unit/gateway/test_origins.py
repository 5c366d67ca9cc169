"""What a sandbox cannot do on an inspected origin. FUZZ_SEEDS sets how many cases the seeded tests try."""

import asyncio
import gzip
import json
import os
import posixpath
import random
import re
import ssl
import tomllib
import unicodedata
from contextlib import suppress
from urllib.parse import unquote

import httpx
import pytest
from pydantic import ValidationError

from orchestrator.gateway.origins import indexes
from orchestrator.gateway.origins.masking import Mask
from orchestrator.gateway.origins.pushes import Push
from orchestrator.gateway.origins.rules import Rules
from orchestrator.settings.gateway import EgressPolicy
from orchestrator.settings.web import normal_path
from tests.support import forge, manual
from tests.support.upstreams import basic, certificate
from tests.unit.gateway.rig import AUTHORITY, LAST, STREAM, chunk, grant, http, run

pytestmark = pytest.mark.anyio
SEEDS = range(int(os.environ.get("FUZZ_SEEDS", 10)))
TOKEN = "planted+token/0123456789"
PULLS = "/repos/team/app/pulls"
API = {"url": "https://api.test", "mirror": "http://real.test", "token": TOKEN, "query": ["state"]}
API["allow"] = [f"POST {PULLS}", f"GET {PULLS}/*", "GET /docs/**", "GET /projects/team%2Fapp"]
ID, NONE = "1" * 40, "0" * 40


async def api(rig, *replies, **policy):
    seen = await rig.upstream("real.test", *replies or [http(200)])
    return await rig.sandbox(grant(api={"pulls": API}, **policy)), seen


async def raw(box, request, name="api.test", target="api.test:443"):
    """What comes back for bytes that no client would send."""
    reader, writer = await asyncio.open_connection("127.0.0.1", box.port)
    writer.write(f"CONNECT {target} HTTP/1.1\r\nhost: {target}\r\n\r\n".encode())
    await reader.readuntil(b"\r\n\r\n")
    try:
        await writer.start_tls(ssl.create_default_context(cadata=AUTHORITY.certificate.decode()), server_hostname=name)
        writer.write(request.encode("latin-1"))
        return (await reader.readline()).decode()
    finally:
        writer.close()


async def test_an_allowed_request_has_our_credential_and_nothing_of_the_sandboxs(rig):
    box, seen = await api(rig, http(201, b"{}", set_cookie="session=ours", x_request_id="1"))
    own = "authorization cookie private-token x-api-key x-http-method-override x-original-url x-forwarded-host sudo"
    headers = dict.fromkeys(own.split(), "theirs") | {"content-type": "application/json"}
    reply = await box.web.post(f"https://api.test{PULLS}?state=open", content=b'{"title": "x"}', headers=headers)
    assert (reply.status_code, reply.headers["x-request-id"]) == (201, "1") and "set-cookie" not in reply.headers
    assert (seen[0]["line"], seen[0]["body"]) == (f"POST {PULLS}?state=open HTTP/1.1", b'{"title": "x"}')
    assert seen[0]["headers"]["authorization"] == f"Bearer {TOKEN}" and "theirs" not in str(seen[0]["headers"])
    assert [(each.kind, each.target) for each in box.decisions] == [("api", f"POST https://api.test{PULLS}")]


async def test_listing_the_host_too_opens_no_way_round_the_rules(rig):
    box, seen = await api(rig, hosts=["api.test"])
    assert (await box.web.post("https://api.test/gists", headers={"authorization": "theirs"})).status_code == 403
    assert (seen, rig.resolved) == ([], [])


@pytest.mark.parametrize(
    "line",
    [
        f"DELETE {PULLS}",
        f"post {PULLS}",
        f"TRACE {PULLS}/1",
        f"POST {PULLS}/",
        f"POST {PULLS}x",
        f"POST {PULLS.upper()}",
        f"POST {PULLS}?access_token=theirs",
        f"POST {PULLS}?state=1&_method=DELETE",
        f"POST {PULLS}#/../x",
        f"POST https://api.test{PULLS}",
        *(
            f"GET {PULLS}/{rest}"
            for rest in ("1/merge", "1%2Fmerge", "1%2fmerge", "1%252Fmerge", "1%5Cmerge", "1;x", "")
        ),
        *(f"GET {PULLS}/{rest}" for rest in ("1%EF%BC%8Fmerge", "1%3Fx", "1%23x", "1%00", "1%0D%0Ax:y", "%C0%AF", "%")),
        *(f"GET /docs/{dots}/user" for dots in ("..", "%2e%2e", ".%2E", "..;", "..%20", "%252e%252e", "%EF%BC%8E" * 2)),
        *(f"GET /docs/{rest}" for rest in ("..%2Fuser", "..\\user", "/user", "./a", "%E2%80%A5/user", "..%09/user")),
        "GET /projects/team/app",
    ],
)
async def test_no_spelling_passes_a_path_rule(rig, line):
    box, seen = await api(rig)
    assert (await raw(box, f"{line} HTTP/1.1\r\nhost: api.test\r\n\r\n"))[9:12] in ("400", "403")
    assert seen == []


async def test_a_path_is_sent_as_it_was_judged(rig):
    box, seen = await api(rig)
    for target in ("/d%6Fcs/a%2bb/%c3%a9+", "/projects/team%2fapp", f"{PULLS}/1?state=a;_method=PUT"):
        assert "200" in await raw(box, f"GET {target} HTTP/1.1\r\nhost: API.test.:443\r\n\r\n")
    sent = ["/docs/a%2Bb/%C3%A9+", "/projects/team%2Fapp", f"{PULLS}/1?state=a%3B_method%3DPUT"]
    assert [request["line"].split()[1] for request in seen] == sent


async def test_the_tls_name_the_host_and_the_origin_must_agree(rig):
    box, seen = await api(rig)
    for host in ("other.test", "api.test:8443", "real.test"):
        assert "403" in await raw(box, f"GET /docs/a HTTP/1.1\r\nhost: {host}\r\n\r\n")
    with pytest.raises(ssl.SSLError):
        await raw(box, "", name="other.test")
    assert (await box.web.get("http://api.test:443/docs/a")).status_code == 403
    assert seen == [] and len(box.denials) == 5


ESCAPED = json.dumps(TOKEN).replace("+", "\\u002B").replace("/", "\\/").encode()


@pytest.mark.parametrize(
    "reply",
    [
        http(200, f"Bearer {TOKEN}".encode()),
        http(200, gzip.compress(TOKEN.encode()), content_encoding="gzip"),
        http(200, ESCAPED, content_type="application/json"),
        http(500, ESCAPED),
        http(200, b"", x_echo=TOKEN),
        http(302, location=f"https://elsewhere.test/?token={TOKEN.replace('+', '%2B').replace('/', '%2F')}"),
        [STREAM, *(chunk(letter.encode()) for letter in TOKEN), LAST],
        f"HTTP/1.1 418 {TOKEN}\r\ncontent-length: 0\r\n\r\n".encode(),
    ],
)
async def test_an_echo_of_the_credential_is_removed(rig, reply):
    box, seen = await api(rig, reply)
    got = await box.web.get("https://api.test/docs/a", headers={"range": "bytes=0-9", "accept-encoding": "br, gzip"})
    assert "0123456789" not in f"{got.text} {got.headers.raw} {got.reason_phrase}"
    assert "range" not in seen[0]["headers"] and seen[0]["headers"]["accept-encoding"] == "gzip"


async def test_a_short_password_is_kept_out_of_links_and_does_not_corrupt_a_download(rig):
    await rig.upstream("index.test", http(200, f"pytest http://me:test@index.test {basic('me', 'test')}".encode()))
    box = await rig.sandbox(grant(python_index="http://me:test@index.test"))
    assert (await box.web.get("http://index.test/pytest/")).text.replace("*", "") == "pytest http://meindex.test "


async def test_the_credential_does_not_follow_a_redirect(rig):
    elsewhere = await rig.upstream("elsewhere.test", http(200))
    box, _ = await api(rig, http(307, location="http://elsewhere.test/"), hosts=["elsewhere.test"])
    assert (await box.web.post(f"https://api.test{PULLS}", follow_redirects=True)).status_code == 200
    assert "authorization" not in elsewhere[0]["headers"]


def merged(policy, lines):
    def merge(one, other):
        return one | {key: merge(one.get(key, {}), v) if isinstance(v, dict) else v for key, v in other.items()}

    return merge(policy, tomllib.loads(lines)["egress"]["strict"])


@pytest.mark.parametrize(
    ("method", "url"),
    [
        ("PATCH", "https://api.test/repos/team/app/issues/1?draft=1"),
        ("POST", "https://new.test/hooks/a"),
        ("GET", "https://new.test/crates/a"),
        ("GET", "https://new.test/team/app.git/info/refs?service=git-upload-pack"),
        ("GET", "https://new.test/search?q=1"),
    ],
)
async def test_a_denial_gives_the_lines_that_allow_it(rig, tmp_path, method, url):
    await rig.upstream("real.test", http(200))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate(tmp_path, "new.test"))
    await rig.upstream("new.test", http(200), tls=tls)
    rig.configure(ca_file=tmp_path / "ca.pem")
    policy = {"api": {"pulls": API}, "python_index": "https://index.test/simple"}
    box = await rig.sandbox(grant(**policy))
    assert (await box.web.request(method, url)).status_code == 403
    box.grant = grant(**merged(policy, box.denials[0].advice))
    assert (await box.web.request(method, url)).status_code == 200
    assert (await box.web.post(f"https://api.test{PULLS}")).status_code == 200
    assert TOKEN not in box.denials[0].advice


async def test_a_denied_tunnel_gives_its_line_too(rig):
    box = await rig.sandbox(grant(hosts=["a.test"]))
    with pytest.raises(httpx.ProxyError):
        await box.web.get("https://b.test:8443/")
    assert box.denials[0].advice == '[egress.strict]\nhosts = ["a.test", "b.test:8443"]'


@pytest.mark.parametrize("host", ["127.0.0.2", "app.localhost", "0.0.0.0", "sandbox"])
async def test_a_local_name_leads_back_into_the_sandbox(rig, host):
    seen = await rig.upstream("own", http(200, b"mine", connection="close"))
    box = await rig.sandbox()
    box.servers[8000] = rig.ports[rig.names["own"][0]]
    assert (await box.web.post(f"http://{host}:8000/a?b", content=b"body")).text == "mine"
    assert (seen[0]["line"], seen[0]["body"]) == ("POST /a?b HTTP/1.1", b"body")
    assert (await box.web.get(f"http://{host}:8001/")).status_code == 403
    assert rig.dialled == []


@pytest.fixture
async def remote(rig, tmp_path):
    """A clone of team/app, whose rule allows pushes to agent/*. team/other may only be fetched."""
    source = forge.checkout(tmp_path / "source", {"a": "1"})
    for name in ("team/app.git", "team/other.git", "secret/app.git"):
        forge.git(forge.publish(source, tmp_path / "forge", name), "branch", "agent/old")
    tls = certificate(tmp_path, "git.test")
    server = rig.enter_context(forge.forge(tmp_path / "forge", basic("bot", TOKEN), tls))
    rig.host("git.test", server.port)
    rig.configure(ca_file=tmp_path / "ca.pem")
    login = {"username": "bot", "password": TOKEN}
    app = {"url": "https://git.test/team/app", "push": ["agent/*"]} | login
    server.policy = {"git": {"team": {"url": "https://git.test/team/*"} | login, "app": app}}
    server.box = await rig.sandbox(grant(**server.policy))
    server.refs = lambda: [forge.git(each, "for-each-ref") for each in sorted(tmp_path.glob("forge/*/*"))]
    identity = {name: value for name, value in forge.ENVIRONMENT.items() if name != "PATH"}
    server.run = lambda script: run(server.box, tmp_path, "sh", "-ec", script, **identity)
    code, output = await server.run("git clone -q https://git.test/team/app.git; git -C app commit -qm x --allow-empty")
    assert code == 0, output
    return server


async def test_git_fetches_listed_repositories_and_pushes_to_listed_refs(remote, tmp_path):
    large = (
        "head -c 3000000 /dev/urandom > big; git add big; git commit -qm big"  # It is sent after a probe, in chunks.
    )
    code, output = await remote.run(
        f"cd app; {large}; git push origin HEAD:agent/a/b; git ls-remote https://git.test/team/other"
    )
    assert code == 0, output
    assert forge.git(tmp_path / "forge/team/app.git", "rev-parse", "agent/a/b") == forge.git(
        tmp_path / "app", "rev-parse", "HEAD"
    )
    assert "push refs/heads/agent/a/b to https://git.test/team/app.git" in [
        each.target for each in remote.box.decisions
    ]
    assert remote.box.denials == []


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("push origin HEAD:main", "refs/heads/main is not in git.app.push"),
        ("push origin HEAD:agent/new HEAD:refs/tags/v1", "refs/tags/v1 is not in"),
        ("push origin HEAD:agents", "is not in"),
        ("push origin :agent/old", "delete a ref"),
        ("push --mirror origin", "Fumehood"),
        ("push https://git.test/team/other.git HEAD:agent/new", "is not in git.team.push"),
        ("push https://me:mine@git.test/secret/app.git HEAD:agent/new", "no rule"),
        ("fetch https://git.test/secret/app.git", "no rule"),
        ("fetch https://git.test/team/app.git/%2e%2e/%2e%2e/secret/app.git", "Fumehood"),
    ],
)
async def test_git_is_told_what_it_may_not_do(remote, command, words):
    before = remote.refs()
    code, output = await remote.run(f"git -C app {command}")
    assert code != 0 and words in output
    assert remote.refs() == before and not any("receive-pack" in path for _, path, _ in remote.requests)


async def test_a_denied_push_gives_the_line_that_allows_it(remote):
    await remote.run("git -C app push origin HEAD:main")
    remote.box.grant = grant(**merged(remote.policy, remote.box.denials[0].advice))
    assert (await remote.run("git -C app push origin HEAD:main HEAD:agent/new"))[0] == 0


def packets(*lines):
    return b"".join(b"%04x%s" % (len(line.encode()) + 4, line.encode()) for line in lines) + b"0000"


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (packets(f"{NONE} {ID} refs/heads/agent/../main"), {}),
        (packets(f"{NONE} {ID} refs/heads/agent/x%submit"), {}),
        (packets(f"{NONE} {ID} refs/heads/agent/x\n{NONE} {ID} refs/heads/main"), {}),
        (packets(f"{NONE} {ID} refs/heads/agent/x\0 push-options") + packets("merge_request.create"), {}),
        (packets("push-cert\0", f"{NONE} {ID} refs/heads/main\n", "push-cert-end\n"), {}),
        (packets(f"{NONE} {ID} refs/heads/agent/x")[:-4] + b"0001" + packets(f"{NONE} {ID} refs/heads/main"), {}),
        (packets(f"{NONE} {ID} refs/heads/agent/x")[:-4], {}),
        (packets(*[f"{NONE} {ID} refs/heads/agent/x"] * 11_000), {}),
        (gzip.compress(packets(f"{NONE} {ID} refs/heads/main")), {"content-encoding": "gzip"}),
    ],
    ids=range(9),
)
async def test_a_push_that_git_would_not_send_is_refused(rig, body, headers):
    seen = await rig.upstream("git.test", http(200))
    box = await rig.sandbox(grant(git={"app": {"url": "http://git.test/app", "push": ["agent/*"]}}))
    assert (
        await box.web.post("http://git.test/app/git-receive-pack", content=body, headers=headers)
    ).status_code == 403
    assert seen == []


async def test_an_lfs_link_hides_its_credential_and_opens_for_one_request(rig):
    action = {"href": "http://store.test/o?signed=secret", "header": {"Authorization": "Bearer minted"}}
    batch = {"objects": [{"oid": "1", "size": 1, "actions": {"download": action, "upload": action}}]}
    await rig.upstream("git.test", http(200, batch))
    store = await rig.upstream("store.test", http(200, b"content"))
    rules = {"git": {"team": {"url": "http://git.test/team/*", "token": TOKEN}}}
    box, url = await rig.sandbox(grant(**rules)), "http://git.test/team/app.git/info/lfs/objects/batch"
    assert (await box.web.post(url, json={"operation": "upload"})).status_code == 403
    reply = await box.web.post(url, json={"operation": "download", "objects": [{"oid": "1", "size": 1}]})
    [(name, sealed)] = reply.json()["objects"][0]["actions"].items()
    assert name == "download" and "minted" not in reply.text and "secret" not in reply.text
    assert (await box.web.put(sealed["href"], content=b"x")).status_code == 403
    assert (await box.web.get(sealed["href"].replace("/app.git", "/other.git"))).status_code == 403
    assert (await (await rig.sandbox(grant(tenant="u", **rules))).web.get(sealed["href"])).status_code == 403
    assert (await box.web.get(sealed["href"])).text == "content"
    assert [(r["line"], r["headers"]["authorization"]) for r in store] == [
        ("GET /o?signed=secret HTTP/1.1", "Bearer minted")
    ]


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        ({"git": {"a": {"url": "https://git.test"}}}, "repository's path"),
        ({"git": {"a": {"url": "git@git.test:a/b"}}}, "http or https"),
        ({"git": {"a": {"url": "https://git.test/a", "push": ["a b"]}}}, "expected a branch"),
        ({"git": {"a": {"url": "https://git.test/a", "password": TOKEN, "token": TOKEN}}}, "only one"),
        ({"packages": {"a": {"url": "https://p.test/a/../b"}}}, "dot segment"),
        ({"api": {"a": {"url": "https://a.test", "allow": ["/x"]}}}, "a method"),
        ({"api": {"a": {"url": "https://a.test", "allow": ["GET /x?y"]}}}, "a path should"),
        ({"api": {"a": {"url": "https://a.test", "allow": ["GET /x"], "pass_headers": ["Cookie"]}}}, "never passed"),
    ],
)
def test_a_faulty_rule_is_named_without_its_secret(policy, words):
    with pytest.raises(ValidationError) as error:
        EgressPolicy(**policy)
    assert words in str(error.value) and TOKEN not in str(error.value)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_normal_path_stays_where_it_is_however_a_server_reads_it(seed):
    rng = random.Random(seed)
    pieces = [
        *"/./.a;\\% ?#é\uff0e\u2025\uff0f",
        "..",
        "%2e",
        "%2F",
        "%5c",
        "%25",
        "%00",
        "%20",
        "%ff",
        "%EF%BC%8E",
        "%3B",
    ]
    for _ in range(2000):
        try:
            path = normal_path("/top/" + "".join(rng.choices(pieces, k=rng.randint(1, 6))))
        except ValueError:
            continue
        assert normal_path(path) == path and httpx.URL(f"http://a{path}").raw_path.decode() == path
        read = unicodedata.normalize("NFKC", unquote(unquote(path))).replace("\\", "/")
        read = "/".join(name.partition(";")[0].strip() or "_" for name in read.split("/")[1:])
        assert posixpath.normpath(read) == read and read.startswith("top/")


@pytest.mark.parametrize("seed", SEEDS)
def test_a_push_is_read_as_git_reads_it_or_refused(seed):
    rng = random.Random(seed)
    whole = (
        packets(f"shallow {ID}", f"{NONE} {ID} refs/heads/a\0 report-status", f"{ID} {NONE} refs/tags/b\n") + b"PACK"
    )
    for _ in range(500):
        data, push = bytearray(whole), Push()
        for _ in range(rng.randint(0, 3)):
            at = rng.randrange(len(data))
            data[at : at + rng.randint(0, 2)] = rng.choices(b"01aF \0\n/.\xff-+x", k=rng.randint(0, 2))
        step = rng.randint(1, 100)
        with suppress(ValueError):
            if any(push.feed(bytes(data[at : at + step])) for at in range(0, len(data), step)):
                lines = []
                while size := int(data[:4], 16):
                    lines.append(bytes(data[4:size]).removesuffix(b"\n").partition(b"\0")[0].split(b" ", 2))
                    del data[:size]
                expected = [(line[2].decode(), not int(line[1], 16)) for line in lines if line[0] != b"shallow"]
                assert [(update.ref, update.deletes) for update in push.updates] == expected


@pytest.mark.parametrize("seed", SEEDS)
def test_a_mask_finds_a_secret_however_the_reply_is_cut(seed):
    rng = random.Random(seed)
    for _ in range(300):
        forms = [bytes(rng.choices(b"ab", k=rng.randint(4, 7))) for _ in range(2)]
        data, mask, step = bytes(rng.choices(b"abc", [5, 5, 1], k=80)), Mask(forms), rng.randint(1, 20)
        masked = b"".join(mask.feed(data[at : at + step]) for at in range(0, 80, step)) + mask.finish()
        assert not any(form in masked for form in forms)
        assert all(new in (old, ord("*")) for old, new in zip(data, masked, strict=True))


@pytest.mark.parametrize("seed", SEEDS)
def test_any_page_gives_links_and_any_path_a_page_within_the_index(seed):
    rng = random.Random(seed)
    pieces = [
        '{"files":',
        '{"versions":',
        "[",
        "]",
        "{",
        "}",
        '"url":',
        '"dist":',
        '"tarball":',
        '"a"',
        "1",
        ",",
        "null",
    ]
    pieces += [
        "<a href=",
        "<base href=",
        "<![x",
        "&#",
        '"http://[',
        ">",
        "\xff",
        "/",
        "@s",
        "%2F",
        "..",
        "a-1.0.0",
        ".tgz",
        ".whl",
    ]
    for _ in range(500):
        text = "".join(rng.choices(pieces, k=rng.randint(1, 12)))
        assert all(
            isinstance(link, str) for links in indexes.links_in(text.encode("latin-1")).values() for link in links
        )
        for setting in indexes.ACCEPT:
            page = indexes.page_for(setting, f"/{text}") or "/a"
            assert page.strip("/").count("/") == 0 and not page.startswith("/.")


@pytest.mark.parametrize("page", ["origins.md", "repositories.md"])
def test_the_manuals_rules_are_valid(page):
    blocks = re.findall(r"^```toml\n(.*?)^```", (manual.DOCS / page).read_text(), re.M | re.S)
    policies = [
        EgressPolicy(**each)
        for block in blocks
        if "url = " in block
        for each in tomllib.loads(block)["egress"].values()
    ]
    assert policies and all(Rules(policy).origins for policy in policies)
