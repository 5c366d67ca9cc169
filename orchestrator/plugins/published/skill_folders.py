"""Finds a source's skills and commands, and puts each at skills/NAME."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from orchestrator.plugins import frontmatter, servers
from orchestrator.plugins.documents import Fault
from orchestrator.plugins.published import mcp, skill_text
from orchestrator.plugins.published.draft import Draft, few
from orchestrator.plugins.published.tree import Read, Tree, inside
from orchestrator.plugins.record import CITED_NAME
from orchestrator.plugins.skills import FILE, MAX_LENGTHS

# The first of these that has a skill is a bare source's folder of skills.
_SHELVES = ("skills", ".agents/skills", ".claude/skills")
_MOST_NAMED = 20


def own_name(tree: Tree) -> str:
    """Of a source that is one skill. Its folder's name is often an accident of the download."""
    with suppress(KeyError, Fault):
        return skill_text.name_in(tree.files[FILE]())
    return ""


def add_plugin_skills(draft: Draft, declared: list[object], *, only_those: bool) -> None:
    """By Claude Code's rules. The whole plugin is kept, since its skills and servers may use any of its files."""
    tree = draft.tree
    named = [each for path in _paths(draft, "skills", declared) for each in _skills_at(tree, path)]
    shelved = _skills_at(tree, "skills")
    folders = named if only_those and named else [*shelved, *named] or ([""] if FILE in tree.files else [])
    others = {folder for folder in shelved if folder not in folders}
    # The others belong to the marketplace's other entries, and a SKILL.md is added only once it is valid.
    for path, read in tree.files.items():
        folder = "/".join(path.split("/", 2)[:2])
        if folder not in others and not (path == f"{folder}/{FILE}" and folder.startswith("skills/")):
            draft.add(path, read())
    _add_skills(draft, folders)
    known = {*folders, *shelved}
    for folder in _topmost(tree, "skills"):
        if folder not in known:
            draft.note(folder, "Not used: it is too deep in skills, and the manifest does not list it.")


def add_bare_skills(draft: Draft) -> None:
    tree = draft.tree
    shelved = next(filter(None, (_topmost(tree, shelf) for shelf in _SHELVES)), [])
    folders = [""] if FILE in tree.files else shelved or _skills_at(tree, "")
    _add_skills(draft, folders)
    for path in tree.files:
        folder, name = posixpath.split(path)
        if name != FILE and name.strip().lower() == FILE.lower() and posixpath.join(folder, FILE) not in tree.files:
            draft.note(path, f"Not used: it must be named exactly {FILE}.")


def settle_other_files(draft: Draft) -> None:
    """With no manifest the source may be someone's project, so the rest of it is sent only if something needs it."""
    rest = {
        path: read for path, read in draft.tree.files.items() if path not in draft.placed and path not in draft.files
    }
    texts = (content for path, content in draft.files.items() if path.endswith(FILE))
    if servers.FILE in draft.files and any(mark in draft.files[servers.FILE] for mark in (b"PLUGIN_ROOT}", b'"./')):
        needs_rest = True
    else:
        needs_rest = any(b"CLAUDE_PLUGIN_ROOT" in text for text in texts)
    if needs_rest:
        return draft.copy({path: read for path, read in rest.items() if path != mcp.FILE and not _is_shelved(path)})
    shown = ("/".join(path.split("/", 2)[: 2 if path.startswith("skills/") else 1]) for path in rest)
    if draft.files and (names := list(dict.fromkeys(shown))):
        more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        draft.note(".", f"Left out, as part of no skill: {', '.join(names[:_MOST_NAMED])}{more}.")
    return None


def add_commands(draft: Draft, declared: list[object]) -> None:
    """Those that the manifest lists take the place of the folder `commands`."""
    used = set()
    for path, name, read in _commands(draft, declared or (["commands"] if draft.tree.below("commands") else [])):
        if path not in used and name.lower() != "readme":
            _add(draft, path, name, {FILE: read})
            draft.placed.add(path)
        used.add(path)
    for path in (f"commands/{each}" for each in draft.tree.below("commands")):
        if path not in used:
            why = "the manifest does not list it" if path.lower().endswith(".md") else "it is not Markdown"
            draft.note(path, f"Not used as a command: {why}.")


