"""Which plugins a source offers: itself, or those that its marketplace lists."""

import difflib
import posixpath
from contextlib import suppress
from dataclasses import dataclass, field

from orchestrator.plugins import manifest
from orchestrator.plugins.documents import Fault, Json, quote
from orchestrator.plugins.published.tree import Tree, Unusable, inside

FILE = ".claude-plugin/marketplace.json"
CLAUDE_MANIFEST = ".claude-plugin/plugin.json"


@dataclass(frozen=True)
class Remote:
    url: str
    ref: str | None


@dataclass(frozen=True)
class Entry:
    name: str
    fields: Json = field(default_factory=dict)  # As the marketplace has them.
    base: object = ""  # The marketplace's `pluginRoot`.

    @property
    def description(self) -> str:
        return text if isinstance(text := self.fields.get("description"), str) else ""

    @property
    def is_elsewhere(self) -> bool:
        return isinstance(self.fields.get("source"), dict)

    @property
    def remote(self) -> Remote:
        match source := self.fields["source"]:
            case {"source": "github", "repo": str(url)} | {"source": "url" | "git-subdir", "url": str(url)}:
                ref = source.get("sha") or source.get("ref")
                return Remote(url if ":" in url else f"https://github.com/{url}", str(ref) if ref else None)
        raise Unusable(f"Its source is of the kind {quote(source.get('source'))}, and only git sources are fetched.")

    def folder(self) -> str:
        """In the marketplace, or in the repository that `remote` names."""
        source = self.fields.get("source") if self.fields else "."
        try:
            if isinstance(source, dict):
                return inside(source.get("path", "."))
            is_bare = isinstance(source, str) and not source.strip().startswith(".")
            return inside(posixpath.join(inside(self.base), inside(source)) if is_bare else source)
        except Fault as fault:
            raise Unusable(f"Its source in {FILE} {fault}.") from fault


def entries(tree: Tree) -> list[Entry]:
    if FILE not in tree.files:
        return [Entry(tree.name)]
    document = tree.document(FILE)
    plugins, metadata = document.get("plugins"), document.get("metadata")
    if not isinstance(plugins, list) or not plugins:
        raise Unusable(f"{FILE} needs a list of plugins in the field 'plugins'.")
    for index, fields in enumerate(plugins):
        if not isinstance(fields, dict) or not isinstance(fields.get("name"), str):
            raise Unusable(f"{FILE} has no name for its plugin {index + 1}.")
    base = metadata.get("pluginRoot", "") if isinstance(metadata, dict) else ""
    return [Entry(fields["name"].strip(), fields, base) for fields in plugins]


def default_entry(tree: Tree) -> Entry | None:
    """None if there is a choice to make. A source that is a plugin itself leaves none."""
    if manifest.FILE not in tree.files and CLAUDE_MANIFEST not in tree.files:
        offered = entries(tree)
        return offered[0] if len(offered) == 1 else None
    with suppress(Unusable):
        own = [entry for entry in entries(tree) if not entry.is_elsewhere and not entry.folder()]
        if len(own) == 1:
            return own[0]
    return Entry(tree.name)


def entry_named(tree: Tree, name: str) -> Entry:
    if FILE not in tree.files:
        raise Unusable(f"There is no {FILE}, and so no plugin to choose.")
    offered, wanted = {entry.name.casefold(): entry for entry in entries(tree)}, name.strip().casefold()
    if wanted not in offered:
        near = difflib.get_close_matches(wanted[:100], [each[:100] for each in offered], n=1)
        raise Unusable(f"The marketplace has no plugin {quote(name)}" + (f"; did you mean {near[0]}?" if near else "."))
    return offered[wanted]
