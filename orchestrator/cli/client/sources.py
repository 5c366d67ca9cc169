"""A stranger's package, from a folder, an archive or a git remote. Nothing of it is unpacked on the disk, or run."""

import bz2
import gzip
import hashlib
import io
import lzma
import os
import posixpath
import re
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

from orchestrator.cli.client.git import GitFailed, bounded_git
from orchestrator.cli.terminal import Failure, complain, one_line
from orchestrator.plugins import Bundle
from orchestrator.plugins.published import Remote, Tree, is_litter
from orchestrator.protocol.repository import ssh_remote

MAX_BYTES = 256 << 20
MAX_ENTRIES = 100_000
_MAX_LINKS = 40
_ARCHIVE_ENDING = re.compile(r"\.(zip|skill|plugin|tar|tgz|tar\.(gz|bz2|xz))$", re.IGNORECASE)
_LAYOUT_FOLDERS = ("skills", "commands", ".claude-plugin", ".claude", ".agents")
_URL = re.compile(r"(?i)(https?|ssh|git|file)://(?:([^/]*)@)?((?:\[[\w:.]+\]|[\w.-]*)(?::\d+)?)(/[^?]*)?")
_COMPRESSIONS: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, ValueError, RuntimeError)
_GIT_SETTINGS = (
    *("-c", f"core.hooksPath={os.devnull}"),
    *("-c", "fetch.unpackLimit=1"),  # One pack, so that the limit on a file bounds the download.
    *("-c", "maintenance.auto=false"),
    *("-c", "http.lowSpeedLimit=1"),
    *("-c", "http.lowSpeedTime=120"),
)
_LINK = "Left out: it is a link to something outside the package, or to nothing."
_SPECIAL = "Left out: it is neither a file nor a folder."


@dataclass(frozen=True)
class Source:
    tree: Tree
    record: dict[str, str]  # Where it came from, without credentials.


def open_source(given: str, ref: str | None) -> Source:
    path = Path(given).expanduser()
    if not os.path.lexists(path) and ("://" in given or ssh_remote(given.strip())):
        url, _, fragment = given.strip().partition("#")
        if fragment and ref:
            raise Failure("Give a ref either after # or in --ref.")
        if re.search(r"\.(zip|tgz|tar|tar\.\w+)$", url, re.IGNORECASE):
            raise Failure("A URL is taken for a git repository. Download the archive, and give its path.")
        return _of_remote(Remote(url, ref or fragment or None))
    if not given or not path.exists():
        raise Failure(one_line(f"{given} is not a folder, an archive or a git URL such as https://HOST/OWNER/NAME."))
    if ref:
        return _of_remote(Remote(f"file://{path.resolve()}", ref))
    return Source(_of_folder(path), {}) if path.is_dir() else _of_archive(path)


def open_listed(remote: Remote, marketplace: Source) -> Source:
    """A marketplace chooses this URL, so it may not lead to this machine's files, nor leave TLS or SSH."""
    scheme, place, shown = _parts(remote.url)
    own = _parts(marketplace.record["url"])[:2] if "url" in marketplace.record else None
    if scheme not in ("https", "ssh") and (scheme == "file" or (scheme, place) != own):
        raise Failure(one_line(f"Its source is {shown}, and a marketplace may name only https and ssh URLs."))
    return _of_remote(remote)


def wire_files(folder: Path) -> list[dict[str, str]]:
    return Bundle.of({path: read() for path, read in _of_folder(folder).files.items()}).to_wire()


