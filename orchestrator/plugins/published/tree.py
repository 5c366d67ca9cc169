"""A source's files, each read only when it is wanted."""

import bisect
import posixpath
from collections.abc import Callable, Mapping

from orchestrator.plugins.documents import Fault, Json, quote, read_object

Read = Callable[[], bytes]
_LITTER = frozenset((".git", "__pycache__", ".DS_Store", "__MACOSX"))


class Unusable(Exception):
    """Why a source gives no plugin, in sentences."""

    def __init__(self, *lines: str) -> None:
        super().__init__(" ".join(lines))
        self.lines = lines


class Tree:
    def __init__(self, name: str, files: Mapping[str, Read], left_out: Mapping[str, str] | None = None) -> None:
        """`left_out` has a sentence for each path that the source holds and that could not be taken."""
        self.name = name
        self.files = dict(sorted(files.items(), key=lambda each: each[0]))
        self.left_out = dict(left_out or {})
        self._paths = list(self.files)

    def below(self, folder: str) -> dict[str, Read]:
        """By their paths from that folder. The root is the empty path."""
        if not folder:
            return self.files
        return {path[len(folder) + 1 :]: self.files[path] for path in self._paths_in(folder)}

    def has_folder(self, folder: str) -> bool:
        return not folder or bool(self._paths_in(folder))

    def _paths_in(self, folder: str) -> list[str]:
        first, last = (bisect.bisect_left(self._paths, folder + end) for end in "/0")  # '0' sorts next after '/'.
        return self._paths[first:last]

    def under(self, folder: str) -> "Tree":
        if not folder:
            return self
        start = f"{folder}/"
        left_out = {path.removeprefix(start): why for path, why in self.left_out.items() if path.startswith(start)}
        return Tree(posixpath.basename(folder), self.below(folder), left_out)

    def document(self, path: str) -> Json:
        try:
            return read_object(self.files[path]())
        except Fault as fault:
            raise Unusable(f"{path} {fault}.") from fault


def is_litter(path: str) -> bool:
    return not _LITTER.isdisjoint(path.split("/"))


def inside(path: object) -> str:
    """A path that a package gives, in the form that a tree has. The root is the empty path."""
    if not isinstance(path, str):
        raise Fault("is not a path")
    normal = posixpath.normpath(path.strip().replace("\\", "/"))
    if normal.partition("/")[0] in ("", ".."):
        raise Fault(f"names {quote(path)}, which is outside the package")
    return "" if normal == "." else normal
