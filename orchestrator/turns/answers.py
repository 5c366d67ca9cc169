"""A typed answer: which of the agent's words it is, and what is wrong with it.

All of that is read from the turn's items, so a recovered turn judges as the first would have.
"""

import asyncio
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile

from orchestrator.protocol import parsing
from orchestrator.protocol.assembler import DRAFT, WAIT
from orchestrator.protocol.ids import new_id
from orchestrator.protocol.response import Ending, failed
from orchestrator.settings.limits import Limits
from orchestrator.turns import schemas
from orchestrator.turns.plan import Json, Plan

INVALID = "fumehood_invalid_answer"
CORRECTION = "fumehood_correction"
_FENCE = re.compile(r"^[ \t]*```[\w-]*", re.MULTILINE)


@dataclass(frozen=True)
class Verdict:
    text: str
    violations: list[Json]

    def item(self) -> Json:
        return {"id": new_id("fix"), "type": CORRECTION, "violations": self.violations}

    def ending(self) -> Ending:
        first, more = self.violations[0], len(self.violations) - 1
        fault = (f"At {first['path']}: " if first["path"] else "") + first["message"].rstrip(".")
        message = f"The agent gave no valid answer. {fault}{f', and {more} more' if more else ''}."
        return failed(message, INVALID, {"violations": self.violations})


def corrections(output: list[Json]) -> int:
    return sum(item["type"] == CORRECTION for item in output)


async def judge(limits: Limits, plan: Plan, output: list[Json], redact: Callable[[str], str]) -> Verdict:
    assert plan.answer_format
    try:
        text = await asyncio.to_thread(json_in, _last_drafts(output))
        found = await schemas.violations(limits, plan.tenant, plan.answer_format, text)
    except (ValueError, schemas.TooCostly) as error:
        text, found = "", [{"path": "", "message": f"The answer {error}"}]
    # A violation quotes values with their escapes undone.
    return Verdict(text, [{key: redact(value) for key, value in each.items()} for each in found])


def json_in(drafts: list[str]) -> str:
    """The agent's own characters. Raises `ValueError`, with a clause that follows "The answer"."""
    problem = "is empty"
    # A CLI may go on in a new message from a reply that was cut, or say what it did before it answers.
    for draft in dict.fromkeys(["".join(drafts), *drafts[-1:]]):
        if not (text := _unfenced(draft.removeprefix("\ufeff")).strip()):
            continue
        try:
            parsing.weigh(raw := text.encode())
            parsing.load(raw, finite=True, unique_keys=True)
        except parsing.TooHeavy as error:
            problem = str(error)
        except ValueError as error:
            problem = f"is not JSON: {str(error)[:200]}"
        else:
            return text
    raise ValueError(problem)


def _unfenced(text: str) -> str:
    """With several blocks, there is no telling which is meant. No line of JSON can start with a fence."""
    parts = _FENCE.split(text, maxsplit=3)
    if len(parts) == 2 and parts[1].rstrip().endswith("```"):
        return parts[1].rstrip().removesuffix("```")
    return parts[1] if len(parts) == 3 else text


def _last_drafts(output: list[Json]) -> list[str]:
    """What it said after its last tool step or prompt."""
    last = takewhile(lambda item: item["type"] in ("reasoning", WAIT), reversed(output))
    texts = [item["summary"][0]["text"] for item in last if item.get(DRAFT)]
    return [text for text in reversed(texts) if text.strip()]
