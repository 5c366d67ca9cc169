"""A session's stored turns as text, for a CLI that has no conversation of its own to resume. No I/O."""

import json
from dataclasses import dataclass

from orchestrator.protocol.assembler import steered_texts
from orchestrator.protocol.response import answer_text
from orchestrator.store.tables import Json, ResponseRow

# About the most that a CLI's own prompt and tools take.
CLI_TOKENS = 24_000
# Dense text such as hashes comes to this. Prose has twice as many, and then leaves half of the window for the work.
BYTES_PER_TOKEN = 2
MIN_PART_BYTES = 1024  # Less of a turn than this says nothing.
_GAP = " [... left out ...] "
_REFUSED = "The model provider refused something that this turn had brought in, which ended it."


@dataclass(frozen=True, slots=True)
class StandIn:
    text: str
    size: int  # The bytes of room that it used.
    left_out: int  # Turns that it lacks, in whole or in part.


def was_refused(error: Json | None) -> bool:
    return bool(error and (error["detail"] or {}).get("reason") == "request_refused")


def was_turned_down(error: Json | None) -> bool:
    """By the provider, or by the CLI: some fail a turn themselves when they count more tokens than the model takes."""
    return was_refused(error) or bool(error and error["code"] == "harness_error" and not error["detail"])


def room(context_window: int | None, most_bytes: int, prompt_bytes: int) -> int:
    if context_window is None:
        return most_bytes
    tokens = max(context_window - CLI_TOKENS, context_window // 4)
    return max(0, min(most_bytes, tokens * BYTES_PER_TOKEN - prompt_bytes))


def transcript(turns: list[ResponseRow], room: int) -> StandIn:
    """Has the newest turns that fit, and the two ends of the one before them."""
    lines: list[str] = []
    size = whole = 0
    for turn in reversed(turns):
        entry = {"user": "\n\n".join([turn.user_text, *steered_texts(turn.body)]), "assistant": answer_text(turn.body)}
        error, used_tools = turn.body["error"], any(item["type"] == "function_call" for item in turn.body["output"])
        if not used_tools and (was_refused(error) or (was_turned_down(error) and not entry["assistant"])):
            continue  # The prompt itself may be the bad item.
        if was_refused(error):
            entry["error"] = _REFUSED
        line, is_whole = _line(entry, room - size)
        if line:
            lines.append(line)
            size += _size(line)
        if not is_whole:
            break
        whole += 1
    left_out = len(turns) - whole
    lacking = f". Of its {len(turns)} turns, {left_out} are left out in whole or in part" if left_out else ""
    heading = f"The conversation so far, one turn to a line{lacking}:"
    return StandIn("\n".join([heading, *reversed(lines)]), size, left_out)


def _line(entry: dict[str, str], room: int) -> tuple[str, bool]:
    """Also returns whether all of it fits."""
    longest = max(map(len, entry.values()))
    keep = min(longest, room)
    while True:
        cut = {key: _ends(text, keep) for key, text in entry.items()}
        line = json.dumps(cut, ensure_ascii=False).replace("</fumehood-context", "<\\/fumehood-context")
        if (size := _size(line)) <= room:
            return line, keep == longest
        if room < MIN_PART_BYTES:
            return "", False
        keep = min(keep * room // size, keep * 9 // 10)


def _ends(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length // 2] + _GAP + text[len(text) - length // 2 :]


def _size(line: str) -> int:
    return len(line.encode(errors="replace")) + 1