def _commands(draft: Draft, declared: list[object]) -> Iterator[tuple[str, str, Read]]:
    """Each one's path and name. A manifest gives files, folders, or a table by name."""
    files = draft.tree.files
    for table in (each for each in declared if isinstance(each, dict)):
        for name, command in few(table).items():
            match command:
                case {"content": str(text)}:
                    yield f"commands/{name}", name, text.encode
                case {"source": source}:
                    found = _paths(draft, "commands", [source])
                    yield from ((path, name, files[path]) for path in found if path in files)
                case _:
                    draft.note(f"commands/{name}", "Not used: it has neither a source nor content.")
    for path in _paths(draft, "commands", [each for each in declared if not isinstance(each, dict)]):
        folder, inner = (posixpath.dirname(path), [posixpath.basename(path)]) if path in files else (path, None)
        for name in inner or draft.tree.below(folder):
            if name.lower().endswith(".md"):
                yield (full := posixpath.join(folder, name)), name[: -len(".md")], files[full]


def _paths(draft: Draft, key: str, declared: Iterable[object]) -> list[str]:
    paths = []
    for each in declared:
        try:
            if (path := inside(each)) not in draft.tree.files and not draft.tree.has_folder(path):
                raise Fault(f"names {path}, which is not there")
            paths.append(path)
        except Fault as fault:
            draft.note(key, f"An item of this list in the manifest {fault}.")
    return list(dict.fromkeys(paths))


def _skills_at(tree: Tree, path: str) -> list[str]:
    """The path is a skill's folder, or a folder of those."""
    if posixpath.basename(path) == FILE:
        return [posixpath.dirname(path)]
    if path != "skills" and posixpath.join(path, FILE) in tree.files:
        return [path]
    inner = (each.partition("/") for each in tree.below(path))
    return [posixpath.join(path, folder) for folder, _, rest in inner if rest == FILE]


def _topmost(tree: Tree, shelf: str) -> list[str]:
    """Skills at any depth, but for those within another."""
    found: list[str] = []
    for start in sorted(path.removesuffix(FILE) for path in tree.below(shelf) if f"/{path}".endswith(f"/{FILE}")):
        if not found or not start.startswith(found[-1]):
            found.append(start)
    return [f"{shelf}/{start}".rstrip("/") for start in found]


def _is_shelved(path: str) -> bool:
    return path.split("/")[::2] == ["skills", FILE]


def _add_skills(draft: Draft, folders: list[str]) -> None:
    for folder in dict.fromkeys(folders):
        files = draft.tree.below(folder)
        name = posixpath.basename(folder) or own_name(draft.tree) or draft.name
        if _add(draft, posixpath.join(folder, FILE), name, files):
            draft.placed.update(posixpath.join(folder, path) for path in files)


def _add(draft: Draft, path: str, given: str, files: Mapping[str, Read]) -> bool:
    """Returns whether it became a skill. `path` is of its text, in the source."""
    name = _name_from(given)
    if clashes := name in draft.taken:
        name = _name_from(f"{draft.name}-{given}")
    try:
        if not name:
            raise Fault("has no letter from a to z, or digit, in its name")
        text, changes = skill_text.adapt(name, frontmatter.bounded(files[FILE]()))
        # An exported package comes back with the skills that its commands became.
        if draft.files.get(f"skills/{name}/{FILE}", text) != text:
            raise Fault(f"would be a second skill called {name}")
    except Fault as fault:
        draft.note(path, f"Not used: it {fault}.")
        return False
    draft.copy({inner: read for inner, read in files.items() if inner != FILE}, f"skills/{name}/")
    draft.add(f"skills/{name}/{FILE}", text)
    if name != given:
        why = f"the harness has a skill {_name_from(given)} already" if clashes else "its own is not a valid name"
        changes.insert(0, f"It is installed as {name}, since {why}.")
        if re.fullmatch(CITED_NAME, cited := given.replace("/", "-")) and cited != name:
            draft.record.renamed[name] = cited
    if changes:
        draft.note(path, " ".join(changes))
    return True


def _name_from(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text[:1000].lower()).strip("-")[: MAX_LENGTHS["name"]].rstrip("-")
