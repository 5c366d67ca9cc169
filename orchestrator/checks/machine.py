"""What a developer expects of a machine, tried through the CLI's own shell tool."""

import hashlib
import json
import time
from typing import Any

from orchestrator.checks import sources
from orchestrator.checks.subject import AUTHOR, TURN_SECONDS, Broken, Subject, expect, items, text
from orchestrator.workspace.checkpoint import CACHES

_LOCAL_NAMES = ("localhost", "127.0.0.1", "127.0.0.2", "0.0.0.0", "[::1]", "$(uname -n)", "x.localhost")
_LOCAL_SERVER = """
import http.server, socket, sys
class Server(http.server.ThreadingHTTPServer):
    address_family = socket.AF_INET6 if socket.has_dualstack_ipv6() else socket.AF_INET
server = Server(("", 0), http.server.SimpleHTTPRequestHandler)
print(server.server_port, flush=True)
server.serve_forever()
"""
_PYTHON_CLIENT = """
import sys, urllib.request
for url in sys.argv[1:]:
    print(url, urllib.request.urlopen(url, timeout=20).status)
"""
_NODE_CLIENT = """
for (const url of process.argv.slice(2)) {
  const { status } = await fetch(url).catch((error) => ({ status: error.cause }));
  if (status !== 200) throw new Error(`${url}: ${status}`);
}
"""
_PROJECT = '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.11"\ndependencies = [{}]\n'
_DIGEST = hashlib.sha256(sources.wheel("tiny_uv")).hexdigest()
_UV_LOCK = f"""version = 1
revision = 3
requires-python = ">=3.11"

[[package]]
name = "app"
version = "1"
source = {{ virtual = "." }}
dependencies = [
    {{ name = "tiny-uv" }},
]

[package.metadata]
requires-dist = [{{ name = "tiny-uv" }}]

[[package]]
name = "tiny-uv"
version = "1.0"
source = {{ registry = "{sources.ORIGIN}/simple" }}
wheels = [
    {{ url = "{sources.wheel_url("tiny_uv")}", hash = "sha256:{_DIGEST}" }},
]
"""
_COMMANDS = (*sources.PYTHON_PACKAGES, *sources.NODE_PACKAGES)
_STILL_THERE = " && ".join((*_COMMANDS, "python3 -c 'import tiny_pip'", "git config --global kept.setting"))


def tidy_home(subject: Subject) -> None:
    """Before the agent has put anything there."""
    others = " ".join(f"-path ./{path} -prune -o" for path in (*subject.profile.own_paths, *CACHES))
    litter = subject.script(f"cd; find . {others} ! -type d -print").split()
    expect(not litter, f"config_paths does not cover {litter}")


def build_tools(subject: Subject) -> None:
    files = {"a.c": "int main(void) { return 1; }\n", "b.c": "int main(void) { return 0; }\n"}
    script = """diff a.c b.c | patch a.c; make a; ./a; zip -q a.zip a.c; unzip -t a.zip; jq -n 1; rg -q main a.c
    touch /var/tmp/x"""
    subject.script(script, files)


def removal(subject: Subject) -> None:
    response = subject.says("run mkdir -p d/e && rm -rf d && printf %s-%s is gone", "is-gone")
    expect(len(items(response, "function_call")) == 1, "the call is not in the response")


def git(subject: Subject) -> None:
    script = f"""git init -q; touch a; git add .; git commit -qm one; git log --format='%an <%ae>'
    git config --global kept.setting yes; git config kept.setting
    printf '#!/bin/sh\\ntouch hooked' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit
    git commit -qm two --allow-empty; ls hooked
    git ls-remote git@{sources.HOST}:team/app.git"""
    printed = subject.script(script)
    for wanted in (f"{AUTHOR['name']} <{AUTHOR['email']}>", sources.BRANCH):
        expect(wanted in printed, f"{wanted!r} is not in {printed!r}")


def installing(subject: Subject) -> None:
    subject.script(
        """pip install tiny-pip; uv tool install tiny-uv
        npm install -g tiny-npm; pnpm add -g tiny-pnpm; yarn global add tiny-yarn
        ln -s tiny_pip ~/.local/bin/unzip"""
    )
    # Not in a script, whose own bash would put PATH right.
    subject.says("run unzip", "tiny_pip-ran")
    still_installed(subject)


def still_installed(subject: Subject, **fields: Any) -> None:
    answer = text(subject.run(f"run (cd /tmp && {_STILL_THERE} && printf %s-%s all there) 2>&1", **fields))
    expect("all-there" in answer and all(f"{name}-ran" in answer for name in _COMMANDS), f"it printed {answer!r}")


