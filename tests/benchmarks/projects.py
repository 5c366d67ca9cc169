"""A made-up project of ordinary size, with its git server and its package sources, over TLS on loopback."""

import base64
import hashlib
import io
import json
import random
import tarfile
import zipfile
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

from starlette.responses import Response, StreamingResponse

from tests.support import upstreams
from tests.support.forge import checkout, forge, git, publish, write

FILES, COMMITS, WHEELS, NPM_PACKAGES = 2000, 300, 40, 300
PASSWORD = "made-up-benchmark-password"
GIB = 1 << 30


def source_text(rng, words, size):
    return "\n".join(" ".join(rng.choices(words, k=8)) for _ in range(size // 60))


def _wheel(name, files):
    file, data, _ = upstreams.wheel(name, "")
    with zipfile.ZipFile(buffer := io.BytesIO(data), "a", zipfile.ZIP_DEFLATED) as archive:
        for path, text in files.items():
            archive.writestr(f"{name}_files/{path}", text)
    return file, buffer.getvalue()


def _tarball(name, files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for path, text in (files | {"package.json": json.dumps({"name": name, "version": "1.0.0"})}).items():
            member = tarfile.TarInfo(f"package/{path}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


def _packages(url, text):
    """By path. Every reply is made ahead, so that a slow origin does not hide the gateway's time."""
    pages = {}
    for name in (f"py{number}" for number in range(WHEELS)):
        file, data = _wheel(name, {f"m{number}.py": text(20_000) for number in range(60)})
        link = f'<a href="{url}/simple/{name}/{file}#sha256={hashlib.sha256(data).hexdigest()}">{file}</a>'
        pages |= {f"/simple/{name}/": Response(link, media_type="text/html"), f"/simple/{name}/{file}": Response(data)}
    for name in (f"js{number}" for number in range(NPM_PACKAGES)):
        data, path = (
            _tarball(name, {f"m{number}.js": text(6000) for number in range(15)}),
            f"/npm/{name}/-/{name}-1.0.0.tgz",
        )
        dist = {
            "tarball": url + path,
            "integrity": "sha512-" + base64.b64encode(hashlib.sha512(data).digest()).decode(),
        }
        page = {
            "name": name,
            "dist-tags": {"latest": "1.0.0"},
            "versions": {"1.0.0": {"version": "1.0.0", "dist": dist}},
        }
        pages |= {f"/npm/{name}": Response(json.dumps(page), media_type="application/json"), path: Response(data)}
    return pages


@contextmanager
def project(folder):
    rng, pages = random.Random(1), {}
    words = [rng.randbytes(rng.randint(1, 5)).hex() for _ in range(3000)]

    def text(size):
        return source_text(rng, words, size)

    async def large():
        for _ in range(GIB >> 20):
            yield bytes(1 << 20)

    def respond(request):
        return StreamingResponse(large()) if request.url.path == "/simple/large/file" else pages.get(request.url.path)

    manifests = {
        "pyproject.toml": f'[project]\nname = "app"\nversion = "1"\ndependencies = {[f"py{n}" for n in range(WHEELS)]}',
        "package.json": json.dumps({"dependencies": {f"js{number}": "1" for number in range(NPM_PACKAGES)}}),
    }
    source = checkout(folder / "source", manifests | {f"src/{n % 50}/{n}.txt": text(10_000) for n in range(FILES)})
    for _ in range(COMMITS):
        write(source, {f"src/{n % 50}/{n}.txt": text(10_000) for n in rng.sample(range(FILES), 5)})
        git(source, "commit", "-qam", "more")
    git(publish(source, folder / "forge", "app.git"), "gc", "-q")
    tls, login = upstreams.certificate(folder), upstreams.basic("bot", PASSWORD)
    with ExitStack() as stack:
        remote = stack.enter_context(forge(folder / "forge", login, tls))
        sources = stack.enter_context(upstreams.serving(upstreams.site(respond), "", login, tls))
        pages |= _packages(sources.url, text)
        yield SimpleNamespace(git=f"{remote.url}/app.git", sources=sources.url, authority=folder / "ca.pem")