class _Listing:
    """A source's entries as they are found. Links are followed among those, and never on the disk."""

    def __init__(self, label: str) -> None:
        self.files: dict[str, Callable[[], bytes]] = {}
        self.links: dict[str, str] = {}
        self.left_out: dict[str, str] = {}
        self._label = one_line(label)
        self._count = self._size = 0

    def count(self, size: int = 0) -> None:
        self._count, self._size = self._count + 1, self._size + size
        if self._count > MAX_ENTRIES or self._size > MAX_BYTES:
            raise Failure(f"{self._label} has more than {MAX_ENTRIES} entries or {MAX_BYTES} bytes.")

    def take(self, name: str, content: bytes, mode: int) -> None:
        """`mode` is as `stat` has it."""
        path = "/".join(part for part in name.split("/") if part not in ("", "."))
        if name.startswith("/") or ".." in path.split("/"):
            raise Failure(one_line(f"{self._label} holds the path {name}, which leads outside it."))
        if stat.S_ISDIR(mode) or is_litter(path) or posixpath.basename(path).startswith("._"):
            return
        if path in self.files or path in self.links:
            raise Failure(one_line(f"{self._label} holds {path} twice."))
        if stat.S_ISLNK(mode):
            self.links[path] = os.fsdecode(content[:4096])
        elif stat.S_ISREG(mode):
            self.files[path] = lambda: content
        else:
            self.left_out[path] = _SPECIAL

    def tree(self, name: str) -> Tree:
        files = dict(self.files)
        targets = {path: self._resolve(path) for path in self.links}
        files |= {path: self.files[target] for path, target in targets.items() if target in self.files}
        plain, left_out = Tree(name, files), dict(self.left_out)
        for path, target in targets.items():
            if path in files:
                continue
            if not target or path.startswith(f"{target}/") or not (below := plain.below(target)):
                left_out[path] = _LINK
                continue
            for inner, read in below.items():
                self.count(len(inner))
                files[f"{path}/{inner}"] = read
        return Tree(name, files, left_out)

    def _resolve(self, path: str) -> str | None:
        done: list[str] = []
        ahead, followed = path.split("/")[::-1], 0
        while ahead:
            if (part := ahead.pop()) == "..":
                if not done:
                    return None
                done.pop()
            elif (target := self.links.get("/".join([*done, part]))) is not None:
                if (followed := followed + 1) > _MAX_LINKS or target.startswith("/"):
                    return None
                ahead += target.split("/")[::-1]
            elif part not in ("", "."):
                done.append(part)
        return "/".join(done)


def _of_folder(folder: Path) -> Tree:
    root, listing = folder.resolve(), _Listing(str(folder))
    waiting = [""]
    while waiting:
        for entry in os.scandir(root / (below := waiting.pop())):
            listing.count()
            if is_litter(path := below + entry.name):
                continue
            if entry.is_symlink():
                listing.links[path] = os.path.relpath(os.path.realpath(entry), root / below)
            elif entry.is_dir():
                waiting.append(f"{path}/")
            else:
                listing.files[path] = partial(_read, folder / path)
    tree = listing.tree(root.name)
    # Its owner can mend a folder, so such a link is refused, if it is in the part that is installed.
    refused = {path: partial(_refuse_link, folder, path) for path in tree.left_out}
    return Tree(tree.name, tree.files | refused)


def _read(path: Path) -> bytes:
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        raise Failure(one_line(f"{path} is neither a folder nor a file of up to {MAX_BYTES} bytes."))
    return path.read_bytes()


def _refuse_link(folder: Path, path: str) -> bytes:
    # A package from elsewhere could link to the user's own files, and its agent would then read them.
    raise Failure(one_line(f"{folder / path} is a link to something not in {folder}. Copy it in, or remove it."))


def _of_archive(path: Path) -> Source:
    listing = _Listing(str(path))
    if not path.is_file():
        raise Failure(one_line(f"{path} is neither a folder nor a file."))
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
        file.seek(0)
        is_zip = file.read(2) == b"PK"
        file.seek(0)
        try:
            for name, content, mode in (_zip_members if is_zip else _tar_members)(file, listing):
                listing.take(name, content, mode)
        except (*_DAMAGE, OSError) as error:
            raise Failure(one_line(f"{path} cannot be read as a zip or tar archive: {error}.")) from None
    tree = listing.tree(_ARCHIVE_ENDING.sub("", path.name))
    tops = {each.partition("/")[0] for each in tree.files}
    if len(tops) == 1 and (top := tops.pop()) not in (*tree.files, *_LAYOUT_FOLDERS):
        tree = tree.under(top)
    return Source(tree, {"archive": path.name, "sha256": digest})


def _zip_members(file: IO[bytes], listing: _Listing) -> Iterator[tuple[str, bytes, int]]:
    with zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            listing.count(member.file_size)
            # The library inflates the other methods without a bound.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or member.flag_bits & 1:
                raise zipfile.BadZipFile("it is encrypted, or not compressed with deflate")
            name = member.filename.replace("\\", "/")  # As Windows tools write it.
            mode = stat.S_IFDIR if name.endswith("/") else stat.S_IFMT(member.external_attr >> 16) or stat.S_IFREG
            with archive.open(member) as content:
                yield name, content.read(member.file_size), mode