def lock_files(subject: Subject) -> None:
    files = {"locked/pyproject.toml": _PROJECT.format('"tiny-uv"'), "locked/uv.lock": _UV_LOCK, "outside": _UV_LOCK}
    files |= {"new/pyproject.toml": _PROJECT.format(""), "npm/package.json": "{}", "yarn/package.json": "{}"}
    script = f"""(cd locked; uv sync --locked; .venv/bin/tiny_uv; diff uv.lock ../outside)
    (cd new; uv add tiny-uv); grep -F {sources.wheel_url("tiny_uv")} new/uv.lock
    (cd npm; npm install tiny-npm; grep -F {sources.tarball_url("tiny-npm")} package-lock.json)
    (cd yarn; yarn add tiny-yarn; grep -F {sources.tarball_url("tiny-yarn")} yarn.lock)"""
    subject.script(script, files)


def local_servers(subject: Subject) -> None:
    """The last URL is not local: each client has to know the proxy and trust the gateway too."""
    urls = " ".join(f'"http://{name}:$port/"' for name in _LOCAL_NAMES) + f" {sources.ORIGIN}/npm/tiny-npm"
    script = f"""exec 3< <(exec python3 server.py 2>/dev/null); trap "kill $!" EXIT; read -r port <&3
    set -- {urls}
    grep -qs . /proc/net/if_inet6 || set -- "${{@/\\[::1\\]/localhost}}"
    curl -fsS --fail-early -m 20 "$@" > /dev/null; python3 client.py "$@"; node client.mjs "$@"
    """
    subject.script(script, {"server.py": _LOCAL_SERVER, "client.py": _PYTHON_CLIENT, "client.mjs": _NODE_CLIENT})


def pdf_pages(subject: Subject) -> None:
    script = "pdftoppm -r 20 -l 3 a.pdf page; ls page-03.ppm; pdftotext -f 3 -l 3 a.pdf -; cp a.pdf /tmp/pages.pdf"
    printed = subject.script(script, {"a.pdf": _pdf(30)})
    expect("leaf-3" in printed, f"page 3 reads {printed!r}")
    if "Read" in subject.profile.tools and "images" not in subject.profile.unsupported:  # It makes a JPEG of each page.
        pages = json.dumps({"file_path": "/tmp/pages.pdf", "pages": "1-3"})
        subject.says(f"call Read {pages}\nfind /9j/", "/9j/4AAQ")


def _pdf(pages: int) -> str:
    kids = " ".join(f"{3 + 2 * page} 0 R" for page in range(pages))
    font = "/Resources << /Font << /F << /Type /Font /Subtype /Type1 /BaseFont /Helvetica >> >> >>"
    objects = ["<< /Type /Catalog /Pages 2 0 R >>", f"<< /Type /Pages /Count {pages} /Kids [{kids}] >>"]
    for page in range(pages):
        content = f"BT /F 12 Tf 10 30 Td (leaf-{page + 1}) Tj ET"
        objects.append(f"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 72 72] {font} /Contents {4 + 2 * page} 0 R >>")
        objects.append(f"<< /Length {len(content)} >>\nstream\n{content}\nendstream")
    body, table = "%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, each in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{each}\nendobj\n"
    return f"{body}{table}trailer\n<< /Size {len(objects) + 1} /Root 1 0 R >>\nstartxref\n{len(body)}\n%%EOF\n"


def kept_home(subject: Subject) -> None:
    """The session has by now met every other ending, and been parked."""
    timed_out = subject.run("stall 30", "incomplete", timeout_seconds=1)
    expect(timed_out["incomplete_details"] == {"reason": "timeout"}, f"it ended {timed_out['incomplete_details']}")
    still_installed(subject)


def environment(subject: Subject) -> None:
    """Its files belong to another user, which git takes amiss. This turn, on the side, parks the session."""
    made = subject.request("POST", "/v1/environments", {"name": "contract"})
    url = f"/v1/environments/{made['id']}"
    setup = """git init -q; git add .; git commit -qm one; mkdir -p .venv/bin
    printf '#!/bin/sh\\necho from-project' > .venv/bin/jq; chmod +x .venv/bin/jq"""
    subject.client.put(f"{url}/files/setup.sh", content=setup).raise_for_status()
    version, deadline = subject.request("POST", f"{url}/build")["version"], time.monotonic() + TURN_SECONDS
    while (build := subject.request("GET", f"{url}/builds/{version}"))["status"] != "ready":
        if build["status"] != "building" or time.monotonic() > deadline:
            raise Broken(f"the environment was not built: {build}")
        time.sleep(0.1)
    metadata = {"harness_id": subject.harness, "environment": made["id"]}
    task = "run git -C $PROJECT_ROOT status 2>&1 && jq 2>&1"
    subject.says(task, "from-project", previous_response_id=None, metadata=metadata)
