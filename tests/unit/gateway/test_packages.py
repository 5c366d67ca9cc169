"""Package sources, with the real tools where the machine has them. The containers' tools are in tests/repositories."""

import asyncio
import json
import shutil
import sys
from pathlib import Path

import httpx
import pytest

from orchestrator.gateway.interface import Decision
from tests.support.upstreams import basic, certificate, npm_registry, python_index
from tests.unit.gateway.rig import STREAM, certified, chunk, grant, http, run, until

pytestmark = pytest.mark.anyio
PASSWORD = "planted-index-password"
BASIC = basic("me", PASSWORD)
INDEX = f"http://me:{PASSWORD}@index.test"
PIP = (sys.executable, "-m", "pip", "install", "--target", "site", "--retries", "0")
UV = str(Path(sys.executable).with_name("uv"))
WHEEL = "http://index.test/blobs/demo-1.0.whl"


def page(link):
    return http(200, f'<a href="{link}">demo</a>'.encode())


@pytest.mark.parametrize(("html", "scheme"), [(False, "https"), (True, "http")])
async def test_pip_and_uv_install_with_files_on_another_host(rig, tmp_path, html, scheme):
    tls = certificate(tmp_path, "index.test", "files.test")
    rig.configure(ca_file=tmp_path / "ca.pem")
    secured = {"tls": tls} if scheme == "https" else {}
    index = rig.enter_context(python_index(html=html, files_at="https://files.test", authorization=BASIC, **secured))
    files = rig.enter_context(python_index(tls=tls))
    rig.host("index.test", index.port, "10.0.0.5")
    rig.host("files.test", files.port)
    box = await rig.sandbox(grant(python_index=f"{INDEX}/simple/".replace("http", scheme)))
    code, output = await run(box, tmp_path, *PIP, "Demo_Tool")
    assert code == 0 and (tmp_path / "site/demo_tool.py").exists(), output
    code, output = await run(box, tmp_path, UV, "tool", "run", "--python", sys.executable, "demo-tool")
    assert "hello from demo-tool" in output
    assert files.requests and not any("authorization" in headers for _, _, headers in files.requests)
    assert Decision("package", "pypi:demo-tool", True) in box.decisions and box.denials == []


async def test_a_lock_names_the_real_urls_and_installs_with_no_page_asked_for_first(rig, tmp_path):
    index = rig.enter_context(python_index(files_at="http://files.test", authorization=BASIC))
    rig.host("index.test", index.port)
    rig.host("files.test", rig.enter_context(python_index()).port)
    box = await rig.sandbox(grant(python_index=f"{INDEX}/simple"))
    (tmp_path / "pyproject.toml").write_text('[project]\nname = "mine"\nversion = "1"\ndependencies = ["demo-tool"]')
    assert (await run(box, tmp_path, UV, "lock", "--python", sys.executable))[0] == 0
    lock = (tmp_path / "uv.lock").read_text()
    assert '"http://index.test/simple"' in lock and "http://files.test/blobs/" in lock and PASSWORD not in lock
    rig.configure()
    code, output = await run(box, tmp_path, UV, "sync", "--frozen", "--no-cache", "--python", sys.executable)
    assert code == 0 and (tmp_path / ".venv/bin/demo-tool").exists(), output


async def test_npm_installs_and_runs_but_cannot_publish(rig, tmp_path):
    packages = {"demo-tool": "console.log('hello')", "@scope/lib": ""}
    registry = rig.enter_context(npm_registry(packages, authorization=BASIC, files_at="http://files.test"))
    rig.host("index.test", registry.port)
    rig.host("files.test", rig.enter_context(npm_registry(packages)).port)
    box = await rig.sandbox(grant(npm_registry=INDEX))
    (tmp_path / "package.json").write_text(json.dumps({"name": "mine", "version": "1.0.0"}))
    assert await run(box, tmp_path, "npx", "--yes", "demo-tool") == (0, "hello\n")
    code, output = await run(box, tmp_path, "npm", "install", "@scope/lib")
    assert code == 0, output
    assert "http://files.test/blobs/@scope/lib.tgz" in (tmp_path / "package-lock.json").read_text()

    rig.configure()  # A lock file outlives the gateway that it was made through.
    shutil.rmtree(tmp_path / "node_modules")
    code, output = await run(box, tmp_path, "npm", "ci", "--cache", "empty")
    assert code == 0 and (tmp_path / "node_modules/@scope/lib/index.js").exists(), output

    code, output = await run(box, tmp_path, "npm", "publish", "--//index.test/:_authToken=made-up")
    assert code != 0 and "read-only" in output
    assert {method for method, _, _ in registry.requests} == {"GET"}