def _tar_members(file: IO[bytes], listing: _Listing) -> Iterator[tuple[str, bytes, int]]:
    start = file.read(6)
    file.seek(0)
    opener = next((opener for mark, opener in _COMPRESSIONS.items() if start.startswith(mark)), None)
    # Inflated first, since tarfile believes the size that a header claims for itself.
    if len(whole := (opener(file) if opener else file).read(MAX_BYTES + 1)) > MAX_BYTES:
        listing.count(len(whole))
    with tarfile.open(fileobj=io.BytesIO(whole), mode="r:") as archive:
        for member in archive:
            listing.count(max(member.size, 0))
            if member.issym() or member.islnk():
                up = "../" * posixpath.normpath(member.name).count("/") if member.islnk() else ""
                yield member.name, os.fsencode(up + member.linkname), stat.S_IFLNK
            elif member.isfile() and (content := archive.extractfile(member)):
                yield member.name, content.read(), stat.S_IFREG
            else:
                yield member.name, b"", stat.S_IFDIR if member.isdir() else stat.S_IFIFO


def _parts(url: str) -> tuple[str, str, str]:
    """Its scheme, its host and port, and the URL without credentials."""
    if url.isprintable() and not url.startswith("-"):
        if (found := _URL.fullmatch(url)) and not found[3].startswith("-"):
            scheme, user = found[1].lower(), (found[2] or "").partition(":")[0]
            login = f"{user}@" if user and scheme == "ssh" else ""
            return scheme, found[3].lower(), f"{scheme}://{login}{found[3]}{found[4] or ''}"
        if re.fullmatch(r"\w[\w.-]*@\w[\w.-]*:(?![-:])[^?]+", url):
            return "ssh", "", url
    raise Failure("A git URL looks like https://HOST/PATH, ssh://HOST/PATH or USER@HOST:PATH, with no query.")


def _of_remote(remote: Remote) -> Source:
    """Its objects go into an empty bare repository. With no checkout, no filter, attribute or submodule applies."""
    scheme, _, shown = _parts(remote.url)
    url = re.sub(r"^\w+(?=://)", scheme, remote.url)
    if (ref := (remote.ref or "HEAD").strip()) != "HEAD" and not re.fullmatch(r"\w[\w./+@-]*", ref):
        raise Failure(one_line(f"The ref {ref} should be a branch, a tag or a whole commit id."))
    complain(one_line(f"Fetching {shown}"))
    listing = _Listing(shown)
    with TemporaryDirectory(prefix="fumehood-") as scratch:
        variables = {"GIT_ALLOW_PROTOCOL": f"https:ssh:{scheme}", "GIT_DIR": scratch, "GIT_ALLOC_LIMIT": str(MAX_BYTES)}
        git = partial(bounded_git, Path(scratch), *_GIT_SETTINGS, most=MAX_BYTES, variables=variables)
        try:
            git("init", "--quiet", "--bare", "--template=")
            git("fetch", "--quiet", "--depth=1", "--no-tags", "--no-recurse-submodules", "--", url, f"{ref}:refs/got")
            commit = git("rev-parse", "--verify", "refs/got^{commit}").decode().strip()
            _take_commit(listing, git, commit)
        except GitFailed as failure:
            said = re.sub(r"(?<=://)[^/\s]*@", "", str(failure))
            raise Failure(f"{one_line(f'Cannot fetch {ref} of {shown}.')}\n{said}") from None
    name = re.split(r"[/:]", shown.rstrip("/").removesuffix(".git").rstrip("/"))[-1]
    return Source(listing.tree(name), {"url": shown, **({"ref": ref} if remote.ref else {}), "commit": commit})


def _take_commit(listing: _Listing, git: Callable[..., bytes], commit: str) -> None:
    blobs = []
    for line in git("ls-tree", "-r", "-t", "-l", "-z", commit).split(b"\0", MAX_ENTRIES + 1)[:-1]:
        facts, _, name = line.partition(b"\t")
        mode, kind, object_id, size = facts.split()
        listing.count(int(size) if size.isdigit() else 0)
        if kind == b"blob":
            blobs.append((os.fsdecode(name), object_id, int(size), int(mode, 8)))
        elif kind == b"commit":
            listing.left_out[os.fsdecode(name)] = "Left out: submodules are not fetched."
    contents = io.BytesIO(git("cat-file", "--batch", given=b"".join(blob[1] + b"\n" for blob in blobs)))
    for path, _, length, file_mode in blobs:
        contents.readline()
        listing.take(path, contents.read(length + 1)[:-1], file_mode)
