"""A set of files as the protocol carries them, with paths that are safe to put under any folder."""

import base64
import bisect
import codecs
import io
import json
import re
from collections.abc import Iterable, Mapping
from types import MappingProxyType

from orchestrator.plugins.documents import Fault, Json, quote
from orchestrator.protocol import parsing
from orchestrator.protocol.errors import UhpError

MAX_PATH_BYTES = 1024
MAX_NAME_BYTES = 255
UNSAFE_CHARACTER = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
PROGRAM_MARKS = (b"#!", b"\x7fELF")


class Bundle:
    """Immutable. It remembers which files came as base64, because each must go back in the field it came in."""

    def __init__(self, contents: Mapping[str, bytes], base64_paths: Iterable[str] = ()) -> None:
        """Trusts its paths: a client's files go through `from_wire`."""
        self._contents = dict(sorted(contents.items()))
        self._base64_paths = frozenset(base64_paths)

    @classmethod
    def from_wire(cls, files: object, *, max_bytes: int, max_files: int, param: str, code: str) -> "Bundle":
        def refusal(path: str, reason: str) -> UhpError:
            return UhpError(code, reason, param=param, detail={"path": path, "reason": reason}, status=422)

        def too_large(excess: str) -> UhpError:
            limits = {"max_bytes": max_bytes, "max_files": max_files}
            return UhpError("file_too_large", f"The package has more than {excess}.", param=param, detail=limits)

        if not isinstance(files, list):
            raise refusal("", "The files must be an array of objects.")
        if len(files) > max_files:
            raise too_large(f"{max_files} files (limits.package_files)")
        contents: dict[str, bytes] = {}
        size = 0
        for index, file in enumerate(files):
            if not isinstance(file, dict) or not isinstance(path := file.get("path"), str):
                raise refusal("", f"File {index} is not an object with a string path.")
            try:
                check_path(path)
                if path in contents:
                    raise Fault("is listed twice")
                contents[path] = _content(file)
            except Fault as fault:
                printable = path[:MAX_PATH_BYTES].encode(errors="replace").decode()
                raise refusal(printable, f"The file {quote(path)} {fault}.") from fault
            size += len(contents[path])
            if size > max_bytes:
                raise too_large(f"{max_bytes} bytes (limits.package_bytes)")
        paths = sorted(contents)
        for path in paths:
            below = bisect.bisect_left(paths, f"{path}/")
            if below < len(paths) and paths[below].startswith(f"{path}/"):
                raise refusal(path, f"The path {quote(path)} is both a file and a folder.")
        return cls(contents, (file["path"] for file in files if file.get("content") is None))

    @classmethod
    def of(cls, contents: Mapping[str, bytes]) -> "Bundle":
        """Text travels as text, and the rest as base64."""
        return cls(contents, (path for path, content in contents.items() if not _is_text(content)))

    @classmethod
    def load(cls, stored: bytes) -> "Bundle":
        stream = io.BytesIO(stored)
        index = json.loads(stream.readline())
        contents = {path: stream.read(size) for path, size, _ in index}
        return cls(contents, (path for path, _, as_base64 in index if as_base64))

    def dump(self) -> list[bytes]:
        """A line of JSON that lists the files, then their bytes. Equal bundles give equal dumps."""
        index = [(path, len(content), path in self._base64_paths) for path, content in self._contents.items()]
        return [json.dumps(index).encode(), b"\n", *self._contents.values()]

    def to_wire(self) -> list[dict[str, str]]:
        return [
            {"path": path, "content_b64": base64.b64encode(content).decode()}
            if path in self._base64_paths
            else {"path": path, "content": content.decode()}
            for path, content in self._contents.items()
        ]

    @property
    def contents(self) -> Mapping[str, bytes]:
        return MappingProxyType(self._contents)

    @property
    def base64_paths(self) -> frozenset[str]:
        return self._base64_paths

    def is_executable(self, path: str) -> bool:
        """Files travel without modes, so a program is known by its folder or its first bytes."""
        return path.startswith("bin/") or self._contents[path].startswith(PROGRAM_MARKS)

    def missing(self, name: str) -> str:
        """A clause saying that the root lacks this file, which names a file that was probably meant for it."""
        near = [path for path in self._contents if path.rpartition("/")[2].strip().lower() == name.lower()]
        return f"has no {name} at its root" + (f" ({quote(min(near, key=len))} does not count)" if near else "")


def check_path(path: str) -> None:
    if UNSAFE_CHARACTER.search(path):
        raise Fault("has a control character or invalid Unicode in its path")
    if "\\" in path:
        raise Fault("has a backslash in its path; separate folders with '/'")
    if len(path.encode()) > MAX_PATH_BYTES or any(len(name.encode()) > MAX_NAME_BYTES for name in path.split("/")):
        raise Fault(f"has a path over {MAX_PATH_BYTES} bytes or a name over {MAX_NAME_BYTES}")
    if not {"", ".", ".."}.isdisjoint(path.split("/")):
        raise Fault("must have a relative path with no empty, '.' or '..' part")


def _is_text(content: bytes) -> bool:
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        for start in range(0, len(content), 1 << 20):  # In parts, so that other threads run.
            decoder.decode(content[start : start + (1 << 20)])
        decoder.decode(b"", final=True)
    except UnicodeDecodeError:
        return False
    return True


def _content(file: Json) -> bytes:
    given = {key: value for key, value in file.items() if key != "path" and value is not None}
    if unknown := given.keys() - {"content", "content_b64"}:
        raise Fault(f"has the unknown field {quote(min(unknown))}")
    match list(given.items()):
        case [("content", str(text))]:
            try:
                return text.encode()
            except UnicodeEncodeError as error:
                raise Fault("has content that is not valid Unicode; send it as content_b64") from error
        case [("content_b64", str(text))]:
            try:
                return parsing.from_base64(text)
            except ValueError as error:
                raise Fault("has content_b64 that is not valid base64") from error
    raise Fault("needs a string in exactly one of content and content_b64")
