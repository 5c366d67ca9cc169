"""A git server: git's own smart HTTP backend, and an LFS server that keeps its objects on another origin."""

import asyncio
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from tests.support.upstreams import serving

STORAGE_TOKEN = "made-up-storage-token"
ENVIRONMENT = {
    "PATH": os.environ["PATH"],
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    **{f"GIT_{role}_{key}": "test@example.test" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")},
}


def git(folder, *arguments, **options):
    done = subprocess.run(["git", "-C", folder, *arguments], env=ENVIRONMENT, capture_output=True, **options)
    assert done.returncode == 0, done.stderr
    return os.fsdecode(done.stdout).strip()


def write(folder, files):
    for name, content in files.items():
        (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def checkout(folder, files):
    """A repository of one commit, on the branch main."""
    folder.mkdir(parents=True, exist_ok=True)
    write(folder, files)
    git(folder, "init", "-q", "-b", "main")
    git(folder, "add", "--force", ".")
    git(folder, "commit", "-q", "--allow-empty", "-m", "first")
    return folder


def publish(source, root, name):
    git(source, "clone", "-q", "--bare", ".", root / name)
    return root / name


def _backend(root, request, body):
    variables = {
        "GIT_PROJECT_ROOT": str(root),
        "GIT_HTTP_EXPORT_ALL": "1",
        "REMOTE_USER": "someone",
        "REQUEST_METHOD": request.method,
        "PATH_INFO": request.url.path,
        "QUERY_STRING": request.url.query,
        "CONTENT_TYPE": request.headers.get("content-type", ""),
        "HTTP_CONTENT_ENCODING": request.headers.get("content-encoding", ""),
        "GIT_PROTOCOL": request.headers.get("git-protocol", ""),
    }
    printed = subprocess.run(
        ["git", "http-backend"], env=ENVIRONMENT | variables, input=body, capture_output=True
    ).stdout
    head, _, content = printed.partition(b"\r\n\r\n")
    headers = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
    return Response(content, int(headers.pop("Status", "200")[:3]), headers)


def _app(respond):
    async def app(scope, receive, send):
        if scope["type"] == "http":
            await (await respond(Request(scope, receive)))(scope, receive, send)

    return app


@contextmanager
def forge(root, authorization=None, tls=None):
    """Serves the bare repositories under `root`. `objects` holds what LFS has stored."""
    objects = {}

    async def store(request):
        name = request.url.path.lstrip("/")
        if request.method == "PUT":
            objects[name] = await request.body()
        return Response(objects[name] if request.method == "GET" else b"")

    async def respond(request):
        if request.url.path.endswith("/info/lfs/objects/batch"):
            batch = await request.json()
            header = {"Authorization": f"Bearer {STORAGE_TOKEN}"}
            for each in batch["objects"]:
                each["actions"] = {batch["operation"]: {"href": f"{storage.url}/{each['oid']}", "header": header}}
            return JSONResponse({"objects": batch["objects"]}, media_type="application/vnd.git-lfs+json")
        return await asyncio.to_thread(_backend, root, request, await request.body())

    with (
        serving(_app(store), "", f"Bearer {STORAGE_TOKEN}", tls) as storage,
        serving(_app(respond), "", authorization, tls) as upstream,
    ):
        upstream.objects, upstream.storage = objects, storage
        yield upstream