async def test_the_tools_show_why_the_empty_policy_stops_them(rig, tmp_path):
    box = await rig.sandbox()
    pip = (*PIP, "--retries", "1", "--index-url", "https://index.test/simple", "demo")
    for command in (pip, ("npm", "install", "--registry", "https://index.test", "demo")):
        code, output = await run(box, tmp_path, *command)
        assert code != 0 and "index.test is not in hosts of the egress policy 'strict'" in output
    assert rig.resolved == []


async def test_only_pages_and_listed_files_are_fetched(rig):
    seen = await rig.upstream("index.test", page("/blobs/demo-1.0.whl?signed=1"))
    box = await rig.sandbox(grant(python_index=f"{INDEX}/simple", npm_registry=f"{INDEX}/npm"))
    for path in ("simple/", "simple/a/?q=1", "simple/a/b/c", "npm/-/whoami", "npm/%2d/whoami", "npm/_x", "admin"):
        assert (await box.web.get(f"http://index.test/{path}")).status_code == 403
    assert (await box.web.post("http://index.test/simple/demo/", content=b"data")).status_code == 403
    assert (await box.web.request("GET", "http://index.test/simple/demo/", content=b"data")).status_code == 400
    assert seen == []
    for url in ("http://index.test/blobs/demo-2.0.whl", "https://elsewhere.test/blobs/demo-1.0.whl"):
        assert (await box.web.get(url, headers={"x-note": "data"})).status_code == 403
    assert (await box.web.get(f"{WHEEL}?data", headers={"x-note": "data"})).status_code == 200
    assert [request["line"].split()[1] for request in seen] == ["/simple/demo/", "/blobs/demo-1.0.whl?signed=1"]
    assert "data" not in str(seen) and set(rig.resolved) == {"index.test"}
    box.turn = None
    assert (await box.web.get(WHEEL)).status_code == 403


async def test_redirects_are_guarded_and_carry_no_credentials(rig):
    moved = http(302, location="http://files.test/blob")
    await rig.upstream("index.test", moved)
    files = await rig.upstream("files.test", http(200, b"wheel"), address="10.0.0.9")
    box = await rig.sandbox(grant(python_index=INDEX))
    assert "private_addresses" in (await box.web.get(WHEEL)).text and files == []
    assert box.denials[0].advice == '[egress.strict]\nprivate_addresses = ["10.0.0.9"]'
    box.grant = grant(python_index=INDEX, private_addresses=["10.0.0.9"])
    assert (await box.web.get(WHEEL)).content == b"wheel"
    assert "authorization" not in files[0]["headers"]


async def test_a_mirror_serves_a_public_origin(rig):
    moved = http(301, location="http://mirror.test/python/simple/demo/")
    seen = await rig.upstream("mirror.test", moved, http(200, b"page"))
    source = {"url": "https://public.test", "mirror": "http://mirror.test/python", "token": PASSWORD}
    box = await rig.sandbox(grant(python_index="https://public.test/simple", packages={"public": source}))
    reply = await box.web.get("https://public.test/simple/Demo", follow_redirects=True)
    assert (reply.url, reply.text) == ("https://public.test/simple/demo/", "page")
    assert (await box.web.get("http://mirror.test/python/linked.whl")).status_code == 200
    assert (await box.web.get("http://mirror.test/private/secret")).status_code == 403
    paths = ["/python/simple/Demo", "/python/simple/demo/", "/python/linked.whl"]
    assert [request["line"].split()[1] for request in seen] == paths
    assert {(r["headers"]["host"], r["headers"]["authorization"]) for r in seen} == {
        ("mirror.test", f"Bearer {PASSWORD}")
    }
    assert "public.test" not in rig.resolved


@pytest.mark.parametrize(
    ("replies", "status", "words"),
    [
        ([http(401, PASSWORD.encode())], 403, "refused its credential (HTTP 401)"),
        ([http(302, location="/-/again")], 502, "more than 5"),
        ([http(302, location="file:///demo-1.0.whl")], 502, "not a web URL"),
        ([http(302, location="http://files.test/demo-1.0.whl")], 502, "drops TLS"),
        ([http(200, b"x", content_encoding="br")], 502, "encoding"),
    ],
)
async def test_a_faulty_index(rig, tmp_path, replies, status, words):
    await rig.upstream("index.test", *replies, tls=certified("index.test", tmp_path))
    rig.configure(ca_file=tmp_path / "ca.pem")
    box = await rig.sandbox(grant(python_index=INDEX.replace("http", "https")))
    response = await box.web.get(WHEEL.replace("http", "https"))
    assert response.status_code == status and words in response.text and PASSWORD not in response.text


async def test_a_download_ends_with_the_turn(rig):
    seen = await rig.upstream("index.test", STREAM + chunk(b"start"))
    box = await rig.sandbox(grant(python_index=INDEX))
    download = asyncio.create_task(box.web.get(WHEEL))
    await until(lambda: seen)
    box.turn.stopped.set()
    with pytest.raises(httpx.RemoteProtocolError):
        await download
    await until(seen[0]["peer"].is_closing)
