"""A SKILL.md or a command as Claude Code reads it, made into one that the specification and every CLI accept."""

import json
import re

from orchestrator.plugins import frontmatter, skills
from orchestrator.plugins.documents import Fault, Json, quote

_BY_USER_ONLY = "disable-model-invocation"
_DROPPED = {
    "hooks": "Its hooks never run.",
    "model": "Its choice of model is ignored.",
    "agent": "Its choice of subagent is ignored.",
    _BY_USER_ONLY: "It is meant for a slash command: the agent is told to use it only when asked.",
}
_ON_REQUEST = "Use only when the user asks for it by name."
_ARGUMENTS = "Below, the placeholders for arguments stand for what the user gave with the request."
_ONE_LINE_FIELD = re.compile(r"^([\w-]+):[ \t\xa0]+(\S.*)$", re.MULTILINE)
_MOST_FIELDS = 100
# Claude Code runs these before the model sees the text. Here nothing runs without a tool call.
_SNIPPET = re.compile(r"!(?<!\S!)(`[^`\n]+`)")
_BLOCK = re.compile(r"```![ \t]*\n")


def name_in(content: bytes) -> str:
    name = _read(frontmatter.bounded(content))[1].get("name")
    return name.strip() if isinstance(name, str) else ""


def adapt(name: str, content: bytes) -> tuple[bytes, list[str]]:
    """The file, unchanged if it can be, and a sentence for each change that its user should know of."""
    head, fields, old_body = _read(content)
    if not old_body.strip() and not fields:
        raise Fault("is empty")
    if fields.get(_BY_USER_ONLY) not in ("true", "True", "yes"):
        fields.pop(_BY_USER_ONLY, None)
    said = [why for key, why in _DROPPED.items() if key in fields]
    changes: dict[str, str | None] = {"name": name, "description": _description(name, fields, old_body, said)}
    changes |= {key: None for key in _DROPPED if key in fields}
    if not _fits(fields.get("compatibility", "any"), "compatibility"):
        changes["compatibility"] = None
        said.append(f"Its compatibility is left out, which is not text of {_limit('compatibility')}.")
    if isinstance(old := fields.get("name"), str) and old.strip().lower().replace(" ", "-") not in name:
        said.append(f"It is called {name}, and not {quote(old)} as its frontmatter says.")

    body = _SNIPPET.sub(lambda found: f"(run {found[1]} and use its output)", old_body)
    body = _BLOCK.sub(lambda _: "Run this, and use its output:\n```sh\n", body)
    if body != old_body:
        said.append("Its shell snippets do not run by themselves: the agent is told to run them.")
    if "$ARGUMENTS" in body and _ARGUMENTS not in body:
        body = f"{_ARGUMENTS}\n\n{body}"
    if any(fields.get(key) != value for key, value in changes.items()):
        head = frontmatter.edit(head, changes)
    adapted = content if (head, body) == frontmatter.split(content) else frontmatter.join(head, body)
    skills.derive(name, adapted)
    return adapted, said


def _description(name: str, fields: Json, body: str, said: list[str]) -> str:
    given = fields.get("description")
    text = given if isinstance(given, str) and given.strip() else frontmatter.title(body) or name
    if _BY_USER_ONLY in fields:
        text = f"{_ON_REQUEST} {text}"
    if not _fits(text, "description"):
        said.append(f"Its description is cut to {_limit('description')}.")
        return text.strip()[: skills.MAX_LENGTHS["description"]]
    return text


def _fits(value: object, key: str) -> bool:
    return isinstance(value, str) and 0 < len(value.strip()) <= skills.MAX_LENGTHS[key]


def _limit(key: str) -> str:
    return f"at most {skills.MAX_LENGTHS[key]} characters"


def _read(content: bytes) -> tuple[str, Json, str]:
    head, body = frontmatter.split(content)
    if head is None:
        frontmatter.require_closed(body)
        return "", {}, body
    try:
        return head, frontmatter.load(head), body
    except Fault:
        # Claude Code takes `argument-hint: [a] [b]` and `description: Use when: ...` for text.
        head = _ONE_LINE_FIELD.sub(_quoted_if_invalid, head, _MOST_FIELDS)
        return head, frontmatter.load(head), body


def _quoted_if_invalid(line: re.Match[str]) -> str:
    try:
        frontmatter.load(line[0])
    except Fault:
        return f"{line[1]}: {json.dumps(line[2], ensure_ascii=False)}"
    return line[0]
