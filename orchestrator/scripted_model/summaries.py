"""A CLI's request to summarise its history, and a summary from which a script can go on."""

import json
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from orchestrator.scripted_model.script import GRAMMAR

MARK = "scripted-summary-"
LONGEST_PROSE = 2000
_SNAPSHOT = "<state_snapshot>\n%s\n</state_snapshot>"


class Form(NamedTuple):
    """The answer that a CLI can parse."""

    template: str = "%s"
    may_repeat: bool = False  # The last result that it shows may follow the summary as well.


# By words that only such a request has.
FORMS = {
    "Your task is to create a detailed summary of": Form("<summary>\n%s\n</summary>"),  # Claude Code
    "You are performing a CONTEXT CHECKPOINT COMPACTION": Form(),  # Codex
    "Summarize this session for continuation": Form(),  # Cline
    "Please provide a concise summary of our conversation so far": Form(),  # Continue
    "Please create a detailed summary of the conversation": Form("<overview>\n%s\n</overview>"),  # Copilot
    "generate the updated <state_snapshot>": Form(_SNAPSHOT),  # Gemini CLI
    "Critically evaluate the <state_snapshot>": Form(_SNAPSHOT),  # Its second pass.
    "Please summarize the conversation history provided in": Form('```json\n{"user_intent": ["%s"]}\n```'),  # goose
    "You are a summarization agent creating a context checkpoint": Form(),  # Hermes
    "Create a new anchored summary": Form(),  # OpenCode and Kilo Code
    "Construct a new summary that combines both": Form(),  # Their later ones.
    "The messages above are a conversation to summarize": Form(),  # pi
    "The messages above are NEW conversation messages": Form(),  # Its later ones.
    "The messages above are earlier context from an ongoing": Form(),  # Its summary of a turn's start.
    "Then, produce the <state_snapshot> XML": Form(_SNAPSHOT, may_repeat=True),  # Qwen Code
}
TURN_START = "**Turn Context (split turn):**"  # pi joins two summaries with this.
_PREVIOUS = "<previous-summary>"  # pi puts it after the messages that followed it.
_WRITTEN = re.compile(rf"{MARK}((?:[0-9a-f]{{2}})+)")
# Some CLIs send the history as one text, with a label before each message. goose drops results to make that fit, so its
# calls are counted in their place.
_LABEL = re.compile(
    r"^(?:(?P<result>\[tool (?:result|error)[^]\n]*\]|(?:\[assistant\]: )?tool_request\(\S+\))"
    r"|\[user\]: tool_response|(?P<user>\[user\])|\[(?:assistant|bot)[^]\n]*\]): ",
    re.IGNORECASE | re.MULTILINE,
)


@dataclass(frozen=True)
class Place:
    """The latest instruction in the summarised part, if it has one, and the number of tool results after it."""

    instruction: str
    results: int
    last_output: int | None = None  # A checksum of the last of them, if it may come again.


def checksum(output: str) -> int:
    return zlib.crc32(output.encode(errors="replace"))


def form_asked_for(text: str) -> Form | None:
    return next((form for words, form in FORMS.items() if words in text), None)


def write(instruction: str, outputs: list[str], form: Form) -> str:
    """It is one word, which no CLI reflows and in which no line is taken for a step."""
    text = instruction
    if len(text) > LONGEST_PROSE:
        steps = [line for line in text.split("\n") if line.strip().partition(" ")[0] in GRAMMAR]
        text = "\n".join(steps) or text[:LONGEST_PROSE]
    last = checksum(outputs[-1]) if outputs and form.may_repeat else None
    return form.template % (MARK + zlib.compress(json.dumps([text, len(outputs), last]).encode()).hex())


def place_in(text: str) -> Place | None:
    if not (found := _WRITTEN.search(text)):
        return None
    try:
        instruction, results, last = json.loads(zlib.decompressobj().decompress(bytes.fromhex(found[1]), 1 << 24))
        return Place(str(instruction), min(int(results), 1 << 16), last)
    except (zlib.error, ValueError, TypeError):
        return None


def quoted_messages(request: Any) -> Iterator[tuple[str | None, str]]:
    """Each message of a history that was sent as text: "user", "result" or None, and what it says."""
    if isinstance(request, str):
        if request.startswith("<conversation>"):
            request, _, previous = request.partition(_PREVIOUS)
            yield None, previous
        labels = list(_LABEL.finditer(request))
        ends = [*(label.start() for label in labels), len(request)]
        if labels:
            yield None, request[: ends[0]]
        yield from ((label.lastgroup, request[label.end() : end]) for label, end in zip(labels, ends[1:], strict=True))
    elif isinstance(request, dict | list):
        for value in request.values() if isinstance(request, dict) else request:
            yield from quoted_messages(value)
