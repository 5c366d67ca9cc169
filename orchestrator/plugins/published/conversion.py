"""One plugin of a source, as an Agent Plugins package with a record of what was left out or changed."""

import re
from dataclasses import dataclass

from orchestrator.plugins import manifest, servers
from orchestrator.plugins.bundle import Bundle
from orchestrator.plugins.documents import Json, pointer, quote, write_object
from orchestrator.plugins.package import read_plugin
from orchestrator.plugins.published import marketplace, mcp, skill_folders
from orchestrator.plugins.published.draft import Draft, Options, listed
from orchestrator.plugins.published.marketplace import CLAUDE_MANIFEST, Entry
from orchestrator.plugins.published.tree import Tree, Unusable
from orchestrator.plugins.record import NAMESPACE

_TEXTS = ("version", "description", "homepage", "repository", "license")
_USED = ("skills", "commands", "mcpServers")
_HOOKS = "Not used: hooks never run."
_AGENTS = "Not used: a plugin's subagents are not installed."
_LANGUAGES = "Not used: language servers are not started."
_STYLES = "Not used: output styles are not applied."
_MONITORS = "Not used: monitors never run."
_OTHER = "Not used: only skills, commands and MCP servers are."
_UNUSED_PATHS = {
    "hooks": _HOOKS,
    "hooks.json": _HOOKS,
    "agents": _AGENTS,
    ".lsp.json": _LANGUAGES,
    "output-styles": _STYLES,
    "monitors": _MONITORS,
    "workflows": _OTHER,
    "themes": _OTHER,
    "settings.json": _OTHER,
    "bin": "Its programs are installed, but are not on PATH.",
}
_UNUSED_FIELDS = {
    "hooks": _HOOKS,
    "agents": _AGENTS,
    "lspServers": _LANGUAGES,
    "outputStyles": _STYLES,
    "monitors": _MONITORS,
    "dependencies": "Not installed with it: install each by itself.",
}
_ABOUT = (*_TEXTS, "$schema", "name", "displayName", "author", "keywords", "userConfig")
_OF_AN_ENTRY = ("source", "strict", "category", "tags")
_MANIFESTS = (manifest.FILE, CLAUDE_MANIFEST, marketplace.FILE)
_PRIVATE = re.compile(r"(?i)\.envrc|\.env(?!.*\.(example|sample|template)$)(\..*)?|settings\.local\.json")
_PRIVATE_NOTE = "Left out: such a file often holds your own secrets, and the agent could read it."


@dataclass(frozen=True)
class Converted:
    name: str
    bundle: Bundle
    sealed_servers: list[Json]  # For the harness's own list, since their headers hold a secret.
    variables: frozenset[str]


def convert(source: Tree, entry: Entry, options: Options) -> Converted:
    """`source` holds the entry's folder. Raises `Unusable`."""
    tree = source.under(folder := entry.folder())
    if not tree.files:
        raise Unusable(f"There are no files in {quote(folder or tree.name)}.")
    root = tree.document(manifest.FILE) if manifest.FILE in tree.files else {}
    if root.get("$schema") == manifest.SCHEMA or ("$schema" in root and CLAUDE_MANIFEST not in tree.files):
        draft = _from_agent_plugin(tree, root, options)
    else:
        tree = tree if options.source else _without_private_files(tree)
        draft = _from_other_layout(tree, entry, options, shares_root=not (folder or entry.is_elsewhere))
    return Converted(draft.name, Bundle.of(draft.files), draft.sealed_servers, frozenset(draft.variables))


def _without_private_files(tree: Tree) -> Tree:
    """For a folder, which unlike an archive or a commit holds what its owner never meant to publish."""
    private = {path: _PRIVATE_NOTE for path in tree.files if _PRIVATE.fullmatch(path.rpartition("/")[2])}
    files = {path: read for path, read in tree.files.items() if path not in private}
    return Tree(tree.name, files, tree.left_out | private)


def _from_agent_plugin(tree: Tree, document: Json, options: Options) -> Draft:
    """Its manifest, its skills and its mcp.json are left for the server to judge."""
    if not isinstance(name := document.get("name"), str):
        raise Unusable(f"{manifest.FILE} has no name.")
    draft = Draft(tree, name, options)
    draft.copy(tree.files)
    if document["$schema"] != manifest.SCHEMA:
        return draft
    skill_folders.add_commands(draft, [])
    if servers.FILE not in tree.files:
        mcp.add_servers(draft, {})
    elif mcp.FILE in tree.files:
        draft.note(mcp.FILE, f"Not used: {servers.FILE} is read in its place.")
    _note_unused(draft, ignoring="bin")
    extensions = found if isinstance(found := document.get("extensions"), dict) else {}
    if (record := draft.record.model_dump(exclude_defaults=True)) or NAMESPACE in extensions:
        draft.add(manifest.FILE, write_object(document | {"extensions": extensions | {NAMESPACE: record}}))
    return draft


