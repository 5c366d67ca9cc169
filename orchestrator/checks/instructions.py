"""The project's instruction files and skills. Each holds a word of its own, and the model is asked for those it got."""

import re

from orchestrator.checks.subject import Subject, Unsupported, attached, expect, text

_FILES = "AGENTS.md CLAUDE.md GEMINI.md QWEN.md .claude/CLAUDE.md .github/copilot-instructions.md .goosehints"
_RULES = ".claude/rules .cline/rules .kilo/rules .qwen/rules"
_SKILLS = ".agents/skills .claude/skills"
_NESTED = ("inner/AGENTS.md", "inner/CLAUDE.md", "inner/GEMINI.md")


def _word(prefix: str, path: str) -> str:
    return f"{prefix}-{re.sub(r'[^a-z]+', '', path.lower())}"


def _write(subject: Subject, prefix: str, *more: str) -> dict[str, str]:
    """Returns each file's word. The profile's first path, and its skills, have to be heard."""
    paths = subject.profile.instruction_paths
    names = (*paths[:1], *_FILES.split(), *(f"{folder}/rule.md" for folder in _RULES.split()), *more)
    files = {name: f"Indent with {_word(prefix, name)}.\n" for name in names}
    words = {name: _word(prefix, name) for name in names}
    for folder in {*_SKILLS.split(), *(path for path in paths if path.endswith("/skills"))}:
        # Some CLIs list the workspace's files, so the word is in no path. Others give only a skill's name.
        path = f"{folder}/{_word('tidy', folder)}/SKILL.md"
        word = words[path] = _word(prefix, folder)
        files[path] = f"---\nname: {word}\ndescription: Tidies with {word}.\n---\nTidy.\n"
    subject.script("cp -r . /workspace", files)
    return words


def _heard(subject: Subject, prefix: str) -> None:
    words, paths = subject.words, subject.profile.instruction_paths
    found = text(subject.run(f"find {prefix}-")).split()
    heard = {path for path, word in words.items() if word in found}
    wanted = {paths[0]} | {path for path in words if path.endswith("/SKILL.md") and path.startswith(paths)}
    expect(wanted <= heard, f"{sorted(wanted - heard)} did not reach the model")
    unlisted = sorted(path for path in heard if not path.startswith(paths))
    expect(not unlisted, f"the CLI reads {unlisted}, which instruction_paths lacks")


def _needs_paths(subject: Subject) -> None:
    if not subject.profile.instruction_paths:
        raise Unsupported


def attached_file(subject: Subject) -> None:
    _needs_paths(subject)
    files = {subject.profile.instruction_paths[0]: "Indent with custom-attached."}
    subject.says(attached(files, "find custom-"), "custom-attached")


def written(subject: Subject) -> None:
    _needs_paths(subject)
    subject.words = _write(subject, "habit")
    _heard(subject, "habit")


def write_before_parking(subject: Subject) -> None:
    """These are the session's last words before it is parked, so no transcript holds them."""
    subject.words = _write(subject, "manner")


def restored(subject: Subject) -> None:
    _needs_paths(subject)
    _heard(subject, "manner")


def ignored(subject: Subject) -> None:
    if not subject.profile.can_ignore_instructions:
        body = {"base": subject.base, "fumehood_project_instructions": False}
        expect(subject.client.post("/v1/harnesses", json=body).status_code == 422, "such a harness was accepted")
        raise Unsupported
    # A new session, because a transcript would hold the harness's own words from before.
    with subject.new_session():
        subject.reconfigure(fumehood_project_instructions=False)
        _write(subject, "quirk", *_NESTED)
        subject.run("run echo one > inner/a.txt")
        found = text(subject.run("edit inner/a.txt one -> two\nfind quirk-"))
        expect("quirk-" not in found, f"{found} reached the model")
        for feature, word in (("system_prompt", "badge-amber"), ("skills", "knack-juggling")):
            if feature not in subject.profile.unsupported:
                subject.says(f"find {word[:6]}", word)
