"""Skill folders and their SKILL.md, by the Agent Skills specification."""

import json
import re

import yaml

from orchestrator.plugins.bundle import MAX_NAME_BYTES, Bundle
from orchestrator.plugins.documents import MAX_DEPTH, Fault, Json, quote, skip
from orchestrator.protocol.errors import UhpError

FILE = "SKILL.md"
MAX_FILE_BYTES = 4 << 20  # A model is given all of it.
MAX_FRONTMATTER = 65536
MAX_LENGTHS = {"name": 64, "description": 1024, "compatibility": 500}
NAME = re.compile(r"[a-z0-9]+(?:-[a-z0-9]+)*")
SAFE_FOLDER = re.compile(r"\w(?:[\w .-]*\w)?")
OPENING = re.compile(r"\s*---[ \t]*\n")
CLOSING = re.compile(r"^---[ \t]*(?:\n|\Z)", re.MULTILINE)


def read_skills(bundle: Bundle) -> tuple[list[dict[str, str]], list[dict[str, str]]]:
    """A package's valid skills, and a record of the others."""
    skills, skipped = [], []
    for path, content in bundle.contents.items():
        match path.split("/"):
            case ["skills"]:
                skipped.append(skip(path, "It is a file,", "not a folder of skills"))
            case ["skills", folder, "SKILL.md"]:
                try:
                    skills.append(_derive(folder, content))
                except Fault as fault:
                    skipped.append(skip(f"skills/{folder}", FILE, fault))
            case [top, folder, file] if (top.lower(), file.lower()) == ("skills", FILE.lower()):
                if (exact := f"skills/{folder}/{FILE}") not in bundle.contents:
                    skipped.append(skip(f"{top}/{folder}", quote(path), f"must be named exactly {quote(exact)}"))
    return skills, skipped


def check_skill(name: str, bundle: Bundle, *, param: str) -> None:
    """A harness's own skill is held only to what the protocol asks, and to being readable."""

    def refusal(reason: str) -> UhpError:
        return UhpError("invalid_input", reason, param=param, status=422)

    if not SAFE_FOLDER.fullmatch(name) or len(name.encode()) > MAX_NAME_BYTES:
        raise refusal(
            f"The skill name {quote(name)} cannot name a folder: use up to {MAX_NAME_BYTES} bytes of letters, digits "
            "and '_', with '-', '.' or spaces between them."
        )
    if FILE not in bundle.contents:
        raise refusal(f"The skill {quote(name)} {bundle.missing(FILE)}.")
    try:
        _split(_bounded(bundle.contents[FILE]))
    except Fault as fault:
        raise refusal(f"The {FILE} of the skill {quote(name)} {fault}.") from fault


def for_cli(name: str, content: bytes) -> bytes:
    """SKILL.md in the form that every CLI lists: no BOM, LF line ends, and frontmatter on the first line."""
    frontmatter, body = _split(content)
    if frontmatter is None:
        title = body.lstrip("# \t\n").partition("\n")[0].strip()[:200] or name
        fields = {"name": name, "description": title}
        frontmatter = "".join(f"{key}: {json.dumps(value, ensure_ascii=False)}\n" for key, value in fields.items())
    return f"---\n{frontmatter}---\n{body}".encode()


def _derive(folder: str, content: bytes) -> dict[str, str]:
    frontmatter, _ = _split(_bounded(content))
    if frontmatter is None:
        raise Fault("does not start with YAML frontmatter between two '---' lines")
    fields = _load(frontmatter)
    for key, most in MAX_LENGTHS.items():
        if key == "compatibility" and key not in fields:
            continue
        if not isinstance(fields.get(key), str) or not fields[key].strip():
            raise Fault(f"needs text in the frontmatter field {quote(key)}")
        if (length := len(fields[key].strip())) > most:
            raise Fault(f"has a {key} of {length} characters, and the limit is {most}")
    name = fields["name"]
    if not NAME.fullmatch(name):
        raise Fault(f"has the name {quote(name)}, but a name is a-z and 0-9 with single hyphens between")
    if name != folder:
        raise Fault(f"has the name {quote(name)}, which differs from its folder's, {quote(folder)}")
    return {"name": name, "description": fields["description"].strip()}


def _bounded(content: bytes) -> bytes:
    if len(content) > MAX_FILE_BYTES:
        raise Fault(f"is larger than {MAX_FILE_BYTES} bytes")
    return content


def _split(content: bytes) -> tuple[str | None, str]:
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


def _load(frontmatter: str) -> Json:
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
    if not isinstance(fields, dict):
        raise Fault("has frontmatter that is not a YAML mapping")
    return fields
