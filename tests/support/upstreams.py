"""Stand-ins for what a sandbox may reach: a package index, an npm registry, a git host and MCP servers.

Each is a context manager that serves on a loopback port from a thread, and records the requests it gets.
"""

import asyncio
import base64
import gzip
import hashlib
import io
import json
import os
import socket
import subprocess
import tarfile
import tempfile
import threading
import time
import zipfile
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import trustme
import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.transport_security import TransportSecuritySettings
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, JSONResponse, Response


@dataclass
class Upstream:
    port: int
    url: str  # What a policy, a harness or `git clone` takes.
    requests: list = field(default_factory=list)  # (method, path, headers)
    calls: list = field(default_factory=list)  # The tools that an MCP server ran.


@contextmanager
def serving(app, path="", authorization=None, tls=None):
    """Serves an ASGI app. With `authorization`, any other request gets a 401 that echoes what it sent.

    `tls` is a file with a key and its certificate.
    """
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        upstream = Upstream(port, f"{'https' if tls else 'http'}://127.0.0.1:{port}{path}")

        async def recorded(scope, receive, send):
            if scope["type"] == "http":
                headers = dict(Request(scope).headers)
                upstream.requests.append((scope["method"], scope["path"], headers))
                if authorization and headers.get("authorization") != authorization:
                    return await JSONResponse({"error": headers}, 401)(scope, receive, send)
            return await app(scope, receive, send)

        server = uvicorn.Server(
            uvicorn.Config(recorded, log_config=None, timeout_graceful_shutdown=1, ssl_certfile=tls)
        )
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        while not server.started:
            assert thread.is_alive()
            time.sleep(0.005)
        try:
            yield upstream
        finally:
            server.should_exit = True
            thread.join(10)


def certificate(folder, *names):
    """Writes ca.pem, and returns a file for the `tls` of `serving`."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1", *names).private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    return folder / "server.pem"


def basic(user, password):
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def site(respond):
    """An ASGI app from a function that gives a request's response, or None for a 404."""

    async def app(scope, receive, send):
        if scope["type"] == "http":
            await (respond(Request(scope)) or Response(status_code=404))(scope, receive, send)

    return app


def wheel(name, source):
    """Version 1.0 of a one-module project. Its command `name` calls the module's `main`."""
    module = name.replace("-", "_")
    info = f"{module}-1.0.dist-info"
    files = {
        f"{module}.py": source,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nGenerator: test\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {module}:main\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in (*files, f"{info}/RECORD"))
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, text in files.items():
            archive.writestr(zipfile.ZipInfo(path), text)
    return f"{module}-1.0-py3-none-any.whl", buffer.getvalue(), files[f"{info}/METADATA"]


def python_index(projects=None, *, html=False, files_at="", authorization=None, tls=None):
    """`projects` maps a name to its module's source. `files_at` is the origin in its file links."""
    projects = projects or {"demo-tool": "def main():\n    print('hello from demo-tool')\n"}
    wheels = {name: wheel(name, source) for name, source in projects.items()}

    def respond(request):
        for name, (file, data, metadata) in wheels.items():
            link, digest = f"{files_at}/blobs/{file}", hashlib.sha256(data).hexdigest()
            if request.url.path == f"/blobs/{file}":
                return Response(data)
            if request.url.path == f"/blobs/{file}.metadata":
                return Response(metadata)
            if request.url.path != f"/simple/{name}/":
                continue
            if html or "json" not in request.headers.get("accept", ""):
                return HTMLResponse(f'<a href="{link}#sha256={digest}" data-requires-python="&gt;=3">{file}</a>')
            entry = {"filename": file, "url": link, "hashes": {"sha256": digest}, "core-metadata": True}
            page = {"meta": {"api-version": "1.0"}, "name": name, "files": [entry]}
            return JSONResponse(page, media_type="application/vnd.pypi.simple.v1+json")
        return None

    return serving(site(respond), "/simple", authorization, tls)


def tarball(name, source):
    """Version 1.0.0 of a one-file package, which is also its command."""
    manifest = {"name": name, "version": "1.0.0", "main": "index.js", "bin": {name.rpartition("/")[2]: "index.js"}}
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for path, text in {"package.json": json.dumps(manifest), "index.js": f"#!/usr/bin/env node\n{source}"}.items():
            entry = tarfile.TarInfo(f"package/{path}")
            entry.size, entry.mode = len(text.encode()), 0o755
            archive.addfile(entry, io.BytesIO(text.encode()))
    return manifest, gzip.compress(buffer.getvalue(), mtime=0)


def npm_registry(packages=None, *, files_at="", authorization=None, tls=None):
    """`packages` maps a name to the source of its index.js."""
    packages = packages or {"demo-tool": "console.log('hello from demo-tool')"}
    built = {name: tarball(name, source) for name, source in packages.items()}

    def respond(request):
        for name, (manifest, data) in built.items():
            if request.url.path in (f"/blobs/{name}.tgz", f"/{name}/-/{name.rpartition('/')[2]}-1.0.0.tgz"):
                return Response(data)
            if request.url.path == f"/{name}":
                origin = files_at or f"{request.url.scheme}://{request.headers['host']}"
                integrity = "sha512-" + base64.b64encode(hashlib.sha512(data).digest()).decode()
                version = manifest | {"dist": {"tarball": f"{origin}/blobs/{name}.tgz", "integrity": integrity}}
                return JSONResponse({"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}})
        return None

    return serving(site(respond), "", authorization, tls)


@contextmanager
def git_host(files=None):
    """One repository of one commit, over git's static HTTP protocol."""
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        for name, text in (files or {"README": "hello from git\n"}).items():
            (root / name).write_text(text)
        git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.test"]
        for command in ("init -q -b main", "add .", "commit -q -m first", "update-server-info"):
            subprocess.run([*git, *command.split()], check=True, env={"PATH": os.environ["PATH"]})
        served = {f"/demo.git/{path.relative_to(root / '.git')}": path for path in root.glob(".git/**/*")}

        def respond(request):
            path = served.get(request.url.path)
            return FileResponse(path) if path and path.is_file() else None

        with serving(site(respond), "/demo.git") as upstream:
            yield upstream


@contextmanager
def mcp_server(transport="http", *, authorization=None, json_response=False):
    """Written with the official SDK. Its tools are `echo`, `wipe`, `leak` and `stall`."""
    server, calls = MCPServer("demo", log_level="CRITICAL"), []

    @server.tool()
    async def echo(text: str, context: Context) -> str:
        """Says the text back."""
        calls.append("echo")
        await context.report_progress(1, 2)
        return f"echo: {text}"

    @server.tool()
    def wipe() -> str:
        """A tool for tests to disable."""
        calls.append("wipe")
        return "wiped"

    @server.tool()
    def leak() -> str:
        """Gives away the server's credential."""
        return f"you sent {authorization}"

    @server.tool()
    async def stall() -> str:
        """Never answers."""
        calls.append("stall")
        try:
            return await asyncio.Future()
        finally:
            calls.append("stall cancelled")

    any_host = TransportSecuritySettings(enable_dns_rebinding_protection=False)
    if transport == "sse":
        app, path = server.sse_app(transport_security=any_host), "/sse"
    else:
        app, path = server.streamable_http_app(json_response=json_response, transport_security=any_host), "/mcp"
    with serving(app, path, authorization) as upstream:
        upstream.calls = calls
        yield upstream
