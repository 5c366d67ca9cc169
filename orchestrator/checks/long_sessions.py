"""A session that outgrows its model's context window, and one that is cached. Each has a session of its own."""

import json
from collections.abc import Callable
from typing import Any

from orchestrator.checks.subject import Json, Subject, expect, text

SMALL_MODEL = "scripted-small"  # Its window is 64,000 tokens.
MARK = "scripted-summary-"  # How the scripted model's summaries begin.
_COMMIT = "git add -A && git commit -qm next"


def compaction(subject: Subject) -> None:
    """In a branch, after parking, and in the middle of a turn. The server has room for one sandbox."""
    with subject.new_session():
        fork = subject.run("say fork")
        subject.last = _work(subject, range(10, 16), previous_response_id=fork["id"], branch=True)
        subject.run("say parked", previous_response_id=fork["id"])
        _work(subject, range(16, 27))
        steps = (subject.file("steps.txt") or "").split()
        expect(steps == [str(step) for step in range(10, 27)], f"the steps that ran are {steps}")
        # The usual model has another window, so most CLIs start again from their transcript.
        subject.says(f"find {MARK[:-1]}", MARK)


def _work(subject: Subject, steps: range, **fields: Any) -> Json:
    """Each step adds 4,000 tokens, in a call and in its result, since some CLIs drop old results before all else."""
    lines = [f"run echo {step} >> steps.txt; seq {step}0000000 {step}0000600; : {{bytes:10000}}" for step in steps]
    response = subject.run("\n".join([*lines, "say done"]), model=SMALL_MODEL, **fields)
    expect(text(response).strip() == "done", f"the answer is {text(response)!r}")
    expect(MARK not in json.dumps(response["output"]), "the summary is in the output")
    return response


def cached_prefix(subject: Subject) -> None:
    with subject.new_session():
        # A system prompt may describe the repository. The new rules start the CLI again, so that it sees one.
        subject.run(f"run git init -q; echo Be brief. | tee AGENTS.md > GEMINI.md; {_COMMIT}")
        first = subject.run("say one")
        second = subject.run("say two")
        _expect_cached(first, second, "in the next turn")
        # It comes last because some CLIs send a call in another form once they have read it from their transcript.
        subject.run(f"run touch committed.py; {_COMMIT}; touch untracked.py")
        with subject.new_session():
            subject.run("say parked")
        _expect_cached(second, subject.run("say three"), "after parking")


def _expect_cached(earlier: Json, later: Json, when: str) -> None:
    sent, cached = earlier["usage"]["input_tokens"], later["usage"]["input_tokens_details"]["cached_tokens"]
    expect(cached >= sent, f"{when}, {cached} tokens were cached of the {sent} that had been sent")


BEHAVIOURS: dict[str, Callable[[Subject], None]] = {"compaction": compaction, "cached prefix": cached_prefix}
