import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from orchestrator.console import ASSETS, PAGES
from tests.support.client import ok, refusal, session_of

BROWSER = "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8"
ROOT = Path(__file__).parents[2]


def test_the_page_and_its_assets_need_no_key_and_run_only_by_nonce(server, client):
    del client.headers["authorization"]
    first, second = client.get("/"), client.get("/")
    policy = first.headers["content-security-policy"]
    [nonce] = re.findall(r"script-src 'nonce-(\w+)';", policy)
    assert f'nonce="{nonce}"' in first.text
    assert nonce not in second.text
    assert {"default-src 'none'", "frame-ancestors 'none'", "img-src 'self' blob:"} <= set(policy.split("; "))
    for name, content in ASSETS.items():
        assert client.get(f"/console/{name}").content == content
    refusal(client.get("/console/..%2F__init__.py"), 404, "fumehood_not_found")


def test_a_share_link_is_a_page_only_for_those_who_prefer_one(client):
    link = ok(client.post(f"/v1/sessions/{session_of(client.run('say hi'))}/share"))["url"]
    for_json = ("", "*/*", "application/json, text/html", "text/html;q=0", "text/html;q=0.5, */*", ";q=,")
    for accept, expected in (dict.fromkeys(for_json, "application/json") | {BROWSER: "text/html"}).items():
        reply = client.get(link, headers={"accept": accept})
        assert reply.headers["content-type"].startswith(expected), accept
        assert reply.headers["vary"] == "accept"


@pytest.mark.slow
def test_the_wheel_holds_the_console(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    wanted = [*(f"console/{name}" for name in PAGES), *(f"console/assets/{name}" for name in ASSETS)]
    assert {f"orchestrator/{name}" for name in wanted} <= set(zipfile.ZipFile(*tmp_path.glob("*.whl")).namelist())