def _from_other_layout(tree: Tree, entry: Entry, options: Options, *, shares_root: bool) -> Draft:
    file = next((path for path in (CLAUDE_MANIFEST, manifest.FILE) if path in tree.files), None)
    own = tree.document(file) if file else {}
    if file is None:
        _refuse_misspelt_manifest(tree)
    elif not isinstance(own.get("name"), str):
        raise Unusable(f"{file} has no name.")
    if entry.fields.get("strict") is False:
        if any(key in own for key in (*_USED, *_UNUSED_FIELDS)):
            raise Unusable(f"Both {file} and its marketplace entry, which is not strict, declare its parts.")
        own = own | {"name": entry.name}
    fields: Json = entry.fields | own | {key: listed(own.get(key)) + listed(entry.fields.get(key)) for key in _USED}
    is_bare = not file and not entry.fields
    given = fields.get("name") or (skill_folders.own_name(tree) if is_bare else "") or tree.name
    if not (name := manifest.name_from(given)):
        raise Unusable(f"{quote(given)} cannot name a plugin, which needs a letter from a to z or a digit.")

    draft = Draft(tree, name, options)
    if file and name != given:
        draft.note(pointer(file, "name"), f"Changed to {name}, which is a valid name.")
    if is_bare:
        skill_folders.add_bare_skills(draft)
    else:
        skill_folders.add_plugin_skills(draft, fields["skills"], only_those=shares_root and "skills" in entry.fields)
    skill_folders.add_commands(draft, fields["commands"])
    mcp.add_servers(draft, fields)
    if is_bare:
        skill_folders.settle_other_files(draft)
    _note_unused(draft)
    for where, declared in ((file or "", own), (marketplace.FILE, entry.fields)):
        for key in (key for key in declared if key not in (*_ABOUT, *_USED, *_OF_AN_ENTRY)):
            draft.note(pointer(where, key), _UNUSED_FIELDS.get(key, _OTHER))
    record = {"extensions": {NAMESPACE: draft.record.model_dump(exclude_defaults=True)}}
    draft.add(manifest.FILE, write_object({"$schema": manifest.SCHEMA, "name": name} | _about(fields) | record))
    _require_use(draft, is_bare=is_bare)
    return draft


def _about(fields: Json) -> Json:
    about: Json = {key: fields[key] for key in _TEXTS if isinstance(fields.get(key), str)}
    if isinstance(author := fields.get("author"), str | dict):
        author = {"name": author} if isinstance(author, str) else author
        about["author"] = {key: author[key] for key in manifest.Author.model_fields if isinstance(author.get(key), str)}
    if keywords := [word for word in listed(fields.get("keywords")) if isinstance(word, str)]:
        about["keywords"] = keywords
    return about


def _refuse_misspelt_manifest(tree: Tree) -> None:
    for path in tree.files:
        if (exact := path.strip().lower()) in _MANIFESTS and exact not in tree.files:
            raise Unusable(f"{quote(path)} must be named exactly {exact}.")


def _note_unused(draft: Draft, ignoring: str = "") -> None:
    for top in dict.fromkeys(path.partition("/")[0] for path in draft.tree.files):
        exact = top.strip().lower()
        if exact in _UNUSED_PATHS and exact != ignoring:
            draft.note(top, _UNUSED_PATHS[exact])
        elif exact != top and exact in ("skills", "commands", mcp.FILE):
            draft.note(top, f"Not used: it must be named exactly {exact}.")
    for path, reason in draft.tree.left_out.items():
        draft.note(path, reason)


def _require_use(draft: Draft, *, is_bare: bool) -> None:
    plugin = read_plugin(Bundle(draft.files), name=None, param="files")
    if plugin.skills or plugin.mcp_servers or draft.sealed_servers:
        return
    found = [*(note.model_dump() for note in draft.record.notes), *plugin.skipped]
    lack = f"{manifest.FILE}, {CLAUDE_MANIFEST} or {marketplace.FILE}, and no " if is_bare else ""
    lines = (f"{each['path']}: {each['reason']}" for each in found)
    raise Unusable(f"It has no {lack}skill, command or MCP server that can be used.", *lines)
