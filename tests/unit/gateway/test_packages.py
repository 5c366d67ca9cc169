import asyncio
import base64
import json
import shutil
import sys
from pathlib import Path

import httpx
import pytest

from orchestrator.gateway.interface import Decision
from tests.support.upstreams import npm_registry, python_index
from tests.unit.gateway.rig import STREAM, certified, chunk, grant, http, run, until

pytestmark = pytest.mark.anyio
PASSWORD = "planted-index-password"
BASIC = "Basic " + base64.b64encode(f"me:{PASSWORD}".encode()).decode()
INDEX = f"http://me:{PASSWORD}@index.test"
PIP = (sys.executable, "-m", "pip", "install", "--target", "site", "--retries", "0")
UV = str(Path(sys.executable).with_name("uv"))
WHEEL = "/pypi/files/demo/demo-1.0.whl"


def page(link):
    return http(200, f'<a href="{link}">demo</a>'.encode())


@pytest.mark.parametrize("html", [False, True])
async def test_pip_and_uv_install_with_files_on_another_host(rig, tmp_path, html):
    index = rig.enter_context(python_index(html=html, files_at="http://files.test", authorization=BASIC))
    files = rig.enter_context(python_index())
    rig.host("index.test", index.port, "10.0.0.5")
    rig.host("files.test", files.port)
    box = await rig.sandbox(grant(python_index=f"{INDEX}/simple/"))
    code, output = await run(box, tmp_path, *PIP, "Demo_Tool")
    assert code == 0 and (tmp_path / "site/demo_tool.py").exists(), output
    code, output = await run(box, tmp_path, UV, "tool", "run", "--python", sys.executable, "demo-tool")
    assert "hello from demo-tool" in output
    assert files.requests and not any("authorization" in headers for _, _, headers in files.requests)
    assert Decision("package", "pypi:demo-tool", True) in box.decisions and box.denials == []


async def test_npm_installs_and_runs_but_cannot_publish(rig, tmp_path):
    packages = {"demo-tool": "console.log('hello')", "@scope/lib": ""}
    registry = rig.enter_context(npm_registry(packages, authorization=BASIC))
    rig.host("index.test", registry.port)
    box = await rig.sandbox(grant(npm_registry=INDEX))
    (tmp_path / "package.json").write_text(json.dumps({"name": "mine", "version": "1.0.0"}))
    assert await run(box, tmp_path, "npx", "--yes", "demo-tool") == (0, "hello\n")
    code, output = await run(box, tmp_path, "npm", "install", "@scope/lib")
    assert code == 0, output
    assert "index.test" not in (tmp_path / "package-lock.json").read_text()

    rig.configure()  # A lock file outlives the gateway that it was made through.
    shutil.rmtree(tmp_path / "node_modules")
    code, output = await run(box, tmp_path, "npm", "ci", "--cache", "empty")
    assert code == 0 and (tmp_path / "node_modules/@scope/lib/index.js").exists(), output

    code, output = await run(box, tmp_path, "npm", "publish", f"--//127.0.0.1:{box.port}/npm/:_authToken=made-up")
    assert code != 0 and "read-only" in output
    assert {method for method, _, _ in registry.requests} == {"GET"}


async def test_the_tools_show_why_the_empty_policy_stops_them(rig, tmp_path):
    box = await rig.sandbox()
    pip = (*PIP, "--retries", "1", "--index-url", "https://index.test/simple", "demo")
    for command in (pip, ("npm", "install", "--registry", "https://index.test", "demo")):
        code, output = await run(box, tmp_path, *command)
        assert code != 0 and "index.test is not in hosts of the egress policy 'strict'" in output
    assert "has no python_index" in (await box.http.get("/pypi/simple/demo/")).reason_phrase
    assert rig.resolved == []


async def test_only_pages_and_listed_files_are_fetched(rig):
    seen = await rig.upstream("index.test", page("/demo-1.0.whl"))
    box = await rig.sandbox(grant(python_index=f"{INDEX}/simple", npm_registry=INDEX))
    for path in (
        "pypi/simple/",
        "pypi/simple/a/?q=1",
        "pypi/simple/%2e%2e/",
        "npm/-/whoami",
        "npm/a%2f..%2fb",
        "npm/_x",
    ):
        assert (await box.http.get(f"/{path}")).status_code == 404
    assert (await box.http.post("/pypi/simple/demo/", content=b"data")).status_code == 405
    assert (await box.http.request("GET", "/pypi/simple/demo/", content=b"data")).status_code == 400
    assert seen == []
    assert (await box.http.get("/pypi/files/demo/other.whl", headers={"x-note": "data"})).status_code == 404
    assert [request["line"] for request in seen] == ["GET /simple/demo/ HTTP/1.1"] and "data" not in str(seen)
    box.turn = None
    assert (await box.http.get(WHEEL)).status_code == 403


async def test_redirects_are_guarded_and_carry_no_credentials(rig):
    await rig.upstream("index.test", page("/demo-1.0.whl"), http(302, location="http://files.test/blob"))
    files = await rig.upstream("files.test", http(200, b"wheel"), address="10.0.0.9")
    box = await rig.sandbox(grant(python_index=INDEX))
    assert "private_addresses" in (await box.http.get(WHEEL)).text and files == []
    await rig.upstream("index.test", page("/demo-1.0.whl"), http(302, location="http://files.test/blob"))
    rig.configure()
    box.grant = grant(python_index=INDEX, private_addresses=["10.0.0.9"])
    assert (await box.http.get(WHEEL)).content == b"wheel"
    assert "authorization" not in files[0]["headers"]


@pytest.mark.parametrize(
    ("replies", "words"),
    [
        ([http(401, PASSWORD.encode())], "HTTP 401"),
        ([http(302, location="/again")], "more than 5"),
        ([page("file:///demo-1.0.whl")], "not a web URL"),
        ([page("http://files.test/demo-1.0.whl")], "drops TLS"),
        ([http(200, b"{broken")], "no valid page"),
    ],
)
async def test_a_faulty_index(rig, tmp_path, replies, words):
    await rig.upstream("index.test", *replies, tls=certified("index.test", tmp_path))
    rig.configure(ca_file=tmp_path / "ca.pem")
    box = await rig.sandbox(grant(python_index=INDEX.replace("http", "https")))
    response = await box.http.get(WHEEL)
    assert response.status_code == 502 and words in response.text and PASSWORD not in response.text


async def test_a_download_ends_with_the_turn(rig):
    seen = await rig.upstream("index.test", page("/demo-1.0.whl"), STREAM + chunk(b"start"))
    box = await rig.sandbox(grant(python_index=INDEX))
    download = asyncio.create_task(box.http.get(WHEEL))
    await until(lambda: len(seen) == 2)
    box.turn.stopped.set()
    with pytest.raises(httpx.RemoteProtocolError):
        await download
    await until(seen[1]["peer"].is_closing)
