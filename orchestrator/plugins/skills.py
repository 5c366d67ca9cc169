"""Skill folders and their SKILL.md, by the Agent Skills specification."""

import re

from orchestrator.plugins import frontmatter
from orchestrator.plugins.bundle import MAX_NAME_BYTES, Bundle
from orchestrator.plugins.documents import Fault, Json, quote, skip
from orchestrator.protocol.errors import UhpError

FILE = "SKILL.md"
MAX_LENGTHS = {"name": 64, "description": 1024, "compatibility": 500}
NAME = re.compile(r"[a-z0-9]+(?:-[a-z0-9]+)*")
SAFE_FOLDER = re.compile(r"\w(?:[\w .-]*\w)?")


def read_skills(bundle: Bundle) -> tuple[list[dict[str, str]], list[dict[str, str]]]:
    """A package's valid skills, and a record of the others."""
    skills, skipped = [], []
    for path, content in bundle.contents.items():
        match path.split("/"):
            case ["skills"]:
                skipped.append(skip(path, "It is a file,", "not a folder of skills"))
            case ["skills", folder, "SKILL.md"]:
                try:
                    skills.append(derive(folder, content))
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
        frontmatter.split(frontmatter.bounded(bundle.contents[FILE]))
    except Fault as fault:
        raise refusal(f"The {FILE} of the skill {quote(name)} {fault}.") from fault


def weakness(content: bytes) -> str | None:
    """Why a CLI might not list a harness's own skill that `check_skill` accepts, as a clause."""
    head, body = frontmatter.split(content)
    try:
        if head is None:
            frontmatter.require_closed(body)
            return None if body.strip() else "is empty"
        _check_lengths(frontmatter.load(head))
    except Fault as fault:
        return str(fault)
    return None


def for_cli(name: str, content: bytes) -> bytes:
    """SKILL.md in the form that every CLI lists: no BOM, LF line ends, and frontmatter on the first line."""
    head, body = frontmatter.split(content)
    if head is None:
        head = frontmatter.edit("", {"name": name, "description": frontmatter.title(body) or name})
    return frontmatter.join(head, body)


def derive(folder: str, content: bytes) -> dict[str, str]:
    head, body = frontmatter.split(frontmatter.bounded(content))
    if head is None:
        frontmatter.require_closed(body)
        raise Fault("does not start with YAML frontmatter between two '---' lines")
    _check_lengths(fields := frontmatter.load(head))
    name = fields["name"]
    if not NAME.fullmatch(name):
        raise Fault(f"has the name {quote(name)}, but a name is a-z and 0-9 with single hyphens between")
    if name != folder:
        raise Fault(f"has the name {quote(name)}, which differs from its folder's, {quote(folder)}")
    return {"name": name, "description": fields["description"].strip()}


def _check_lengths(fields: Json) -> None:
    for key, most in MAX_LENGTHS.items():
        if key == "compatibility" and key not in fields:
            continue
        if not isinstance(fields.get(key), str) or not fields[key].strip():
            raise Fault(f"needs text in the frontmatter field {quote(key)}")
        if (length := len(fields[key].strip())) > most:
            raise Fault(f"has a {key} of {length} characters, and the limit is {most}")
