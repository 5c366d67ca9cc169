"""The YAML at the top of a SKILL.md."""

import re
from collections.abc import Mapping

import yaml

from orchestrator.plugins.documents import MAX_DEPTH, Fault, Json

MAX_FILE_BYTES = 4 << 20  # A model is given all of it.
MAX_FRONTMATTER = 65536
OPENING = re.compile(r"\s*---[ \t]*\n")
CLOSING = re.compile(r"^---[ \t]*(?:\n|\Z)", re.MULTILINE)
_TEXT = yaml.resolver.BaseResolver.DEFAULT_SCALAR_TAG


def bounded(content: bytes) -> bytes:
    if len(content) > MAX_FILE_BYTES:
        raise Fault(f"is larger than {MAX_FILE_BYTES} bytes")
    return content


def split(content: bytes) -> tuple[str | None, str]:
    try:
        text = content.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        raise Fault(f"is not UTF-8 text (at byte {error.start})") from error
    opening = OPENING.match(text)
    closing = opening and CLOSING.search(text, opening.end())
    if not opening or not closing:
        return None, text
    lines = text[opening.end() : closing.start()].split("\n")
    return "\n".join(line.rstrip(" \t") for line in lines), text[closing.end() :]


def join(frontmatter: str, body: str) -> bytes:
    return f"---\n{frontmatter}---\n{body}".encode()


def require_closed(body: str) -> None:
    """For a file in which `split` found no frontmatter."""
    if OPENING.match(body):
        raise Fault("has no '---' line to close its frontmatter")


def title(body: str) -> str:
    return body.lstrip("# \t\n").partition("\n")[0].strip()[:200]


def load(frontmatter: str) -> Json:
    """Every scalar stays a string, and an alias is a reference, so it costs nothing."""
    if len(frontmatter) > MAX_FRONTMATTER:
        raise Fault(f"has more than {MAX_FRONTMATTER} characters of frontmatter")
    try:
        # The loader recurses in C, so depth is measured first with the parser, which does not.
        depth = 0
        for event in yaml.parse(frontmatter, yaml.CBaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise Fault(f"has frontmatter nested more than {MAX_DEPTH} deep")
        fields = yaml.load(frontmatter, yaml.CBaseLoader)
    except yaml.MarkedYAMLError as error:
        line = f", on its line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise Fault(f"has frontmatter that is not valid YAML ({error.problem}{line})") from error
    except yaml.YAMLError as error:
        raise Fault("has a control character in its frontmatter") from error
    if not isinstance(fields, dict | None):
        raise Fault("has frontmatter that is not a YAML mapping")
    return fields or {}


def edit(frontmatter: str, changes: Mapping[str, str | None]) -> str:
    """Sets fields of what `load` accepts, and None removes one. It works on nodes, so `true` stays unquoted."""
    old = yaml.compose(frontmatter, yaml.CBaseLoader)
    pairs = [
        (yaml.ScalarNode(_TEXT, key), yaml.ScalarNode(_TEXT, value, style='"'))
        for key, value in changes.items()
        if value is not None
    ]
    pairs += [(key, value) for key, value in (old.value if old else ()) if key.value not in changes]
    new = yaml.MappingNode(yaml.resolver.BaseResolver.DEFAULT_MAPPING_TAG, pairs, flow_style=False)
    text = yaml.serialize(new, Dumper=yaml.CBaseDumper, allow_unicode=True, width=MAX_FRONTMATTER)
    return text.removesuffix("...\n") if text.endswith("\n...\n") else text
