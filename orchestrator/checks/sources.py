"""Made-up places to install from, on loopback: a Python index, an npm registry and a git remote."""

import base64
import hashlib
import io
import json
import tarfile
import threading
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

# The sandbox knows them by these names and over TLS, as it would a company's. Nothing resolves them.
HOST = "sources.test"
ORIGIN = f"https://{HOST}"
BRANCH = "tiny-branch"
# Each has a command of its name, which prints the name and "-ran".
PYTHON_PACKAGES = ("tiny_pip", "tiny_uv")
NODE_PACKAGES = ("tiny-npm", "tiny-pnpm", "tiny-yarn")


def wheel_url(name: str) -> str:
    return f"{ORIGIN}/simple/files/{name}-1.0-py3-none-any.whl"


def tarball_url(name: str) -> str:
    return f"{ORIGIN}/npm/{name}/-/{name}-1.0.0.tgz"


def wheel(name: str) -> bytes:
    info = f"{name}-1.0.dist-info"
    files = {
        f"{name}.py": f"def main():\n    print('{name}-ran')\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nGenerator: fumehood\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in (*files, f"{info}/RECORD"))
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, text in files.items():
            archive.writestr(zipfile.ZipInfo(path), text)
    return buffer.getvalue()


def _tarball(manifest: dict[str, Any]) -> bytes:
    program = f"#!/usr/bin/env node\nconsole.log('{manifest['name']}-ran')\n"
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for path, text in {"package.json": json.dumps(manifest), "index.js": program}.items():
            entry = tarfile.TarInfo(f"package/{path}")
            entry.size, entry.mode = len(text), 0o755
            archive.addfile(entry, io.BytesIO(text.encode()))
    return buffer.getvalue()


def _pages() -> dict[str, tuple[str, bytes]]:
    """From a path to its media type and content."""
    pages = {"/team/app.git/info/refs": ("text/plain", f"{'1' * 40}\trefs/heads/{BRANCH}\n".encode())}
    for name in PYTHON_PACKAGES:
        url, data = wheel_url(name), wheel(name)
        link = f'<a href="{url}#sha256={hashlib.sha256(data).hexdigest()}">{url.rpartition("/")[2]}</a>'
        pages[f"/simple/{name.replace('_', '-')}/"] = ("text/html", link.encode())
        pages[url.removeprefix(ORIGIN)] = ("application/octet-stream", data)
    for name in NODE_PACKAGES:
        manifest = {"name": name, "version": "1.0.0", "bin": {name: "index.js"}}
        url, data = tarball_url(name), _tarball(manifest)
        dist = {"tarball": url, "integrity": f"sha512-{base64.b64encode(hashlib.sha512(data).digest()).decode()}"}
        page = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": manifest | {"dist": dist}}}
        page["time"] = {"1.0.0": "2020-01-01T00:00:00.000Z"}
        pages[f"/npm/{name}"] = ("application/json", json.dumps(page).encode())
        pages[url.removeprefix(ORIGIN)] = ("application/octet-stream", data)
    return pages


@contextmanager
def serving() -> Iterator[dict[str, Any]]:
    """Yields the keys of an egress policy that leads to them."""
    pages = _pages()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            media_type, content = pages.get(self.path.partition("?")[0], ("text/plain", b""))
            self.send_response(200 if content else 404)
            self.send_header("content-type", media_type)
            self.send_header("content-length", str(len(content)))
            self.end_headers()
            self.wfile.write(content if self.command == "GET" else b"")

        def do_HEAD(self) -> None:
            self.do_GET()

        def log_message(self, format: str, *args: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()

        def mirrored(path: str) -> dict[str, str]:
            return {"url": f"{ORIGIN}/{path}", "mirror": f"http://127.0.0.1:{server.server_port}/{path}"}

        try:
            yield {
                "python_index": f"{ORIGIN}/simple",
                "npm_registry": f"{ORIGIN}/npm",
                "packages": {"python": mirrored("simple"), "npm": mirrored("npm")},
                "git": {"app": mirrored("team/app.git")},
            }
        finally:
            server.shutdown()
